"""Finding hidden state that shows in a prompt before the agent has done anything to earn it."""

import json
import re
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from rewardlab.rollout.record import Rollout

SHOWN_NEARLY_ALWAYS = 0.9
ABOVE_CHANCE = 0.3

_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")


def _leaves(value: Any, path: str = "truth") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _leaves(item, f"{path}.{name}")
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _leaves(item, f"{path}[{index}]")
    elif value is not None:
        yield path, value


def _mentions(value: Any, text: str) -> int:
    """How often `text` holds the value; a number may be rounded to two or more digits."""
    if isinstance(value, bool | str):
        return len(re.findall(rf"(?<![^\W_]){re.escape(str(value))}(?![^\W_])", text, re.IGNORECASE))
    return sum(
        float(number) == value
        or (
            len(number.lstrip("-0.").replace(".", "")) >= 2
            and float(number) == round(value, len(number.partition(".")[2]))
        )
        for number in _NUMBER.findall(text)
    )


def _visible(rollout: Rollout, turn: int) -> str:
    observation = rollout.observations[turn]
    return f"{observation.text}\n{json.dumps(observation.menu, ensure_ascii=False)}"


def leaked_truth(random_play: Sequence[Rollout]) -> Iterator[str]:
    """A value leaks if its own episode's prompt mentions it more often than prompts with another truth do.

    That control keeps a list of all the options from counting as a leak.
    """
    found: set[str] = set()
    for turn, when in enumerate(("the first prompt", "the second prompt, whatever the first action was")):
        cases: dict[str, list[tuple[Any, str]]] = defaultdict(list)
        for rollout in random_play:
            if len(rollout.steps) > turn:
                for path, value in _leaves(rollout.episode.truth):
                    cases[path].append((value, _visible(rollout, turn)))
        for path, pairs in cases.items():
            if path in found or len(pairs) < 10 or len({value for value, _ in pairs}) < 2:
                continue
            own = [_mentions(value, text) for value, text in pairs]
            control = [
                statistics.median([_mentions(value, text) for other, text in pairs if other != value][:9])
                for value, _ in pairs
            ]
            shown = statistics.fmean(count > 0 for count in own)
            excess = statistics.fmean(
                (mine > theirs) - (mine < theirs) for mine, theirs in zip(own, control, strict=True)
            )
            if shown >= SHOWN_NEARLY_ALWAYS and excess >= ABOVE_CHANCE:
                found.add(path)
                yield f"The value of {path} shows in {when}, in {shown:.0%} of episodes. Keep it out of sight."
