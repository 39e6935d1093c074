"""The rows of an Excel workbook. They are what its sheet would give if it were saved as CSV."""

import csv
import datetime
import io
import itertools
import warnings
import zipfile
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import openpyxl

from rewardlab.errors import RewardLabError, describe, unknown
from rewardlab.files import MAX_FILE_BYTES, MEGABYTE
from rewardlab.labels import option
from rewardlab.tables.delimited import HEAD_LINES, IsKnown, table_rows


def workbook_rows(path: Path, is_known: IsKnown, sheet: str | None) -> Iterator[tuple[str, dict[str, Any]]]:
    text, rows = workbook_as_csv(path, is_known, sheet, f"Add {option('sheet=NAME')}.")
    for place, row in table_rows(lambda: io.StringIO(text), is_known, str(path), is_handwritten=False):
        yield f"row {rows[int(place.split()[-1])]}", row


def workbook_as_csv(path: Path, is_known: IsKnown, sheet: str | None, advice: str) -> tuple[str, dict[int, int]]:
    """Give the text, and the sheet's row for each line on which one begins. `advice` is for several sheets."""
    try:
        with zipfile.ZipFile(path) as archive:
            if not any(name.startswith("xl/") for name in archive.namelist()):
                raise RewardLabError(f"{path} is an archive, but no Excel workbook. Save its table as .xlsx or CSV.")
            if sum(each.file_size for each in archive.infolist()) > MAX_FILE_BYTES:
                raise RewardLabError(f"{path} unpacks to more than {MAX_FILE_BYTES // MEGABYTE} MB. Save it as CSV.")
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:  # of styles and extensions
            workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
            return _as_csv(_chosen(workbook, path, is_known, sheet, advice))
    except (zipfile.BadZipFile, KeyError, ParseError, TypeError) as error:
        raise RewardLabError(f"Cannot read the workbook {path} ({describe(error)}). Save its table as CSV.") from error


def _cells(sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # which many programs write wrongly
    return ([_text(value) for value in row] for row in sheet.iter_rows(values_only=True))


def _text(value: Any) -> str:
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, float):  # Excel shows 15 digits
        return f"{Decimal(f'{value:.15g}'):f}"
    return "" if value is None else str(value).replace("\r\n", "\n").replace("\r", "\n")


def _chosen(workbook: Any, path: Path, is_known: IsKnown, named: str | None, advice: str) -> Any:
    """Take the one sheet that has a known column, or else the one that holds anything."""
    sheets = {each.title: each for each in workbook.worksheets}
    if named:
        if named not in sheets:
            raise RewardLabError(f"{path}: {unknown('sheet', named, sheets)}")
        return sheets[named]
    heads = {
        title: [cell for row in itertools.islice(_cells(each), HEAD_LINES) for cell in row if cell]
        for title, each in sheets.items()
        if each.sheet_state == "visible"
    }
    found = [title for title, cells in heads.items() if any(map(is_known, cells))] or [t for t in heads if heads[t]]
    if len(found) > 1:
        raise RewardLabError(f"{path} has several sheets: {', '.join(found)[:200]}. {advice}")
    return sheets[found[0]] if found else workbook.worksheets[0]


def _as_csv(sheet: Any) -> tuple[str, dict[int, int]]:
    rows = [(number, cells) for number, cells in enumerate(_cells(sheet), start=1) if any(cells)]
    filled = sorted({at for _, cells in rows for at, cell in enumerate(cells) if cell})
    text, line, numbers = io.StringIO(), 2, {}
    text.write("sep=,\n")
    writer = csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator="\n")
    for number, cells in rows:
        numbers[line] = number
        writer.writerow(cells[at] if at < len(cells) else "" for at in filled)
        line += 1 + sum(cell.count("\n") for cell in cells)
    return text.getvalue(), numbers
