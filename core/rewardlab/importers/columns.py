"""Guessing from their names which columns hold the reward and the step."""

import itertools
import re

from rewardlab.tables.table import Table, words

_REWARD_WORDS = {"reward": 100, "rewards": 100, "rew": 100, "return": 92, "returns": 92, "score": 84, "scores": 84}
# Taken only where no column is named as a reward.
_GRADES = [
    ("value",),
    ("correct",),
    ("is", "correct"),
    ("exact", "match"),
    ("passed",),
    ("success",),
    ("is", "success"),
]
_WHOLE = {"total": 6, "final": 3, "overall": 3}
_NEUTRAL = {
    *("train", "training", "rollout", "env", "all", "critic", "objective", "charts", "metrics", "per"),
    *("episode", "episodic", "ep", "mean", "avg", "average", "sum"),
}
_NOT_A_REWARD = {
    *("std", "stddev", "stdev", "sd", "sem", "var", "variance", "min", "max", "ci", "margin", "margins", "loss"),
    *("len", "length", "count", "num", "n", "frac", "fraction", "time", "timing", "coef", "weight", "scale"),
    *("threshold", "accuracy", "accuracies", "code", "fn", "name", "type"),
}
# In order of preference; `steps` is missing, since it is usually an episode's length.
_STEP_ENDINGS = (
    *("global_step", "step", "total_timesteps", "timestep", "timesteps", "total_steps", "env_steps"),
    *("episode", "episode_number", "episode_num", "episode_idx", "episode_index", "iteration", "iterations"),
    *("iter", "update", "epoch", "ep"),
)
_STEP_PREFIXES = {"train", "training", "trainer", "time", "progress", "global", "env", "current"}


def _own_words(name: str) -> tuple[str, ...]:
    """Give a name's words, without a unit in brackets or the run's name that W&B and TensorBoard put first."""
    return words(re.sub(r"\s*[(\[][^()\[\]]*[)\]]$", "", name.rpartition(" - ")[2]))


def reward_rank(name: str) -> float | None:
    """Rank a column's name as the reward: higher for a total than for a component, and None if it is neither."""
    parts = _own_words(name)
    if parts in _GRADES:
        return 40 - _GRADES.index(parts)
    base = 70 if parts[:1] == ("r",) else max((_REWARD_WORDS.get(word, 0) for word in parts), default=0)
    if not base or _NOT_A_REWARD.intersection(parts):
        return None
    others = [word for word in parts if word not in _REWARD_WORDS and word != "r"]
    return base + sum(_WHOLE.get(word, -0.5 if word in _NEUTRAL else -15) for word in others) - 0.1 * len(parts)


def step_rank(name: str) -> float | None:
    parts = _own_words(re.sub(r"/(max|total)_\w+$", "", name) if "step/" in name.lower() else name)
    if parts == ("step",):
        return -0.1 if " - " in name else 0
    for place, ending in enumerate(_STEP_ENDINGS, start=1):
        cut = len(parts) - len(wanted := tuple(ending.split("_")))
        if parts[cut:] == wanted and _STEP_PREFIXES.issuperset(parts[:cut]):
            return -place
    return None


def reward_candidates(table: Table) -> list[str]:
    """List the columns that could hold the reward, the likeliest first."""
    ranks = {
        name: rank for name in table.columns if (rank := reward_rank(name)) is not None and table.has_numbers(name)
    }
    ranks |= {name: 1000 - place for place, name in enumerate(table.rewards) if table.has_numbers(name)}
    if not ranks and list(table.columns) == ["1"] and table.has_numbers("1"):
        return ["1"]
    return sorted(ranks, key=lambda name: -ranks[name])


def guess_step(table: Table) -> str | None:
    ranks = {name: rank for name in table.columns if (rank := step_rank(name)) is not None and table.has_numbers(name)}
    if ranks:
        return max(ranks, key=ranks.__getitem__)
    for name in table.columns:
        if words(name) == ("steps",):  # a length would not rise in every row
            values = [value for value in table.numbers(name) if value is not None]
            return name if len(values) > 5 and all(a < b for a, b in itertools.pairwise(values)) else None
    return None
