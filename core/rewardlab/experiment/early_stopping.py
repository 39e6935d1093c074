"""When GRPO ends before its last step: once it has no signal, has levelled off, or its time is up."""

import math
from collections import Counter
from collections.abc import Sequence

from pydantic import BaseModel, Field

from rewardlab.config import RunConfig
from rewardlab.episode import Episode
from rewardlab.report.health import MOSTLY_SOLVED
from rewardlab.store.folder import Ending

SILENT_STEPS, SILENT_GROUPS = 5, 40  # in a row, with no group whose rewards differ
COLLAPSED = 0.9  # the share of episodes that are the same
EXPLORING_SHARE, WARM_START_SHARE = 0.15, 0.25
LEAST_TAPER, LATEST_STEP_WEIGHT = 0.3, 0.25
REPORT_S = 10.0
SPARE_FACTOR = 2.0  # on the time kept for the evaluations, where overrunning would cost the verdict


class Pace(BaseModel):
    """Times are the run's elapsed seconds. It is kept in each checkpoint."""

    budget_s: float | None = None
    closing_s: float = 0.0  # that the last checkpoint and the final evaluations will need
    constant_s: float = 0.0  # and the best constant, with its search
    began_s: float = 0.0  # GRPO
    silent_steps: int = 0
    failing: float | None = None  # the share of training's episodes, as a moving average
    most_failing: float = 0.0
    cooling_after: int = 0  # the step after which the learning rate falls, where the run ends on a plateau
    last: Ending | None = None  # and where it will then end
    ended: Ending | None = None
    limit_s: float | None = Field(default=None, exclude=True)  # a rented job's, which the next job has anew

    def _left_for_training(self) -> float:
        """Give the time at which the last step must be over."""
        closing_s = self.closing_s + self.constant_s + REPORT_S
        ends = [math.inf if self.budget_s is None else self.budget_s - closing_s]
        ends += [] if self.limit_s is None else [self.limit_s - SPARE_FACTOR * closing_s]
        return min(ends)

    def spent(self, now_s: float) -> float:
        """Give the share of GRPO's time."""
        return (now_s - self.began_s) / max(self._left_for_training() - self.began_s, 1e-9)

    def has_room_for(self, now_s: float, stretches: int, step: int, config: RunConfig) -> bool:
        """Say whether so many more stretches between checkpoints are likely to fit."""
        step_s = (now_s - self.began_s) / max(step, 1)
        return self.spent(now_s + stretches * config.eval_every_steps * step_s) <= 1

    def cooled(self, steps_done: int) -> float:
        return (steps_done - self.cooling_after) / (self.last.step - self.cooling_after) if self.last else 0.0

    @property
    def taper(self) -> float:
        """The share of its failures that the model still makes, or 1 where none are counted."""
        return max((self.failing or 0) / self.most_failing, LEAST_TAPER) if self.most_failing else 1.0

    def note_checkpoint(self, step: int, why_done: str | None, config: RunConfig) -> None:
        """One more stretch follows a plateau, in which the learning rate falls to zero."""
        last = min(step + config.eval_every_steps, config.steps)
        if self.last is None and step < last and (why_done or last == config.steps):
            why = f"as {why_done}" if why_done else "its limit. To go on, resume it with more steps"
            self.cooling_after, self.last = (
                step,
                Ending(step=last, reason=f"{config.algorithm} ended at step {last}, {why}."),
            )

    def note_step(self, step: int, episodes: Sequence[Episode], equal_groups: float | None, next_ends_s: float) -> None:
        failed = sum(episode.success is False for episode in episodes) / len(episodes)
        self.failing = failed if self.failing is None else self.failing + LATEST_STEP_WEIGHT * (failed - self.failing)
        self.most_failing = max(self.most_failing, self.failing)
        self.silent_steps = self.silent_steps + 1 if equal_groups == 1 else 0
        groups = self.silent_steps * len({episode.group for episode in episodes})
        if self.silent_steps >= SILENT_STEPS and groups >= SILENT_GROUPS:
            reason = f"GRPO ended at step {step}: in {groups} groups in a row, all tries at a task earned the same."
            self.ended = Ending(step=step, reason=f"{reason} {_advice(episodes)}")
        elif self.spent(next_ends_s) > 1:
            self.ended = Ending(step=step, reason=f"Training ended at step {step}, when its time was up.")
        elif self.last and step == self.last.step:
            self.ended = self.last


def _advice(episodes: Sequence[Episode]) -> str:
    plays = Counter(tuple(step.completion for step in episode.steps) for episode in episodes)
    if sum(bool(episode.success) for episode in episodes) >= MOSTLY_SOLVED * len(episodes):
        return "The task is mostly solved. To go further, give it harder ones."
    if max(plays.values()) >= COLLAPSED * len(episodes):
        return "The model has collapsed to one reply. Lower the learning rate, or raise exploration."
    if len(plays) <= len({episode.group for episode in episodes}):
        return "The model no longer explores. Raise exploration or the temperature."
    if 2 * sum(episode.steps[-1].cut for episode in episodes if episode.steps) > len(episodes):
        return "There is no signal. Most replies were truncated: raise max_tokens."
    return "There is no signal. Pay for partial answers, add easier tasks, warm start, or take a stronger model."
