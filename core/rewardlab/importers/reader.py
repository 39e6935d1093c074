"""Any log as a table."""

import re
from pathlib import Path

from rewardlab.errors import RewardLabError, describe
from rewardlab.files import decode, read_bytes
from rewardlab.importers.columns import step_rank
from rewardlab.importers.delimited import read_delimited, read_workbook
from rewardlab.importers.inspect_ai import read_eval
from rewardlab.importers.json_logs import read_document, read_json_lines, read_printed_dicts
from rewardlab.importers.key_values import read_key_values
from rewardlab.importers.parquet import read_parquet
from rewardlab.importers.tensorboard import read_events
from rewardlab.importers.verl import read_verl
from rewardlab.tables.table import MAX_BYTES, Table

# Tried in order. Each returns None for a file or a text that is not its own; what none takes is read as CSV.
BINARY_FORMATS = (read_parquet, read_eval, read_workbook, read_events)
FORMATS = (read_document, read_json_lines, read_verl, read_printed_dicts, read_key_values)
# Colours, a progress bar's backspaces, and the zeros that a crash leaves.
_NOT_LOGGED = re.compile(rb"\x1b\[[0-9;?]*[A-Za-z]|\x08{2,}|(?:\0\0\0\0)+")
_OUT_OF = re.compile(r"\s*(\d+)\s*/\s*\d+\s*")


def read_table(path: Path, name: str | None = None) -> Table:
    """Read a log in any format. Messages call it `name`. A folder stands for its one TensorBoard event file."""
    name = name or str(path)
    if path.is_dir() and len(events := list(path.glob("*tfevents*"))) == 1:
        path = events[0]
    if path.is_file() and path.stat().st_size <= MAX_BYTES:
        with path.open("rb") as file:
            start = file.read(64)
        for read in BINARY_FORMATS:
            try:
                if (table := read(path, start, name)) is not None:
                    return _with_plain_steps(table)
            except RewardLabError:
                raise
            except Exception as error:  # each library has its own
                raise RewardLabError(f"{name} is damaged or not yet whole ({describe(error)}).") from error
    return parse_table(log_text(read_bytes(path, MAX_BYTES), name), name)


def log_text(raw: bytes, name: str) -> str:
    return decode(_NOT_LOGGED.sub(b"", raw), name)


def parse_table(text: str, name: str) -> Table:
    if text.startswith("version https://git-lfs"):
        raise RewardLabError(f"{name} is a Git LFS pointer, not the file itself. Fetch that with: git lfs pull")
    table = next((found for read in FORMATS if (found := read(text, name)) is not None), None)
    return _with_plain_steps(table or read_delimited(text, name))


def _with_plain_steps(table: Table) -> Table:
    """Turn steps such as `5/25` into 5, in place."""
    for column in [name for name in table.columns if step_rank(name) is not None]:
        first = next((row[column] for row in table.rows if row.get(column)), "")
        if not _OUT_OF.fullmatch(str(first)):
            continue
        for row in table.rows:
            if parts := _OUT_OF.fullmatch(str(row.get(column))):
                row[column] = parts[1]
    return table
