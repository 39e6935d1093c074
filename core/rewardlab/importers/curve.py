"""The reward curve in someone else's log."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rewardlab.importers.columns import guess_step, reward_candidates, reward_rank, step_rank
from rewardlab.importers.reader import log_text, parse_table, read_table
from rewardlab.labels import flag
from rewardlab.tables.table import MAX_BYTES, Table
from rewardlab.words import MOST_NAMED, name_places, plural

LARGE_BYTES, HEAD_BYTES = 2_000_000, 100_000


@dataclass(frozen=True)
class Curve:
    table: Table
    step_column: str | None
    reward_column: str | None
    other_candidates: list[str]
    steps: list[float | None]  # for each row; its number if there is no step column
    rewards: list[float | None]  # for each row; None or NaN where there is no finite one

    def warnings(self) -> list[str]:
        table, found = self.table, list(self.table.notes)
        if table.unreadable:
            found.append(f"Could not read {plural(len(table.unreadable), 'row')}: {name_places(table.unreadable)}.")
        if not table.rows:
            found.append("The file has no rows.")
        elif self.reward_column is None:
            known = name_places(list(table.columns))
            found.append(f"No column looks like a reward. Name one with {flag('reward_column')}: {known}.")
        elif len(empty := np.flatnonzero(~np.isfinite(np.asarray(self.rewards, float)))):
            places = [table.places[at] if at < len(table.places) else f"row {at + 1}" for at in empty[:MOST_NAMED]]
            have = "row has" if len(empty) == 1 else "rows have"
            found.append(f"{len(empty)} {have} no finite reward: {name_places(places, count=len(empty))}.")
        if self.other_candidates:
            found.append(f"Took {self.reward_column!r} as the reward; other columns could be.")
        steps = _finite(self.steps)
        if restarts := int((steps[1:] < steps[:-1]).sum()):
            found.append(
                f"The step goes backwards {plural(restarts, 'time')}, making {restarts + 1} segments. All are kept."
            )
        return found

    def findings(self) -> dict[str, Any]:
        rewards = _finite(self.rewards)
        return {
            "step_column": self.step_column,
            "reward_column": self.reward_column,
            "points": len(rewards),
            "first_reward": float(rewards[0]) if len(rewards) else None,
            "last_reward": float(rewards[-1]) if len(rewards) else None,
            "mean_reward": math.fsum(rewards.data) / len(rewards) if len(rewards) else None,
            "other_candidates": self.other_candidates,
            "warnings": self.warnings(),
        }


def _finite(values: Sequence[float | None]) -> NDArray[np.float64]:
    numbers = np.asarray(values, float)
    return numbers if (is_finite := np.isfinite(numbers)).all() else numbers[is_finite]


def finite_numbers(table: Table, column: str | None) -> list[float | None]:
    values = table.numbers(column) if column else [None] * len(table.rows)
    return [value if value is not None and math.isfinite(value) else None for value in values]


def find_curve(table: Table, step_column: str | None = None, reward_column: str | None = None) -> Curve:
    candidates = reward_candidates(table)
    reward = table.column(reward_column) if reward_column else next(iter(candidates), None)
    step = table.column(step_column) if step_column else guess_step(table)
    steps = finite_numbers(table, step) if step else [float(number + 1) for number in range(len(table.rows))]
    others = [] if reward_column else candidates[1:]
    return Curve(table, step, reward, others, list(steps), finite_numbers(table, reward))


def _large_curve(path: Path, step_column: str | None, reward_column: str | None) -> Curve | None:
    """Read only the step and the reward of a large CSV. None if it has anything irregular."""
    import pyarrow.csv

    with path.open("rb") as file:
        head = log_text(file.read(HEAD_BYTES), str(path)).rpartition("\n")[0] + "\n"
    table = parse_table(head, str(path))
    named = [name for name in table.columns if reward_rank(name) is not None or step_rank(name) is not None]
    if table.notes or table.unreadable or table.decimal_mark == "," or not all(map(table.has_numbers, named)):
        return None
    curve, header = find_curve(table, step_column, reward_column), head.partition("\n")[0]
    delimiter = next((each for each in ",;\t" if header.replace('"', "").split(each) == list(table.columns)), None)
    if not (delimiter and curve.reward_column):
        return None
    kept = dict.fromkeys(filter(None, [curve.step_column, curve.reward_column]), pyarrow.float64())
    try:
        options = pyarrow.csv.ConvertOptions(column_types=kept, include_columns=list(kept))
        columns = pyarrow.csv.open_csv(path, None, pyarrow.csv.ParseOptions(delimiter=delimiter), options).read_all()
    except pyarrow.ArrowException:
        return None
    steps = columns[curve.step_column].to_numpy() if curve.step_column else []
    return replace(curve, steps=steps, rewards=columns[curve.reward_column].to_numpy())


def inspect_log(path: Path, step_column: str | None = None, reward_column: str | None = None) -> dict[str, Any]:
    is_large = (
        path.suffix.lower() in (".csv", ".tsv") and path.is_file() and LARGE_BYTES < path.stat().st_size <= MAX_BYTES
    )
    large = _large_curve(path, step_column, reward_column) if is_large else None
    return (large or find_curve(read_table(path), step_column, reward_column)).findings()
