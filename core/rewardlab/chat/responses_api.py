"""OpenAI's Responses API, which its Agents SDK speaks by default: messages and function calls."""

import itertools
import time
from collections.abc import Iterator, MutableMapping, Sequence
from typing import Any, Literal

from pydantic import BaseModel, Field

from rewardlab.chat.calls import Answer, ApiError, ChatCall, Exchange, parsed, read_format, read_messages, read_tools
from rewardlab.files import compact_json

Item = dict[str, Any]
Conversations = MutableMapping[str, list[Item]]  # by the id of their last response


class _Body(BaseModel):
    model: str = ""
    instructions: str | None = None
    input: str | list[Item]
    previous_response_id: str | None = None
    tools: list[dict[str, Any]] = []
    tool_choice: Literal["auto", "none", "required"] | dict[str, Any] = "auto"
    text: dict[str, dict[str, Any] | str | None] = {}
    max_output_tokens: int | None = Field(default=None, ge=1)
    temperature: float | None = Field(default=None, ge=0, le=2)
    stream: bool = False


def _as_messages(items: Sequence[Item]) -> list[Item]:
    messages: list[Item] = []
    for item in items:
        if (kind := item.get("type", "message")) == "message":
            messages.append({"role": item.get("role"), "content": item.get("content")})
        elif kind == "function_call":
            if not messages or messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": ""})
            messages[-1].setdefault("tool_calls", []).append({"id": item.get("call_id"), "function": item})
        elif kind == "function_call_output":
            messages.append({"role": "tool", "tool_call_id": item.get("call_id"), "content": item.get("output")})
        elif kind != "reasoning":
            raise ApiError(f"An input of type {kind!r:.60} is not supported.", "input")
    return messages


class Response(Exchange):
    def __init__(self, body: Any, name: str, conversations: Conversations) -> None:
        super().__init__(name)
        self._body = given = parsed(_Body, body)
        self._conversations = conversations
        self._id = f"resp_{name}"
        self._numbers = itertools.count()
        if (earlier := given.previous_response_id) and earlier not in conversations:
            raise ApiError(f"No response {earlier!r:.60} is kept.", "previous_response_id", 404)
        new = [{"role": "user", "content": given.input}] if isinstance(given.input, str) else given.input
        self._items = [*conversations.get(earlier or "", ()), *new]
        system = [{"role": "system", "content": given.instructions}] if given.instructions else []
        self.is_streamed = given.stream
        self._created = int(time.time())
        wanted = given.text.get("format")
        self.call = ChatCall(
            read_messages([*system, *_as_messages(self._items)], "input"),
            **read_tools(given.tools, given.tool_choice),
            **read_format(wanted if isinstance(wanted, dict) else {}, "text"),
            max_tokens=given.max_output_tokens,
            temperature=given.temperature,
        )

    def whole(self, answers: Sequence[Answer]) -> dict[str, Any]:
        (answer,) = answers
        output = [self._message([_part(answer.content)])] if answer.content or not answer.calls else []
        for at, call in enumerate(answer.calls):
            function = {"name": call["tool_name"], "arguments": compact_json(call["arguments"])}
            ids = {"id": f"fc_{self.call_id(0, at)}", "call_id": self.call_id(0, at)}
            output.append({"type": "function_call", "status": "completed", **ids, **function})
        self._conversations[self._id] = [*self._items, *output]
        usage = {
            "input_tokens": answer.prompt_tokens,
            "output_tokens": answer.reply_tokens,
            "total_tokens": answer.prompt_tokens + answer.reply_tokens,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        }
        if answer.is_truncated and not answer.calls:
            return self._object("incomplete", output, usage=usage, incomplete_details={"reason": "max_output_tokens"})
        return self._object("completed", output, usage=usage)

    def first_events(self) -> Iterator[str]:
        yield self._event("created", response=self._object("in_progress", []))

    def _text_events(self, choice: int, text: str, is_first: bool) -> Iterator[str]:
        if is_first:
            yield self._event("output_item.added", output_index=0, item=self._message([], "in_progress"))
            yield self._event("content_part.added", **self._place, part=_part(""))
        yield self._event("output_text.delta", **self._place, delta=text, logprobs=[])

    def _last_events(self, answers: Sequence[Answer]) -> Iterator[str]:
        whole, content = self.whole(answers), answers[0].content
        for index, item in enumerate(whole["output"]):
            if content and item["type"] == "message":
                yield self._event("output_text.done", **self._place, text=content, logprobs=[])
                yield self._event("content_part.done", **self._place, part=_part(content))
            else:
                yield self._event("output_item.added", output_index=index, item=item)
            yield self._event("output_item.done", output_index=index, item=item)
        yield self._event(whole["status"], response=whole)

    @property
    def _place(self) -> dict[str, Any]:
        return {"item_id": f"msg_{self.name}", "output_index": 0, "content_index": 0}

    def _message(self, parts: list[Item], status: str = "completed") -> Item:
        return {"type": "message", "id": f"msg_{self.name}", "role": "assistant", "status": status, "content": parts}

    def _object(self, status: str, output: list[Item], **fields: Any) -> dict[str, Any]:
        echoed = self._body.model_dump(include={"model", "instructions", "tools", "tool_choice"})
        about = {"id": self._id, "object": "response", "created_at": self._created, "parallel_tool_calls": True}
        return {**about, **echoed, "status": status, "output": output, **fields}

    def _event(self, kind: str, **fields: Any) -> str:
        event = {"type": f"response.{kind}", "sequence_number": next(self._numbers), **fields}
        return f"event: response.{kind}\ndata: {compact_json(event)}\n\n"


def _part(text: str) -> Item:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
