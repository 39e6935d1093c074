"""What the OpenEnv adapter needs of a class in this process, or of a server."""

from dataclasses import dataclass
from typing import Any, Protocol

from rewardlab.envs.contract import Schema
from rewardlab.episode import Action


class ActionRejected(Exception):
    """The environment's own validation refused an action that fits its schema. Nothing was played."""


class Dropped(ConnectionError):
    """The session is gone, and its state with it."""


@dataclass(frozen=True)
class Outcome:
    observation: dict[str, Any]
    reward: float | None
    done: bool


@dataclass(frozen=True)
class Description:
    name: str
    version: str | None
    summary: str
    action: Schema
    observation: Schema


class Session(Protocol):
    def step(self, action: Action) -> Outcome: ...

    def close(self) -> None: ...


class Source(Protocol):
    description: Description
    remote: bool

    def begin(self, arguments: dict[str, Any]) -> tuple[Session, Outcome]:
        """Open a session, and reset it with these arguments."""

    def capacity(self, arguments: dict[str, Any]) -> int:
        """How many sessions that are reset with these arguments may be open at once."""
