"""A user's schema as a constraint on replies, and as a line of the prompt."""

from typing import Any

from rewardlab.chat.schemas.plain import plain
from rewardlab.chat.schemas.sketch import sketch
from rewardlab.chat.schemas.strings import MAX_CHARACTERS
from rewardlab.chat.schemas.values import SPARE_ITEMS
from rewardlab.envs.contract import Schema

LONGEST_UNANSWERED = 2000  # characters of a text, where no answer shows how long one should be
LARGEST = 10**12


def with_room(schema: Schema, longest_answer: int) -> Schema:
    """Bound what a schema leaves open, as a grammar must, with room for any of the file's answers."""
    characters = max(2 * longest_answer or LONGEST_UNANSWERED, MAX_CHARACTERS)

    def widened(part: Any) -> Any:
        if not isinstance(part, dict) or part.keys() & {"enum", "const"}:
            return part
        inner = {name: widened(part[name]) for name in ("items", "additionalProperties") if name in part}
        inner |= {name: list(map(widened, part[name])) for name in ("anyOf", "prefixItems") if name in part}
        if "properties" in part:
            inner["properties"] = {name: widened(each) for name, each in part["properties"].items()}
        kind, bounds = part.get("type"), {}
        if kind == "string" and not part.keys() & {"pattern", "format"}:
            bounds = {"maxLength": characters + part.get("minLength", 0)}
        elif kind == "array" and "items" in part:
            bounds = {"maxItems": max(characters // 8, SPARE_ITEMS) + part.get("minItems", 0)}
        elif kind in ("integer", "number"):
            bounds = {"minimum": -LARGEST, "maximum": LARGEST}
        return bounds | part | inner

    return widened(plain(schema))


def schema_guide(schema: Schema) -> str:
    return f"Reply with JSON: {sketch(schema)}"
