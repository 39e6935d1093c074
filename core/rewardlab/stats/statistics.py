"""Intervals and tests. All are two-sided at 95%, and none draws a random number."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import scipy  # loads `stats` on first use, which the dashboard need not wait for

from rewardlab.stats.results import Verdict

ALPHA = 0.05
POWER = 0.8
_Z = NormalDist().inv_cdf(1 - ALPHA / 2)
_NEGLIGIBLE = 1e-12  # of the values' size: below this, a difference is rounding

Interval = tuple[float, float]


@dataclass(frozen=True)
class Difference:
    """After minus before."""

    mean: float
    low: float
    high: float
    p_value: float
    standard_error: float
    method: str

    @property
    def verdict(self) -> Verdict:
        if self.p_value < ALPHA and (self.low > 0 or self.high < 0):
            return "improved" if self.low > 0 else "worse"
        return "inconclusive"

    def episodes_to_settle(self, n: int) -> int | None:
        """How many episodes a side would show a true difference of this size four times in five."""
        if not self.mean:
            return None
        needed = n * ((_Z + NormalDist().inv_cdf(POWER)) * self.standard_error / self.mean) ** 2
        return max(math.ceil(needed), math.ceil(1.5 * n), 6)


def _skew_aware_t(mean: float, variance: float, third_cumulant: float, freedom: float) -> tuple[float, float, float]:
    """Interval and p-value for an estimate with this sampling variance and third cumulant.

    Student's interval covers too little on the long side of a skewed sample. Hall's cubic
    transformation (JRSS B 54, 1992) fixes that side; on each side the wider of the two is taken.
    """
    error = math.sqrt(variance)
    skew = third_cumulant / (3 * error**3)
    observed, quantile = mean / error, float(scipy.stats.t.isf(ALPHA / 2, freedom))

    def untransformed(value: float) -> float:
        return (math.cbrt(1 + 3 * skew * (value - skew / 2)) - 1) / skew if abs(skew) > 1e-6 else value

    transformed = observed + skew * observed**2 + skew**2 * observed**3 / 3 + skew / 2
    return (
        mean - error * max(quantile, untransformed(quantile)),
        mean - error * min(-quantile, untransformed(-quantile)),
        float(2 * scipy.stats.t.sf(min(abs(observed), abs(transformed)), freedom)),
    )


def _moments_of_mean(values: Sequence[float] | np.ndarray) -> tuple[float, float, float]:
    """The sample mean, with its own variance and third cumulant."""
    sample, n = np.asarray(values, dtype=float), len(values)
    mean, centred = float(sample.mean()), sample - sample.mean()
    if np.ptp(sample) <= _NEGLIGIBLE * np.abs(sample).max():
        return mean, 0.0, 0.0
    third = float((centred**3).sum()) / (n * (n - 1) * (n - 2)) if n > 2 else 0.0
    return mean, float(sample.var(ddof=1)) / n, third


def _freedom(values: Sequence[float] | np.ndarray) -> float:
    """Give the sample variance's degrees of freedom: under n − 1 with heavy tails (Satterthwaite's matching)."""
    n, centred = len(values), np.asarray(values, dtype=float) - np.mean(values)
    if not np.any(centred):
        return n - 1
    centred /= np.abs(centred).max()
    excess = float(np.mean(centred**4) / np.mean(centred**2) ** 2) - 3
    return 2 / (2 / (n - 1) + max(excess, 0.0) / n)


def mean_interval(values: Sequence[float]) -> Interval | None:
    if len(values) < 2:
        return None
    mean, variance, third = _moments_of_mean(values)
    return _skew_aware_t(mean, variance, third, _freedom(values))[:2] if variance else (mean, mean)


def wilson_interval(successes: int, n: int) -> Interval:
    interval = scipy.stats.binomtest(successes, n).proportion_ci(1 - ALPHA, method="wilson")
    return float(interval.low), float(interval.high)


def _two_values(before: Sequence[float], after: Sequence[float]) -> Interval | None:
    values = {*before, *after}
    if values <= {0, 1}:
        return 0.0, 1.0
    return (min(values), max(values)) if len(values) == 2 else None


def paired_difference(before: Sequence[float], after: Sequence[float]) -> Difference:
    """Test the mean change over two or more pairs."""
    n, changes = len(before), np.subtract(after, before, dtype=float)
    changes[np.abs(changes) <= _NEGLIGIBLE * np.abs(np.asarray(before, dtype=float))] = 0.0
    rose, fell = int((changes > 0).sum()), int((changes < 0).sum())
    mean, variance, third = _moments_of_mean(changes)
    if pair := _two_values(before, after):
        # Bonett and Price's interval (JEBS 37, 2012) adds one pair to each kind of change.
        up, down, gap = (rose + 1) / (n + 2), (fell + 1) / (n + 2), pair[1] - pair[0]
        reach = _Z * math.sqrt((up + down - (up - down) ** 2) / (n + 2))
        low, high = gap * max(up - down - reach, -1), gap * min(up - down + reach, 1)
        p_value = float(scipy.stats.binomtest(rose, rose + fell).pvalue) if rose + fell else 1.0
        method = "paired: exact McNemar test, Bonett–Price interval"
    else:
        low, high, p_value = _skew_aware_t(mean, variance, third, _freedom(changes)) if variance else (mean, mean, 0.0)
        # However alike a few changes are, they could all have had their sign by chance.
        p_value = min(max(p_value, 2 * 0.5 ** (rose + fell)), 1.0)
        method = "paired: t test and interval, widened for skew"
    return Difference(mean, low, high, p_value, math.sqrt(variance), method)


def welch_difference(before: Sequence[float], after: Sequence[float]) -> Difference:
    """Test the difference for a few values a side that are themselves means, and so near normal."""
    (mean0, variance0, _), (mean1, variance1, _) = _moments_of_mean(before), _moments_of_mean(after)
    mean, variance = mean1 - mean0, variance0 + variance1
    low, high, p_value = mean, mean, 0.0 if mean else 1.0
    if variance:
        freedom = variance**2 / (variance0**2 / (len(before) - 1) + variance1**2 / (len(after) - 1))
        low, high, p_value = _skew_aware_t(mean, variance, 0.0, freedom)
    return Difference(mean, low, high, p_value, math.sqrt(variance), "unpaired: Welch's t test")


def unpaired_difference(before: Sequence[float], after: Sequence[float]) -> Difference:
    """Test the difference in means, for two or more independent values on each side."""
    (mean0, variance0, third0), (mean1, variance1, third1) = _moments_of_mean(before), _moments_of_mean(after)
    n0, n1 = len(before), len(after)
    mean, variance = mean1 - mean0, variance0 + variance1
    if pair := _two_values(before, after):
        # Agresti and Caffo's interval (Am. Stat. 54, 2000) adds a success and a failure to each side.
        high0, high1 = (sum(value == pair[1] for value in side) for side in (before, after))
        rate0, rate1, gap = (high0 + 1) / (n0 + 2), (high1 + 1) / (n1 + 2), pair[1] - pair[0]
        reach = _Z * math.sqrt(rate0 * (1 - rate0) / (n0 + 2) + rate1 * (1 - rate1) / (n1 + 2))
        low, high = gap * max(rate1 - rate0 - reach, -1), gap * min(rate1 - rate0 + reach, 1)
        p_value = float(scipy.stats.fisher_exact([[high0, n0 - high0], [high1, n1 - high1]]).pvalue)
        method = "unpaired: Fisher's exact test, Agresti–Caffo interval"
    else:
        low, high, p_value = mean, mean, 1.0
        if variance:
            own = [_freedom(side) for side in (before, after)]
            freedom = variance**2 / (variance0**2 / own[0] + variance1**2 / own[1])
            low, high, p_value = _skew_aware_t(mean, variance, third1 - third0, freedom)
        # No ordering of so few values is rarer than this.
        p_value = min(max(p_value, 2 / math.comb(min(n0, 500) + min(n1, 500), min(n0, 500))), 1.0)
        method = "unpaired: Welch's t test and interval, widened for skew"
    return Difference(mean, low, high, p_value, math.sqrt(variance), method)
