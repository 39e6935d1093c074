"""Keeping training off the held-out tasks, in an environment where other seeds give the same tasks again."""

import contextlib
import functools
import random
from collections.abc import Sequence

from rewardlab import seeds
from rewardlab.envs.registry import EnvFactory, spec_of
from rewardlab.episode import Episode
from rewardlab.rollout.record import Rollout
from rewardlab.stats.tasks import Tasks
from rewardlab.store.run_tasks import tasks_of

SAMPLED_SEEDS = 200  # seeds, to see how many other tasks there are; and tries to find one
FEWEST_OTHERS, LEAST_SHARE = 16, 0.1
MOST_CHECKPOINT_SEEDS = 256  # more would take up every task of an environment that has a few hundred


def begun(make_env: EnvFactory, seed: int) -> Rollout:
    """An episode of no steps, which has its first observation and its task's id."""
    with contextlib.closing(make_env()) as env:
        rollout = Rollout(env, 0, seed, random.Random(), max_steps=0)
        rollout.begin()
        rollout.finish()
    return rollout


class HeldOutTasks:
    """The tasks of a run's final episodes and checkpoint seeds. Rows need none of this: they are split beforehand."""

    def __init__(self, make_env: EnvFactory, final: Sequence[Episode], checkpoint_seeds: range) -> None:
        self._make_env = make_env
        self._tasks: set[str | None] = set()
        if spec_of(make_env).seeded and not tasks_of(make_env) and not Tasks.among([final]).by_seed:
            self._tasks = {episode.task for episode in final}
            self._tasks.update(map(self._task_of, checkpoint_seeds[:MOST_CHECKPOINT_SEEDS]))
            self._tasks.discard(None)

    def _task_of(self, seed: int) -> str | None:
        return begun(self._make_env, seed).episode.task

    @functools.cached_property
    def _enough_others_are_left(self) -> bool:
        others = [task for task in map(self._task_of, range(SAMPLED_SEEDS)) if task not in self._tasks]
        return len(set(others)) >= FEWEST_OTHERS and len(others) >= LEAST_SHARE * SAMPLED_SEEDS

    def forbids(self, task: str | None) -> bool:
        return task in self._tasks and self._enough_others_are_left

    def training_seed(self, planned: int) -> int:
        """The planned seed or, if its task is held out, the first of its stand-ins whose task is not."""
        if not self._tasks:
            return planned
        tried = (seeds.stand_in(planned, number) for number in range(SAMPLED_SEEDS))
        return next((seed for seed in tried if not self.forbids(self._task_of(seed))), planned)
