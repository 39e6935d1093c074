"""An OpenEnv server or Space, through OpenEnv's own client."""

import contextlib
import logging
import re
import time
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import urlsplit

import httpx2
import huggingface_hub
from openenv.core.generic_client import GenericEnvClient
from websockets.exceptions import ConnectionClosed

from rewardlab.addresses import checked_address
from rewardlab.envs.adapters.openenv.infer_spec import SIDE_BY_SIDE, infer_spec, own_options
from rewardlab.envs.adapters.openenv.source import ActionRejected, Description, Dropped, Outcome, RejectedAndDropped
from rewardlab.envs.adapters.options import OpenEnvOptions
from rewardlab.envs.contract import Env
from rewardlab.episode import Action
from rewardlab.errors import RewardLabError, describe
from rewardlab.labels import option

FREED_WITHIN_S = 2.0  # a server frees a session a moment after it is closed
LONGEST_PAUSE_S = 2.0
_HOLDING = re.compile(r"\b(sleep|asleep|waking|starting|restarting|building|preparing)", re.IGNORECASE)


class _Full(ConnectionError):
    """The server has no session to spare."""


class _OneSessionClient(GenericEnvClient):
    async def _ensure_connected(self) -> None:
        """Do nothing. The client would silently open a new session, and step an environment that was never reset."""


class _Session:
    def __init__(self, source: "RemoteSource") -> None:
        self._source, self._timeout = source, source.options.timeout
        # No pings: a step that blocks the server would miss them, and each step has a time limit of its own.
        settings = {"message_timeout_s": self._timeout, "websocket_ping_interval_s": None, "headers": source.headers}
        self._client = _OneSessionClient(source.url, **settings).sync()

    def ask(self, request: str, *given: Any, **named: Any) -> Any:
        try:
            return getattr(self._client, request)(*given, **named)
        except TimeoutError as error:
            more = option("timeout=SECONDS")
            raise TimeoutError(f"no answer within {self._timeout:g} s; {more} allows more") from error
        except ConnectionClosed as error:
            raise Dropped("the connection to the server dropped") from error
        except RuntimeError as error:
            if "(code: CAPACITY_REACHED)" in str(error):
                raise _Full("the server has no session to spare") from error
            if "(code: VALIDATION_ERROR)" in str(error) and request == "step":
                raise ActionRejected from error
            if "(code: SESSION_ERROR)" in str(error) and "Unable to serialize" in str(error) and request == "step":
                raise RejectedAndDropped from error
            raise

    def reset(self, arguments: dict[str, Any], times: int = 1) -> Outcome:
        return [_outcome(self.ask("reset", **arguments)) for _ in range(times)][-1]

    def state(self) -> dict[str, Any]:
        try:
            return dict(self.ask("state"))
        except RuntimeError:  # not every environment keeps one
            return {}

    def insides(self) -> dict[str, Any]:
        return {"state": self.state()}

    def step(self, action: Action) -> Outcome:
        return _outcome(self.ask("step", action))

    def close(self) -> None:
        with contextlib.suppress(Exception):
            self._client.close()
        self._source.sessions.discard(self)


def _outcome(result: Any) -> Outcome:
    return Outcome({"metadata": result.metadata, **result.observation}, result.reward, bool(result.done))


def _space_address(url: str) -> tuple[str, dict[str, str]]:
    """Give the address and headers at which a Space's page answers. The token goes only to a Space that is private."""
    address = urlsplit(url)
    if address.hostname not in ("huggingface.co", "hf.co") or not address.path.startswith("/spaces/"):
        return url, {}
    name = "/".join(address.path.split("/")[2:4])
    try:
        space = huggingface_hub.HfApi().space_info(name, timeout=30)
    except (OSError, ValueError, httpx2.HTTPError) as error:
        raise RewardLabError(
            f"Cannot find the Space {name}. Check the spelling; a private one needs HF_TOKEN."
        ) from error
    return str(space.host), {"Authorization": f"Bearer {huggingface_hub.get_token()}"} if space.private else {}


class RemoteSource:
    remote = True

    def __init__(self, url: str, options: OpenEnvOptions) -> None:
        self.url, self.headers = _space_address(url)
        self.options = options
        self.sessions: set[_Session] = set()
        schemas, about = self._schemas(), {}
        with contextlib.suppress(httpx2.HTTPError, ValueError):
            about = dict(self._get("metadata").raise_for_status().json())
        name, summary = about.get("name") or "openenv", about.get("description") or ""
        self.description = Description(name, about.get("version"), summary, schemas["action"], schemas["observation"])

    def _get(self, route: str) -> httpx2.Response:
        return httpx2.get(f"{self.url}/{route}", headers=self.headers, timeout=30, follow_redirects=True)

    def _schemas(self) -> dict[str, Any]:
        """Fetch the schemas. Asking wakes a Space, which answers with an error or a holding page until it is up."""
        deadline, told = time.monotonic() + self.options.wait, False
        while True:
            try:
                response = self._get("schema")
            except httpx2.HTTPError as error:
                raise RewardLabError(f"No server answers at {self.url} ({describe(error)}). Is it running?") from error
            with contextlib.suppress(ValueError, KeyError, TypeError):
                return {name: dict(response.json()[name]) for name in ("action", "observation")}
            holding_page = response.is_success and _HOLDING.search(response.text[:100_000])
            if not (holding_page or response.status_code in (429, 502, 503, 504)):
                raise RewardLabError(
                    f"{self.url} is not an OpenEnv server: /schema gave no schema ({response.status_code})."
                )
            if time.monotonic() > deadline:
                raise RewardLabError(
                    f"{self.url} is still asleep or starting after {self.options.wait:g} s ({response.status_code}). "
                    f"Restart it, or allow more with {option('wait=SECONDS')}."
                )
            if not told:
                logging.getLogger(__name__).warning(f"Waiting for {self.url} to wake up.")
            told = True
            time.sleep(LONGEST_PAUSE_S / 2)

    def begin(self, arguments: dict[str, Any]) -> tuple[_Session, Outcome]:
        """Open a session, waiting out a restart. If others have taken the free sessions, only this episode is lost."""
        started, pause = time.monotonic(), 0.01
        while True:
            try:
                return self._open(arguments)
            except ConnectionError as error:
                waited = time.monotonic() - started
                if isinstance(error, _Full) and waited > FREED_WITHIN_S and self.sessions:
                    raise
                if waited > max(self.options.wait, FREED_WITHIN_S):
                    raise RewardLabError(f"No session at {self.url} in {waited:.0f} s: {error}.") from error
            time.sleep(pause := min(2 * pause, LONGEST_PAUSE_S))

    def _open(self, arguments: dict[str, Any]) -> tuple[_Session, Outcome]:
        session = _Session(self)
        try:
            session.ask("connect")
            first = session.reset(arguments)
        except BaseException:
            session.close()
            raise
        self.sessions.add(session)
        return session, first

    def drops(self, argument: str) -> bool:
        """Give False, since a server does not tell which arguments it ignores."""
        return False

    def capacity(self, arguments: dict[str, Any]) -> int:
        """Count the sessions that can be open at once. A server tells its limit only by refusing."""
        with contextlib.ExitStack() as held:
            count, refusals = 0, 0
            while count < SIDE_BY_SIDE and refusals < 2:
                try:
                    held.callback(self._open(arguments)[0].close)
                    count += 1
                except Exception:
                    refusals += 1
                    time.sleep(0.1)
            return max(count, 1)


def remote_factory(name: str, options: Mapping[str, Any]) -> Callable[[], Env]:
    url = checked_address(name).removesuffix("/ws").removesuffix("/web").removesuffix("/docs")
    return infer_spec(RemoteSource(url, OpenEnvOptions.parse(own_options(options))), options)
