"""Following a log that another trainer is writing."""

import contextlib
import itertools
import os
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rewardlab.errors import RewardLabError
from rewardlab.importers.curve import find_curve, finite_numbers
from rewardlab.importers.reader import log_text, parse_table, read_table
from rewardlab.store.tail import MAX_POINTS, LineTail, Numbers, as_lists, thin
from rewardlab.tables.table import MAX_BYTES, Table

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".log", ".txt", ".out", ".parquet", ".eval", ".xlsx")
MAX_LOGS = 500
MAX_DEPTH = 3
MAX_CHARTED_COLUMNS = 100
LONG_BYTES = 200_000
BUSY_SHARE = 0.1  # of the time, at most, goes to reading a changing file whole


def _log_files(folder: Path, depth: int = 0) -> Iterator[Path]:
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: (entry.is_dir(), entry.name))
    except OSError:
        return
    for entry in entries:
        if entry.name.startswith(".") or entry.is_symlink():
            continue
        if entry.is_dir() and depth < MAX_DEPTH:
            yield from _log_files(Path(entry.path), depth + 1)
        elif entry.is_file() and (entry.name.lower().endswith(SUFFIXES) or ".tfevents." in entry.name):
            yield Path(entry.path)


def find_logs(folder: Path) -> dict[str, Path]:
    """Give the logs in `folder`, by their names within it. Hidden files and links are passed over."""
    return {path.relative_to(folder).as_posix(): path for path in itertools.islice(_log_files(folder), MAX_LOGS)}


class FollowedLog:
    """A long log with a row on each line is read once, and from then on only its new lines are.

    Any other is read whole when it changes, as is one that gains a column. While a log is short,
    a later row can still alter what its columns mean.
    """

    def __init__(self, path: Path, step_column: str | None = None, reward_column: str | None = None) -> None:
        self._path, self._step_column, self._reward_column = path, step_column, reward_column
        self._lock = threading.Lock()
        self._version: list[int] | None = None
        self._not_before = 0.0
        self._lines: LineTail | None = None  # set once the log is followed line by line

    def since(self, cursor: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """What was understood, and the chart's data in the form of `CsvTail.since`."""
        with self._lock:
            try:
                stat = self._path.stat()
            except OSError as error:
                raise RewardLabError(f"Cannot read {self._path.name}: {error.strerror}.") from error
            version = [stat.st_size, stat.st_mtime_ns // 1_000_000]
            if version != self._version and (self._read_new_lines() or self._read_whole(stat.st_size)):
                self._version = version
            changed = cursor != self._version
            columns = as_lists(self._names, self._values) if changed else {}
            return self._findings, {"reset": changed, "cursor": self._version, "columns": columns}

    def _read_whole(self, size: int) -> bool:
        if (started := time.monotonic()) < self._not_before:
            return False
        followed = self._begin_following() if LONG_BYTES < size <= MAX_BYTES else None
        table = followed or read_table(self._path, self._path.name)
        try:
            curve = find_curve(table, self._step_column, self._reward_column)
        except RewardLabError:
            self._lines = None  # there is no curve yet for new lines to go on from
            raise
        self._numeric = [name for name in table.columns if table.has_numbers(name)]
        others = (name for name in self._numeric if name not in ("step", "reward"))
        self._names = ["step", "reward", *itertools.islice(others, MAX_CHARTED_COLUMNS)]
        self._findings = curve.findings()
        self._decimal_mark = table.decimal_mark
        self._rows = len(table.rows)
        values = self._numbers(table, curve.steps, curve.rewards)
        self._values = values[thin(values)]
        self._not_before = started + (time.monotonic() - started) / BUSY_SHARE
        return True

    def _begin_following(self) -> Table | None:
        lines = LineTail(self._path)
        raw = b"".join(chunk for _, chunk in lines.new_chunks())
        with contextlib.suppress(RewardLabError):
            table = parse_table(text := log_text(raw, self._path.name), self._path.name)
            if len(table.rows) > 1 and table.places[0].startswith("line ") and b"\0" not in raw[:200]:
                # The header and the first row, under which new lines read as they would in the whole file.
                first = int(table.places[0].removeprefix("line "))
                self._lines, self._top = lines, "\n".join(text.split("\n", first)[:first]) + "\n"
                return table
        return None

    def _read_new_lines(self) -> bool:
        lines, self._lines = self._lines, None
        chunks = list(lines.new_chunks()) if lines else []
        if lines is None or any(offset == 0 for offset, _ in chunks):
            return False
        name = self._path.name
        table = parse_table(self._top + log_text(b"".join(chunk for _, chunk in chunks), name), name)
        if any(table.has_numbers(name) for name in table.columns.keys() - set(self._numeric)):
            return False
        table.decimal_mark, found = self._decimal_mark, self._findings
        rewards, steps = (finite_numbers(table, found[f"{kind}_column"]) for kind in ("reward", "step"))
        if found["step_column"] is None:
            steps = [float(self._rows + row) for row in range(len(steps))]
        values = np.vstack([self._values, self._numbers(table, steps, rewards)[1:]])
        self._values = values[thin(values, 2 * MAX_POINTS)]
        self._rows += len(steps) - 1
        self._lines = lines
        if new := [reward for reward in rewards[1:] if reward is not None]:
            points, total = found["points"] + len(new), (found["mean_reward"] or 0) * found["points"] + sum(new)
            self._findings = found | {"points": points, "last_reward": new[-1], "mean_reward": total / points}
        return True

    def _numbers(self, table: Table, steps: Sequence[float | None], rewards: Sequence[float | None]) -> Numbers:
        columns = [steps, rewards]
        for name in self._names[2:]:
            try:
                columns.append(table.numbers(name))
            except RewardLabError:  # an ambiguous number matters only in the reward and the step
                columns.append([None] * len(steps))
        return np.array(columns, dtype=float).T
