"""Whether a reply is an answer, apart from how it is written down."""

import ast
import contextlib
import json
import re
import unicodedata
import warnings
from collections.abc import Iterator
from typing import Any

from rewardlab.chat.call_syntax import calls_in
from rewardlab.rewards.answers import said
from rewardlab.rewards.numbers import bare_number, only_number

LONGEST_LITERAL = 100_000  # Python's parser is slow, and deep nesting overflows it

_TYPOGRAPHY = str.maketrans("‘’“”„–—−‐‑。", '\'\'"""-----.') | {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_SPACE_BESIDE_A_SIGN = re.compile(r" ?([,;:=+*/()\[\]{}<>|]) ?")
_FINAL_STOP = re.compile(r"(?<!\.)\.$|(?<=[^\W\d]{2})!$")
_WRAPPED = re.compile(
    r"(?s)```(?:\w*\n)?(.+?)```|\*\*(.+)\*\*|__(.+)__|\*([^*]+)\*|_([^_]+)_|`([^`]+)`|\"([^\"]+)\"|'([^']+)'"
    r"|\$+([^$]+)\$+|\\\((.+)\\\)|\\\[(.+)\\\]|\\(?:boxed|text)\{(.+)\}|#+ (.+)"
)
_BOXED = re.compile(r"(?s)\$*\\boxed\{(.+)\}\$*")
_LETTER = re.compile(r"[(\[]?([A-Za-z])[)\]]")
_TRUTHS = {"true": True, "yes": True, "false": False, "no": False}


def plain(text: str, case_matters: bool = False) -> str:
    """Give the text without what never matters. Capitals and a final full stop do only where they are the task."""
    words = " ".join(unicodedata.normalize("NFC", text).translate(_TYPOGRAPHY).split())
    if letter := _LETTER.fullmatch(words.removesuffix(".")):
        words = letter[1]
    words = _SPACE_BESIDE_A_SIGN.sub(r"\1", words)
    return words if case_matters else _FINAL_STOP.sub("", words.casefold()) or words


def unwrapped(reply: str) -> Iterator[str]:
    """Give a reply, and then what is inside each layer of Markdown, quotation marks or LaTeX around it."""
    yield (text := said(reply).strip())
    for _ in range(4):
        if not (found := _WRAPPED.fullmatch(text.translate(_TYPOGRAPHY).removesuffix("."))):
            return
        yield (text := text[slice(*found.span(found.lastindex or 0))].strip())


def data_in(text: str) -> Any:
    """Read a text that is a list or an object, in JSON or as Python prints it. None for any other."""
    if text.startswith(("[", "{")):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(text)
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            with warnings.catch_warnings(action="ignore"):
                value = ast.literal_eval(text[:LONGEST_LITERAL])
            return value if isinstance(value, list | dict) else None
    return None


def same_value(given: Any, answer: Any, case_matters: bool = False) -> bool:
    """Compare a value from a reply with one from a row. A number may be written as text."""
    if isinstance(answer, dict):
        has_its_fields = isinstance(given, dict) and all(given[name] is None for name in given.keys() - answer.keys())
        return has_its_fields and all(same_value(given.get(k), value, case_matters) for k, value in answer.items())
    if isinstance(answer, list):
        is_as_long = isinstance(given, list | tuple) and len(given) == len(answer)
        return is_as_long and all(same_value(*pair, case_matters) for pair in zip(given, answer, strict=True))
    if answer is None or given is None or isinstance(given, list | tuple | dict):
        return given is answer
    text = given if isinstance(given, str) else str(given).lower()
    if isinstance(answer, bool):
        return _TRUTHS.get(plain(text)) is answer
    if isinstance(answer, int | float):
        found = None if re.match(r"0\d", text) else bare_number(text)
        expected = only_number(answer)
        return bool(found and expected and found.equals(expected))
    return plain(text, case_matters) == plain(answer, case_matters)


def is_exactly(reply: str, answer: Any, case_matters: bool = False) -> bool:
    if isinstance(answer, str):
        answer = said(answer).strip()
        if boxed := _BOXED.fullmatch(answer):
            answer = boxed[1]
        if (data := data_in(answer)) is not None and is_exactly(reply, data, case_matters):
            return True
    if isinstance(answer, list | dict):
        return any(same_value(value, answer, case_matters) for text in unwrapped(reply) for value in _as_data(text))
    return answer != "" and any(same_value(text, answer, case_matters) for text in unwrapped(reply))


def _as_data(text: str) -> Iterator[Any]:
    """A list may also be written without its brackets, and a list of tool calls in a model's own syntax."""
    if (data := data_in(text)) is not None:
        yield data
        return
    if calls := calls_in(text, {})[0]:
        yield [{"name": call["tool_name"], "arguments": call["arguments"]} for call in calls]
    if text:
        yield [item.strip() for item in text.removesuffix(".").removeprefix("(").removesuffix(")").split(",")]
