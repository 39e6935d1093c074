"""Which episodes met the same task. The task, and not the seed, is the unit of evidence."""

import itertools
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

from rewardlab.episode import Episode
from rewardlab.files import compact_json


@dataclass(frozen=True)
class Tasks:
    """Gives each episode the key of its task."""

    by_seed: bool  # episodes that begin alike are not alike, so each seed stands for a task of its own
    of_seed: dict[int, str]  # empty where a seed does not fix the task
    seeded: bool = True

    @classmethod
    def among(cls, files: Iterable[Sequence[Episode]], *, seeded: bool = True) -> "Tasks":
        """Find how tasks are told apart in `files`, each of which holds one player's episodes."""
        files, of_seed = list(files), {}
        if seeded:
            for episodes in reversed(files):  # an episode that was lost at once has no task
                of_seed.update({episode.seed: episode.task for episode in episodes if episode.task})
        return cls(any(map(_hides_state, files)), of_seed, seeded)

    @property
    def may_pair(self) -> bool:
        """Where seeds are ignored, episodes are paired by their tasks, unless only a seed tells those apart."""
        return self.seeded or not self.by_seed

    def key(self, episode: Episode) -> Hashable:
        task = self.of_seed.get(episode.seed, episode.task)
        return episode.seed if self.by_seed or task is None else task


BY_SEED = Tasks(by_seed=True, of_seed={})


def _hides_state(episodes: Sequence[Episode]) -> bool:
    """Whether two episodes with one truth and first observation were shown different things after the same replies.

    Different rewards or last words do not count: a task whose outcome is a matter of luck is still one task.
    """
    shown: dict[Hashable, str] = {}
    for episode in episodes:
        if episode.task_declared:
            continue
        so_far: Hashable = episode.task
        for step, following in itertools.pairwise(episode.steps):
            so_far = hash((so_far, step.completion, compact_json(step.action)))
            seen = following.prompt + repr(step.observation_summary)
            if shown.setdefault(so_far, seen) != seen:
                return True
    return False
