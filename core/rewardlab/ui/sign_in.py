"""Signing in with the dashboard's password. Gradio's own would hide the whole page from visitors."""

import asyncio
import secrets
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.routing import Route

WRONG_GUESS_S = 0.5


class Password:
    """The password and its sign-ins. They live in this process, so signing out is for good, and a restart ends all."""

    def __init__(self, secret: str) -> None:
        self._secret, self._sessions = secret.encode(), set[str]()
        self._cookie = f"rewardlab-{secrets.token_hex(4)}"  # a browser shares cookies between a host's ports
        self._guessing = asyncio.Lock()

    def was_given(self, request: Any) -> bool:
        return request.cookies.get(self._cookie) in self._sessions

    async def _sign_in(self, request: Request) -> Response:
        given = str((await request.form()).get("password", ""))
        async with self._guessing:
            if not secrets.compare_digest(given.encode(errors="replace"), self._secret):
                await asyncio.sleep(WRONG_GUESS_S)
                return JSONResponse({"detail": "Incorrect credentials."}, 401)
        self._sessions.add(session := secrets.token_urlsafe(32))
        response = JSONResponse({"success": True})
        response.set_cookie(self._cookie, session, httponly=True, samesite="lax", secure=request.url.scheme == "https")
        return response

    async def _sign_out(self, request: Request) -> Response:
        self._sessions.discard(request.cookies.get(self._cookie, ""))
        response = RedirectResponse("./", 303) if request.method == "GET" else JSONResponse({"success": True})
        response.delete_cookie(self._cookie)
        return response

    def routes(self) -> list[Route]:
        """Give routes that replace Gradio's, so that `gradio_client.Client(auth=…)` signs in too."""
        signing_in = [Route(path, self._sign_in, methods=["POST"]) for path in ("/login", "/login/")]
        return [*signing_in, Route("/logout", self._sign_out, methods=["GET", "POST"])]
