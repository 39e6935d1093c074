"""Before against after: summaries, pairing, and the verdict."""

import statistics
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rewardlab.analysis.statistics import (
    Interval,
    mean_interval,
    paired_difference,
    unpaired_difference,
    wilson_interval,
)
from rewardlab.episode import Episode

REWARD = "mean_reward"
SUCCESS = "success_rate"


@dataclass(frozen=True)
class Score:
    """What the statistics need of an episode."""

    key: Hashable | None  # equal for episodes on the same task; None if the task is not known
    reward: float
    rates: Mapping[str, bool | None] = field(default_factory=dict)

    def value(self, measure: str) -> float | None:
        value = self.reward if measure == REWARD else self.rates.get(measure)
        return None if value is None else float(value)


def scores_of(episodes: Iterable[Episode], rate_names: Mapping[str, str]) -> list[Score]:
    """The scores of the episodes that were not lost. `rate_names` maps outcomes to their rates' names."""
    return [
        Score(
            episode.seed,
            episode.total_reward,
            {SUCCESS: episode.success, **{name: episode.outcomes.get(key) for key, name in rate_names.items()}},
        )
        for episode in episodes
        if episode.error is None
    ]


def mean_or_none(values: Iterable[float | None]) -> float | None:
    present = [value for value in values if value is not None]
    return statistics.fmean(present) if present else None


def _rate_names(*sides: Sequence[Score]) -> list[str]:
    return list(dict.fromkeys([SUCCESS, *(name for side in sides for score in side[:1] for name in score.rates)]))


def summarise(scores: Sequence[Score], rates: Sequence[str] | None = None) -> dict[str, Any]:
    """A rate counts only the episodes to which its outcome applies."""
    return {
        "n": len(scores),
        REWARD: mean_or_none(score.reward for score in scores),
        "median_reward": statistics.median(score.reward for score in scores) if scores else None,
        **{name: mean_or_none(score.value(name) for score in scores) for name in rates or _rate_names(scores)},
    }


def _grouped(scores: Sequence[Score], measure: str) -> dict[Hashable, list[float]]:
    groups: dict[Hashable, list[float]] = defaultdict(list)
    for score in scores:
        if (value := score.value(measure)) is not None:
            groups[object() if score.key is None else score.key].append(value)
    return groups


def _means(groups: Iterable[list[float]]) -> list[float]:
    return [statistics.fmean(values) for values in groups]


def interval(scores: Sequence[Score], measure: str) -> Interval | None:
    clusters = _grouped(scores, measure).values()
    means = _means(clusters)
    if measure == REWARD or not means:
        return mean_interval(means)
    if set(means) <= {0, 1}:
        return wilson_interval(int(sum(means)), len(means))
    bounds = mean_interval(means)
    return bounds and (max(bounds[0], 0.0), min(bounds[1], 1.0))


def intervals(scores: Sequence[Score]) -> dict[str, list[float] | None]:
    bounds = {name: interval(scores, name) for name in (REWARD, *_rate_names(scores))}
    return {name: list(pair) if pair else None for name, pair in bounds.items()}


def can_pair(before: Sequence[Score], after: Sequence[Score]) -> bool:
    """Whether at least half the tasks of the smaller side, and two, are on both."""
    first, second = ({score.key for score in side} - {None} for side in (before, after))
    return len(first & second) >= max(2, min(len(first), len(second)) / 2)


def compare_measure(before: Sequence[Score], after: Sequence[Score], measure: str, paired: bool) -> dict[str, Any]:
    """Episodes of one seed are not independent, so each seed counts once, by its mean."""
    sides = [_grouped(side, measure) for side in (before, after)]
    if paired:
        shared = [key for key in sides[0] if key in sides[1]]
        sides = [{key: side[key] for key in shared} for side in sides]
    first, second = (_means(side.values()) for side in sides)
    n = min(len(first), len(second))
    result: dict[str, Any] = {
        "paired": paired,
        "n": n,
        "mean_difference": statistics.fmean(second) - statistics.fmean(first) if n else None,
        "ci_low": None,
        "ci_high": None,
        "p_value": None,
        "verdict": "inconclusive",
        "method": "none: fewer than two independent episodes a side",
        "episodes_needed": None,
    }
    if n < 2:
        return result
    difference = (paired_difference if paired else unpaired_difference)(first, second)
    clustered = any(len(values) > 1 for side in sides for values in side.values())
    return result | {
        "mean_difference": difference.mean,
        "ci_low": difference.low,
        "ci_high": difference.high,
        "p_value": difference.p_value,
        "verdict": difference.verdict,
        "method": difference.method + ("; clustered by seed" if clustered else ""),
        "episodes_needed": difference.episodes_to_settle(n) if difference.verdict == "inconclusive" else None,
    }


def compare(before: Sequence[Score], after: Sequence[Score], *, may_pair: bool = True) -> dict[str, Any]:
    """`pre`, `post`, `delta`, the `comparison` of reward, and one comparison for each rate."""
    rates, paired = _rate_names(before, after), may_pair and can_pair(before, after)
    pre, post = summarise(before, rates), summarise(after, rates)
    known = [name for name in pre if name != "n" and None not in (pre[name], post[name])]
    return {
        "pre": pre,
        "post": post,
        "delta": {name: post[name] - pre[name] if name in known else None for name in pre if name != "n"},
        "comparison": compare_measure(before, after, REWARD, paired),
        "rate_comparisons": {name: compare_measure(before, after, name, paired) for name in rates if name in known},
        "intervals": {"pre": intervals(before), "post": intervals(after)},
    }
