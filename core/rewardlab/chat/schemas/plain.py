"""Any schema as a finite one in few keywords, which the grammar and random play both follow.

A value that fits the plain schema fits the original.
"""

import functools
import itertools
import json
import math
import re
from collections.abc import Iterable
from typing import Any, NoReturn

import jsonref

from rewardlab.chat.schemas.numbers import closed_range
from rewardlab.chat.schemas.parts import branches, once_for_each
from rewardlab.chat.schemas.strings import plain_string
from rewardlab.envs.contract import Schema
from rewardlab.errors import RewardLabError, describe
from rewardlab.files import as_json

MAX_DEPTH = 24
MAX_NODES = 20_000
NESTINGS = 2  # how often a schema that refers to itself may stand inside itself
MAX_SUBSET_VALUES = 8  # up to here a set's values are listed, since no grammar can keep its items apart

_ANYTHING = {"anyOf": [{"type": kind} for kind in ("string", "number", "boolean")]}
_KEPT = ("description", "default", "examples")
_DECIMAL = "^(?!^[-+.]*$)"  # how pydantic's pattern for a Decimal begins


def _refuse_to_fetch(uri: str) -> NoReturn:
    raise ValueError(f"{uri} lies outside the schema")


@once_for_each
def linked(schema: Schema) -> Schema:
    """Replace each `$ref` by what it names. The result may hold cycles."""
    try:
        return jsonref.replace_refs(as_json(schema), loader=_refuse_to_fetch, merge_props=True, proxies=False)
    except (jsonref.JsonRefError, ValueError, RecursionError) as error:
        raise RewardLabError(f"The action schema cannot be followed ({describe(error)}).") from error


@once_for_each
def plain(schema: Schema) -> Schema:
    try:
        return _plain_from(json.dumps(as_json(schema)))
    except (ValueError, RecursionError) as error:
        raise RewardLabError(f"The action schema cannot be followed ({describe(error)}).") from error


@functools.lru_cache(maxsize=256)
def _plain_from(text: str) -> Schema:
    """Simplify a schema, cached by its text: many environments build the same menu anew for each turn."""
    if (found := _Unroller().schema(linked(json.loads(text)), ())) is None:
        raise RewardLabError("No action fits the action schema: it refers to itself without end.")
    return found


class _Unroller:
    """Each method returns None where no value fits. `above` holds the ids of the schemas around this one."""

    def __init__(self) -> None:
        self._nodes = 0

    def schema(self, schema: Any, above: tuple[int, ...]) -> Schema | None:
        self._nodes += 1
        if len(above) > MAX_DEPTH or self._nodes > MAX_NODES:
            raise RewardLabError(f"The action schema is over {MAX_DEPTH} deep, or has over {MAX_NODES:,} parts.")
        if not isinstance(schema, dict):
            return _ANYTHING if schema else None
        # A reference with a description beside it is a copy, but shares the original's fields.
        mark = id(schema.get("properties") or schema)
        if above.count(mark) >= NESTINGS:
            return None
        found = self._by_kind(schema, (*above, mark))
        return found and found | {name: schema[name] for name in _KEPT if name in schema}

    def _by_kind(self, schema: Schema, above: tuple[int, ...]) -> Schema | None:
        kind = schema.get("type", "object" if "properties" in schema else None)
        if "const" in schema or "enum" in schema:
            return {name: schema[name] for name in ("type", "const", "enum") if name in schema}
        if len(schema.get("allOf", ())) == 1:
            return self.schema(schema["allOf"][0] | {k: v for k, v in schema.items() if k != "allOf"}, above[:-1])
        if parts := schema.get("allOf"):
            return self.schema(_merged([_without(schema, "allOf"), *parts]), above)
        if (alternatives := branches(schema)) and "properties" in schema:
            shared = _without(schema, "anyOf", "oneOf")
            return self._either([_merged([shared, each]) for each in alternatives], above)
        if alternatives:
            return self._either(_without_decimal_text(alternatives), above)
        if isinstance(kind, list):
            return self._either([schema | {"type": each} for each in kind], above[:-1])
        match kind:
            case "object":
                return self._object(schema, above)
            case "array":
                return self._array(schema, above)
            case "string":
                return plain_string(schema)
            case "integer" | "number":
                if schema.get("multipleOf", 1) <= 0:
                    raise ValueError("multipleOf should be above 0")
                return closed_range(schema)
        return {"type": kind} if kind else _ANYTHING

    def _either(self, alternatives: Iterable[Any], above: tuple[int, ...]) -> Schema | None:
        possible = [found for each in alternatives if (found := self.schema(each, above))]
        return {"anyOf": possible} if possible else None

    def _object(self, schema: Schema, above: tuple[int, ...]) -> Schema | None:
        """A field with a default is required, since a model that may leave fields out writes `{}`."""
        if "properties" not in schema:
            return self._mapping(schema, above)
        fields = {name: found for name, each in schema["properties"].items() if (found := self.schema(each, above))}
        needed = schema.get("required", ())
        if any(name not in fields for name in needed if name in schema["properties"]):
            return None
        required = [name for name, field in fields.items() if name in needed or "default" in field]
        return {"type": "object", "properties": fields, "required": required}

    def _mapping(self, schema: Schema, above: tuple[int, ...]) -> Schema | None:
        names, fewest = schema.get("propertyNames", {}), schema.get("minProperties", 0)
        default = (names.get("pattern"), schema.get("additionalProperties", True))
        pattern, given = next(iter(schema.get("patternProperties", {}).items()), default)
        if (values := self.schema(given, above)) is None:
            return None if fewest else {"type": "object", "properties": {}, "required": []}
        if keys := names.get("enum") or ([names["const"]] if "const" in names else None):
            keys = list(map(str, keys))[: schema.get("maxProperties")]
            return {"type": "object", "properties": dict.fromkeys(keys, values), "required": keys[:fewest]}
        key = plain_string(names | ({"pattern": pattern} if pattern else {}))
        limits: Schema = {name: schema[name] for name in ("minProperties", "maxProperties") if name in schema}
        return {"type": "object", "propertyNames": key, "additionalProperties": values, **limits}

    def _array(self, schema: Schema, above: tuple[int, ...]) -> Schema | None:
        fewest, most = schema.get("minItems", 0), schema.get("maxItems", math.inf)
        if "prefixItems" in schema:
            items = [self.schema(each, above) for each in schema["prefixItems"]]
            return {"type": "array", "prefixItems": items, "minItems": len(items)} if all(items) else None
        if (item := self.schema(schema.get("items", True), above)) is None:
            return None if fewest else {"enum": [[]]}
        if (
            schema.get("uniqueItems")
            and (few := choices(item))
            and len(few[: MAX_SUBSET_VALUES + 1]) <= MAX_SUBSET_VALUES
        ):
            sizes = range(fewest, min(most, len(few)) + 1)
            return {"enum": [list(subset) for size in sizes for subset in itertools.combinations(few, size)]}
        limits: Schema = {name: schema[name] for name in ("minItems", "maxItems", "uniqueItems") if name in schema}
        return {"type": "array", "items": item, **limits}


def _without(schema: Schema, *keywords: str) -> Schema:
    return {name: value for name, value in schema.items() if name not in keywords}


def _merged(parts: list[Any]) -> Schema | bool:
    """Join schemas that must all hold. Fields and `required` add up; of any other keyword, the last counts."""
    if any(part is False for part in parts):
        return False
    whole: Schema = {}
    for part in (part for part in parts if isinstance(part, dict)):
        if "allOf" in part:
            part = part | {"allOf": [*whole.get("allOf", ()), *part["allOf"]]}
        fields = dict(whole.get("properties", {}))
        for name, field in part.get("properties", {}).items():
            fields[name] = {"allOf": [fields[name], field]} if name in fields else field
        required = [*whole.get("required", ()), *part.get("required", ())]
        whole |= part
        if fields:
            whole["properties"] = fields
        if required:
            whole["required"] = required
    return whole


def _without_decimal_text(alternatives: list[Any]) -> list[Any]:
    """A Decimal is a number or a text. Only the text's pattern tells its digits, and no grammar can follow that."""
    text = next((each for each in alternatives if isinstance(each, dict) and _DECIMAL in each.get("pattern", "")), None)
    if text is None:
        return alternatives
    digits: Schema = {}
    if whole := re.search(r"\(\?:\\d\{0,(\d+)\}", text["pattern"]):
        digits = {"exclusiveMinimum": -(10 ** int(whole[1])), "exclusiveMaximum": 10 ** int(whole[1]), "multipleOf": 1}
    if places := re.search(r"\\\.\??\\d\{0,(\d+)\}", text["pattern"]):
        digits["multipleOf"] = float(f"1e-{places[1]}")
    others = [each for each in alternatives if isinstance(each, dict) and each is not text]
    return [digits | each if each.get("type") == "number" else each for each in others]


def choices(schema: Schema) -> list[Any] | range | None:
    """The values of a plain scalar schema, if they can be counted."""
    if "const" in schema:
        return [schema["const"]]
    if "enum" in schema:
        return list(schema["enum"])
    if schema.get("type") == "boolean":
        return [False, True]
    if schema.get("type") == "null":
        return [None]
    if schema.get("type") == "integer" and "minimum" in schema and "maximum" in schema:
        return range(schema["minimum"], schema["maximum"] + 1, schema.get("multipleOf", 1))
    return None
