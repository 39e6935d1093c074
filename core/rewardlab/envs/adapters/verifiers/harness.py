"""Episodes that the library plays by itself, with its harnesses and runtimes. Our policy is its model's endpoint."""

import contextlib
import uuid
from collections.abc import Awaitable, Callable
from typing import Any

import verifiers.v1 as vf
from aiohttp import web
from verifiers.v1.clients.client import SESSION_ID_HEADER

from rewardlab.chat.calls import Answer, ApiError, ChatCall
from rewardlab.chat.completions_api import ChatCompletion
from rewardlab.chat.responses_api import Conversations, Response
from rewardlab.envs.adapters.verifiers.world import Said

MOST_REQUEST_BYTES = 100_000_000

Ask = Callable[[ChatCall], Awaitable[Said]]


class Harnessed:
    def __init__(self, env: Any) -> None:
        self._env = env
        self._open = contextlib.AsyncExitStack()  # for as long as the worker lives
        self._callers: dict[str, tuple[Ask, Conversations]] = {}  # by the random id of a trace, which each call has

    async def start(self) -> None:
        app = web.Application(client_max_size=MOST_REQUEST_BYTES)
        app.router.add_post("/v1/{api:chat/completions|responses}", self._answer)
        await (runner := web.AppRunner(app, access_log=None)).setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        client = vf.EvalClientConfig(base_url=f"http://127.0.0.1:{runner.addresses[0][1]}/v1", api_key_var="")
        self._context = vf.ModelContext("policy", client)
        await self._open.enter_async_context(self._env.serving())

    async def episode(self, task: Any, ask: Ask) -> Any:
        with contextlib.ExitStack() as afterwards:

            def admit(trace: Any) -> None:
                self._callers[trace.id] = ask, {}
                afterwards.callback(self._callers.pop, trace.id)

            episode = await self._env.run_episode(task, self._context, on_trace=admit)
        if failures := [*episode.errors, *(trace.last_error for trace in episode.traces if not trace.ok)]:
            first, *more = failures[0].message.strip().split("\n")  # a program's traceback ends with the cause
            raise RuntimeError(f"{first.partition(': ')[0]}: {more[-1]}" if more else first)
        return episode

    async def _answer(self, request: web.Request) -> web.Response:
        if not (caller := self._callers.get(request.headers.get(SESSION_ID_HEADER, ""))):
            raise web.HTTPForbidden
        (ask, conversations), body, name = caller, await request.json(), uuid.uuid4().hex[:5]
        try:
            is_chat = request.match_info["api"] != "responses"
            exchange = ChatCompletion(body, name) if is_chat else Response(body, name, conversations)
        except ApiError as error:
            return web.json_response(error.body, status=error.status)
        sent, kind = exchange.at_once([Answer(*await ask(exchange.call)) for _ in range(exchange.call.n)])
        return web.Response(body=sent, content_type=kind)
