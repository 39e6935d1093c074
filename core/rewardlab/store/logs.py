"""Appending to a run's CSV logs and episode files, and reading the logs."""

import contextlib
import csv
import io
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rewardlab.episode import Episode, episode_line, iter_episodes
from rewardlab.errors import RewardLabError
from rewardlab.files import naming, replace
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder
from rewardlab.tables.writing import FORMULA, guarded

LogRow = dict[str, Any]

APPENDED = (
    *(names.TRAINING_LOG, names.REWARD_COMPONENTS, names.CHECKPOINT_EVALS),
    *(names.TRAINING_TASKS, names.TRAIN_EPISODES, names.CHECKPOINT_EPISODES),
)


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return guarded(value)
    return f"{value:.8g}" if isinstance(value, float) else value


def _unguarded(text: str) -> str:
    return text.removeprefix("'") if FORMULA.match(text) else text


def append_rows(path: Path, rows: Sequence[LogRow]) -> None:
    """Add whole lines in one write, after a header if the file is new. An older file keeps its own columns."""
    if not rows:
        return
    with naming(path), path.open("a+", encoding="utf-8", newline="") as file:
        file.seek(0)
        header = next(csv.reader(file), None)
        columns = list(map(_unguarded, header or rows[0]))
        text = io.StringIO()
        writer = csv.DictWriter(text, columns, lineterminator="\n", extrasaction="ignore")
        if header is None:
            writer.writerow({name: _cell(name) for name in writer.fieldnames})
        writer.writerows({name: _cell(value) for name, value in row.items()} for row in rows)
        file.write(text.getvalue())


def append_widening(path: Path, row: LogRow, earlier: Any) -> None:
    """Add a row. The rows before it get the value `earlier` in each column that is new."""
    if (known := columns_of(path)) and (new := [name for name in row if name not in known]):
        write_rows(path, [each | dict.fromkeys(new, earlier) for each in read_rows(path)])
    append_rows(path, [row])


def columns_of(path: Path) -> list[str]:
    with contextlib.suppress(FileNotFoundError), path.open(encoding="utf-8", errors="replace", newline="") as file:
        return list(map(_unguarded, next(csv.reader(file), [])))
    return []


def write_rows(path: Path, rows: Sequence[LogRow]) -> None:
    """Replace a log. A reader sees the old one or the new one."""
    draft = path.with_name(f".{path.name}.tmp")
    draft.write_bytes(b"")
    append_rows(draft, rows)
    replace(draft, path)


def append_episodes(path: Path, episodes: Iterable[Episode]) -> None:
    with naming(path), path.open("a", encoding="utf-8", errors="replace", newline="") as file:
        file.write("".join(map(episode_line, episodes)))


def whole_episodes(path: Path) -> list[Episode]:
    """Read the episodes before the first truncated line, as a killed process leaves one. A missing file has none."""
    episodes: list[Episode] = []
    with contextlib.suppress(RewardLabError):
        episodes.extend(iter_episodes(path))
    return episodes


def appended_sizes(folder: RunFolder) -> dict[str, int]:
    """Give the sizes of the files that a run appends to, and that resuming truncates."""
    return {name: (folder / name).stat().st_size for name in APPENDED if (folder / name).exists()}


def cut_back(folder: RunFolder, sizes: Mapping[str, int], step: int) -> None:
    """Truncate the files that a run appends to, to where they stood at a checkpoint."""
    for name in APPENDED:
        log, size = folder / name, sizes.get(name, 0)
        if name == names.REWARD_COMPONENTS and log.exists():  # it may have gained columns since
            lines = log.read_bytes().splitlines(keepends=True)[: step + 1 if step else 0]
            size = sum(map(len, lines))
            is_short = step > 0 and len(lines) <= step  # a header, and a row for each step
        else:
            is_short = size > (log.stat().st_size if log.exists() else 0)
        if is_short:
            raise RewardLabError(f"{log} has lost rows since the checkpoint, so the run cannot resume.")
        if log.exists():
            os.truncate(log, size)


def read_rows(path: Path) -> list[dict[str, str]]:
    """The whole lines of one of our logs, as text; none if the file is not there yet."""
    if not path.exists():
        return []
    rows = csv.DictReader(path.read_text(encoding="utf-8-sig", errors="replace").split("\n")[:-1], restval="")
    return [{_unguarded(name): _unguarded(cell) for name, cell in row.items() if name is not None} for row in rows]


def to_number(cell: str | None) -> float | None:
    try:
        return float(cell or "")
    except ValueError:
        return None


def read_columns(path: Path) -> dict[str, list[float | None]]:
    rows = read_rows(path)
    return {name: [to_number(row[name]) for row in rows] for name in (rows[0] if rows else ()) if name}
