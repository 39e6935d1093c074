"""A log in CSV or Excel. Rows that sum up others, or that cannot be read, are left out and named."""

import io
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from rewardlab.errors import RewardLabError
from rewardlab.importers.columns import reward_rank, step_rank
from rewardlab.tables.delimited import find_layout, is_comment, read_cells
from rewardlab.tables.table import Table, find_decimal_mark, number
from rewardlab.tables.workbooks import workbook_as_csv
from rewardlab.words import name_places

_SUMMARY = re.compile(r"(grand |sub)?totals?:?|sum|mean|average|avg|median|std|min|max", re.IGNORECASE)


def _is_known(name: str) -> bool:
    return reward_rank(name) is not None or step_rank(name) is not None


def _unique(header: Sequence[str]) -> list[str]:
    seen: Counter[str] = Counter()
    names = []
    for position, cell in enumerate(header, start=1):
        name = " ".join(cell.lstrip("#").split()) or f"Unnamed {position}"
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return names


def read_workbook(path: Path, start: bytes, name: str) -> Table | None:
    if not (start.startswith(b"PK") and (name.lower().endswith(".xlsx") or zipfile.is_zipfile(path))):
        return None
    text, rows = workbook_as_csv(path, _is_known, None, "Save the one that you mean as a file of its own.")
    return read_delimited(text, name, lambda line: f"row {rows[line]}")


def read_delimited(text: str, name: str, place: Callable[[int], str] = "line {}".format) -> Table:
    table = Table(name)
    try:
        if (layout := find_layout(text, _is_known)) is None:
            return table
        rows = read_cells(io.StringIO(text), layout.delimiter, layout.lines_before_data, skipinitialspace=True)
        lines = [(line, [cell.strip() for cell in cells]) for line, cells in rows if not is_comment(cells, _is_known)]
    except ValueError as error:
        raise RewardLabError(f"{name}, {error}.") from error
    header = layout.header
    names = _unique(header) if header else [str(position + 1) for position in range(layout.width)]
    if not header:
        table.notes.append("There is no header, so the columns are named 1, 2, …")
    if layout.title_lines:
        table.notes.append(f"Took {name_places(list(map(place, layout.title_lines)))} as a title.")
    table.columns = dict.fromkeys(names)

    summaries = []
    labelled = sum(number(cells[0], ",") is None and number(cells[0]) is None for _, cells in lines) > len(lines) / 2
    for index, (line, cells) in enumerate(lines):
        cut_short = index == len(lines) - 1 and len(cells) < len(lines[index - 1][1]) and not text.endswith("\n")
        if cells == header:
            continue
        if (
            len(cells) > 1
            and _SUMMARY.fullmatch(next(filter(None, cells)))
            and (not labelled or index == len(lines) - 1)
        ):
            summaries.append(place(line))
        elif cut_short or any(cells[len(names) :]):
            table.unreadable.append(place(line))
        else:
            table.add(place(line), {column: cell for column, cell in zip(names, cells, strict=False) if cell})
    if summaries:
        table.notes.append(f"Left out {name_places(summaries)}, which sums up other rows.")
    found = find_decimal_mark(cell for row in table.rows[:5000] for cell in row.values())
    has_commas = layout.delimiter == ";" and any("," in cell for row in table.rows[:5000] for cell in row.values())
    table.decimal_mark = found or ("," if has_commas else None)
    return table
