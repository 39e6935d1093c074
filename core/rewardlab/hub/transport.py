"""Time limits for the Hub client. Left alone, it waits for ever on some routes and retries others for minutes."""

import contextlib
import contextvars
import logging
import threading
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import httpx2
import huggingface_hub
from huggingface_hub.utils import _http

from rewardlab.hub.refusals import HubError, refusal, silence

ANSWER_LIMIT_S = 20.0
UPLOAD_LIMIT_S = 120.0  # the Hub takes up to a minute over a large commit
_TRIES = 2  # of a request that met a broken connection or a server's error


@dataclass
class _Exchange:
    subject: str
    tries: Counter[str] = field(default_factory=Counter)
    given_up: dict[str, HubError] = field(default_factory=dict)


_exchange: contextvars.ContextVar[_Exchange | None] = contextvars.ContextVar("exchange", default=None)
_replacing = threading.Lock()  # a new factory closes the client that another thread may have begun to use


class _Client(httpx2.Client):
    """The first failure of a request goes to the library, which may have the file cached. Its retry is refused."""

    def send(self, request: httpx2.Request, **settings: Any) -> httpx2.Response:
        path, exchange = request.url.path, _exchange.get()
        if not path.endswith("/logs"):  # a stream that may be silent for long, with a limit of its own
            slow = request.method == "PUT" or "/commit/" in path or "/super-squash/" in path
            request.extensions["timeout"] = httpx2.Timeout(UPLOAD_LIMIT_S if slow else ANSWER_LIMIT_S).as_dict()
        if exchange is None:
            return super().send(request, **settings)
        if (key := f"{request.method} {path}") in exchange.given_up:
            raise exchange.given_up.pop(key)
        try:
            response = super().send(request, **settings)
        except httpx2.TransportError as error:
            exchange.tries[key] += 1
            if isinstance(error, httpx2.TimeoutException) or exchange.tries[key] >= _TRIES:
                exchange.given_up[key] = silence(error)
            raise
        if response.status_code == 429 or response.status_code >= 500:
            exchange.tries[key] += 1
            if response.status_code == 429 or exchange.tries[key] >= _TRIES:
                exchange.given_up[key] = refusal(response, exchange.subject)
            for header in ("ratelimit", "retry-after"):  # the library would sleep that long before its retry
                if header in response.headers:
                    response.extensions[header] = response.headers.pop(header)
        return response


def _new_client() -> httpx2.Client:
    return _Client(event_hooks={"request": [_http.hf_request_event_hook]}, follow_redirects=True)


@contextlib.contextmanager
def time_limits(subject: str = "") -> Iterator[None]:
    """Whatever this thread asks of the Hub meanwhile, by any library, is answered in time or raises a `HubError`."""
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    with _replacing:
        if not isinstance(huggingface_hub.get_session(), _Client):
            huggingface_hub.set_client_factory(_new_client)
    earlier = _exchange.set(_Exchange(subject))
    try:
        yield
    finally:
        _exchange.reset(earlier)
