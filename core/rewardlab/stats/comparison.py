"""Before against after: summaries, pairing, and the verdict."""

import statistics
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from rewardlab.stats.bounds import RATE, ValueRange
from rewardlab.stats.results import BeforeAfter, Comparison, Intervals, Summary
from rewardlab.stats.scores import REWARD, SUCCESS, Score, mean_or_none, with_failures, worst_reward
from rewardlab.stats.statistics import Difference, Interval, paired_difference, unpaired_difference

CLUSTERED = "clustered by task"


def _rate_names(*sides: Sequence[Score]) -> list[str]:
    return list(dict.fromkeys([SUCCESS, *(name for side in sides for score in side[:1] for name in score.rates)]))


def summarise(scores: Sequence[Score], rates: Sequence[str] | None = None, worst: float | None = None) -> Summary:
    """Summarise one player's scores. A rate counts only the episodes to which its outcome applies."""
    rates, scores = rates or _rate_names(scores), with_failures(scores, worst)
    return Summary(
        n=sum(not score.lost for score in scores),
        mean_reward=mean_or_none(score.reward for score in scores),
        median_reward=statistics.median(score.reward for score in scores) if scores else None,
        **{name: mean_or_none(score.value(name) for score in scores) for name in rates},
    )


def _by_task(scores: Iterable[Score], measure: str) -> dict[Hashable, list[float]]:
    groups: dict[Hashable, list[float]] = defaultdict(list)
    for score in scores:
        if (value := score.value(measure)) is not None:
            groups[object() if score.key is None else score.key].append(value)
    return groups


def _means(groups: Iterable[list[float]]) -> list[float]:
    return [statistics.fmean(values) for values in groups]


def value_range(scores: Sequence[Score], measure: str) -> ValueRange:
    return ValueRange.given([score.reward for score in scores if score.is_scored]) if measure == REWARD else RATE


def _interval(scores: Sequence[Score], measure: str, possible: ValueRange) -> Interval | None:
    """Give the interval of the mean over tasks, stretched if need be to contain the mean over episodes."""
    bounds = possible.mean_interval(_means(_by_task(scores, measure).values()))
    mean = mean_or_none(score.value(measure) for score in scores)
    return None if bounds is None or mean is None else (min(bounds[0], mean), max(bounds[1], mean))


def intervals(scores: Sequence[Score], others: Sequence[Score] = ()) -> Intervals:
    """Give each measure's interval. `others` are further episodes, which show more of what the rewards can be."""
    seen, own = [*scores, *others], with_failures(scores, worst_reward(others))
    bounds = {name: _interval(own, name, value_range(seen, name)) for name in (REWARD, *_rate_names(scores))}
    return {name: list(pair) if pair else None for name, pair in bounds.items()}


def can_pair(before: Sequence[Score], after: Sequence[Score]) -> bool:
    """Whether at least half the tasks of the smaller side are on both: two or more, unless there is only one."""
    first, second = ({score.key for score in side} - {None} for side in (before, after))
    return len(first & second) >= max(2, min(len(first), len(second)) / 2) or (len(first) == 1 and first == second)


def _compare_tasks(
    before: Iterable[Score], after: Iterable[Score], measure: str, paired: bool, possible: ValueRange
) -> Comparison:
    """Compare one measure. Episodes of one task are not independent, so each task counts once, by its mean."""
    sides = [_by_task(side, measure) for side in (before, after)]
    if paired:
        shared = [key for key in sides[0] if key in sides[1]]
        sides = [{key: side[key] for key in shared} for side in sides]
    first, second = (_means(side.values()) for side in sides)
    if (n := min(len(first), len(second))) < 2:
        return Comparison(
            paired=paired,
            n=n,
            mean_difference=statistics.fmean(second) - statistics.fmean(first) if n else None,
            ci_low=None,
            ci_high=None,
            p_value=None,
            verdict="inconclusive",
            method="none: fewer than two tasks a side",
            episodes_needed=None,
        )
    difference = paired_difference(first, second) if paired else unpaired_difference(first, second)
    difference = possible.clamp(difference, n)
    if any(len(values) > 1 for side in sides for values in side.values()):
        difference = replace(difference, method=f"{difference.method}; {CLUSTERED}")
    return as_comparison(difference, n, paired)


def as_comparison(difference: Difference, n: int, paired: bool) -> Comparison:
    return Comparison(
        paired=paired,
        n=n,
        mean_difference=difference.mean,
        ci_low=difference.low,
        ci_high=difference.high,
        p_value=difference.p_value,
        verdict=difference.verdict,
        method=difference.method,
        episodes_needed=difference.episodes_to_settle(n) if difference.verdict == "inconclusive" else None,
    )


def confirmed_by(main: Comparison, other: Comparison, how: str) -> Comparison:
    """Give `main` a verdict only if `other` has the same, and an interval that holds both of theirs."""
    changes: dict[str, Any] = {"method": f"{main.method}; {how}"}
    if main.verdict != other.verdict:
        changes |= {"verdict": "inconclusive", "episodes_needed": None}
    if main.ci_low is not None and other.ci_low is not None:
        are_opposed = main["mean_difference"] * other["mean_difference"] < 0
        changes["ci_low"] = min(main.ci_low, other.ci_low)
        changes["ci_high"] = max(main["ci_high"], other["ci_high"])
        changes["p_value"] = 1.0 if are_opposed else max(main["p_value"], other["p_value"])
    return main.model_copy(update=changes)


def _compare_measure(
    before: Sequence[Score], after: Sequence[Score], measure: str, paired: bool, worst: float | None
) -> Comparison:
    """Compare one measure without the unscored episodes, and again with them as lost.

    A model could gain by making its bad replies unscorable, so the verdict must hold both ways.
    A task that is unscored on both sides is one to which no reward applies.
    """
    result = _compare_scored(before, after, measure, paired, worst)
    first, second = ({score.key for score in side if score.unscored} for side in (before, after))
    if not (one_sided := first ^ second):
        return result

    def as_lost(side: Sequence[Score]) -> list[Score]:
        return [replace(s, lost=True, unscored=False) if s.unscored and s.key in one_sided else s for s in side]

    at_worst = _compare_scored(as_lost(before), as_lost(after), measure, paired, worst)
    return confirmed_by(result, at_worst, "without unscored episodes, and with them at the worst reward seen")


def _compare_scored(
    before: Sequence[Score], after: Sequence[Score], measure: str, paired: bool, worst: float | None
) -> Comparison:
    """Compare one measure with the lost episodes at the worst reward, and again without them.

    Counting them at the worst keeps them from helping the side that lost them. That alone would let an outage on one
    side pass for a gain of the other, so the verdict must hold both ways.
    """
    possible = value_range([*before, *after], measure)
    sides = [with_failures(side, worst) for side in (before, after)]
    if measure == REWARD and worst is not None and worst < possible.low:
        possible = ValueRange(worst, possible.high, possible.scale)
    result = _compare_tasks(sides[0], sides[1], measure, paired, possible)
    if any(score.lost for side in sides for score in side):
        first, second = ([score for score in side if not score.lost] for side in sides)
        played = _compare_tasks(first, second, measure, paired, possible)
        return confirmed_by(result, played, "with lost episodes at the worst reward seen, and without them")
    return result


def compare(
    before: Sequence[Score], after: Sequence[Score], *, may_pair: bool = True, others: Sequence[Score] = ()
) -> BeforeAfter:
    """Compare reward and each rate. `others` are further episodes, among which the worst reward is looked for too."""
    rates = _rate_names(before, after)
    paired = may_pair and can_pair(before, after)
    worst = worst_reward(before, after, others)
    pre, post = summarise(before, rates, worst), summarise(after, rates, worst)
    delta = {name: None if None in (pre[name], post[name]) else post[name] - pre[name] for name in pre.measures}
    return BeforeAfter(
        pre=pre,
        post=post,
        delta=delta,
        comparison=_compare_measure(before, after, REWARD, paired, worst),
        rate_comparisons={
            name: _compare_measure(before, after, name, paired, worst) for name in rates if delta[name] is not None
        },
        intervals={"pre": intervals(before, [*after, *others]), "post": intervals(after, [*before, *others])},
    )
