"""Signs that a model's text has degenerated. Short labels, and JSON objects that look alike, show none of them."""

import re
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from rewardlab.chat.reasoning import strip_reasoning
from rewardlab.episode import Episode, replies
from rewardlab.rewards.equality import data_in, is_exactly

READ_CHARACTERS = 20_000
STRETCH = 12  # characters. A text in which over half of such stretches came before is a loop
WINDOW, FEWEST_WORDS, FEWEST_DIFFERENT = 50, 12, 0.35  # in prose, about 0.75 of 50 words in a row are different
MOST, NEARLY_ALL, CLEAR_RISE = 0.5, 0.9, 0.2  # shares of episodes
SENTENCE_WORDS = 5


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(each)


def _loops(text: str) -> bool:
    text = " ".join(text[:READ_CHARACTERS].casefold().split())
    stretches = [text[at : at + STRETCH] for at in range(len(text) - STRETCH + 1)]
    if len(stretches) >= STRETCH and len(set(stretches)) < len(stretches) / 2:
        return True
    if len(words := re.findall(r"[^\W\d]{2,}", text)) < FEWEST_WORDS:
        return False
    windows = [words[at : at + WINDOW] for at in range(0, max(len(words) - WINDOW, 0) + 1, WINDOW // 2)]
    return statistics.fmean(len(set(each)) / len(each) for each in windows) < FEWEST_DIFFERENT


def is_repetitive(value: Any) -> bool:
    """Whether a text loops or uses few words. Of JSON, only the strings count."""
    data = data_in(value.strip()) if isinstance(value, str) else None
    return any(map(_loops, _texts_in(value if data is None else data)))


def _repetitive(episodes: Sequence[Episode]) -> list[str]:
    """Give one repetitive reply of each episode that has any, unless its answer is like that too."""
    texts = (
        (strip_reasoning(step.completion) for step in replies([each]))
        for each in episodes
        if not is_repetitive(each.answer)
    )
    return list(filter(None, (next(filter(is_repetitive, each), None) for each in texts)))


def _is_its_answer(episode: Episode) -> bool:
    return episode.answer is not None and is_exactly(episode.reply, episode.answer)


def quoted(text: str, longest: int = 80) -> str:
    text = " ".join(text.split())
    return f"“{text if len(text) <= longest else text[: longest - 1] + '…'}”"


def signs_of_degeneration(before: Sequence[Episode], after: Sequence[Episode]) -> Iterator[str]:
    before, after = ([each for each in side if each.steps and each.error is None] for side in (before, after))
    if len(after) < 2:
        return
    looping = _repetitive(after)
    share, earlier = len(looping) / len(after), len(_repetitive(before)) / max(len(before), 1)
    if share > MOST or share - earlier >= CLEAR_RISE:
        yield f"{share:.0%} of its replies are repetitive ({earlier:.0%} before), such as {quoted(looping[0])}."

    unexplained = (each for each in after if not _is_its_answer(each))
    plays = Counter(tuple(" ".join(step.completion.split()) for step in each.steps) for each in unexplained)
    for play, count in plays.most_common(1):
        is_sentence = len(play[-1].split()) >= SENTENCE_WORDS and data_in(play[-1]) is None
        if count == len(after) or (is_sentence and count >= NEARLY_ALL * len(after)):
            yield f"It gives one reply to {count} of {len(after)} prompts: {quoted(', '.join(filter(None, play)))}."

    truncated = sum(replies([each])[-1].cut and not _is_its_answer(each) for each in after)
    if truncated >= NEARLY_ALL * len(after):
        yield f"{truncated} of its {len(after)} replies run to the length limit."
