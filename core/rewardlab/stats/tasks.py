"""Which episodes met the same task. The task, and not the seed, is the unit of evidence."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

from rewardlab.episode import Episode
from rewardlab.files import compact_json


@dataclass(frozen=True)
class Tasks:
    """`by_seed`: episodes that begin alike are not alike, so each seed stands for a task of its own."""

    by_seed: bool
    of_seed: dict[int, str]  # empty where a seed does not fix the task
    seeded: bool = True

    @classmethod
    def among(cls, files: Iterable[Sequence[Episode]], *, seeded: bool = True) -> "Tasks":
        """Each of `files` holds one player's episodes."""
        files, of_seed = list(files), {}
        for episodes in reversed(files) if seeded else ():  # an episode that was lost at once has no task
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
        so_far: Hashable = episode.task
        for step, following in zip(episode.steps, episode.steps[1:], strict=False) if not episode.task_declared else ():
            so_far = hash((so_far, step.completion, compact_json(step.action)))
            seen = following.prompt + repr(step.observation_summary)
            if shown.setdefault(so_far, seen) != seen:
                return True
    return False
