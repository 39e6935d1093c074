"""What the statistics need of an episode, and what it counts for."""

import statistics
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from rewardlab.episode import Episode
from rewardlab.stats.tasks import BY_SEED, Tasks

REWARD = "mean_reward"
SUCCESS = "success_rate"


@dataclass(frozen=True)
class Score:
    key: Hashable | None  # equal for episodes on the same task; None if the task is not known
    reward: float
    rates: Mapping[str, bool | None] = field(default_factory=dict)
    lost: bool = False  # to an error, so that its reward says nothing
    unearned: bool = False  # won by the fallback action
    unscored: bool = False  # no reward applied

    @property
    def is_scored(self) -> bool:
        return not (self.lost or self.unscored)

    def value(self, measure: str) -> float | None:
        value = self.reward if measure == REWARD else self.rates.get(measure)
        return None if value is None else float(value)


def scores_of(episodes: Iterable[Episode], rate_names: Mapping[str, str], tasks: Tasks = BY_SEED) -> list[Score]:
    """Give each episode's `Score`. `rate_names` maps outcomes to their rates' names."""
    return [
        Score(
            tasks.key(episode),
            episode.total_reward,
            {SUCCESS: episode.success, **{name: episode.outcomes.get(key) for key, name in rate_names.items()}},
            lost=episode.error is not None,
            unearned=episode.is_unearned,
            unscored=episode.unscored,
        )
        for episode in episodes
    ]


def worst_reward(*sides: Iterable[Score]) -> float | None:
    return min((score.reward for side in sides for score in side if score.is_scored), default=None)


def with_failures(scores: Sequence[Score], worst: float | None = None) -> list[Score]:
    """Make each lost or unearned episode a failure, at the `worst` reward seen here or elsewhere.

    Unscored ones are left out.
    """
    scores = [score for score in scores if not score.unscored]
    if (own := worst_reward(scores)) is None:
        return []
    floor = own if worst is None else min(own, worst)
    judged = {name for score in scores for name, value in score.rates.items() if value is not None}

    def failed(score: Score) -> Score:
        return replace(score, reward=floor, rates={name: False if name in judged else None for name in score.rates})

    return [failed(score) if score.lost or score.unearned else score for score in scores]


def mean_or_none(values: Iterable[float | None]) -> float | None:
    present = [value for value in values if value is not None]
    return statistics.fmean(present) if present else None
