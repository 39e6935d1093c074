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
    text = amount(measure, value, sign)
    if not bounds or bounds[0] is None:
        return text
    return f"{text} ({amount(measure, bounds[0], sign)} to {amount(measure, bounds[1], sign)})"


def difference(comparison: Comparison, measure: str = REWARD) -> str:
    return with_interval(measure, comparison.mean_difference, (comparison.ci_low, comparison.ci_high), "+")
