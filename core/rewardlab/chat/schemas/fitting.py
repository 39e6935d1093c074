"""Whether a value that a model wrote fits a schema, once its harmless slips are fixed."""

import math
import re
from collections.abc import Iterator
from typing import Any

import jsonschema
import regex

from rewardlab.chat.schemas.numbers import exact
from rewardlab.chat.schemas.parts import branches
from rewardlab.chat.schemas.plain import linked
from rewardlab.envs.contract import Schema


def _multiple_of(validator: Any, step: float, value: Any, schema: Schema) -> Iterator[jsonschema.ValidationError]:
    """Check `multipleOf` in decimals: as binary fractions, 0.3 is no multiple of 0.1."""
    if validator.is_type(value, "number") and exact(value) % exact(step):
        yield jsonschema.ValidationError(f"{value} is not a multiple of {step}")


def _pattern(validator: Any, pattern: str, value: Any, schema: Schema) -> Iterator[jsonschema.ValidationError]:
    r"""Check `pattern` with `regex`. pydantic's patterns may hold classes such as \p{L}, which `re` lacks."""
    if isinstance(value, str) and not regex.search(pattern, value):
        yield jsonschema.ValidationError(f"{value!r} does not match {pattern!r}")


Validator = jsonschema.validators.extend(
    jsonschema.Draft202012Validator, {"multipleOf": _multiple_of, "pattern": _pattern}
)


class Fitter:
    def __init__(self, schema: Schema) -> None:
        whole = linked(schema)
        self._variants = [(variant, Validator(variant)) for variant in branches(whole) or [whole]]

    def __call__(self, value: Any) -> dict[str, Any] | None:
        """The object as its schema spells it, or None if it does not fit."""
        if not isinstance(value, dict):
            return None
        for variant, validator in self._variants:
            if validator.is_valid(fixed := conform(value, variant)):
                return dict(fixed)
        return None


def _fold(value: object) -> str:
    return re.sub(r"(?<=\w)[\s-]+(?=\w)", "_", str(value).strip().casefold())


def _conform_fields(value: dict[str, Any], schema: Schema) -> dict[str, Any]:
    fields, spellings = schema["properties"], {_fold(name): name for name in value}
    found = {}
    for name, field in fields.items():
        key = name if name in value else spellings.get(_fold(name))
        is_given = key is not None and (key == name or key not in fields)
        if is_given and (value[str(key)] is not None or Validator(field).is_valid(None)):
            found[name] = conform(value[str(key)], field)
        elif isinstance(field, dict) and field.get("default") is not None:
            found[name] = field["default"]
    return value | found if schema.get("additionalProperties") else found


def conform(value: Any, schema: Any) -> Any:
    """Fix what cannot change a value's meaning: letter case, quoted numbers, extra and default fields.

    The result may still be invalid.
    """
    if not isinstance(schema, dict):
        return value
    if isinstance(value, dict) and "properties" in schema:
        return _conform_fields(value, schema)
    if (alternatives := branches(schema)) and not Validator(schema).is_valid(value):
        fixed = ((conform(value, each), each) for each in alternatives)
        return next((found for found, each in fixed if Validator(each).is_valid(found)), value)
    if isinstance(value, list) and "items" in schema and "prefixItems" not in schema:
        items = [conform(item, schema["items"]) for item in value]
        return list({repr(item): item for item in items}.values()) if schema.get("uniqueItems") else items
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
