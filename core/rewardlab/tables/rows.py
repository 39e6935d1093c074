"""The rows of a JSONL, JSON or Parquet file, or of a table or a workbook, one at a time."""

import codecs
import contextlib
import gzip
import io
import itertools
import json
import math
import zlib
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

import ijson

from rewardlab.errors import RewardLabError, describe
from rewardlab.files import MAX_LINE_BYTES, MEGABYTE, as_json, read_text
from rewardlab.tables.delimited import folded, table_rows

Row = dict[str, Any]
Placed = tuple[str, Row]  # with its place, such as "line 3"
Labels = tuple[tuple[str, tuple[str, ...]], ...]  # columns that hold a class's number, each with the classes' names

READ_WHOLE_BYTES = 8 * MEGABYTE
_WRAPPERS = ("data", "rows", "tasks", "examples", "items", "questions", "problems", "samples", "records", "train")
_COMMENTS = ("#", "//", "```")


def read_rows(path: Path, names: Collection[str], sheet: str | None = None) -> Iterator[Placed]:
    """Read a file's rows. `names` are columns that may be there, by which a header is told from a title."""
    try:
        with path.open("rb") as file:
            start = file.read(4)
        if start == b"PAR1":
            yield from parquet_rows(path)
        elif start == b"PK\x03\x04":
            from rewardlab.tables.workbooks import workbook_rows

            yield from workbook_rows(path, lambda cell: folded(cell) in names, sheet)
        elif start == b"\xd0\xcf\x11\xe0":
            raise RewardLabError(f"{path} is in Excel's old format, or has a password. Save it as .xlsx or CSV.")
        elif path.suffix.lower() in (".csv", ".tsv") or not _is_json(path):
            yield from table_rows(lambda: _opened(path), lambda cell: folded(cell) in names, str(path))
        else:
            yield from _json_rows(path)
    except UnicodeError as error:
        raise RewardLabError(f"{path} is not UTF-8. A large or compressed file must be.") from error
    except (OSError, ValueError, EOFError, RecursionError, zlib.error, ijson.JSONError) as error:
        raise RewardLabError(f"Cannot read {path} ({describe(error)}).") from error


def _is_small(path: Path) -> bool:
    return path.suffix != ".gz" and path.stat().st_size <= READ_WHOLE_BYTES


def _opened(path: Path) -> TextIO:
    if _is_small(path):
        return io.StringIO(read_text(path))
    return gzip.open(path, "rt", encoding="utf-8-sig") if path.suffix == ".gz" else path.open(encoding="utf-8-sig")


def _lines(path: Path, limit: int = MEGABYTE) -> Iterator[tuple[int, str]]:
    """Give the lines that hold something, truncated at the limit."""
    with _opened(path) as file:
        for number, raw in enumerate(iter(lambda: file.readline(limit), ""), start=1):
            if len(raw) == MAX_LINE_BYTES:
                raise RewardLabError(f"{path}, line {number}, is over the limit of {MAX_LINE_BYTES // MEGABYTE} MB.")
            if (line := raw.strip().lstrip("\ufeff")) and not line.startswith(_COMMENTS):
                yield number, line


def _is_json(path: Path) -> bool:
    return ".json" in path.name.lower() or next(_lines(path), (0, ""))[1].startswith(("{", "["))


def _json_rows(path: Path) -> Iterator[Placed]:
    head = [line for _, line in itertools.islice(_lines(path), 2)]
    ends = ("]",) if head and head[0].startswith("[") else ("}", "},", "]", '"')
    if len(head) == 2 and head[0].endswith(ends) and len(head[0]) < MEGABYTE - 2:
        values: Iterable[tuple[str, Any]] = _json_lines(path)
    else:
        items = _small_document(path) if _is_small(path) else _large_document(path, head[0] if head else "")
        values = ((f"row {number}", item) for number, item in enumerate(items, start=1))
    for place, value in values:
        if not isinstance(value, dict | str | list):
            raise RewardLabError(f"{path}, {place}, should be a JSON object, but is {json.dumps(value)[:40]}.")
        yield place, value if isinstance(value, dict) else {"prompt": value}


def _json_lines(path: Path) -> Iterator[tuple[str, Any]]:
    for number, line in _lines(path, MAX_LINE_BYTES):
        try:
            yield f"line {number}", json.loads(line.removesuffix(","))
        except json.JSONDecodeError as error:
            raise RewardLabError(f"{path}, line {number}, is not JSON ({error.msg}).") from error


def _small_document(path: Path) -> list[Any]:
    """An array, an object that wraps one, an object of columns, or objects one after another."""
    lines = read_text(path).split("\n")
    text = "\n".join("" if line.lstrip().startswith(_COMMENTS) else line for line in lines).rstrip()
    values, at, decoder = [], 0, json.JSONDecoder()
    try:
        while at < len(text):
            at = next(index for index in range(at, len(text)) if not text[index].isspace())
            value, at = decoder.raw_decode(text, at)
            values.append(value)
    except json.JSONDecodeError as error:
        raise RewardLabError(f"{path}, line {error.lineno}, is not JSON ({error.msg}).") from error
    if len(values) != 1 or not isinstance(whole := values[0], dict | list):
        return values
    if isinstance(whole, list):
        return whole
    if wrapper := next((name for name in _WRAPPERS if _holds_objects(whole.get(name))), None):
        return list(whole[wrapper])
    columns = list(whole.values())
    are_lists = all(isinstance(each, list) and len(each) == len(columns[0]) for each in columns)
    if columns and are_lists and not _holds_objects(columns[0]):  # which would be one row's messages
        return [dict(zip(whole, cells, strict=True)) for cells in zip(*columns, strict=True)]
    return columns if len(columns) > 1 and _holds_objects(columns) else values


def _holds_objects(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)


def _large_document(path: Path, start: str) -> Iterator[Any]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
        skipped = 3 if file.read(3) == codecs.BOM_UTF8 else 0
        prefix = "item"
        if start.startswith("{"):
            file.seek(skipped)
            arrays = (
                name
                for name, event, _ in ijson.parse(file, multiple_values=True)
                if event == "start_array" and name in _WRAPPERS
            )
            prefix = f"{next(arrays, '')}.item".removeprefix(".item")
        file.seek(skipped)
        yield from ijson.items(file, prefix, use_float=True, multiple_values=True)


def parquet_rows(path: Path, most_bytes: float = math.inf, most_rows: float = math.inf) -> Iterator[Placed]:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path, pre_buffer=False, buffer_size=MEGABYTE) as file:
        sizes = [file.metadata.row_group(group).total_byte_size for group in range(file.num_row_groups)]
        if sum(sizes) > most_bytes or file.metadata.num_rows > most_rows:
            raise RewardLabError(f"{path.name} unpacks to more than {most_bytes // MEGABYTE} MB or {most_rows:,} rows.")
        rows = (row for batch in file.iter_batches(batch_size=1024) for row in as_json(batch.to_pylist()))
        yield from ((f"row {number}", row) for number, row in enumerate(rows, start=1))


def label_names(path: Path) -> Labels:
    """Read the classes' names from where `datasets` keeps them in a Parquet file. Any other file has none."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError, AttributeError), path.open("rb") as file:
        if file.read(4) == b"PAR1":
            import pyarrow.parquet

            features = json.loads(pyarrow.parquet.read_schema(file).metadata[b"huggingface"])["info"]["features"]
            classes = {name: each for name, each in features.items() if isinstance(each, dict) and "names" in each}
            return tuple((name, tuple(map(str, each["names"]))) for name, each in classes.items())
    return ()
