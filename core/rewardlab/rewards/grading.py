"""From several rewards' scores to each episode's terms."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from rewardlab.rewards.reward import Reward, RewardInput, Score, Unscored, total
from rewardlab.user_code.worker import Failure


@dataclass
class Graded:
    terms: dict[str, float] = field(default_factory=dict)  # weighted; they add up to the reward
    scores: dict[str, float] = field(default_factory=dict)  # by reward
    unscored: bool = False
    error: str | None = None


@dataclass(frozen=True)
class Grading:
    rewards: Sequence[Reward]
    weights: Mapping[str, float]
    version: int = 2  # in 1, every term was in every episode, and an episode with no score earned 0
    holdout: Sequence[Reward] = ()

    def grade(self, group: Sequence[RewardInput], *, in_training: bool) -> list[Graded]:
        """Grade a group. A reward that only ranks says nothing of one reply, so it counts in training alone."""
        applied = [each for each in self.rewards if in_training or not each.ranks or self.version == 1]
        grades = [Graded() for _ in group]
        for reward in applied:
            sound = [(task, graded) for task, graded in zip(group, grades, strict=True) if graded.error is None]
            scores = reward.scores([task for task, _ in sound]) if sound else []
            for (_, graded), score in zip(sound, scores, strict=True):
                self._add(graded, reward.name, score)
        for graded in grades:
            graded.unscored |= bool(applied) and not graded.scores and self.version > 1
        return grades

    def holdout_scores(self, task: RewardInput) -> dict[str, float | None]:
        """Apply the holdout rewards. One that fails gives no score, and costs no episode."""
        scores = {reward.name: reward.scores([task])[0] for reward in self.holdout}
        totals = {name: total(s) for name, s in scores.items() if not isinstance(s, Failure | Unscored | None)}
        return {name: round(totals[name], 10) if math.isfinite(totals.get(name, math.nan)) else None for name in scores}

    def _add(self, graded: Graded, name: str, score: Score) -> None:
        if isinstance(score, Failure):
            graded.error = f"the reward {name} {score.reason}"
        elif isinstance(score, Unscored):
            graded.unscored = True
        elif score is not None and not math.isnan(total(score)):
            graded.scores[name] = total(score)
            others = {reward.name for reward in self.rewards}
            parts = score.items() if isinstance(score, Mapping) else [("", score)]
            for part, value in parts:
                term = f"{name}.{part}" if part in others else part or name
                graded.terms[term] = self.weights.get(name, 1) * value
