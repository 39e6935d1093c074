"""The reward curve in someone else's log."""

import itertools
import math
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rewardlab.analysis.importers.columns import guess_step, reward_candidates
from rewardlab.analysis.importers.reader import read_table
from rewardlab.analysis.importers.table import Table, name_places


@dataclass(frozen=True)
class Curve:
    table: Table
    step_column: str | None
    reward_column: str | None
    other_candidates: list[str]
    steps: list[float | None]  # for each row; its number if there is no step column
    rewards: list[float | None]  # for each row; None where there is no finite one

    def warnings(self) -> list[str]:
        table, found = self.table, list(self.table.notes)
        if table.unreadable:
            found.append(f"Could not read {len(table.unreadable)} rows: {name_places(table.unreadable)}.")
        if not table.rows:
            found.append("The file has no rows.")
        elif self.reward_column is None:
            found.append(
                f"No column looks like a reward. Name one with --reward-column: {name_places(list(table.columns))}."
            )
        elif empty := [place for place, reward in zip(table.places, self.rewards, strict=True) if reward is None]:
            found.append(f"{len(empty)} rows have no finite reward: {name_places(empty)}.")
        if self.other_candidates:
            found.append(f"Took {self.reward_column!r} as the reward; other columns could be.")
        steps = [step for step in self.steps if step is not None]
        if restarts := sum(after < before for before, after in itertools.pairwise(steps)):
            found.append(
                f"The step goes backwards {restarts} times, so the log has {restarts + 1} segments. All are kept."
            )
        return found

    def findings(self) -> dict[str, Any]:
        rewards = [reward for reward in self.rewards if reward is not None]
        return {
            "step_column": self.step_column,
            "reward_column": self.reward_column,
            "points": len(rewards),
            "first_reward": rewards[0] if rewards else None,
            "last_reward": rewards[-1] if rewards else None,
            "mean_reward": statistics.fmean(rewards) if rewards else None,
            "other_candidates": self.other_candidates,
            "warnings": self.warnings(),
        }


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


def inspect_log(path: Path, step_column: str | None = None, reward_column: str | None = None) -> dict[str, Any]:
    return find_curve(read_table(path), step_column, reward_column).findings()
