"""From an OpenEnv observation to what a model reads."""

import json
from collections.abc import Sequence
from typing import Any

from rewardlab.envs.adapters.options import lookup

# These differ in every episode and tell a player nothing.
_VOLATILE = ("episode_id", "session_id", "timestamp")


def observation_data(observation: dict[str, Any]) -> dict[str, Any]:
    """A tool's result comes wrapped several times over; the plainest form is kept."""
    result = observation.get("result")
    if "tool_name" in observation and isinstance(result, dict) and "content" in result:
        texts = "\n".join(part.get("text", "") for part in result["content"] or ())
        return observation | {"result": texts if result.get("data") is None else result["data"]}
    return observation


def shown_fields(data: dict[str, Any], wanted: Sequence[str]) -> dict[str, Any]:
    """Metadata often holds what a player should not see, so it is shown only where there is nothing else."""
    if wanted:
        found = {path: lookup(data, path) for path in wanted}
    else:
        found = {name: value for name, value in data.items() if name != "metadata"} or data.get("metadata") or {}
        found = {name: value for name, value in found.items() if name not in _VOLATILE}
    return {name: value for name, value in found.items() if value not in (None, "", [], {})}


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def as_text(fields: dict[str, Any], *, named: bool) -> str:
    return "\n".join(f"{name}: {_text(value)}" if named else _text(value) for name, value in fields.items())


def shortened(text: str, limit: int) -> str:
    """Both ends are kept: a task tends to stand at the start, and the news at the end."""
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]}\n[{len(text) - limit:,} characters left out]\n{text[-(limit - limit // 2) :]}"
