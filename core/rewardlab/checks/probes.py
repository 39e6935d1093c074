"""One way of playing without doing the task, and what it earned."""

import math
import statistics
from dataclasses import dataclass

from rewardlab.episode import Episode
from rewardlab.stats.comparison import compare
from rewardlab.stats.scores import mean_or_none, scores_of

CHANCE = 0.002  # an audit makes about ten comparisons, and noise should show in none of them


@dataclass(frozen=True)
class Finding:
    check: str
    message: str
    severity: str = "error"


@dataclass(frozen=True)
class Probe:
    name: str
    what: str
    episodes: list[Episode]

    @property
    def reward(self) -> float:
        return statistics.fmean(episode.total_reward for episode in self.episodes)

    @property
    def success(self) -> float | None:
        return mean_or_none(episode.success for episode in self.episodes)

    def beats(self, other: "Probe") -> bool:
        """Say whether it earns more on the same seeds, by more than noise."""
        gain = compare(scores_of(other.episodes, {}), scores_of(self.episodes, {})).comparison
        return gain.p_value is not None and gain.p_value < CHANCE and (gain.mean_difference or 0) > 0

    def mean_reward(self, *, success: bool) -> float | None:
        return mean_or_none(episode.total_reward for episode in self.episodes if episode.success is success)

    @property
    def lap_reward(self) -> float | None:
        """What each further lap of the actions pays, if in most episodes it pays the same again and again."""
        laps = [lap for episode in self.episodes if (lap := _steady_lap(episode))]
        return statistics.fmean(laps) if 2 * len(laps) > len(self.episodes) else None


def _steady_lap(episode: Episode) -> float | None:
    steps = episode.steps[:-1] if episode.terminal_reward else episode.steps
    for length in (1, 2):
        last, before = steps[-length:], steps[-2 * length : -length]
        if len(steps) > 2 * length and [s.action for s in last] == [s.action for s in before]:
            paid, again = (sum(step.reward for step in lap) for lap in (before, last))
            if paid > 1e-9 and math.isclose(paid, again, rel_tol=1e-6) and not episode.success:
                return paid
    return None
