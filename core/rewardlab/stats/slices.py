"""Which part of the final tasks an episode belongs to, and what became of each task."""

import bisect
import functools
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from rewardlab.episode import SLICE, Episode
from rewardlab.files import compact_json
from rewardlab.rewards.answers import marked_answers
from rewardlab.rewards.equality import is_exactly
from rewardlab.rewards.graders import fields
from rewardlab.stats.tasks import Tasks

ANSWER, OTHER, EMPTY = "answer", "(other)", "(empty)"
MOST_VALUES, LONGEST_CLASS, BINS = 100, 60, 5
MOST_NUMBERS = 12  # more are put into bins
BY_SUCCESS = {
    (False, True): "fixed",
    (True, False): "broken",
    (False, False): "still wrong",
    (True, True): "still right",
}
BY_REWARD = ("better", "worse", "unchanged")


def as_text(value: Any) -> str:
    if value in (None, ""):
        return EMPTY
    return value.strip() if isinstance(value, str) else compact_json(value)


def _naming(values: Sequence[Any]) -> Callable[[Any], str]:
    """Give a function that names a value's slice. Many numbers are binned; of many texts, the rarest go together."""
    numbers = sorted(each for each in values if type(each) in (int, float))
    if len(set(numbers)) > MOST_NUMBERS:
        starts = sorted({numbers[len(numbers) * at // BINS] for at in range(BINS)})
        ends = [*(numbers[bisect.bisect_left(numbers, start) - 1] for start in starts[1:]), numbers[-1]]

        def binned(value: Any) -> str:
            if type(value) not in (int, float):
                return EMPTY if value in (None, "") else OTHER
            at = max(bisect.bisect_right(starts, value) - 1, 0)
            return f"{starts[at]:g} to {ends[at]:g}"

        return binned
    counts = Counter(map(as_text, values))
    kept = {text for text, _ in counts.most_common(MOST_VALUES)}
    return lambda value: text if (text := as_text(value)) in kept else OTHER


class Slices:
    """The ways to slice the tasks, found in the final episodes of both sides."""

    def __init__(self, episodes: Sequence[Episode]) -> None:
        self._episodes = episodes
        columns = dict.fromkeys(name for each in episodes for name in each.outcomes if name.startswith(SLICE))
        self._namings = {name: _naming([each.outcomes.get(name) for each in episodes]) for name in columns}
        for name in ("scenario", "difficulty"):
            if 1 < len({getattr(each, name) for each in episodes} - {None}) <= MOST_VALUES:
                self._namings[name] = as_text

    @functools.cached_property
    def classes(self) -> list[str]:
        """The answers, if they are few and short."""
        answers = [each.answer for each in self._episodes if each.answer is not None]
        found = sorted(set(map(as_text, answers)))
        tasks = len({each.task for each in self._episodes})
        are_labels = not any(isinstance(each, list | dict) or len(str(each)) > LONGEST_CLASS for each in answers)
        return found if are_labels and 1 < len(found) <= min(MOST_VALUES, tasks / 2) else []

    def of(self, episode: Episode) -> dict[str, str]:
        """Give an episode's value in each way of slicing."""
        found = {ANSWER: as_text(episode.answer)} if self.classes and episode.answer is not None else {}
        for name, naming in self._namings.items():
            value = episode.outcomes.get(name) if name.startswith(SLICE) else getattr(episode, name)
            found[name.removeprefix(SLICE)] = naming(value)
        return found

    def class_said(self, episode: Episode) -> str:
        own = as_text(episode.answer)
        if episode.success:
            return own
        readings = [episode.reply, *marked_answers(episode.reply)[:1]] if episode.error is None else []
        possible = [each for each in self.classes if each != own or episode.success is None]
        return next((each for text in readings for each in possible if is_exactly(text, each)), OTHER)


def fields_right(episode: Episode) -> dict[str, bool]:
    """Say which fields of the answer the reply got right. Empty unless the answer is an object."""
    found = fields(episode.reply if episode.error is None else "", episode.answer)
    return {name: is_right or bool(episode.success) for name, is_right in found.items()}


@dataclass(frozen=True)
class TaskPair:
    """A task's first episode on each side."""

    before: Episode
    after: Episode

    @property
    def change(self) -> str:
        if self.before.success is None and self.after.success is None:
            gain = round(self.after.total_reward - self.before.total_reward, 9)
            return "better" if gain > 0 else "worse" if gain < 0 else "unchanged"
        return BY_SUCCESS[bool(self.before.success), bool(self.after.success)]


def task_pairs(before: Sequence[Episode], after: Sequence[Episode], tasks: Tasks) -> Iterator[TaskPair]:
    earlier: dict[Hashable, Episode] = {tasks.key(each): each for each in reversed(before)} if tasks.may_pair else {}
    for episode in after:
        if first := earlier.pop(tasks.key(episode), None):
            yield TaskPair(first, episode)
