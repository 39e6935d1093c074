"""OpenAI's chat completions."""

import time
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from pydantic import BaseModel, Field

from rewardlab.chat.calls import Answer, ApiError, ChatCall, Exchange, parsed, read_format, read_messages, read_tools
from rewardlab.files import compact_json

MOST_CHOICES, MOST_STOPS = 128, 16


class _Body(BaseModel):
    model: str = ""
    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]] = []
    tool_choice: Literal["auto", "none", "required"] | dict[str, Any] = "auto"
    response_format: dict[str, Any] = {}
    n: int = Field(default=1, ge=1, le=MOST_CHOICES)
    stop: str | list[str] = Field(default=[])
    max_tokens: int | None = Field(default=None, ge=1)
    max_completion_tokens: int | None = Field(default=None, ge=1)
    temperature: float | None = Field(default=None, ge=0, le=2)
    seed: int | None = None
    stream: bool = False
    stream_options: dict[str, Any] = {}
    logprobs: bool = False
    functions: list[Any] = []


class ChatCompletion(Exchange):
    def __init__(self, body: Any, name: str) -> None:
        super().__init__(name)
        self._body = given = parsed(_Body, body)
        if unsupported := next((each for each in ("logprobs", "functions") if getattr(given, each)), None):
            raise ApiError(f"{unsupported} is not supported.", unsupported, code="unsupported_parameter")
        stops = tuple(filter(None, [given.stop] if isinstance(given.stop, str) else given.stop))
        if len(stops) > MOST_STOPS:
            raise ApiError(f"stop may have {MOST_STOPS} sequences.", "stop")
        self.is_streamed = given.stream
        self._created = int(time.time())
        self.call = ChatCall(
            read_messages(given.messages, "messages"),
            **read_tools(given.tools, given.tool_choice),
            **read_format(given.response_format, "response_format"),
            stop=stops,
            max_tokens=given.max_completion_tokens or given.max_tokens,
            temperature=given.temperature,
            seed=given.seed,
            n=given.n,
        )

    def whole(self, answers: Sequence[Answer]) -> dict[str, Any]:
        choices = []
        for index, answer in enumerate(answers):
            message: dict[str, Any] = {"role": "assistant", "content": answer.content, "refusal": None}
            if answer.calls:
                message |= {"content": answer.content or None, "tool_calls": self._calls(index, answer)}
            choices.append({"index": index, "message": message, "logprobs": None, "finish_reason": _reason(answer)})
        return self._object("chat.completion", choices=choices, usage=_usage(answers))

    def first_events(self) -> Iterator[str]:
        return (self._chunk(choice, {"role": "assistant", "content": ""}) for choice in range(self.call.n))

    def _text_events(self, choice: int, text: str, is_first: bool) -> Iterator[str]:
        yield self._chunk(choice, {"content": text})

    def _last_events(self, answers: Sequence[Answer]) -> Iterator[str]:
        for choice, answer in enumerate(answers):
            if calls := [{"index": at, **call} for at, call in enumerate(self._calls(choice, answer))]:
                yield self._chunk(choice, {"tool_calls": calls})
            yield self._chunk(choice, {}, _reason(answer))
        if self._body.stream_options.get("include_usage"):
            yield f"data: {compact_json(self._object('chat.completion.chunk', choices=[], usage=_usage(answers)))}\n\n"
        yield "data: [DONE]\n\n"

    def _object(self, kind: str, **fields: Any) -> dict[str, Any]:
        about = {"id": f"chatcmpl-{self.name}", "object": kind, "created": self._created, "model": self._body.model}
        return about | fields

    def _chunk(self, index: int, delta: dict[str, Any], reason: str | None = None) -> str:
        choice = {"index": index, "delta": delta, "logprobs": None, "finish_reason": reason}
        return f"data: {compact_json(self._object('chat.completion.chunk', choices=[choice]))}\n\n"

    def _calls(self, choice: int, answer: Answer) -> list[dict[str, Any]]:
        functions = ({"name": call["tool_name"], "arguments": compact_json(call["arguments"])} for call in answer.calls)
        return [{"id": self.call_id(choice, at), "type": "function", "function": f} for at, f in enumerate(functions)]


def _reason(answer: Answer) -> str:
    if answer.calls:
        return "tool_calls"
    return "length" if answer.is_truncated else "stop"


def _usage(answers: Sequence[Answer]) -> dict[str, int]:
    read, written = answers[0].prompt_tokens, sum(answer.reply_tokens for answer in answers)
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
