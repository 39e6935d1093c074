"""Finding an action, or a plan, in text as models really write it."""

import functools
import json
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from jsonschema import Draft202012Validator

from rewardlab.envs.contract import EnvSpec
from rewardlab.envs.schema import branches, conform
from rewardlab.episode import Action

MAX_REPLY_CHARACTERS = 1_000_000
MAX_DEPTH = 32

_TAGS = "think|thinking|thought|reasoning|analysis|scratchpad"
_REASONING_TAG = re.compile(rf"<(/?)(?:{_TAGS})>|\[(/?)THINK\]", re.IGNORECASE)
_SYNTAX = re.compile(r'[\[\]{}"\\\n]')
_TRAILING_COMMA = re.compile(r",\s*([\]}])")
_TYPOGRAPHY = str.maketrans("“”‘’\u00a0", "\"\"'' ")


@dataclass(frozen=True)
class Plan:
    actions: list[Action]
    dropped: list[str]  # one sentence for each item that is not played


def strip_reasoning(text: str) -> str:
    """Remove reasoning blocks, also one that the prompt opened or that never closes."""
    kept: list[str] = []
    position, inside = 0, False
    for tag in _REASONING_TAG.finditer(text):
        closes = bool(tag[1] or tag[2])
        if closes and not inside:
            kept.clear()
        elif not inside:
            kept.append(text[position : tag.start()])
        position, inside = tag.end(), not closes
    return "".join(kept) + ("" if inside else text[position:])


def _bracketed(text: str, opener: str) -> list[tuple[int, int]]:
    """The balanced spans that begin with `opener`, in order of their start, found in one pass."""
    spans: list[tuple[int, int]] = []
    stack: list[list[int]] = []  # [start, depth of what it holds]
    in_string, escaped = False, -1
    for mark in _SYNTAX.finditer(text):
        at, char = mark.start(), mark[0]
        if char == "\n":
            in_string = False  # JSON strings hold no line break, so that quote was prose
        elif in_string:
            if at != escaped:
                in_string, escaped = char != '"', at + 1 if char == "\\" else -1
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
    return sorted(spans)


def _finite(text: str) -> float | str:
    """NaN and infinity stay text, so that they spoil one action and not the whole plan."""
    return number if math.isfinite(number := float(text)) else text


def _spellings(span: str) -> Iterator[str]:
    """The span as written, then with the slips mended that leave its meaning plain."""
    yield span
    span = _TRAILING_COMMA.sub(r"\1", re.sub(r"(?<=[\s,\[{}])(//|#)[^\n\"]*$", "", span, flags=re.M))
    yield span
    if '"' not in span:
        yield span.replace("'", '"')


def _json_values(text: str, opener: str) -> Iterator[Any]:
    answer = strip_reasoning(text[:MAX_REPLY_CHARACTERS])
    for source in dict.fromkeys([answer, answer.translate(_TYPOGRAPHY)]):
        for start, end in _bracketed(source, opener):
            if source.find(":", start, end) < 0:
                continue
            for spelling in _spellings(source[start:end]):
                try:
                    yield json.loads(spelling, parse_float=_finite, parse_constant=_finite)
                    break
                except (ValueError, RecursionError):
                    continue


class ReplyReader:
    """Reads replies against one environment's action schema."""

    def __init__(self, spec: EnvSpec) -> None:
        self._spec = spec
        variants = branches(spec.action_schema) or [spec.action_schema]
        self._variants = [(variant, Draft202012Validator(variant)) for variant in variants]
        # Policies repeat a few replies many times, and validation is the slow part of random play.
        self.action: Callable[[str], Action | None] = functools.lru_cache(1024)(self._first_action)

    def valid_action(self, value: Any) -> Action | None:
        if isinstance(value, dict):
            for variant, validator in self._variants:
                if validator.is_valid(action := conform(value, variant)):
                    return dict(action)
        return None

    def _first_action(self, text: str) -> Action | None:
        actions = map(self.valid_action, _json_values(text, "{"))
        found = next((action for action in actions if action is not None), None)
        if found is None and self._spec.text_field and (said := strip_reasoning(text[:MAX_REPLY_CHARACTERS]).strip()):
            return self.valid_action({self._spec.text_field: said})
        return found

    def plan(self, text: str) -> Plan | None:
        """The first JSON array outside any reasoning block that holds a valid action."""
        for items in _json_values(text, "["):
            if any(self.valid_action(item) is not None for item in items):
                return self._trim(items)
        return None

    def _trim(self, items: list[Any]) -> Plan:
        """End the plan at its first final action, and keep that one last if the turns run out."""
        kept: dict[int, Action] = {}
        dropped: dict[int, str] = {}
        ended = False
        for index, item in enumerate(items, start=1):
            if ended:
                dropped[index] = "comes after the final action"
            elif (action := self.valid_action(item)) is None:
                dropped[index] = f"is not a valid action: {json.dumps(item)[:200]}"
            else:
                kept[index] = action
                ended = self._spec.is_final(action)
        limit = self._spec.max_turns
        for index in list(kept)[limit - 1 : -1] if ended else list(kept)[limit:]:
            dropped[index] = f"is past the budget of {limit} actions"
            del kept[index]
        return Plan(list(kept.values()), [f"Item {index} {dropped[index]}" for index in sorted(dropped)])
