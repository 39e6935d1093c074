"""Constraints for a reply in several parts: reasoning before the answer, and a tool call in a model's own syntax.

Each is written as a generator, which yields the tokens that may come next and is sent the one that came.
"""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rewardlab.sampling.grammar import Cursor, Grammar, ListedGrammar, TokenIds

Phase = Generator[TokenIds | None, int, None]

_COMPLETE: TokenIds = np.array([], dtype=np.int64)
CLOSER_TOKENS = 8  # the most in which a model may spell the mark that ends its reasoning


class _PhaseCursor:
    def __init__(self, phase: Phase) -> None:
        self._phase, self._allowed = phase, next(phase, _COMPLETE)

    def allowed(self) -> TokenIds | None:
        return self._allowed

    def push(self, token: int) -> None:
        try:
            self._allowed = self._phase.send(token)
        except StopIteration:
            self._allowed = _COMPLETE


def _forced(tokens: Sequence[int]) -> Phase:
    for token in tokens:
        yield np.array([token])


def _following(grammar: Grammar | None, written: list[int] | None = None) -> Phase:
    """With no grammar, any token until one that ends the turn."""
    cursor = grammar and grammar.start()
    while (allowed := cursor.allowed() if cursor else None) is None or len(allowed):
        token = yield allowed
        if cursor:
            cursor.push(token)
        if written is not None:
            written.append(token)


@dataclass(frozen=True)
class Reasoning:
    """Free tokens until the model closes its reasoning, or the budget does."""

    budget: int
    free: TokenIds  # every token that does not end the turn
    opening: Sequence[int]
    closing: Sequence[int]
    after: Sequence[int]
    is_closed: Callable[[Sequence[int]], bool]

    @property
    def most_tokens(self) -> int:
        return self.budget + len(self.opening) + len(self.closing) + len(self.after)

    def phase(self) -> Phase:
        yield from _forced(self.opening)
        written: list[int] = []
        while not self.is_closed(written[-CLOSER_TOKENS:]):
            if len(written) == self.budget:
                yield from _forced(self.closing)
                break
            written.append((yield self.free))
        yield from _forced(self.after)


class ReasoningCursor(_PhaseCursor):
    def __init__(self, reasoning: Reasoning, answer: Grammar | None) -> None:
        self.is_reasoning = True

        def phases() -> Phase:
            yield from reasoning.phase()
            self.is_reasoning = False
            yield from _following(answer)

        super().__init__(phases())


@dataclass(frozen=True)
class AfterReasoning:
    reasoning: Reasoning
    answer: Grammar | None

    def start(self) -> Cursor:
        return ReasoningCursor(self.reasoning, self.answer)

    def encode(self, value: Any) -> None:
        """An action does not say what reasoning led to it."""


class CallGrammar:
    """One call: the tokens that name a tool, its arguments as JSON, and those that end the call."""

    def __init__(self, heads: dict[str, list[int]], arguments: dict[str, Grammar], tail: list[int]) -> None:
        self._heads, self._arguments, self._tail = heads, arguments, tail
        self._names = ListedGrammar(list(heads), list(heads.values()))

    def start(self) -> Cursor:
        def phases() -> Phase:
            head: list[int] = []
            yield from _following(self._names, head)
            yield from _following(next(self._arguments[name] for name, ids in self._heads.items() if ids == head))
            yield from _forced(self._tail)

        return _PhaseCursor(phases())

    def encode(self, value: Any) -> list[int] | None:
        name = value["tool_name"]
        arguments = self._arguments[name].encode(value["arguments"]) if name in self._heads else None
        return None if arguments is None else [*self._heads[name], *arguments, *self._tail]
