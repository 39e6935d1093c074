"""Finding JSON in text as models really write it."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

MAX_DEPTH = 32

_SYNTAX = re.compile(r'[\[\]{}"\\\n]')
_TRAILING_COMMA = re.compile(r",\s*([\]}])")
_TYPOGRAPHY = str.maketrans("“”‘’\u00a0", "\"\"'' ")


def _bracketed(text: str, opener: str) -> list[tuple[int, int]]:
    """The balanced spans that begin with `opener`, found in one pass."""
    spans: list[tuple[int, int]] = []
    stack: list[list[int]] = []  # [start, depth of what it holds]
    in_string, escaped = False, -1
    for mark in _SYNTAX.finditer(text):
        at, char = mark.start(), mark[0]
        if char == "\n":
            in_string = False  # JSON strings hold no line break, so that quote was prose
        elif in_string:
            if at != escaped:
                in_string = char != '"'
                escaped = at + 1 if char == "\\" else -1
        elif char == '"':
            in_string = bool(stack) and text[max(at - 80, 0) : at].rstrip()[-1:] in "[{,:"
        elif char in "[{":
            stack.append([at, 0])
        elif char in "]}" and stack:
            start, depth = stack.pop()
            if stack:
                stack[-1][1] = max(stack[-1][1], depth + 1)
            if text[start] == opener and depth < MAX_DEPTH:
                spans.append((start, at + 1))
    return spans


def finite_float(text: str) -> float | str:
    """Parse a float. NaN and infinity stay text, so that they spoil one action and not the whole plan."""
    return number if math.isfinite(number := float(text)) else text


def _spellings(span: str) -> Iterator[str]:
    """The span as written, then with the slips fixed that leave its meaning plain."""
    yield span
    span = _TRAILING_COMMA.sub(r"\1", re.sub(r"(?<=[\s,\[{}])(//|#)[^\n\"]*$", "", span, flags=re.M))
    yield span
    if '"' not in span:
        yield span.replace("'", '"')


def json_values(text: str, opener: str, *, last_first: bool = False) -> Iterator[Any]:
    """The arrays or objects that hold a field, and `{}`. One that holds others comes before them."""
    for source in dict.fromkeys([text, text.translate(_TYPOGRAPHY)]):
        for start, end in sorted(_bracketed(source, opener), key=lambda span: -span[1] if last_first else span[0]):
            if source.find(":", start, end) < 0 and (end - start, opener) != (2, "{"):
                continue
            for spelling in _spellings(source[start:end]):
                try:
                    yield json.loads(spelling, parse_float=finite_float, parse_constant=finite_float)
                    break
                except (ValueError, RecursionError):
                    continue
