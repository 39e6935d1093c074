"""From the schemas that OpenEnv publishes to those that a grammar and random play can follow."""

import json
import textwrap
from collections.abc import Mapping
from typing import Any

from rewardlab.chat.schemas.fitting import Validator
from rewardlab.chat.schemas.parts import branches, only
from rewardlab.chat.schemas.plain import linked, plain
from rewardlab.envs.adapters.options import listed, typed
from rewardlab.envs.contract import Schema
from rewardlab.errors import RewardLabError, unknown

MAX_DESCRIPTION = 600  # characters


def action_schema(published: Schema) -> Schema:
    """Give the schema without the optional fields that no model should fill in: metadata and other open objects."""
    root = _fillable({name: value for name, value in published.items() if not name.startswith("x-")})
    root["$defs"] = {name: _fillable(each) for name, each in root.get("$defs", {}).items()}
    plain(root)  # refuses one that is too large
    try:
        return dict(json.loads(json.dumps({name: part for name, part in linked(root).items() if name != "$defs"})))
    except ValueError:  # it refers to itself, so only its top can be written out
        top = root["$defs"].get(root.get("$ref", "").rpartition("/")[2], {})
        return {name: part for name, part in root.items() if name != "$ref"} | top


def _fillable(schema: Schema) -> Schema:
    """Drop the optional open objects, and give the other optional fields a default.

    A default that comes from a factory is not published. Naming one tells the grammar to ask for the field.
    """
    if "properties" not in schema:
        return dict(schema)
    required = schema.get("required", ())
    fields = {
        name: field if name in required else {"default": None, **field}
        for name, field in schema["properties"].items()
        if name in required or not _is_open_object(field)
    }
    return schema | {"properties": fields}


def _is_open_object(schema: Schema) -> bool:
    kinds = [kind for kind in branches(schema) or [schema] if kind.get("type") != "null"]
    untyped = (not kind.get("properties") and kind.get("additionalProperties", True) is True for kind in kinds)
    return all(kind.get("type") == "object" for kind in kinds) and all(untyped)


def calls_tools(schema: Schema) -> bool:
    """Whether this is what an MCP server publishes: the schema of a tool call, or that of the empty base action."""
    fields = schema.get("properties", {}).keys()
    return not branches(schema) and fields <= {"type", "tool_name"} and ("tool_name" in fields or not fields)


def first_paragraph(text: str | None) -> str:
    return " ".join((text or "").strip().split("\n\n")[0].split())


def with_choices(schema: Schema, choices: Mapping[str, Any]) -> Schema:
    """Constrain each named field to the values listed for it."""
    fields = dict(schema.get("properties", {}))
    names = {name.lower(): name for name in fields}
    for option, values in choices.items():
        if (name := names.get(option)) is None:
            raise unknown("action field", option, fields)
        fields[name] = {"enum": [v if fields[name].get("type") == "string" else typed(v) for v in listed(values)]}
        if not fields[name]["enum"]:
            raise RewardLabError(f"The option choices.{option} should list values, such as up,down.")
    return schema | {"properties": fields} if choices else schema


def narrowed(schema: Schema, offered: Any, *, is_mask: bool = False) -> Schema | None:
    """The menu for a turn that offers whole actions, one field's values, or a schema."""
    if isinstance(offered, dict) and {"anyOf", "properties"} & offered.keys():
        return offered
    if not isinstance(offered, list):
        return None
    if not (values := [index for index, allowed in enumerate(offered) if allowed] if is_mask else offered):
        return None
    if all(isinstance(value, dict) for value in values):
        return {"enum": values} if all(map(Validator(linked(schema)).is_valid, values)) else None
    fields = linked(schema).get("properties", {})
    fitting = [name for name, field in fields.items() if all(map(Validator(field).is_valid, values))]
    needed = schema.get("required") or list(fields)
    if len(needed) == 1 and needed[0] in fitting:
        return only(needed[0], {"enum": values})
    if len(fitting) == 1:
        return schema | {"properties": schema["properties"] | {fitting[0]: {"enum": values}}}
    return None


def text_field(schema: Schema) -> str | None:
    """The action's only field, if that is any text at all."""
    if len(fields := schema.get("properties", {})) != 1:
        return None
    ((name, field),) = fields.items()
    return name if field.get("type") == "string" and not {"const", "enum", "pattern", "format"} & field.keys() else None


def described_actions(schema: Schema) -> list[str]:
    """What the schema's author wrote about the actions. A class's docstring is often where its codes are explained."""
    if alternatives := branches(schema):
        return [first_paragraph(each["description"]) for each in (schema, *alternatives) if "description" in each]
    whole, fields = textwrap.shorten(schema.get("description", ""), MAX_DESCRIPTION), schema["properties"].items()
    by_field = [f"{name}: {first_paragraph(field['description'])}" for name, field in fields if "description" in field]
    return [whole, *by_field] if whole else by_field
