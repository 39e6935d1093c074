"""Writing rows in the format that a file's name says. The file appears whole or not at all."""

import csv
import functools
import os
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

from rewardlab.errors import RewardLabError
from rewardlab.files import compact_json, naming, replace
from rewardlab.tables.rows import Row

MOST_IN_A_CELL = 32_767  # characters, in Excel

FORMULA = re.compile(r"'*[=+@\t\r-]")


def guarded(text: str) -> str:
    """Put an apostrophe before a text that a spreadsheet would run as a formula."""
    try:
        float(text)
    except ValueError:
        return f"'{text}" if FORMULA.match(text) else text
    return text


def _flat(value: Any) -> Any:
    return compact_json(value) if isinstance(value, list | dict) else value


def _delimited(
    path: Path, columns: Sequence[str], rows: Iterable[Row], as_they_are: Collection[str], mark: str
) -> None:
    def text(name: str, value: Any) -> Any:
        return guarded(value) if isinstance(value, str) and name not in as_they_are else _flat(value)

    with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
        writer = csv.writer(file, delimiter=mark)
        writer.writerow(text(name, name) for name in columns)
        writer.writerows([text(name, row.get(name)) for name in columns] for row in rows)


def _json_lines(path: Path, columns: Sequence[str], rows: Iterable[Row], as_they_are: Collection[str]) -> None:
    with path.open("w", encoding="utf-8", errors="replace", newline="\n") as file:
        file.writelines(f"{compact_json(row)}\n" for row in rows)


def _json(path: Path, columns: Sequence[str], rows: Iterable[Row], as_they_are: Collection[str]) -> None:
    with path.open("w", encoding="utf-8", errors="replace", newline="\n") as file:
        file.write("[")
        file.writelines(f"{',' if at else ''}\n{compact_json(row)}" for at, row in enumerate(rows))
        file.write("\n]\n")


def _parquet(path: Path, columns: Sequence[str], rows: Iterable[Row], as_they_are: Collection[str]) -> None:
    import pyarrow.parquet

    def column(values: list[Any]) -> Any:
        try:
            return pyarrow.array(values)
        except (pyarrow.ArrowException, OverflowError):  # its cells are of several types
            return pyarrow.array([each if isinstance(each, str | None) else compact_json(each) for each in values])

    whole = list(rows)
    pyarrow.parquet.write_table(
        pyarrow.table({name: column([row.get(name) for row in whole]) for name in columns}), path
    )


def _workbook(path: Path, columns: Sequence[str], rows: Iterable[Row], as_they_are: Collection[str]) -> None:
    import openpyxl
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    sheet = (book := openpyxl.Workbook(write_only=True)).create_sheet()

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        if len(value) > MOST_IN_A_CELL:
            raise RewardLabError(f"Excel's cells hold at most {MOST_IN_A_CELL:,} characters. Write .jsonl or .csv.")
        text = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\ufffd", value))
        text.data_type = "s"  # and never a formula
        return text

    try:
        sheet.append(list(map(cell, columns)))
        for row in rows:
            sheet.append([cell(_flat(row.get(name))) for name in columns])
    except BaseException:
        sheet.close()  # or openpyxl prints a traceback as the sheet is collected
        raise
    book.save(path)


WRITERS: dict[str, Callable[[Path, Sequence[str], Iterable[Row], Collection[str]], None]] = {
    ".csv": functools.partial(_delimited, mark=","),
    ".tsv": functools.partial(_delimited, mark="\t"),
    ".jsonl": _json_lines,
    ".json": _json,
    ".parquet": _parquet,
    ".xlsx": _workbook,
}


def require_writable(path: Path) -> None:
    if path.suffix.lower() not in WRITERS:
        raise RewardLabError(f"The name {path.name!r} should end in one of: {', '.join(WRITERS)}.")
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_dir() or not os.access(path.parent, os.W_OK):
        raise RewardLabError(f"Cannot write a file at {path}.")


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Row], as_they_are: Collection[str] = ()) -> None:
    """Write the rows. In CSV, text that could pass for a formula is guarded, except in the columns `as_they_are`."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        with naming(path):
            WRITERS[path.suffix.lower()](draft, columns, rows, as_they_are)
        replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)
