"""From the schemas that OpenEnv publishes to those that a grammar and random play can follow."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from rewardlab.envs.adapters.options import listed, typed
from rewardlab.envs.contract import Schema
from rewardlab.envs.schema import branches
from rewardlab.errors import RewardLabError, unknown

MAX_DESCRIPTION = 600  # characters
MAX_DEPTH = 12
MAX_NODES = 20_000
_KEPT = (
    *("type", "const", "enum", "description", "default", "pattern"),
    *("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems"),
)


def plain_schema(root: Schema) -> Schema:
    """References resolved, and less the optional fields that no model should fill in: metadata and open objects."""
    nodes = 0

    def plain(schema: Any, depth: int) -> Schema:
        nonlocal nodes
        if depth > MAX_DEPTH or (nodes := nodes + 1) > MAX_NODES:
            raise RewardLabError(
                f"The action schema refers to itself, or is over {MAX_DEPTH} deep or {MAX_NODES:,} parts."
            )
        schema = dict(schema) if isinstance(schema, dict) else {}
        if reference := schema.pop("$ref", None):
            return plain(root.get("$defs", {}).get(reference.rpartition("/")[2], {}) | schema, depth + 1)
        if len(schema.get("allOf", ())) == 1:
            return plain(schema.pop("allOf")[0] | schema, depth + 1)
        kept = {name: schema[name] for name in _KEPT if name in schema}
        if isinstance(kinds := kept.get("type"), list):
            return {"anyOf": [plain(schema | {"type": kind}, depth + 1) for kind in kinds]}
        if alternatives := branches(schema):
            return kept | {"anyOf": [plain(alternative, depth + 1) for alternative in alternatives]}
        if kinds == "object" or "properties" in schema:
            required = schema.get("required", [])
            fields = {name: plain(field, depth + 1) for name, field in schema.get("properties", {}).items()}
            fields = {name: field for name, field in fields.items() if name in required or not is_open_object(field)}
            return kept | {"type": "object", "properties": fields, "required": required}
        if kinds == "array":
            if items := schema.get("prefixItems"):
                return kept | {"prefixItems": [plain(item, depth + 1) for item in items]}
            return kept | {"items": plain(schema.get("items"), depth + 1)}
        return ({} if {"enum", "const"} & kept.keys() else {"type": "string"}) | kept | _closed_bounds(schema)

    return plain(root, 0)


def is_open_object(schema: Schema) -> bool:
    kinds = [kind for kind in branches(schema) or [schema] if kind.get("type") != "null"]
    return all(kind.get("type") == "object" and not kind.get("properties") for kind in kinds)


def _closed_bounds(schema: Schema) -> Schema:
    whole, bounds = schema.get("type") == "integer", {}
    if (low := schema.get("exclusiveMinimum")) is not None:
        bounds["minimum"] = math.floor(low) + 1 if whole else low + 0.001
    if (high := schema.get("exclusiveMaximum")) is not None:
        bounds["maximum"] = math.ceil(high) - 1 if whole else high - 0.001
    return bounds


def calls_tools(schema: Schema) -> bool:
    """An MCP server publishes the schema of a tool call, or that of the empty base action."""
    return (
        not branches(schema)
        and schema.get("properties", {}).keys() <= {"type", "tool_name"}
        and ("tool_name" in schema["properties"] or not schema["properties"])
    )


def tool_schema(tools: Sequence[Mapping[str, Any]]) -> Schema:
    if not tools:
        raise RewardLabError("The environment's action has no fields, and it lists no MCP tools.")
    return {
        "anyOf": [
            {
                "type": "object",
                "description": f"{tool['name']}: {first_paragraph(tool.get('description'))}",
                "properties": {
                    "tool_name": {"const": tool["name"]},
                    "arguments": plain_schema({"type": "object", **tool["input_schema"]}) | {"default": {}},
                },
                "required": ["tool_name", "arguments"],
            }
            for tool in tools
        ]
    }


def first_paragraph(text: str | None) -> str:
    return " ".join((text or "").strip().split("\n\n")[0].split())


def with_choices(schema: Schema, choices: Mapping[str, Any]) -> Schema:
    """Hold each named field to the values listed for it."""
    fields = dict(schema.get("properties", {}))
    names = {name.lower(): name for name in fields}
    for option, values in choices.items():
        if (name := names.get(option)) is None:
            raise unknown("action field", option, fields)
        fields[name] = {"enum": [v if fields[name].get("type") == "string" else typed(v) for v in listed(values)]}
        if not fields[name]["enum"]:
            raise RewardLabError(f"The option choices.{option} should list values, such as up,down.")
    return schema | {"properties": fields} if choices else schema


def main_field(schema: Schema) -> str | None:
    """The one field that an action needs, if there is just one."""
    names = schema.get("required") or list(schema.get("properties", ()))
    return names[0] if len(names) == 1 else None


def only(name: str, field: Schema) -> Schema:
    return {"type": "object", "properties": {name: field}, "required": [name]}


def text_field(schema: Schema) -> str | None:
    """The action's only field, if that is any text at all."""
    if len(fields := schema.get("properties", {})) != 1:
        return None
    ((name, field),) = fields.items()
    return name if field.get("type") == "string" and not {"const", "enum", "pattern"} & field.keys() else None


def described_actions(schema: Schema) -> list[str]:
    """What the schema's author wrote about the actions. A class's docstring is often where its codes are explained."""
    if alternatives := branches(schema):
        return [first_paragraph(each["description"]) for each in alternatives if "description" in each]
    whole, fields = textwrap.shorten(schema.get("description", ""), MAX_DESCRIPTION), schema["properties"].items()
    by_field = [f"{name}: {first_paragraph(field['description'])}" for name, field in fields if "description" in field]
    return [whole, *by_field] if whole else by_field
