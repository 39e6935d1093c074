"""From an OpenEnv observation to what a model reads."""

import json
from collections.abc import Sequence
from typing import Any

from rewardlab.chat.tool_actions import error_text
from rewardlab.envs.adapters.options import lookup

# These differ in every episode and tell a player nothing.
_VOLATILE = ("episode_id", "session_id", "timestamp")
PASSAGE_CHARACTERS = 60  # a shorter text may stand in two places by chance, and costs little there


def observation_data(observation: dict[str, Any]) -> dict[str, Any]:
    """Unwrap a tool's result, which comes wrapped several times over, to its plainest form."""
    result = observation.get("result")
    if "tool_name" in observation and isinstance(result, dict) and "content" in result:
        texts = "\n".join(part.get("text", "") for part in result["content"] or ())
        return observation | {"result": texts if result.get("data") is None else result["data"]}
    return observation


def shown_fields(data: dict[str, Any], wanted: Sequence[str]) -> dict[str, Any]:
    """Choose the fields to show. Metadata often holds secrets, so it is shown only where there is nothing else."""
    if wanted:
        found = {path: lookup(data, path) for path in wanted}
    else:
        found = {name: value for name, value in data.items() if name != "metadata"} or data.get("metadata") or {}
        found = {name: value for name, value in found.items() if name not in _VOLATILE}
    return {name: value for name, value in found.items() if value not in (None, "", [], {})}


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _longest_text(value: Any) -> str:
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, dict):
        value = list(value.values())
    return max(map(_longest_text, value), key=len, default="") if isinstance(value, list) else ""


def without_repeats(fields: dict[str, Any]) -> dict[str, Any]:
    """Leave out what another field's text holds. Servers often send a transcript both as text and as messages."""
    kept = dict(fields)
    for name, value in reversed(fields.items()):
        texts = [text for other, text in kept.items() if other != name and isinstance(text, str)]
        items = value if isinstance(value, list) else [value] if isinstance(value, str) else []
        told = {words for words in map(_longest_text, items) if words and any(words in text for text in texts)}
        if sum(map(len, told)) >= PASSAGE_CHARACTERS:
            kept[name] = [item for item in items if _longest_text(item) not in told]
    return {name: value for name, value in kept.items() if value != []}


def news(fields: dict[str, Any], before: dict[str, Any]) -> dict[str, Any]:
    """Keep only the new part of a transcript that has grown, for where the chat holds the history."""
    found = {}
    for name, value in fields.items():
        old = before.get(name, "")
        is_passage = isinstance(value, str | list) and len(_longest_text(old)) >= PASSAGE_CHARACTERS
        if not (is_passage and type(old) is type(value) and value[: len(old)] == old):
            found[name] = value
        elif added := value[len(old) :]:
            found[name] = added.strip() if isinstance(added, str) else added
    return found


def tool_answer(fields: dict[str, Any], observation: dict[str, Any]) -> str:
    """What a tool said, from the fields shown of its observation."""
    if error := fields.get("error"):
        return error_text(str(error.get("message", error) if isinstance(error, dict) else error))
    if lookup(observation, "result.is_error"):
        return error_text(_text(fields.get("result", "")))
    told = {name: value for name, value in fields.items() if name != "tool_name"}
    return as_text(told, named=list(told) != ["result"])


def as_text(fields: dict[str, Any], *, named: bool) -> str:
    return "\n".join(f"{name}: {_text(value)}" if named else _text(value) for name, value in fields.items())


def shortened(text: str, limit: int) -> str:
    """Truncate a text in its middle: a task tends to stand at the start, and the news at the end."""
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]}\n[{len(text) - limit:,} characters left out]\n{text[-(limit - limit // 2) :]}"
