"""A row's cells, also those inside others."""

from collections.abc import Collection
from typing import Any

from rewardlab.envs.adapters.options import lookup
from rewardlab.files import compact_json
from rewardlab.rewards.equality import data_in
from rewardlab.tables.rows import Row


def cell(row: Row, column: str) -> Any:
    return row[column] if column in row else lookup(row, column)


def cell_text(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else compact_json(value)


def cell_data(row: Row, column: str) -> Any:
    """Give a cell's value, parsed where a table holds a list or an object as text."""
    value = cell(row, column)
    return (data_in(value.strip()) or value) if isinstance(value, str) else value


def is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, str | list | dict) and not value)


def only_columns(row: Row, columns: Collection[str]) -> Row:
    """The row with no other cells. A name such as `info.answer` keeps one field of a nested value."""
    kept = {}
    for name, value in row.items():
        if name in columns:
            kept[name] = value
        elif isinstance(value, dict):
            inner = [each.removeprefix(f"{name}.") for each in columns if each.startswith(f"{name}.")]
            if inner:
                kept[name] = only_columns(value, inner)
    return kept
