"""Actions that call tools.

One is `{"tool_name", "arguments"}`. Further calls in a reply go in `more_calls`, and words before them in `text`.
"""

import contextlib
import json
from collections.abc import Sequence
from typing import Any

from rewardlab.chat.call_syntax import Call, call_in_json, calls_in
from rewardlab.chat.json_in_text import finite_float
from rewardlab.chat.reasoning import strip_reasoning
from rewardlab.chat.schemas.fitting import conform
from rewardlab.chat.schemas.parts import only
from rewardlab.chat.schemas.plain import plain
from rewardlab.envs.contract import Adaptation, Message, Observation, Schema, Tool
from rewardlab.episode import Action
from rewardlab.redaction import redact_credentials

MAX_ERROR_CHARACTERS = 300
MAX_REPLY_CHARACTERS = 4000  # of a last reply under constrained decoding


def described_tool(name: str, description: str | None, parameters: Schema) -> Tool:
    """Make a tool with a plain schema. Chat templates follow no `$ref`, and most need a description."""
    arguments = plain({"type": "object", "properties": {}, **parameters})
    needed = [each for each in arguments["required"] if each in parameters.get("required", ())]
    return Tool(name, " ".join((description or name).split()), arguments | {"required": needed})


def reply_tool_beside(tools: Sequence[Tool]) -> str:
    name = "reply"
    while any(tool.name == name for tool in tools):
        name += "_"
    return name


def offered(adaptation: Adaptation) -> list[Tool]:
    """List the tools, with the plain reply as one more for a model whose syntax cannot tell the two apart."""
    text = only("text", {"type": "string", "maxLength": MAX_REPLY_CHARACTERS})
    last = [Tool(adaptation.reply_tool, "Give your final answer.", text)] if adaptation.reply_tool else []
    return [*adaptation.tools, *last]


def calls_schema(adaptation: Adaptation) -> Schema:
    fields = ({"tool_name": {"const": tool.name}, "arguments": tool.parameters} for tool in offered(adaptation))
    return {"anyOf": [{"type": "object", "properties": each, "required": list(each)} for each in fields]}


def as_functions(tools: Sequence[Tool]) -> list[dict[str, Any]]:
    """Give the tools as chat templates and OpenAI's API take them."""
    return [{"type": "function", "function": vars(tool)} for tool in tools]


def calls_of(action: Action) -> list[Call]:
    first: Call = {name: action[name] for name in ("tool_name", "arguments") if name in action}
    return [first, *action.get("more_calls", ())] if first else []


def plain_reply(adaptation: Adaptation, action: Action) -> str | None:
    """Give the action's text, if it is a plain reply and no call."""
    if adaptation.reply_tool and action.get("tool_name") == adaptation.reply_tool:
        return str(action["arguments"].get("text", ""))
    return None


def read_tool_action(adaptation: Adaptation, reply: str) -> Action | None:
    """Read a reply's action. A call to an unknown tool, or with bad arguments, is one too: the model is told why."""
    tools = {tool.name: tool for tool in offered(adaptation)}
    answer = strip_reasoning(reply)
    calls, words = _recorded(answer) or calls_in(answer, tools)
    for call in calls:
        if tool := tools.get(call["tool_name"]):
            call["arguments"] = _with_unknown_kept(call["arguments"], tool)
    if calls:
        return calls[0] | ({"more_calls": calls[1:]} if calls[1:] else {}) | ({"text": words} if words else {})
    if adaptation.reply_tool and reply.strip():
        return {"tool_name": adaptation.reply_tool, "arguments": {"text": reply}}
    return None


def _with_unknown_kept(arguments: dict[str, Any], tool: Tool) -> dict[str, Any]:
    fields = tool.parameters["properties"]
    return {name: conform(value, fields.get(name)) for name, value in arguments.items()}


def _recorded(text: str) -> tuple[list[Call], str] | None:
    """An action as it stands in a record, which is how a replay says it."""
    with contextlib.suppress(ValueError, TypeError, KeyError, RecursionError):
        action = json.loads(text, parse_float=finite_float, parse_constant=str)
        if isinstance(action, dict) and isinstance(action["tool_name"], str):
            return [call for each in calls_of(action) for call in call_in_json(each)], str(action.get("text", ""))
    return None


def call_message(action: Action) -> Message:
    calls = [{"name": call["tool_name"], "arguments": call["arguments"]} for call in calls_of(action)]
    tool_calls = [{"type": "function", "function": call} for call in calls]
    return {"role": "assistant", "content": action.get("text", ""), "tool_calls": tool_calls}


def error_text(problem: str) -> str:
    """Word an error for the model: short, and without the frames of a traceback or the key of a request that failed."""
    lines = problem.strip().splitlines() or [""]
    words = lines[-1] if "Traceback (most recent call last)" in problem else " ".join(problem.split())
    return f"Error: {redact_credentials(words[:100_000])[:MAX_ERROR_CHARACTERS]}"


def tool_results(results: Sequence[tuple[str, str]], data: dict[str, Any] | None = None) -> Observation:
    """Make an observation of results, each a tool's name and what it said."""
    messages = [{"role": "tool", "name": name, "content": text} for name, text in results]
    text = "\n".join(text for _, text in results)
    return Observation(text, {"result": text} if data is None else data, messages=messages)
