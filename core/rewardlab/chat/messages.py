"""Chat messages, in the shapes in which data sets hold them."""

import ast
import contextlib
import json
import re
from typing import Any

from rewardlab.envs.contract import Message

_CALLING = ("function_call", "tool_call")  # roles whose text is a call, as ShareGPT's data sets have them
ROLES = {
    **dict.fromkeys(["gpt", "model", "bot", *_CALLING], "assistant"),
    **dict.fromkeys(["observation", "function", "function_response", "tool_response", "ipython"], "tool"),
    "human": "user",
    "developer": "system",
}
_FIELDS = frozenset(["role", "from", "content", "value"])
_CHAT_AS_TEXT = re.compile(r"""\s*\[\s*\{\s*["'](role|content|from|value)["']""")


def as_chat(value: Any) -> list[Message] | None:
    """Read a value as chat messages, or give None if it is no chat. A ValueError says what is wrong with one."""
    if isinstance(value, str) and _CHAT_AS_TEXT.match(value):  # in a CSV cell, as JSON or as pandas writes it
        for read in (json.loads, ast.literal_eval):
            with contextlib.suppress(ValueError, SyntaxError):
                return as_chat(read(value))
    if not (isinstance(value, list) and value and all(isinstance(each, dict) for each in value)):
        return None
    if not (_FIELDS.issuperset(value[0]) or value[0].keys() & {"role", "from"}):
        return None
    return list(map(_message, value))


def _message(given: dict[str, Any]) -> Message:
    named = str(given.get("role") or given.get("from")).strip().lower()
    if (role := ROLES.get(named, named)) not in ("system", "user", "assistant", "tool"):
        raise ValueError("a message needs a role: system, user, assistant or tool")
    message: Message = {"role": role, "content": text_of(given.get("content", given.get("value")))}
    if role == "tool":
        message["name"] = given.get("name") or "tool"
    calls = given.get("tool_calls") or ([given["function_call"]] if given.get("function_call") else [])
    if named in _CALLING:
        calls, message["content"] = json.loads(message["content"]), ""
        calls = calls if isinstance(calls, list) else [calls]
    if calls:
        message["tool_calls"] = [{"type": "function", "function": _function(call)} for call in calls]
    return message


def _function(call: Any) -> dict[str, Any]:
    call = json.loads(call) if isinstance(call, str) else call
    if not isinstance(call, dict) or "name" not in (function := call.get("function", call)):
        raise ValueError("a tool call needs a name")
    arguments = function.get("arguments") or {}
    return {"name": function["name"], "arguments": json.loads(arguments) if isinstance(arguments, str) else arguments}


def text_of(content: Any) -> str:
    if not isinstance(content, list):
        return "" if content is None else str(content)
    if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in content):
        raise ValueError("a message holds images or something other than text, and a model here reads only text")
    return "".join(part["text"] for part in content)
