"""Requests from many clients, answered side by side by one sampler."""

import contextlib
import functools
import itertools
import queue
import random
import secrets
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass, field, replace

from rewardlab.chat.calls import Answer, ApiError, CallObservation, ChatCall, without_reasoning
from rewardlab.chat.reasoning import OPENERS
from rewardlab.envs.contract import EnvSpec
from rewardlab.errors import RewardLabError, describe
from rewardlab.rollout.policy import Reply, Turn
from rewardlab.serving.answering import RunModel

MOST_WAITING = 2048  # replies
IDLE_S = 0.2


@dataclass(frozen=True)
class _Job:
    """One choice of a request."""

    call: ChatCall
    spec: EnvSpec
    seed: str
    on_text: Callable[[str], None] | None
    answer: Future[Answer] = field(default_factory=Future)

    def watch(self, text: str) -> bool:
        """Pass on the text that is sure to stay, and say whether nobody waits for the rest."""
        if self.on_text and not self.call.tools:
            self.on_text(_settled(without_reasoning(text), self.call))
        return self.answer.cancelled()

    def settle(self, outcome: Answer | ApiError) -> None:
        with contextlib.suppress(InvalidStateError):  # its client has gone
            if isinstance(outcome, ApiError):
                self.answer.set_exception(outcome)
            else:
                self.answer.set_result(outcome)


def _settled(text: str, call: ChatCall) -> str:
    """Leave out an ending that may turn out to be a part of a character, a stop sequence or the mark of reasoning."""
    text = text.rstrip("\ufffd")
    begun = [
        size
        for mark in (*call.stop, *OPENERS)
        for size in range(1, min(len(mark), len(text) + 1))
        if text[-size:].lower() == mark[:size].lower()
    ]
    text = text[: len(text) - max(begun, default=0)]
    return text if text.strip() else ""


def _answer(call: ChatCall, reply: Reply) -> Answer | ApiError:
    if reply.error:
        return ApiError(reply.error, "messages", code="context_length_exceeded")
    answer = call.answer(call.action(reply.completion) or {"text": reply.completion})
    counts = {"prompt_tokens": reply.sample.prompt_length, "reply_tokens": len(reply.sample.reply)}
    return replace(answer, is_truncated=reply.truncated, **counts)


class Engine:
    """Any thread may `submit`. The one that calls `run` does the work."""

    def __init__(self, model: RunModel) -> None:
        self._model = model
        self._waiting: queue.SimpleQueue[_Job] = queue.SimpleQueue()
        self._open: dict[int, _Job] = {}
        self._numbers = itertools.count()
        self._stream = model.policy.stream(obeys_calls=True)

    def submit(self, call: ChatCall, on_text: Callable[[int, str], None] | None = None) -> list[Future[Answer]]:
        """Give an answer for each choice. `on_text` is told a choice's number and its text so far."""
        if self._waiting.qsize() + call.n > MOST_WAITING:
            raise ApiError(f"{MOST_WAITING:,} replies are waiting already.", status=429, code="rate_limit_exceeded")
        call, spec = self._model.prompting.as_trained(call)
        seed = secrets.randbits(64) if call.seed is None else call.seed
        jobs = [
            _Job(call, spec, f"{seed}/{choice}", on_text and functools.partial(on_text, choice))
            for choice in range(call.n)
        ]
        for job in jobs:
            self._waiting.put(job)
        return [job.answer for job in jobs]

    def run(self, over: threading.Event) -> None:
        while not over.is_set():
            with contextlib.suppress(queue.Empty):
                while len(self._open) < self._stream.capacity:
                    self._begin(self._waiting.get(block=not self._open, timeout=IDLE_S))
            try:
                for number, reply in self._stream.advance() if self._open else ():
                    job = self._open.pop(number)
                    job.settle(_answer(job.call, reply))
            except Exception as error:  # such as a lack of memory, which costs the requests that are under way
                for job in self._open.values():
                    job.settle(ApiError(describe(error), status=500))
                self._open, self._stream = {}, self._model.policy.stream(obeys_calls=True)

    def _begin(self, job: _Job) -> None:
        if job.answer.cancelled():
            return
        call, number = job.call, next(self._numbers)
        mode = "turns" if call.tools or call.schema or call.is_free else self._model.policy.mode
        seen = [CallObservation("", call=call)]
        watch = job.watch if job.on_text else None
        try:
            self._stream.ask(Turn(job.spec, mode, number, 0, seen, [], random.Random(job.seed), watch))
            self._open[number] = job
        except Exception as error:
            job.settle(ApiError(describe(error), status=400 if isinstance(error, RewardLabError) else 500))
