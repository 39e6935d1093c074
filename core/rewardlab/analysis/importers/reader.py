"""Any log as a table."""

from pathlib import Path

from rewardlab.analysis.importers.delimited import read_delimited
from rewardlab.analysis.importers.json_logs import read_document, read_json_lines, read_printed_dicts
from rewardlab.analysis.importers.table import Table
from rewardlab.analysis.importers.verl import read_verl
from rewardlab.errors import RewardLabError
from rewardlab.files import MEGABYTE, read_text

MAX_BYTES = 200 * MEGABYTE
# Tried in order. Each returns None for a text that is not its own; what none takes is read as CSV.
FORMATS = (read_document, read_json_lines, read_verl, read_printed_dicts)


def read_table(path: Path, name: str | None = None) -> Table:
    """`name` is how messages call the file."""
    return parse_table(read_text(path, MAX_BYTES), name or str(path))


def parse_table(text: str, name: str) -> Table:
    if "\x00" in text.rstrip("\x00")[:4096]:
        raise RewardLabError(f"{name} is not a text file. Export it as CSV or JSON Lines.")
    for read in FORMATS:
        if (table := read(text, name)) is not None:
            return table
    return read_delimited(text, name)
