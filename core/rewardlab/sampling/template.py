"""What a model's chat template writes around an answer, its reasoning and a tool call. It is learnt by trying."""

import datetime
import functools
import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from jinja2 import TemplateError

from rewardlab.chat.call_syntax import calls_in
from rewardlab.chat.reasoning import MARKS
from rewardlab.chat.schemas.parts import only
from rewardlab.chat.tool_actions import as_functions, call_message
from rewardlab.envs.contract import Message, Tool

REFUSALS = (TemplateError, TypeError)
MARK = "Zq9Zq9"  # stands for a message's text, to learn what a template writes around it
_TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")  # a template cannot be handed a function in its place
_QUESTION = {"role": "user", "content": "?"}
_TOOL = Tool("zq_tool", MARK, only("zq", {"type": "string", "description": "?"}))
_CALL = {"tool_name": _TOOL.name, "arguments": {"zq": "value"}}


@dataclass(frozen=True)
class CallFrame:
    """Around a call whose arguments are JSON."""

    before_name: str
    after_name: str
    after_arguments: str


class Template:
    """A tokenizer's chat template. One that prints the date is given `today`."""

    def __init__(self, tokenizer: Any, today: datetime.date) -> None:
        self._tokenizer = tokenizer
        # A tokenizer may have a second template, for prompts with tools.
        source, with_tools = (tokenizer.get_chat_template(tools=tools) for tools in (None, as_functions([_TOOL])))
        self._sources = [_TODAY.sub(lambda call: repr(today.strftime(call[2])), each) for each in (source, with_tools)]
        self.marks = next((each for each in MARKS if each.opener in source and each.closer in source), MARKS[-1])
        self.cue = self.opening = self.closing = ""  # how a prompt ends; what comes before an answer, and after
        try:
            asked = self.apply([_QUESTION])
            answered = self.apply([_QUESTION, {"role": "assistant", "content": MARK}], to_answer=False)
        except REFUSALS:
            self.always_thinks = False
            return
        before, _, self.closing = answered.partition(MARK)
        opening = before.removeprefix(asked) if self.closing and before.startswith(asked) else ""
        self.cue = asked[-len("<think>") :]
        if opening.strip() and self.marks.closer not in opening:  # some write an empty block into past turns only
            self.opening = opening
        # gpt-oss has no way to leave out its channel of analysis.
        self.always_thinks = self.is_reasoning(asked) or (bool(self.opening) and self.marks is MARKS[0])

    def apply(
        self, messages: Sequence[Message], tools: Sequence[Tool] = (), *, to_answer: bool = True, thinking: bool = False
    ) -> str:
        options = {"tokenize": False, "enable_thinking": thinking, "chat_template": self._sources[bool(tools)]}
        options |= {"tools": as_functions(tools) or None, "add_generation_prompt": to_answer}
        return str(self._tokenizer.apply_chat_template(list(messages), **options))

    def is_reasoning(self, prompt: str) -> bool:
        return prompt.rstrip().endswith(self.marks.opener)

    def written(self, message: Message, tools: Sequence[Tool]) -> str:
        """An assistant's message as the model would write it, with whatever ends its turn."""
        asked, answered = self.apply([_QUESTION], tools), self.apply([_QUESTION, message], tools, to_answer=False)
        shared = os.path.commonprefix([asked, answered])  # noqa: RUF071 (texts, not paths)
        shared = re.sub(r"<[^<>\s]*$", "", shared)  # two special tokens may begin alike
        if self.is_reasoning(asked) and not self.is_reasoning(shared):
            shared = asked[: asked.rindex(self.marks.opener)]
        text = answered[len(shared) :]
        return text.partition(self.marks.closer)[2].lstrip() if self.marks.closer in text else text

    @functools.cached_property
    def _trial_call(self) -> str:
        try:
            message = call_message(_CALL)
            message["tool_calls"][0]["id"] = "c00000000"
            return self.written(message, [_TOOL]) if MARK in self.apply([_QUESTION], [_TOOL]) else ""
        except REFUSALS:
            return ""

    @functools.cached_property
    def calls_tools(self) -> bool:
        """Whether it shows tools, and writes their calls in a syntax that can be read back."""
        return calls_in(self._trial_call, {_TOOL.name: _TOOL})[0] == [_CALL]

    def call_frame(self, stops: Sequence[str]) -> CallFrame | None:
        before, _, rest = self._trial_call.partition(_TOOL.name)
        between, found, after = rest.partition(json.dumps(_CALL["arguments"]))
        ends = [after.index(stop) + len(stop) for stop in stops if stop in after]
        return CallFrame(before, between.rstrip(" "), after[: min(ends, default=None)]) if found else None
