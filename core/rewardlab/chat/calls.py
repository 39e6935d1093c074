"""A request to OpenAI's API and its answer, whichever of that API's two shapes they come in."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from rewardlab.chat.call_syntax import Call
from rewardlab.chat.messages import as_chat
from rewardlab.chat.reasoning import strip_reasoning
from rewardlab.chat.schemas.parts import only
from rewardlab.chat.schemas.plain import plain
from rewardlab.chat.schemas.room import schema_guide, with_room
from rewardlab.chat.tool_actions import (
    calls_of,
    calls_schema,
    described_tool,
    plain_reply,
    read_tool_action,
    reply_tool_beside,
)
from rewardlab.envs.contract import Adaptation, EnvSpec, Message, Observation, Schema, Tool
from rewardlab.episode import Action
from rewardlab.errors import RewardLabError

TEXT = "text"  # the action's field, where there are no tools
ANY_OBJECT = {"type": "object", "additionalProperties": True}

Body = TypeVar("Body", bound=BaseModel)


class ApiError(RewardLabError):
    def __init__(self, reason: str, param: str | None = None, status: int = 400, code: str | None = None) -> None:
        super().__init__(reason)
        self.param, self.status, self.code = param, status, code

    @property
    def body(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        return {"error": {"message": self.reason, "type": kind, "param": self.param, "code": self.code}}


@dataclass(frozen=True)
class Answer:
    content: str
    calls: Sequence[Call] = ()
    is_truncated: bool = False
    prompt_tokens: int = 0
    reply_tokens: int = 0


@dataclass(frozen=True)
class ChatCall:
    """What the model is asked."""

    messages: Sequence[Message]
    tools: tuple[Tool, ...] = ()
    must_call: bool = False
    schema: Schema | None = None
    is_free: bool = False  # plain text is asked for by name, so the run's own constraint is lifted
    stop: tuple[str, ...] = ()
    max_tokens: int | None = None
    temperature: float | None = None
    seed: int | None = None
    n: int = 1

    @property
    def adaptation(self) -> Adaptation:
        return Adaptation(self.tools, None if self.must_call else reply_tool_beside(self.tools))

    def spec(self, run: EnvSpec) -> EnvSpec:
        """Give the run's spec with what this call says in its place."""
        system = self.messages[0]["content"] if self.messages[0]["role"] == "system" else ""
        guide = schema_guide(self.schema) if self.schema and not run.adaptation.reply_schema else ""
        told = [line for line in (run.instructions, "" if self.schema == ANY_OBJECT else guide) if line not in system]
        run = replace(run, instructions="\n".join(told))
        if self.tools:
            return replace(
                run, adaptation=self.adaptation, action_schema=calls_schema(self.adaptation), text_field=None
            )
        if self.schema or self.is_free or run.adaptation.tools:
            adaptation = Adaptation(reply_schema=with_room(self.schema, 0) if self.schema else None)
            return replace(run, adaptation=adaptation, action_schema=only(TEXT, {"type": "string"}), text_field=TEXT)
        return run

    def action(self, reply: str) -> Action | None:
        if self.tools:
            return read_tool_action(self.adaptation, reply)
        return {TEXT: reply} if reply.strip() else None

    def answer(self, action: Action) -> Answer:
        said = plain_reply(self.adaptation, action)
        if said is None and self.tools and (calls := calls_of(action)):
            return Answer(str(action.get(TEXT, "")), calls)
        return Answer(without_reasoning(str(action.get(TEXT, "")) if said is None else said))

    def up_to_stop(self, reply: str) -> str:
        """End the reply at a stop sequence. One counts only outside reasoning, and where no tool may be called."""
        start = len(reply) - len(strip_reasoning(reply))
        found = (reply.find(stop, start) for stop in (() if self.tools else self.stop))
        return reply[: min((at for at in found if at >= 0), default=len(reply))]


@dataclass(frozen=True)
class CallObservation(Observation):
    call: ChatCall | None = field(default=None, repr=False)


def observation_of(call: ChatCall, most_tokens: int) -> CallObservation:
    """Turn a call into an observation. Its `max_tokens` is dropped where it is above the run's."""
    if call.max_tokens and call.max_tokens > most_tokens:
        call = replace(call, max_tokens=None)
    last = call.messages[-1]
    data = {"result": last["content"]} if last["role"] == "tool" else {}
    return CallObservation(last["content"], data, calls_schema(call.adaptation) if call.tools else None, call=call)


def call_in(observation: Observation | None) -> ChatCall | None:
    return observation.call if isinstance(observation, CallObservation) else None


def without_reasoning(reply: str) -> str:
    return reply if (answer := strip_reasoning(reply)) == reply else answer.lstrip()


class Exchange(ABC):
    """A request in one shape of the API. Events are whole messages of a stream."""

    call: ChatCall
    is_streamed: bool

    def __init__(self, name: str) -> None:
        self.name = name  # five letters or digits, or more, which make its ids differ from those of other exchanges
        self._sent: dict[int, int] = {}

    def call_id(self, choice: int, number: int) -> str:
        return f"{self.name[:5]}{choice % 100:02}{number % 100:02}"  # Mistral's template wants nine characters

    @abstractmethod
    def whole(self, answers: Sequence[Answer]) -> dict[str, Any]: ...

    @abstractmethod
    def first_events(self) -> Iterator[str]: ...

    @abstractmethod
    def _text_events(self, choice: int, text: str, is_first: bool) -> Iterator[str]: ...

    @abstractmethod
    def _last_events(self, answers: Sequence[Answer]) -> Iterator[str]: ...

    def text_events(self, choice: int, so_far: str) -> Iterator[str]:
        """Send what is new in a choice's text."""
        sent = self._sent.get(choice, 0)
        if new := so_far[sent:]:
            self._sent[choice] = len(so_far)
            yield from self._text_events(choice, new, not sent)

    def last_events(self, answers: Sequence[Answer]) -> Iterator[str]:
        for choice, answer in enumerate(answers):
            yield from self.text_events(choice, answer.content)
        yield from self._last_events(answers)

    def at_once(self, answers: Sequence[Answer]) -> tuple[bytes, str]:
        """Give the body of the response and its content type, when all answers are known."""
        if not self.is_streamed:
            return json.dumps(self.whole(answers)).encode(), "application/json"
        events = "".join([*self.first_events(), *self.last_events(answers)])
        return events.encode(errors="replace"), "text/event-stream"


def parsed(shape: type[Body], body: Any) -> Body:
    """Validate a request's body. A field that is null counts as left out."""
    if not isinstance(body, dict):
        raise ApiError("The request should be a JSON object.")
    try:
        return shape.model_validate({name: value for name, value in body.items() if value is not None})
    except ValidationError as error:
        first = error.errors()[0]
        raise ApiError(f"{first['loc'][0]}: {first['msg']}.", str(first["loc"][0])) from error


def read_messages(given: Sequence[Mapping[str, Any]], param: str) -> list[Message]:
    """Read a request's messages as templates want them: a call's arguments as data, and a name with each result."""
    try:
        messages = as_chat([{"role": None, **each} for each in given]) or []
        names: dict[Any, str] = {}
        for message, original in zip(messages, given, strict=True):
            for call, theirs in zip(message.get("tool_calls", ()), original.get("tool_calls") or (), strict=False):
                call["id"] = str(theirs.get("id"))
                names[call["id"]] = call["function"]["name"]
            if message["role"] == "tool" and (call_id := original.get("tool_call_id")):
                message.update(tool_call_id=str(call_id), name=names.get(str(call_id), message["name"]))
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise ApiError(f"{param}: {error}.", param) from error
    if not messages:
        raise ApiError(f"{param} is empty.", param)
    return messages


def read_tools(given: Sequence[Mapping[str, Any]], choice: Any) -> dict[str, Any]:
    """Give fields of a `ChatCall`. A function's own fields may be nested under `function`, or not."""
    try:
        if other := next((each.get("type") for each in given if each.get("type", "function") != "function"), None):
            raise ApiError(f"A tool of type {other} is OpenAI's own. Only functions can be called here.", "tools")
        functions = [each.get("function", each) for each in given]
        tools = tuple(described_tool(f["name"], f.get("description"), f.get("parameters") or {}) for f in functions)
        wanted = choice.get("function", choice)["name"] if isinstance(choice, dict) else None
    except ApiError:
        raise
    except (RewardLabError, KeyError, TypeError, AttributeError, ValueError) as error:
        raise ApiError(f"A tool needs a name, and parameters that are a JSON Schema ({error}).", "tools") from error
    if wanted is not None and not (tools := tuple(tool for tool in tools if tool.name == wanted)):
        raise ApiError(f"tool_choice names {wanted!r:.60}, which is not among the tools.", "tool_choice")
    return {"tools": () if choice == "none" else tools, "must_call": choice == "required" or wanted is not None}


def read_format(given: Mapping[str, Any], param: str) -> dict[str, Any]:
    """Give fields of a `ChatCall`."""
    if (kind := given.get("type")) in (None, "text", "json_object"):
        return {"schema": ANY_OBJECT if kind == "json_object" else None, "is_free": kind == "text"}
    holder = given.get("json_schema", given)
    if kind != "json_schema" or not (isinstance(holder, dict) and isinstance(schema := holder.get("schema"), dict)):
        raise ApiError(f"{param} should be of type text or json_object, or json_schema with a schema.", param)
    try:
        plain(schema)
    except (RewardLabError, KeyError, TypeError, AttributeError, ValueError) as error:
        raise ApiError(f"Replies cannot be constrained to this schema: {error}", param) from error
    return {"schema": schema or ANY_OBJECT}
