"""Working with action schemas: building, listing, sampling and fitting values to them."""

import itertools
import json
import math
import random
import re
from collections.abc import Sequence
from typing import Any

from rewardlab.envs.contract import Schema
from rewardlab.errors import RewardLabError

MAX_LISTED = 2000


def action_variant(key: str, name: str, optional: Sequence[str] = (), **fields: Schema) -> Schema:
    """The schema of one kind of action, in which `key` holds `name`."""
    return {
        "type": "object",
        "properties": {key: {"const": name}, **fields},
        "required": [key, *(field for field in fields if field not in optional)],
        "additionalProperties": False,
    }


def branches(schema: Schema) -> list[Schema] | None:
    return schema.get("anyOf") or schema.get("oneOf")


def _choices(schema: Schema) -> Sequence[Any] | None:
    """The values of a scalar schema, if they are few."""
    if "const" in schema:
        return [schema["const"]]
    if "enum" in schema:
        return list(schema["enum"])
    if schema.get("type") == "boolean":
        return [False, True]
    if schema.get("type") == "null":
        return [None]
    if schema.get("type") == "integer" and "minimum" in schema and "maximum" in schema:
        return range(math.ceil(schema["minimum"]), math.floor(schema["maximum"]) + 1)
    return None


def list_values(schema: Schema) -> list[Any] | None:
    """Every value with all its fields spelled out, or None if there are over `MAX_LISTED`."""
    if (choices := _choices(schema)) is not None:
        return list(choices) if len(choices) <= MAX_LISTED else None
    alternatives = branches(schema)
    children = alternatives or list(schema.get("properties", {}).values())
    parts = [values for child in children if (values := list_values(child)) is not None]
    if not parts or len(parts) < len(children):
        return None
    if alternatives:
        return list(itertools.chain(*parts)) if sum(map(len, parts)) <= MAX_LISTED else None
    if math.prod(map(len, parts)) > MAX_LISTED:
        return None
    return [dict(zip(schema["properties"], values, strict=True)) for values in itertools.product(*parts)]


def sample_value(schema: Schema, rng: random.Random) -> Any:
    """A random value: each kind of action is equally likely, then each value of each field."""
    if (choices := _choices(schema)) is not None:
        return rng.choice(choices)
    if alternatives := branches(schema):
        return sample_value(rng.choice(alternatives), rng)
    # A number with no bounds is most often an index.
    low = schema.get("minimum", min(0, schema.get("maximum", 100) - 100))
    high = schema.get("maximum", low + (100 if "minimum" in schema else 9))
    match schema.get("type"):
        case "object":
            return {name: sample_value(field, rng) for name, field in schema.get("properties", {}).items()}
        case "array" if "prefixItems" in schema:
            return [sample_value(item, rng) for item in schema["prefixItems"]]
        case "array":
            fewest = schema.get("minItems", 0)
            count = rng.randint(fewest, schema.get("maxItems", fewest + 3))
            return [sample_value(schema["items"], rng) for _ in range(count)]
        case "integer":
            return rng.randint(math.ceil(low), math.floor(high))
        case "number":
            return min(max(round(rng.uniform(low, high), 3), low), high)
        case "string":
            length = max(schema.get("minLength", 1), min(5, schema.get("maxLength", 5)))
            return "".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=length))
    raise RewardLabError(f"Random play cannot draw from the schema {json.dumps(schema)}.")


def _fold(value: object) -> str:
    return re.sub(r"(?<=\w)[\s-]+(?=\w)", "_", str(value).strip().casefold())


def conform(value: Any, schema: Schema) -> Any:
    """Mend what cannot change a value's meaning: letter case, quoted numbers, extra and default fields.

    The result may still be invalid.
    """
    if isinstance(value, dict) and "properties" in schema:
        needed = schema.get("required", ())
        given = {_fold(name): item for name, item in value.items() if item is not None or name in needed}
        return {
            name: conform(given[_fold(name)], field) if _fold(name) in given else field["default"]
            for name, field in schema["properties"].items()
            if _fold(name) in given or field.get("default") is not None
        }
    if not isinstance(value, str | int | float):
        return value
    choices = [schema["const"]] if "const" in schema else schema.get("enum", [])
    if isinstance(value, str) and value in choices:
        return value
    for choice in choices:
        if isinstance(choice, str) and _fold(choice) == _fold(value):
            return choice
    numeric = schema.get("type") in ("number", "integer") or any(type(c) in (int, float) for c in choices)
    if numeric and isinstance(value, str | float):
        try:
            number = float(value)
        except ValueError:
            return value
        if math.isfinite(number):
            return int(number) if number.is_integer() else number
    return value


def sketch(schema: Schema) -> str:
    """A schema as a reader would write it, with one line for each kind of action."""
    if "const" in schema or "enum" in schema:
        return "|".join(json.dumps(choice) for choice in _choices(schema) or ())
    if alternatives := branches(schema):
        return ("\n" if "properties" in alternatives[0] else "|").join(map(sketch, alternatives))
    if "properties" in schema:
        fields = (f'"{name}": {sketch(field)}' for name, field in schema["properties"].items())
        return "{" + ", ".join(fields) + "}"
    return f"<{schema.get('description') or schema.get('type', 'value')}>"
