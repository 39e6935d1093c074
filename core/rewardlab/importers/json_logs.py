"""JSON documents, JSON Lines, and the Python dicts that trainers print among other output."""

import ast
import itertools
import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from rewardlab.errors import RewardLabError
from rewardlab.files import MEGABYTE
from rewardlab.importers.columns import reward_rank
from rewardlab.importers.inspect_ai import is_inspect_log, samples_table
from rewardlab.tables.table import GROUP, Table

MAX_NESTING = 8  # values deeper than this in a row are not columns

_USUAL_LISTS = ("log_history", "episodes")
_WITHIN_AN_EPISODE = ("steps", "turns", "trajectory", "messages", "actions", "transitions", "trace")
_FENCE_OR_COMMENTS = re.compile(r"(?:\s*(?:(?:```|//|#).*\n|/\*[^*]*\*/)){1,20}")
_STAGE = re.compile(r"train|eval|valid|base|before|after|random|^(pre|post|test)(?![a-z])", re.IGNORECASE)


def cells(value: Any, prefix: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        if depth < MAX_NESTING:
            for name, item in value.items():
                yield from cells(item, f"{prefix}.{name}" if depth else str(name).strip(), depth + 1)
    elif isinstance(value, list) and not depth:
        yield from ((str(position), item) for position, item in enumerate(value, start=1))
    elif not isinstance(value, list):
        yield prefix or "1", value
    elif prefix in ("prompt", "messages", "input"):  # a chat, of which the part before any answer names the task
        said = [each if isinstance(each, dict) else {"content": each} for each in value]
        asked = itertools.takewhile(lambda message: message.get("role") != "assistant", said)
        yield prefix, "\n".join(str(message.get("content")) for message in asked)


def _paths(value: dict[str, Any], above: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], list[Any]]]:
    for name, item in value.items():
        if isinstance(item, list):
            yield (*above, str(name)), item
        elif isinstance(item, dict) and len(above) < MAX_NESTING:
            yield from _paths(item, (*above, str(name)))


def _lists(document: dict[str, Any]) -> dict[str, list[Any]]:
    """Find the lists in a document, by name. Columns of one name, as in train.rewards and eval.rewards, go by path."""
    found = dict(_paths(document))
    counts = Counter(path[-1] for path in found)
    lists = {}
    for path, items in found.items():
        is_a_column = not all(isinstance(item, dict) for item in items)
        lists[".".join(path) if is_a_column and counts[path[-1]] > 1 else path[-1]] = items
    return lists


def _scenarios(value: Any, name: str = "", depth: int = 0) -> Iterator[tuple[str, list[Any]]]:
    """Each list of scored rows, under the names that lead to it."""
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        if not all(isinstance(item.get("episodes"), list) for item in value):
            if any(map(reward_rank, value[0])):
                yield name, value
            return
        labels = [next((v for v in item.values() if isinstance(v, str)), at) for at, item in enumerate(value)]
        if len(set(labels)) < len(labels):
            labels = [f"{label} {at}" for at, label in enumerate(labels, start=1)]
        value = {label: item["episodes"] for label, item in zip(labels, value, strict=True)}
    if not isinstance(value, dict) or depth >= MAX_NESTING:
        return
    for key, item in value.items():
        if str(key).lower() not in _WITHIN_AN_EPISODE:
            yield from _scenarios(item, name if key == "episodes" else f"{name}.{key}".lstrip("."), depth + 1)


def _joined(document: Any) -> list[dict[str, Any]]:
    """The rows of several lists of one shape, unless their names make them stages or players."""
    lists = list(_scenarios(document))
    alike = len({frozenset(rows[0]) for _, rows in lists}) == 1
    if len(lists) < 2 or not alike or any(_STAGE.search(name.rpartition(".")[2]) for name, _ in lists):
        return []
    return [{GROUP: name, **row} for name, rows in lists for row in rows]


def _items(document: Any) -> list[Any]:
    """The rows of a JSON document."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    lists = _lists(document)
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
        return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    return [document]


def _object_in(line: str) -> dict[str, Any] | None:
    """Parse a line of JSON Lines, or one in which a trainer printed a Python dict."""
    span = line[line.find("{") : line.rfind("}") + 1]
    may_be_python = span.startswith("{'") and len(span) < 100_000
    for parse in (json.loads, ast.literal_eval) if may_be_python else (json.loads,):
        try:
            if isinstance(value := parse(span), dict):
                return value
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return None


def _is_refiltered(table: Table, sample: dict[str, Any]) -> bool:
    """Whether a sample repeats an earlier one under another filter. The first sample sets the table's rewards.

    lm-evaluation-harness names its scores, and writes each sample again for every way of extracting an answer.
    """
    if not table.rows:
        table.rewards = [str(name) for name in metrics] if isinstance(metrics := sample.get("metrics"), list) else []
        return False
    if (first := table.rows[0].get("filter")) != sample.get("filter") and not table.notes:
        table.notes.append(f"Only the samples with the filter {first!r} are read.")
    return bool(first != sample.get("filter"))


def _read_objects(text: str, name: str, *, among_output: bool) -> Table:
    table = Table(name)
    for number, line in enumerate(text.split("\n"), start=1):
        if (found := _object_in(line)) is not None:
            if not ("doc_id" in found and _is_refiltered(table, found)):
                table.add(f"line {number}", dict(cells(found)))
        elif line.strip(" \t[],") and ("{" in line or not among_output):
            table.unreadable.append(f"line {number}")
    return table


def read_document(text: str, name: str) -> Table | None:
    if preamble := _FENCE_OR_COMMENTS.match(text):
        text = text[preamble.end() :].rstrip().removesuffix("```")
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
    if is_inspect_log(document):
        try:
            return samples_table(document, document.get("samples") or (), name)
        except (AttributeError, TypeError) as error:
            raise RewardLabError(f"{name} looks like an Inspect log, but its samples do not.") from error
    table, items = Table(name), _joined(document) or _items(document)
    for number, item in enumerate(items, start=1):
        table.add("line 1" if item is document else f"item {number}", dict(cells(item)))
    return table


def read_json_lines(text: str, name: str) -> Table | None:
    lines = map(str.strip, text[:MEGABYTE].split("\n", 200)[:200])
    head = [line for line in lines if line and not line.startswith(("#", "//"))]
    if 2 * sum(line.lstrip("[").startswith("{") for line in head) < max(len(head), 1):
        return None
    return _read_objects(text, name, among_output=False)


def read_printed_dicts(text: str, name: str) -> Table | None:
    if not re.search(r"(^|[\]\s])\{'(loss|reward)", text) or name.lower().endswith((".csv", ".tsv")):
        return None
    return _read_objects(text, name, among_output=True)
