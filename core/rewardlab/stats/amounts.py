"""Rewards, rates and their intervals as they are written out."""

from typing import Any

from rewardlab.stats.results import Comparison
from rewardlab.stats.scores import REWARD


def amount(measure: str, value: float | None, sign: str = "") -> str:
    if value is None:
        return "–"
    if not measure.endswith("reward"):
        return f"{value:{sign}z.0%}"
    is_zero = abs(value) < 1e-12  # but for the noise of binary fractions
    return f"{value:{sign}z.3f}" if is_zero or 0.001 <= abs(value) < 1e6 else f"{value:{sign}.2e}"


def with_interval(measure: str, value: float | None, bounds: Any, sign: str = "") -> str:
    if not bounds or None in bounds:
        return amount(measure, value, sign)
    low, high = bounds
    if value is not None and high - low >= 0.01 and abs(value) < 0.001:  # its digits mean nothing beside the interval
        value = round(value, 3)
    return f"{amount(measure, value, sign)} ({amount(measure, low, sign)} to {amount(measure, high, sign)})"


def difference(comparison: Comparison, measure: str = REWARD) -> str:
    return with_interval(measure, comparison.mean_difference, (comparison.ci_low, comparison.ci_high), "+")
