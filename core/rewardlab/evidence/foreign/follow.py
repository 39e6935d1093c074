"""Following a log that another trainer is writing."""

import contextlib
import itertools
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rewardlab.errors import RewardLabError
from rewardlab.evidence.foreign.curve import find_curve
from rewardlab.evidence.foreign.reader import read_table
from rewardlab.evidence.tail import as_lists, thin

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".log", ".txt", ".out")
MAX_LOGS = 500
MAX_DEPTH = 3
MAX_CHARTED_COLUMNS = 100
BUSY_SHARE = 0.1  # of the time, at most, goes to reading a changing file again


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
        elif entry.is_file() and entry.name.lower().endswith(SUFFIXES):
            yield Path(entry.path)


def find_logs(folder: Path) -> dict[str, Path]:
    """By name within `folder`. Hidden files and links are passed over."""
    return {path.relative_to(folder).as_posix(): path for path in itertools.islice(_log_files(folder), MAX_LOGS)}


class FollowedLog:
    """A foreign log is read whole when it changes: a later row can alter what its columns mean."""

    def __init__(self, path: Path, step_column: str | None = None, reward_column: str | None = None) -> None:
        self._path, self._step_column, self._reward_column = path, step_column, reward_column
        self._lock = threading.Lock()
        self._version: list[int] | None = None
        self._not_before = 0.0
        self._findings: dict[str, Any] = {}
        self._columns: dict[str, list[float | None]] = {}

    def since(self, cursor: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """What was understood, and the chart's data in the form of `CsvTail.since`."""
        with self._lock:
            try:
                stat = self._path.stat()
            except OSError as error:
                raise RewardLabError(f"Cannot read {self._path.name}: {error.strerror}.") from error
            version = [stat.st_size, stat.st_mtime_ns // 1_000_000]
            if version != self._version and (started := time.monotonic()) >= self._not_before:
                self._read()
                self._version, self._not_before = version, started + (time.monotonic() - started) / BUSY_SHARE
            changed = cursor != self._version
            return self._findings, {
                "reset": changed,
                "cursor": self._version,
                "columns": self._columns if changed else {},
            }

    def _read(self) -> None:
        curve = find_curve(read_table(self._path, self._path.name), self._step_column, self._reward_column)
        table = curve.table
        columns = {"step": curve.steps, "reward": curve.rewards}
        others = (name for name in table.columns if name not in columns and table.has_numbers(name))
        for name in itertools.islice(others, MAX_CHARTED_COLUMNS):
            with contextlib.suppress(RewardLabError):
                columns[name] = table.numbers(name)
        values = np.array(list(columns.values()), dtype=float).T
        self._findings, self._columns = curve.findings(), as_lists(list(columns), values[thin(values)])
