"""Tool calls in the syntax of each family of models. No tokenizer is needed, so a verifier can read them too."""

import ast
import contextlib
import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from rewardlab.chat.json_in_text import json_values
from rewardlab.chat.schemas.fitting import Validator
from rewardlab.envs.contract import Tool

Call = dict[str, Any]  # `tool_name` and `arguments`
Tools = Mapping[str, Tool]

_NAME = r"\s*([\w.-]+)"
_UNREADABLE = (ValueError, TypeError, SyntaxError, RecursionError, MemoryError)


def _call(name: str, arguments: Any) -> list[Call]:
    if isinstance(arguments, str):  # as OpenAI's API sends them
        arguments = next(json_values(arguments or "{}", "{"), None)
    return [{"tool_name": name, "arguments": arguments}] if isinstance(arguments, dict) else []


def call_in_json(value: Any) -> list[Call]:
    if not isinstance(value, dict) or not isinstance(name := value.get("tool_name", value.get("name")), str):
        return []
    return _call(name, value.get("arguments", value.get("parameters", {})))


def _typed(tool: Tool | None, texts: Mapping[str, str]) -> dict[str, Any]:
    """Parse arguments that a syntax writes as text. The tool's schema says which are meant to stay text."""
    arguments: dict[str, Any] = dict(texts)
    for name, text in texts.items():
        field = tool.parameters.get("properties", {}).get(name, {}) if tool else {}
        if field.get("type") == "string":
            continue
        for read in (ast.literal_eval, json.loads):
            with contextlib.suppress(*_UNREADABLE):
                value = json.loads(json.dumps(read(text), allow_nan=False))
                if value is None or not Validator(field).is_valid(text) or Validator(field).is_valid(value):
                    arguments[name] = value
    return arguments


def _pairs(text: str, opener: str, pattern: str) -> dict[str, str]:
    found = (re.match(pattern, piece, re.DOTALL) for piece in text.split(opener)[1:])
    return {match[1].strip(): match[2] for match in found if match}


def _tagged(text: str, tools: Tools) -> list[Call]:
    """Qwen 3.5 and Nemotron write XML, GLM keys and values, and Qwen 2.5 and 3, Granite and SmolLM3 JSON."""
    if function := re.match(rf"\s*<function={_NAME}>", text):
        texts = _pairs(text, "<parameter=", r"([^>]+)>\n?(.*?)\n?</parameter>")
    elif function := re.match(rf"{_NAME}\s*(<arg_key>|</tool_call>)", text):
        texts = _pairs(text, "<arg_key>", r"([^<]+)</arg_key>\s*<arg_value>(.*?)</arg_value>")
    else:
        return call_in_json(next(json_values(text, "{"), None))
    return _call(function[1], _typed(tools.get(function[1]), texts))


def _name_then_json(text: str, tools: Tools) -> list[Call]:
    """Read a name and then JSON, as gpt-oss and Mistral write a call."""
    if name := re.match(_NAME, text):
        return _call(name[1], next(json_values(text, "{"), None))
    return [call for item in next(json_values(text, "["), ()) for call in call_in_json(item)]


def _gemma(text: str, tools: Tools) -> list[Call]:
    """JSON with bare keys, and a token in place of the quotation mark."""
    name, _, rest = text.partition("<tool_call|>")[0].partition("{")
    pieces = [
        json.dumps(piece) if index % 2 else re.sub(r"(?<=[{,])\s*([\w.-]+)\s*:", r'"\1":', piece)
        for index, piece in enumerate(f"{{{rest}".split('<|"|>'))
    ]
    return _call(name.strip(), "".join(pieces))


def _python(text: str, tools: Tools) -> list[Call]:
    """Read calls written as Python, as by LFM2 and Olmo. The text is parsed, never run."""
    calls = []
    for statement in ast.parse(re.split(r"<\|tool_call_end\|>|</function_calls>", text)[0].strip()).body:
        value = getattr(statement, "value", None)
        for node in value.elts if isinstance(value, ast.List) else [value]:
            if isinstance(node, ast.Call):
                named = {str(keyword.arg): _literal(keyword.value) for keyword in node.keywords}
                calls += _call(ast.unparse(node.func), json.dumps(named, allow_nan=False))
    return calls


def _literal(node: ast.expr) -> Any:
    """Read a Python literal or else JSON, in which templates write what is nested."""
    try:
        return ast.literal_eval(node)
    except ValueError:
        return json.loads(re.sub(r"'([^'\"]*)'", r'"\1"', ast.unparse(node)))


# What begins a call -> the reader of what follows.
_SYNTAXES: dict[str, Callable[[str, Tools], list[Call]]] = {
    "<tool_call>": _tagged,
    "<|tool_call>call:": _gemma,
    "<|tool_call_start|>": _python,
    "<function_calls>": _python,
    "[TOOL_CALLS]": _name_then_json,
    "to=functions.": _name_then_json,
}


def calls_in(text: str, tools: Tools) -> tuple[list[Call], str]:
    """The calls in a reply that holds no reasoning, and the words before them.

    Bare JSON, as Llama writes it, is a call only if it names a tool.
    """
    for opener, read in _SYNTAXES.items():
        before, *pieces = text.split(opener)
        calls = []
        for piece in pieces:
            with contextlib.suppress(*_UNREADABLE):
                calls += read(piece, tools)
        if calls:
            return calls, before.partition("<|channel|>")[0].strip()
    for value in json_values(text, "{", last_first=True):
        if (calls := call_in_json(value)) and calls[0]["tool_name"] in tools:
            return calls, ""
    return [], text


def tagged_call(name: str, arguments: Any) -> str:
    """A call as text, where it came as data."""
    return f"<tool_call>{json.dumps({'name': name, 'arguments': arguments}, ensure_ascii=False)}</tool_call>"
