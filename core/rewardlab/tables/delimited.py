"""CSV, as people type it, as trainers write it and as spreadsheets save it. Tasks and logs are both read here."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TextIO

from rewardlab.errors import RewardLabError
from rewardlab.tables.table import looks_numeric

HEAD_LINES, HEAD_CHARACTERS, MAX_CELL_CHARACTERS = 60, 1_000_000, 10_000_000
_DECLARED = re.compile(r'\s*"?sep=(.)"?\n', re.IGNORECASE)
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]{0,12}[1-9]|\.0)?")  # one that is written the same way again
_DECIMAL_COMMA = re.compile(r"-?(0,[0-9]+|[0-9]+,([0-9]{1,2}|[0-9]{4,}))")

Line = tuple[int, list[str]]  # the number of a row's first line, and its cells
IsKnown = Callable[[str], bool]  # whether a cell is a usual name for a column


def folded(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().casefold())


@dataclass(frozen=True)
class Layout:
    delimiter: str
    header: list[str] | None
    width: int
    title_lines: list[int]
    lines_before_data: int
    is_padded: bool  # with spaces around its delimiters


def read_cells(lines: Iterable[str], delimiter: str, skipped: int = 0, **dialect: Any) -> Iterator[Line]:
    """Give the rows that hold something, after the first `skipped` lines."""
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    if delimiter == " ":
        lines = (" ".join(line.split()) + "\n" for line in lines)
    reader = csv.reader(itertools.islice(lines, skipped, None), delimiter=delimiter, **dialect)
    start = skipped + 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)) and cells[0][:3] + "".join(cells[1:]) != "```":
                yield start, cells
            start = skipped + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {start}, has a quotation mark out of place ({error})") from error


def is_comment(cells: Sequence[str], is_known: IsKnown) -> bool:
    """NumPy writes `# step,reward`, and spreadsheets call their first column `#`: those are headers."""
    is_header = "{" not in cells[0] and any(is_known(cell) and len(cell) < 40 for cell in cells[1:])
    return cells[0].startswith("#") and not is_header


def find_layout(text: str, is_known: IsKnown) -> Layout | None:
    """Choose the delimiter under which the header names the most known columns, and the rows are widest.

    Commas come late, since they may be decimal marks between other delimiters. None for an empty file.
    """
    text = text[:HEAD_CHARACTERS]
    declared = _DECLARED.match(text)
    skipped = declared[0].count("\n") if declared else 0
    found: list[tuple[tuple[int, bool], Layout]] = []
    for delimiter in declared[1] if declared else "\t;|, ":
        rows = read_cells(io.StringIO(text), delimiter, skipped, skipinitialspace=True)
        stripped = ((line, [cell.strip() for cell in cells]) for line, cells in rows)
        head = list(itertools.islice((row for row in stripped if not is_comment(row[1], is_known)), HEAD_LINES))
        if not head:
            continue
        numeric = [row for row in head if any(map(looks_numeric, row[1]))]
        width, at = _width(numeric or head), _header_at(head, is_known)
        header = None if at is None else head[at][1]
        if delimiter == " " and (2 * len(numeric) < len(head) or len(header or [""] * width) != width):
            continue
        has_columns = width > 1 and (header is None or len(header) > 1)
        raw = text.split("\n", head[at or 0][0])[head[at or 0][0] - 1]
        is_padded = f"{delimiter} " in raw or f" {delimiter}" in raw
        before = skipped if at is None else head[at][0] + sum(cell.count("\n") for cell in head[at][1])
        layout = Layout(delimiter, header, width, [line for line, _ in head[: at or 0]], before, is_padded)
        found.append(((min(sum(map(is_known, header or ())), 2), has_columns), layout))
    return max(found, key=lambda each: each[0])[1] if found else None


def _width(lines: Sequence[Line]) -> int:
    return max(Counter(len(cells) for _, cells in lines).items(), key=lambda pair: (pair[1], pair[0]))[0]


def _header_at(head: Sequence[Line], is_known: IsKnown) -> int | None:
    """Find the row above the data that names the most known columns, and then the fullest. Rows above it are titles."""
    width = _width(head)
    has_numbers = any(looks_numeric(cell) for _, cells in head for cell in cells)
    candidates: list[tuple[int, int, int, int]] = []
    data_rows = 0
    for index, (_, cells) in enumerate(head):
        filled = [cell for cell in cells if cell]
        known, numbers = sum(map(is_known, filled)), sum(map(looks_numeric, filled))
        if numbers and numbers >= known:
            data_rows += len(cells) == width and 2 * len(filled) > width
            if data_rows > (0 if any(each[0] for each in candidates) else 2):
                break
        elif (known or not data_rows) and 2 * len(filled) >= width:
            # Of one column of numbers, the last line of text is the name. Text alone cannot be told from its title.
            place = index if width == 1 and has_numbers else -index
            candidates.append((min(known, 2), len(filled) if has_numbers or known < 2 else 0, place, index))
    return max(candidates)[-1] if candidates else None


def table_rows(
    opened: Callable[[], TextIO], is_known: IsKnown, name: str, *, is_handwritten: bool = True
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Stream a table whose every row must be whole.

    A column that holds only numbers gives numbers, as `datasets` would. One with 007 or 1.10 in it stays text.
    One that `is_handwritten` may have stray quotation marks.
    """
    with opened() as file:
        if (layout := find_layout(file.read(HEAD_CHARACTERS), is_known)) is None:
            return
    if (names := layout.header) is None:
        raise RewardLabError(f"{name} has no header. Its first line should name the columns.")
    if twice := next((each for each in names if each and names.count(each) > 1), None):
        raise RewardLabError(f"{name} has two columns named {twice!r}.")

    def rows() -> Iterator[Line]:
        dialect = {"skipinitialspace": layout.is_padded, "strict": not layout.is_padded}
        with opened() as file:
            try:
                for line, raw in read_cells(file, layout.delimiter, layout.lines_before_data, **dialect):
                    cells = [cell.strip() for cell in raw] if layout.is_padded else raw
                    if any(map(str.strip, cells[len(names) :])):
                        raise ValueError(
                            f"line {line}, has {len(cells)} cells, but the header has {len(names)}. "
                            f"Put quotation marks around a text that holds {layout.delimiter!r}"
                        )
                    if is_handwritten and _swallows_rows(raw, layout.delimiter, len(names)):
                        raise ValueError(
                            f"line {line}, opens a quotation mark that takes in the rows below it. Put such a cell in "
                            "quotation marks and double its own, or save the file as JSONL"
                        )
                    if cells != names:
                        yield line, [*cells, *[""] * len(names)][: len(names)]
            except UnicodeError:
                raise
            except ValueError as error:
                raise RewardLabError(f"{name}, {error}.") from error

    def with_point(cell: str) -> str:
        """A spreadsheet that puts semicolons between cells writes decimal commas."""
        cell = cell.strip()
        return cell.replace(",", ".") if layout.delimiter == ";" and _DECIMAL_COMMA.fullmatch(cell) else cell

    numeric = set(range(len(names)))
    for _, cells in rows():
        numeric = {at for at in numeric if not cells[at].strip() or _NUMBER.fullmatch(with_point(cells[at]))}
        if not numeric:
            break
    for line, cells in rows():
        values = (_number(with_point(cell)) if at in numeric else cell for at, cell in enumerate(cells))
        yield f"line {line}", {column: value for column, value in zip(names, values, strict=True) if column}


def _swallows_rows(cells: Sequence[str], delimiter: str, width: int) -> bool:
    """Whether a cell of several lines looks like rows between two stray quotation marks."""
    if width < 2 or not any("\n" in cell for cell in cells):
        return False
    lines = [line.split(delimiter) for line in delimiter.join(cells).split("\n")]
    if any(len(line) != width or not line[0].strip() for line in lines):
        return False
    # Prose has a comma in a line by chance, but seldom a tab.
    return delimiter == "\t" or (len(lines) > 2 and all(re.fullmatch(r"\S+", line[-1]) for line in lines))


def _number(cell: str) -> int | float | None:
    if not cell:
        return None
    return float(cell) if "." in cell else int(cell)
