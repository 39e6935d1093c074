"""What a sampler is asked and what it answers. It knows only tokens."""

import functools
import math
import random
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Literal, Protocol

from rewardlab.errors import RewardLabError
from rewardlab.processes import usable_cores
from rewardlab.sampling.grammar import Grammar, GuidedGrammar, TokenIds
from rewardlab.sampling.phases import ReasoningCursor

StopReason = Literal["end", "length"]

MOST_CORRECTION = 2.0


@dataclass(frozen=True, eq=False)
class Request:
    prompt: Sequence[int]
    constraint: Grammar | None  # None: any token, until one that ends a turn
    max_tokens: int
    rng: random.Random  # drawn from once for each choice, so that no neighbour in a batch can change a reply
    temperature: float = 1.0  # where the sampler has none of its own
    watch: Callable[[list[int]], bool] | None = None  # it is told the reply after each choice, and may end it


@dataclass(frozen=True, slots=True)
class Choice:
    """A place where the constraint left more than one token open."""

    index: int  # in `Sample.tokens`
    allowed: TokenIds | None  # None: the whole vocabulary
    logprob: float = 0.0  # when it was sampled
    server_logprob: float | None = None  # where a rollout server sampled it; `logprob` is then the learner's

    @property
    def correction(self) -> float:
        """Its truncated importance weight (arXiv:1802.01561), for the gap between the server and the learner."""
        if self.server_logprob is None:
            return 1.0
        return math.exp(min(self.logprob - self.server_logprob, math.log(MOST_CORRECTION)))


@dataclass
class Sample:
    """The prompt's and the reply's ids, just as the model saw and chose them."""

    tokens: list[int]
    prompt_length: int
    choices: list[Choice] = field(default_factory=list)
    stop: StopReason | None = None  # None while it is being written
    reasoning_length: int = 0  # of the reply's first tokens, with the marks around them

    @property
    def prompt(self) -> tuple[int, ...]:
        return tuple(self.tokens[: self.prompt_length])

    @property
    def is_constrained(self) -> bool:
        return any(choice.allowed is not None and choice.index >= self.answer_start for choice in self.choices)

    @property
    def answer_start(self) -> int:
        return self.prompt_length + self.reasoning_length

    @property
    def reply(self) -> list[int]:
        return self.tokens[self.prompt_length :]


class Sampler(Protocol):
    """Writes many replies side by side. The weights must not change while one is in use."""

    def submit(self, request: Request) -> None: ...

    def step(self) -> list[tuple[Request, Sample]]:
        """Do one round's work, and return the replies that it finished."""


class Draft:
    """A reply that is being written. Forced tokens are added at once, so it always waits for a choice or is over."""

    def __init__(self, request: Request) -> None:
        self.request, self.sample = request, Sample(list(request.prompt), len(request.prompt))
        self.limit = len(request.prompt) + request.max_tokens
        self.allowed: TokenIds | None = None  # at the next choice
        self.uniform = 0.0  # which decides that choice
        self._cursor = request.constraint.start() if request.constraint else None
        self._advance(ended=False)

    def choose(self, token: float, logprob: float = 0.0, ends_turn: float = False) -> None:
        """Add a chosen token, from a row of what `TokenSampler` returns."""
        if not math.isfinite(logprob):
            raise RewardLabError("The model's output is not finite. Try a lower learning rate, or more precision.")
        self.sample.choices.append(Choice(len(self.sample.tokens), self.allowed, logprob))
        self._append(int(token))
        self._advance(bool(ends_turn))
        if self.request.watch and self.request.watch(self.sample.reply):
            self.sample.stop = "end"

    def _append(self, token: int) -> None:
        self.sample.tokens.append(token)
        if self._cursor:
            if isinstance(self._cursor, ReasoningCursor) and self._cursor.is_reasoning:
                self.sample.reasoning_length += 1
            self._cursor.push(token)

    def _has_room(self) -> bool:
        return len(self.sample.tokens) < self.limit

    def _advance(self, ended: bool) -> None:
        if self._cursor:
            was_free = self.allowed is None
            while (allowed := self._cursor.allowed()) is not None and len(allowed) == 1 and self._has_room():
                self._append(int(allowed[0]))
            self.allowed = allowed
            # A stop token ends only unconstrained text. A constraint is complete once it allows nothing more.
            ended = (ended and was_free) if allowed is None else len(allowed) == 0
        if ended or not self._has_room():
            self.sample.stop = "end" if ended else "length"
        else:
            self.uniform = self.request.rng.random()


@functools.cache
def _mask_threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(usable_cores(), "masks")


def choose_all(drafts: Sequence[Draft], picks: Sequence[Sequence[float]], *, in_threads: bool) -> None:
    """A GPU waits while the next masks are computed. llguidance lets go of the interpreter, so they can overlap."""
    has_masks = any(isinstance(draft.request.constraint, GuidedGrammar) for draft in drafts)
    apply: Callable[..., Iterable[None]] = _mask_threads().map if in_threads and has_masks else map
    list(apply(lambda draft, picked: draft.choose(*picked), drafts, picks))
