"""Any server that speaks OpenAI's chat API, as a policy."""

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

import openai

from rewardlab.chat.call_syntax import tagged_call
from rewardlab.chat.endpoints import (
    PLAIN_SAMPLING,
    RETRIES,
    client_for,
    endpoint_url,
    offered_models,
    only_model,
    passing_problem,
)
from rewardlab.chat.prompts import alternating, plain_prompt
from rewardlab.chat.reasoning import strip_reasoning
from rewardlab.chat.tool_actions import as_functions
from rewardlab.config import PolicySettings
from rewardlab.envs.contract import Message
from rewardlab.errors import RewardLabError, describe
from rewardlab.files import compact_json
from rewardlab.labels import flag
from rewardlab.redaction import mask_known, redact
from rewardlab.rollout.policy import Reply, Turn

CONCURRENCY, TIMEOUT_S = 8, 120.0
FAILURES_IN_A_ROW = 8  # then the cause is taken to be the endpoint, and not the episode
# A part of a request that some servers refuse -> how they say so. The request is then made without it.
_REFUSABLE = {
    "max_tokens": re.compile(r"(?i)max_completion_tokens|(unsupported|unknown|unrecognized).{0,30}max_tokens"),
    "temperature": re.compile(r"(?i)temperature"),
    "tools": re.compile(
        r"(?is)^(?=.*(\btools?\b|tool.choice|function.call))(?=.*(support|enable|requires|allowed|unknown|unrecog|permitted))"
    ),
    "system": re.compile(r"(?i)system|developer|roles? must alternate|unsupported.{0,30}role"),
}
_FILL_IN_SAMPLING = ("vllm", "sglang")
_CONTINUE_MESSAGE = {"continue_final_message": True, "add_generation_prompt": False}


class EndpointPolicy:
    """Such a model is unconstrained, so its prompt lists the actions."""

    def __init__(self, url: str, settings: PolicySettings, *, keeps_temperature: bool = True) -> None:
        self.mode, self._settings = settings.mode, settings
        self._keeps_temperature = keeps_temperature and settings.temperature != 1
        self._url = endpoint_url(url)
        self._client = client_for(self._url, timeout=settings.timeout or TIMEOUT_S, max_retries=RETRIES)
        self._refused: frozenset[str] = frozenset()
        self._accepted: frozenset[str] = frozenset()
        self._failures = 0
        offered = offered_models(self._client, self._url)
        self.model = settings.endpoint_model or only_model(offered, self._url, flag("endpoint_model"))
        fills_in = any(getattr(each, "owned_by", None) in _FILL_IN_SAMPLING for each in offered)
        self._sampling = PLAIN_SAMPLING if fills_in else {}

    def stream(self) -> "_Requests":
        return _Requests(self, self._settings.concurrency or CONCURRENCY)

    def ask(self, turn: Turn) -> Reply:
        """Ask for one reply. A failure that would recur in every episode ends the job. Any other loses this episode."""
        refused = self._refused  # another thread may add to it meanwhile
        request, messages = self._request(turn, refused)
        try:
            first = self._client.chat.completions.create(model=self.model, **request).choices[0]
            calls = [
                tagged_call(call.function.name, call.function.arguments) for call in first.message.tool_calls or ()
            ]
            text = mask_known("".join([_reasoning(first.message), first.message.content or "", *calls]))
            self._accepted = self._accepted.union(request)
            self._failures = 0
            return Reply(plain_prompt(messages), text, messages, truncated=first.finish_reason == "length")
        except openai.APITimeoutError:
            problem = f"timed out after {self._client.timeout:g} s, at each try"
        except openai.APIStatusError as error:
            if part := self._refusal(error, request, refused):
                self._refused |= {part}
                return self.ask(turn)
            if messages[-1]["role"] == "assistant" and error.status_code in (400, 422):
                cannot = f"{self._url} cannot go on with the assistant's message that ends the prompt"
                raise RewardLabError(f"{cannot} ({redact(str(error.body))[:200]}).") from error
            problem = passing_problem(error, self._url, self.model)
        except openai.APIError as error:
            problem = f"failed ({describe(error)})"
        except (AttributeError, IndexError, TypeError, ValueError):
            problem = "answered with no chat completion"
        self._failures += 1
        if self._failures >= FAILURES_IN_A_ROW:
            raise RewardLabError(redact(f"{self._url} failed {self._failures} times in a row. It last {problem}."))
        return Reply(plain_prompt(messages), "", messages, error=redact(f"The endpoint {problem}."))

    def _request(self, turn: Turn, refused: frozenset[str]) -> tuple[dict[str, Any], list[Message]]:
        native, limit = bool(turn.tools) and "tools" not in refused, self._settings.max_tokens
        messages = turn.messages(list_actions=True, native_tools=native)
        if "system" in refused:
            first = next((at for at, each in enumerate(messages) if each["role"] == "assistant"), len(messages))
            messages = [*alternating(messages[:first]), *messages[first:]]
        request: dict[str, Any] = {"messages": list(_as_sent(messages))}
        if extra := self._sampling | (_CONTINUE_MESSAGE if messages[-1]["role"] == "assistant" else {}):
            request["extra_body"] = extra
        if "temperature" not in refused:
            request["temperature"] = self._settings.temperature
        if turn.call and turn.call.stop:
            request["stop"] = list(turn.call.stop)
        if limit := min(filter(None, [limit, turn.call.max_tokens if turn.call else None]), default=None):
            request["max_completion_tokens" if "max_tokens" in refused else "max_tokens"] = limit
        return request | ({"tools": as_functions(turn.tools)} if native else {}), messages

    def _refusal(self, error: Any, request: dict[str, Any], refused: frozenset[str]) -> str | None:
        """Name the part that the server refused, but never a chosen temperature. A template's refusal is a 500."""
        sent = {*request, *(each["role"] for each in request["messages"][:1])} - refused - self._accepted
        if self._keeps_temperature:
            sent.discard("temperature")
        said = str(error.body) if error.status_code in (400, 404, 422, 500) else ""
        return next((part for part, words in _REFUSABLE.items() if part in sent and words.search(said)), None)


def _reasoning(message: Any) -> str:
    """A server gives apart what the same model, run here, would write before its answer."""
    thought = getattr(message, "reasoning_content", None) or getattr(message, "reasoning", None)
    return f"<think>\n{thought.strip()}\n</think>\n\n" if isinstance(thought, str) and thought.strip() else ""


def _as_sent(messages: Sequence[Message]) -> Iterator[Message]:
    """The API takes a call's arguments as text, wants an id for each call and its result, and no earlier reasoning."""
    unanswered: list[str] = []
    for at, message in enumerate(messages):
        sent = {name: value for name, value in message.items() if name != "name"}
        if message["role"] == "assistant" and message["content"].startswith("<think>") and at < len(messages) - 1:
            sent["content"] = strip_reasoning(message["content"]).lstrip()
        if calls := message.get("tool_calls"):
            sent["tool_calls"] = [_call_as_sent(call, f"p{at:04}{number:04}") for number, call in enumerate(calls)]
            unanswered = [call["id"] for call in sent["tool_calls"]]
        elif message["role"] == "tool" and unanswered:
            sent.setdefault("tool_call_id", unanswered.pop(0))
        yield sent


def _call_as_sent(call: dict[str, Any], usual_id: str) -> dict[str, Any]:
    function = call["function"] | {"arguments": compact_json(call["function"]["arguments"])}
    return {"id": usual_id, **call, "function": function}


class _Requests:
    """No more episodes are open than requests may be, so none is left waiting when a job ends."""

    def __init__(self, policy: EndpointPolicy, concurrency: int) -> None:
        self._policy, self.capacity, self._pool = policy, concurrency, ThreadPoolExecutor(concurrency)
        self._asked: dict[Future[Reply], int] = {}

    def __del__(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def ask(self, turn: Turn) -> None:
        self._asked[self._pool.submit(self._policy.ask, turn)] = turn.index

    def advance(self) -> list[tuple[int, Reply]]:
        return [(self._asked.pop(each), each.result()) for each in wait(self._asked, 0.1, FIRST_COMPLETED).done]
