"""A run's model behind OpenAI's API."""

import asyncio
import json
import secrets
import socket
import string
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from datetime import datetime
from typing import Any

import cachetools
import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response as HttpResponse
from starlette.responses import StreamingResponse
from starlette.routing import Route

from rewardlab.addresses import is_loopback
from rewardlab.chat.calls import ApiError, Exchange
from rewardlab.chat.completions_api import ChatCompletion
from rewardlab.chat.responses_api import Response
from rewardlab.files import MEGABYTE, compact_json
from rewardlab.serving.engine import Engine
from rewardlab.store.folder import RunFolder

MOST_BODY_BYTES = 10 * MEGABYTE
KEPT_CONVERSATIONS, KEPT_CHARACTERS = 1000, 200_000_000

Handler = Callable[[Request], Awaitable[HttpResponse]]


def _json(value: Any, status: int = 200) -> HttpResponse:
    return HttpResponse(compact_json(value).encode(errors="replace"), status, media_type="application/json")


def _refusal(request: Request, error: Exception) -> HttpResponse:
    if isinstance(error, HTTPException):
        error = ApiError(f"{error.detail}: {request.method} {request.url.path[:200]}", status=error.status_code)
    refused = error if isinstance(error, ApiError) else ApiError("The server failed.", status=500)
    return _json(refused.body, refused.status)


def _require_access(request: Request, key: str | None) -> None:
    """With no key, a web page must not get in: neither by posting a form, nor by pointing its own name here."""
    if key:
        if not secrets.compare_digest(request.headers.get("authorization", "").encode(), f"Bearer {key}".encode()):
            raise ApiError("The API key is missing or wrong.", status=401, code="invalid_api_key")
    elif not is_loopback(request.url.hostname or "") or "origin" in request.headers:
        raise ApiError("With no API key, this server answers only programs that call it as localhost.", status=403)


async def _body(request: Request) -> Any:
    raw = bytearray()
    async for chunk in request.stream():
        raw += chunk
        if len(raw) > MOST_BODY_BYTES:
            raise ApiError(f"A request may have {MOST_BODY_BYTES // MEGABYTE} MB.", status=413)
    try:
        # Half a surrogate pair is valid JSON, and no text.
        return json.loads(json.dumps(json.loads(raw), ensure_ascii=False).encode(errors="replace"))
    except (ValueError, RecursionError) as error:
        raise ApiError("The request is not valid JSON.") from error


async def _streamed(engine: Engine, exchange: Exchange) -> HttpResponse:
    """The response begins with the first text, so that a request that is refused still gets its status."""
    loop, texts = asyncio.get_running_loop(), asyncio.Queue[tuple[int, str] | None]()

    def on_text(choice: int, text: str) -> None:
        loop.call_soon_threadsafe(texts.put_nowait, (choice, text))

    answers = asyncio.gather(*map(asyncio.wrap_future, engine.submit(exchange.call, on_text)))
    answers.add_done_callback(lambda _: texts.put_nowait(None))
    if (first := await texts.get()) is None:
        await answers

    async def events() -> AsyncIterator[str]:
        try:
            yield "".join(exchange.first_events())
            news = first
            while news:
                if sent := "".join(exchange.text_events(*news)):
                    yield sent
                news = await texts.get()
            yield "".join(exchange.last_events(await answers))
        except ApiError as error:
            yield f"data: {compact_json(error.body)}\n\n"
        finally:
            answers.cancel()

    return StreamingResponse(events(), media_type="text/event-stream")


def _room_taken(conversation: Any) -> int:
    return min(max(len(str(conversation)), KEPT_CHARACTERS // KEPT_CONVERSATIONS), KEPT_CHARACTERS)


def api_app(engine: Engine, run: RunFolder, key: str | None) -> Starlette:
    """Make the HTTP app. The run's model answers, whichever a request names."""
    created = int(datetime.fromisoformat(run.record().created_at_utc).timestamp())
    model = {"id": run.name, "object": "model", "created": created, "owned_by": "rewardlab"}
    conversations: cachetools.LRUCache[str, Any] = cachetools.LRUCache(KEPT_CHARACTERS, _room_taken)

    async def models(request: Request) -> HttpResponse:
        _require_access(request, key)
        if (name := request.path_params.get("name")) not in (None, model["id"]):
            raise ApiError(f"The model {name!r:.100} does not exist.", "model", 404, "model_not_found")
        return _json(model if name else {"object": "list", "data": [model]})

    def answering(read: Callable[[Any, str], Exchange]) -> Handler:
        async def answer(request: Request) -> HttpResponse:
            _require_access(request, key)
            body = await _body(request)
            name = "".join(secrets.choice(string.ascii_letters) for _ in range(24))
            exchange = read(body | {"model": model["id"]} if isinstance(body, dict) else body, name)
            if exchange.is_streamed:
                return await _streamed(engine, exchange)
            answers = await asyncio.gather(*map(asyncio.wrap_future, engine.submit(exchange.call)))
            return _json(exchange.whole(answers))

        return answer

    routes = [
        Route("/v1/models", models),
        Route("/v1/models/{name:path}", models),
        Route("/v1/chat/completions", answering(ChatCompletion), methods=["POST"]),
        Route("/v1/responses", answering(lambda body, name: Response(body, name, conversations)), methods=["POST"]),
    ]
    return Starlette(routes=routes, exception_handlers=dict.fromkeys([ApiError, HTTPException, Exception], _refusal))


def serve(engine: Engine, app: Starlette, listening: socket.socket) -> None:
    """Serve until interrupted. The model works in this thread."""
    server, over = uvicorn.Server(uvicorn.Config(app, log_level="warning")), threading.Event()

    def listen() -> None:
        try:
            server.run([listening])
        finally:
            over.set()

    threading.Thread(target=listen, daemon=True).start()
    try:
        engine.run(over)
    finally:
        server.should_exit = server.force_exit = True
