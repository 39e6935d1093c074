"""Which columns of a run's tasks may leave this machine."""

import functools
import itertools
import json
from collections.abc import Collection, Iterator
from pathlib import Path

from rewardlab.envs.registry import outside_code
from rewardlab.envs.tasks.cells import only_columns
from rewardlab.envs.tasks.column_finding import Hints, find_columns
from rewardlab.envs.tasks.splitting import head_of
from rewardlab.envs.tasks.task_options import header_names
from rewardlab.envs.tasks.task_set import ABOUT, ROWS, TaskSetInfo
from rewardlab.errors import RewardLabError
from rewardlab.files import as_json, compact_json, read_lines, write_atomically, write_json
from rewardlab.hub.user_code import needs_of
from rewardlab.rewards.column_use import ColumnUse, use_in_files
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder, RunRecord
from rewardlab.store.run_tasks import stored_tasks
from rewardlab.tables.rows import read_rows


def _use_by_code(record: RunRecord) -> ColumnUse:
    """Find the columns that a run's code reads, where it did not record them. Code that is not here may read any."""
    files: set[Path] = set()
    try:
        for name in itertools.chain(*outside_code(record.config).values()):
            code = needs_of(name, Path.cwd())
            if not (own := {path for path in (*code.beside, *code.at_top.values()) if path.suffix == ".py"}):
                return ColumnUse(takes_any=True)
            files |= own
        return use_in_files(files)
    except (RewardLabError, OSError, SyntaxError, ValueError):
        return ColumnUse(takes_any=True)


def columns_to_send(info: TaskSetInfo, record: RunRecord, *, shared: bool) -> frozenset[str] | None:
    """Others get the columns that were used, and a backup those that may be read. None stands for all."""
    if info.used_columns is not None:
        columns = info.used_columns if shared else info.kept_columns
        return None if columns is None else frozenset(columns)
    use = _use_by_code(record)
    if not shared and (use.takes_any or info.rule.with_other_columns):
        return None
    return info.own_columns | use.used


def _stored_rows(folder: RunFolder) -> Iterator[dict[str, dict[str, object]]]:
    return (json.loads(line) for line in read_lines(folder / names.TASKS / ROWS) if line)


def drop_columns(copy: RunFolder, record: RunRecord, *, shared: bool) -> None:
    """In a copy of a run, take the cells that may not leave out of its rows."""
    info = stored_tasks(copy).info
    columns = columns_to_send(info, record, shared=shared)
    if columns is None or (info.used_columns is not None and not shared):
        return
    lines, present, is_redacted = [], set(info.own_columns), info.is_redacted
    for stored in _stored_rows(copy):
        row = only_columns(stored["row"], columns)
        is_redacted |= row != stored["row"]
        present |= columns.intersection(row)
        lines.append(compact_json(stored | {"row": row}) + "\n")
    if is_redacted or info.columns.answer_doubt or info.used_columns is None:
        write_atomically(copy / names.TASKS / ROWS, "".join(lines))
        changes = {"used_columns": sorted(present), "is_redacted": is_redacted}
        write_json(copy / names.TASKS / ABOUT, info.to_store() | changes)


def rows_and_columns(folder: RunFolder) -> tuple[int, list[str]]:
    """Count the rows, and list the columns, of the run's copy of its tasks."""
    count, columns = 0, dict[str, None]()
    for stored in _stored_rows(folder):
        count += 1
        columns |= dict.fromkeys(stored["row"])
    return count, list(columns)


def with_columns(file: Path, columns: Collection[str], record: RunRecord, out: Path) -> bool:
    """Write the file's rows to `out` as JSON Lines, with only those columns. False if it has no others."""
    options = record.config.get("options", {})
    hints = Hints.from_options(options)
    rows = functools.partial(read_rows, file, header_names(hints.prompt, hints.answer), options.get("sheet"))
    kept = {*columns, *find_columns(head_of(rows()), file.name, hints).names}  # final tasks may name theirs otherwise
    has_others = False
    with out.open("w", encoding="utf-8", errors="replace") as written:
        for row in (as_json(row) for _, row in rows()):
            has_others |= (shorter := only_columns(row, kept)) != row
            written.write(compact_json(shorter) + "\n")
    return has_others
