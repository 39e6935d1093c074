"""In an agent's worker: its requests to OpenAI's API become turns of its episode, and never leave the process.

OpenAI's clients, and the frameworks on top of them, send through httpx. So that is where a request is taken, whatever
key, address and model the agent has given its client.
"""

import asyncio
import contextlib
import contextvars
import functools
import importlib
import json
import os
import re
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Protocol

from rewardlab.chat.calls import Answer, ApiError, ChatCall, Exchange
from rewardlab.chat.completions_api import ChatCompletion
from rewardlab.chat.responses_api import Conversations, Response

OPENAI_HOST = "api.openai.com"
STAND_IN = "http://policy.invalid/v1"  # no such host can exist, so whatever is not taken here goes nowhere
_MODEL_CALL = re.compile(r"(.*)/(chat/completions|responses)/?")


class Listener(Protocol):
    """An episode that is under way."""

    address: str | None  # to which it made its first call
    conversations: Conversations

    def new_name(self) -> str: ...

    def ask(self, call: ChatCall) -> "Future[Answer]": ...


current_episode: contextvars.ContextVar[Listener | None] = contextvars.ContextVar("episode", default=None)


def _taken(request: Any, openais: Sequence[str]) -> Exchange | None:
    """Read a request for the policy. Give None for any other, such as a tool's, or a judge's at another address."""
    url, episode = str(request.url).partition("?")[0], current_episode.get()
    is_openais = any(url.startswith(f"{each}/") for each in openais)
    if not (call := _MODEL_CALL.fullmatch(url)):
        if is_openais:
            raise ApiError(
                f"In training, only chat completions and responses are answered, and not {request.url.path}."
            )
        return None
    if episode is None:
        raise ApiError("The model was called outside an episode. Call it only from within the agent's function.")
    episode.address = episode.address or call[1]
    if not is_openais and call[1] != episode.address:
        return None
    body, name = json.loads(request.content), episode.new_name()
    return Response(body, name, episode.conversations) if call[2] == "responses" else ChatCompletion(body, name)


def _asked(exchange: Exchange) -> list["Future[Answer]"]:
    episode = current_episode.get()
    assert episode
    return [episode.ask(exchange.call) for _ in range(exchange.call.n)]


def _take_requests(httpx: Any, openais: Sequence[str]) -> None:
    send, send_async = httpx.Client.send, httpx.AsyncClient.send

    def answered(request: Any, exchange: Exchange, answers: list[Answer]) -> Any:
        body, kind = exchange.at_once(answers)
        return httpx.Response(200, content=body, headers={"content-type": kind}, request=request)

    def sent(client: Any, request: Any, **settings: Any) -> Any:
        try:
            exchange = _taken(request, openais)
        except ApiError as error:
            return httpx.Response(error.status, json=error.body, request=request)
        if exchange is None:
            return send(client, request, **settings)
        return answered(request, exchange, [each.result() for each in _asked(exchange)])

    async def sent_async(client: Any, request: Any, **settings: Any) -> Any:
        try:
            exchange = _taken(request, openais)
        except ApiError as error:
            return httpx.Response(error.status, json=error.body, request=request)
        if exchange is None:
            return await send_async(client, request, **settings)
        return answered(request, exchange, [await asyncio.wrap_future(each) for each in _asked(exchange)])

    httpx.Client.send, httpx.AsyncClient.send = sent, sent_async


def _pass_episodes_to_threads() -> None:
    start, submit = threading.Thread.start, ThreadPoolExecutor.submit

    def started(thread: Any) -> None:
        thread.run = functools.partial(contextvars.copy_context().run, thread.run)
        start(thread)

    def submitted(pool: Any, function: Callable[..., Any], /, *given: Any, **named: Any) -> Any:
        return submit(pool, contextvars.copy_context().run, functools.partial(function, *given, **named))

    threading.Thread.start, ThreadPoolExecutor.submit = started, submitted  # type: ignore[method-assign, assignment]


def _refuse_openai(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "socket.getaddrinfo" and arguments[0] in (OPENAI_HOST, OPENAI_HOST.encode()):
        raise PermissionError(f"In training an agent cannot reach {OPENAI_HOST}. Call the model with OpenAI's client.")


def intercept() -> None:
    """Route OpenAI requests to the current episode. This patches the whole process, so it is only for a worker."""
    named = (os.environ.get(name, "").strip().rstrip("/") for name in ("OPENAI_BASE_URL", "OPENAI_API_BASE"))
    openais = [f"https://{OPENAI_HOST}", STAND_IN, *filter(None, named)]
    os.environ.update(OPENAI_BASE_URL=STAND_IN, OPENAI_API_BASE=STAND_IN, OPENAI_AGENTS_DISABLE_TRACING="1")
    os.environ["OPENAI_API_KEY"] = os.environ.get("OPENAI_API_KEY") or "none"  # the client insists on one
    for name in ("httpx2", "httpx"):
        with contextlib.suppress(ImportError):
            _take_requests(importlib.import_module(name), openais)
    _pass_episodes_to_threads()
    sys.addaudithook(_refuse_openai)
