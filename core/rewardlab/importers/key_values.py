"""Console output with `key=value` pairs among other words."""

import re

from rewardlab.files import MEGABYTE
from rewardlab.importers.columns import reward_rank
from rewardlab.tables.table import Table

COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
_PAIR = re.compile(r"(?<![\w./@-])([A-Za-z_][\w./@-]{0,99}) ?= ?([^\s,;|\])}]+)")
_BARE_STEP = re.compile(r"\bstep[ :]+(\d+)", re.IGNORECASE)


def read_key_values(text: str, name: str) -> Table | None:
    if name.lower().endswith((".csv", ".tsv")) or "=" not in text:
        return None
    text = COLOUR_CODE.sub("", text)
    if not any(reward_rank(key) for key in {key for key, _ in _PAIR.findall(text[: 5 * MEGABYTE])}):
        return None
    table = Table(name)
    for number, line in enumerate(text.split("\n"), start=1):
        row = dict(_PAIR.findall(line))
        if row and (step := _BARE_STEP.search(line)):
            row = {"step": step[1]} | row
        if len(row) > 1 or any(map(reward_rank, row)):
            table.add(f"line {number}", row)
    return table
