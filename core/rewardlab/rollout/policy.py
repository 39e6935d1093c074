"""What a policy is shown and what it answers, at once or a little at a time."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from rewardlab.chat.calls import ChatCall, call_in
from rewardlab.chat.prompts import call_messages, chat_messages
from rewardlab.chat.replies import is_free_text
from rewardlab.chat.schemas.plain import plain
from rewardlab.config import Mode
from rewardlab.envs.contract import EnvSpec, Message, Observation, Schema, Tool

EPISODES_AT_ONCE = 64  # for a policy that does not say


@dataclass(frozen=True)
class Turn:
    """A policy's view of one episode when it must reply."""

    spec: EnvSpec
    mode: Mode
    index: int  # the episode's place among those asked for
    seed: int
    observations: Sequence[Observation]
    completions: Sequence[str]  # the earlier replies
    rng: random.Random  # the episode's own, so that its neighbours in a batch cannot change it
    on_text: Callable[[str], bool] | None = None  # a local model tells it the reply so far; True ends the reply

    @property
    def call(self) -> ChatCall | None:
        """The request to OpenAI's API that is to be answered, if it is one."""
        return call_in(self.observations[-1])

    @property
    def menu(self) -> Schema:
        return self.observations[-1].menu or self.spec.action_schema

    @property
    def in_free_text(self) -> bool:
        return self.mode == "turns" and is_free_text(self.spec, self.observations[-1])

    @property
    def tools(self) -> Sequence[Tool]:
        """The tools that a model may call in its own syntax. A plan is always JSON."""
        return self.spec.adaptation.tools if self.mode == "turns" else ()

    @property
    def reply_schema(self) -> Schema:
        if self.mode == "turns":
            return self.menu
        return {"type": "array", "items": plain(self.menu), "minItems": 1, "maxItems": self.spec.max_turns}

    def messages(self, *, list_actions: bool, native_tools: bool = False) -> list[Message]:
        if self.call:
            return call_messages(self.spec, self.call.messages, self.mode, list_actions, native_tools)
        return chat_messages(self.spec, self.observations, self.completions, self.mode, list_actions, native_tools)


@dataclass(frozen=True)
class Reply:
    prompt: str
    completion: str
    messages: Sequence[Message] = ()  # from which the prompt was made
    sample: Any = None  # what a model needs to train on this reply; the loop only carries it
    error: str | None = None  # the policy could not answer, so the episode is lost
    truncated: bool = False  # it reached the limit on its length before it ended
    token_ids: Sequence[int] | None = None  # where a local model wrote it


class BatchPolicy(Protocol):
    @property
    def mode(self) -> Mode:
        """Whether a reply holds one action or the whole plan."""

    def reply(self, turns: Sequence[Turn]) -> list[Reply]:
        """Answer the waiting episodes, in order."""


class Stream(Protocol):
    capacity: int  # how many episodes are worth having under way

    def ask(self, turn: Turn) -> None: ...

    def advance(self) -> list[tuple[int, Reply]]:
        """Work a little, and return the replies that are now whole, each with its turn's index."""


@runtime_checkable
class StreamingPolicy(Protocol):
    """Its short replies do not wait for its long ones."""

    @property
    def mode(self) -> Mode: ...

    def stream(self) -> Stream: ...


Policy = BatchPolicy | StreamingPolicy


class _InBatches:
    capacity = EPISODES_AT_ONCE

    def __init__(self, policy: BatchPolicy) -> None:
        self._policy = policy
        self._turns: list[Turn] = []

    def ask(self, turn: Turn) -> None:
        self._turns.append(turn)

    def advance(self) -> list[tuple[int, Reply]]:
        turns, self._turns = self._turns, []
        return [(turn.index, reply) for turn, reply in zip(turns, self._policy.reply(turns), strict=True)]


def stream_of(policy: Policy) -> Stream:
    return policy.stream() if isinstance(policy, StreamingPolicy) else _InBatches(policy)
