"""JSON documents, JSON Lines, and the Python dicts that trainers print among other output."""

import ast
import json
import re
from collections.abc import Iterator
from typing import Any

from rewardlab.analysis.importers.columns import reward_rank
from rewardlab.analysis.importers.table import Table
from rewardlab.errors import RewardLabError
from rewardlab.files import MEGABYTE

MAX_NESTING = 8  # values deeper than this in a row are not columns

_USUAL_LISTS = ("log_history", "episodes")
_WITHIN_AN_EPISODE = ("steps", "turns", "trajectory", "messages", "actions", "transitions", "trace")


def _cells(value: Any, prefix: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for name, item in value.items() if depth < MAX_NESTING else ():
            yield from _cells(item, f"{prefix}.{name}" if depth else str(name).strip(), depth + 1)
    elif isinstance(value, list) and not depth:
        yield from ((str(position), item) for position, item in enumerate(value, start=1))
    elif not isinstance(value, list):
        yield prefix or "1", value


def _lists(value: dict[str, Any], depth: int = 0) -> Iterator[tuple[str, list[Any]]]:
    for name, item in value.items():
        if isinstance(item, list):
            yield name, item
        elif isinstance(item, dict) and depth < MAX_NESTING:
            yield from _lists(item, depth + 1)


def _items(document: Any) -> list[Any]:
    """The rows of a JSON document."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    lists = dict(_lists(document))
    scored = any(reward_rank(name) is not None and not isinstance(v, list | dict) for name, v in document.items())
    tables = {
        name: items
        for name, items in lists.items()
        if (all(isinstance(item, dict) for item in items) and (items or name.lower() in _USUAL_LISTS))
        and not (scored and name.lower() in _WITHIN_AN_EPISODE)
    }
    if tables:
        return tables[max(tables, key=lambda name: (name.lower() in _USUAL_LISTS, len(tables[name])))]
    if rewards := [items for name, items in lists.items() if reward_rank(name) is not None and items]:
        columns = {name: items for name, items in lists.items() if len(items) == len(rewards[0])}
        return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
    return [document]


def _object_in(line: str) -> dict[str, Any] | None:
    """A line of JSON Lines, or one in which a trainer printed a Python dict."""
    span = line[line.find("{") : line.rfind("}") + 1]
    for parse in (json.loads, ast.literal_eval) if span.startswith("{'") and len(span) < 100_000 else (json.loads,):
        try:
            if isinstance(value := parse(span), dict):
                return value
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return None


def _read_objects(text: str, name: str, *, among_output: bool) -> Table:
    table = Table(name)
    for number, line in enumerate(text.split("\n"), start=1):
        if (found := _object_in(line)) is not None:
            table.add(f"line {number}", dict(_cells(found)))
        elif line.strip(" \t[],") and ("{" in line or not among_output):
            table.unreadable.append(f"line {number}")
    return table


def read_document(text: str, name: str) -> Table | None:
    if text.lstrip()[:1] not in ("[", "{"):
        return None
    try:
        document = json.loads(text)
    except RecursionError as error:
        raise RewardLabError(f"{name} is nested too deeply to be a log.") from error
    except ValueError as error:
        if re.match(r"\s*(\[\s*)?\{\s*\n", text):
            raise RewardLabError(f"{name} is not valid JSON: {error}.") from error
        return None
    table, items = Table(name), _items(document)
    for number, item in enumerate(items, start=1):
        table.add("line 1" if item is document else f"item {number}", dict(_cells(item)))
    return table


def read_json_lines(text: str, name: str) -> Table | None:
    head = [line.strip() for line in text[:MEGABYTE].split("\n", 200)[:200] if line.strip()]
    if 2 * sum(line.lstrip("[").startswith("{") for line in head) < max(len(head), 1):
        return None
    return _read_objects(text, name, among_output=False)


def read_printed_dicts(text: str, name: str) -> Table | None:
    if not re.search(r"(^|[\]\s])\{'(loss|reward)", text) or name.lower().endswith((".csv", ".tsv")):
        return None
    return _read_objects(text, name, among_output=True)
