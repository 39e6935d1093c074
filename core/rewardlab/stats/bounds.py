"""Keeping an interval inside what is possible, and wider than nothing."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from rewardlab.stats.statistics import ALPHA, Difference, Interval, mean_interval, wilson_interval


def _unseen_share(n: int) -> float:
    """The largest share of tasks that `n` draws could all have missed (Clopper and Pearson's bound)."""
    return float(1 - (ALPHA / 2) ** (1 / n))


@dataclass(frozen=True)
class ValueRange:
    """The values that a measure can take, as far as the episodes show."""

    low: float
    high: float
    scale: float  # how far an unseen value may lie from the others, where there is no bound

    @classmethod
    def given(cls, values: Sequence[float]) -> "ValueRange":
        """Infer the range. An extreme that is met twice is a floor or a ceiling; failing that, 0, 1 and −1 are."""
        counts = Counter(values or [0.0])
        least, most = min(counts), max(counts)
        low, high = (-1.0, 1.0) if least >= -1 and most <= 1 else (-math.inf, math.inf)
        if least >= 0:
            low = 0.0
        if least < most:
            low = least if counts[least] > 1 else low
            high = most if counts[most] > 1 else high
        return cls(low, high, most - least or max(abs(most), 1.0))

    def mean_interval(self, values: Sequence[float]) -> Interval | None:
        """Give the interval of the mean of independent values, inside this range."""
        if len(values) < 2:
            return None
        least, most, n = min(values), max(values), len(values)
        if least == most:
            below, above = (min(gap, max(self.scale, 2.0)) for gap in (least - self.low, self.high - most))
            return least - _unseen_share(n) * below, most + _unseen_share(n) * above
        low, high = mean_interval(values) or (least, most)
        if {*values} == {least, most}:
            shares = wilson_interval(values.count(most), n)
            exact = least + shares[0] * (most - least), least + shares[1] * (most - least)
            # Two values that are not the bounds may be two of many, so there the t interval still counts.
            low = exact[0] if least <= self.low else min(low, exact[0])
            high = exact[1] if most >= self.high else max(high, exact[1])
        return max(low, self.low), min(high, self.high)

    def clamp(self, difference: Difference, n: int) -> Difference:
        """Keep a difference's interval inside what is possible, and widen one that has no width.

        Where all `n` changes were equal, tasks that were not drawn could still have gone the other way.
        """
        low, high, span = difference.low, difference.high, self.high - self.low
        if low == high:
            reach = _unseen_share(n) * (2 * abs(low) or self.scale)
            low, high = low - reach, high + reach
        return replace(difference, low=max(low, -span), high=min(high, span))


RATE = ValueRange(0.0, 1.0, 1.0)
