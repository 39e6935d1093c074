"""A user's agent, as it lives in a worker. Each episode is a thread, which waits at each of its calls to the model."""

import asyncio
import contextlib
import contextvars
import copy
import ctypes
import functools
import inspect
import itertools
import numbers
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass
from typing import Any

from rewardlab.chat.calls import Answer, ChatCall
from rewardlab.chat.responses_api import Conversations
from rewardlab.envs.tasks.agent_calls import current_episode, intercept
from rewardlab.episode import Action
from rewardlab.errors import RewardLabError, unknown
from rewardlab.files import as_json, compact_json
from rewardlab.rewards.column_use import ColumnUse, Mentions
from rewardlab.rewards.functions import ANSWER_PARAMETERS, ROW_PARAMETERS
from rewardlab.rewards.reward import RewardInput
from rewardlab.user_code.importing import Texts, defined_in, import_source, split_name
from rewardlab.user_code.pool import Pool
from rewardlab.user_code.sending import pool_for
from rewardlab.user_code.worker import Failure, resolved


@dataclass(frozen=True)
class Returned:
    """What an agent returned: a reply or a reward. With neither, the model's last reply stands."""

    reply: str | None = None
    reward: float | None = None

    @classmethod
    def of(cls, value: Any) -> "Returned":
        value = getattr(value, "final_output", value)  # as the Agents SDK's result has it
        if isinstance(value, numbers.Real):
            return cls(reward=float(value))
        return cls(value if value is None or isinstance(value, str) else compact_json(as_json(value)))


Event = ChatCall | Returned | Failure


@dataclass(frozen=True)
class Agent:
    pool: Pool
    name: str
    use: ColumnUse


def load_agent(name: str) -> Agent:
    pool = pool_for(AgentCode, (name,), [name], f"the agent {name}", needs_process=True)
    pool.most_workers = 1  # which holds every episode
    if "about" not in pool.notes:
        pool.notes["about"] = pool.ask("describe")
    return Agent(pool, *pool.notes["about"])


class _Over(BaseException):
    """Ends an agent whose episode is over. It passes through the agent's own `except Exception`."""


class _Episode:
    def __init__(self, work: Callable[[], Any]) -> None:
        self.address: str | None = None
        self.conversations: Conversations = {}
        self.answered = 0
        self._names = itertools.count()
        self._loop = asyncio.get_running_loop()
        self._is_over = False
        self._events: asyncio.Queue[tuple[Event, Future[Answer] | None]] = asyncio.Queue()
        self._open: list[Future[Answer]] = []
        self._waiting: tuple[Event, Future[Answer] | None] | None = None
        self._thread = threading.Thread(target=contextvars.Context().run, args=(self._run, work), daemon=True)
        self._thread.start()

    def new_name(self) -> str:
        return f"c{next(self._names):04}"

    def ask(self, call: ChatCall) -> "Future[Answer]":
        if self._is_over:
            raise _Over
        self._open.append(answer := Future[Answer]())
        self._loop.call_soon_threadsafe(self._events.put_nowait, (call, answer))
        return answer

    async def event(self) -> Event:
        """Wait for its next call, or its end."""
        self._waiting = self._waiting or await self._events.get()
        return self._waiting[0]

    async def answer(self, action: Action) -> None:
        if isinstance(call := await self.event(), ChatCall):
            assert self._waiting and self._waiting[1]
            with contextlib.suppress(InvalidStateError):  # the agent has stopped waiting for it
                self._waiting[1].set_result(call.answer(action))
            self._waiting = None
        self.answered += 1

    def end(self) -> None:
        self._is_over = True
        waiting = [each for each in self._open if not each.done()]
        for each in waiting:
            with contextlib.suppress(InvalidStateError):
                each.set_exception(_Over())
        if not waiting and self._thread.is_alive():  # a loop without end would slow every other episode
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self._thread.ident or 0), ctypes.py_object(_Over))

    def _run(self, work: Callable[[], Any]) -> None:
        current_episode.set(self)
        event: Event
        with contextlib.suppress(_Over):
            try:
                value = work()
                event = Returned.of(asyncio.run(resolved(value)) if inspect.isawaitable(value) else value)
            except BaseException as error:
                event = Failure.of(error)
            self._loop.call_soon_threadsafe(self._events.put_nowait, (event, None))


def _function_named(name: str, texts: Texts) -> tuple[str, Callable[..., Any]]:
    source, attribute = split_name(name)
    module = import_source(source, f"the agent {name}", texts)
    own = defined_in(module)
    if attribute is None and len(own) != 1 and "agent" not in own:
        raise RewardLabError(f"Say which function of {source} is the agent, as {source}:{next(reversed(own), 'NAME')}.")
    attribute = attribute or ("agent" if "agent" in own else next(iter(own)))
    if (function := getattr(module, attribute, None)) is None:
        raise RewardLabError(f"{source}: {unknown('function', attribute, own)}")
    if not callable(function):
        raise RewardLabError(f"{name} is no function. Write one that takes a row's columns, and runs it.")
    return attribute, function


class AgentCode:
    def __init__(self, name: str, texts: Texts) -> None:
        intercept()
        self._name, self._function = _function_named(name, texts)
        parameters = inspect.signature(self._function).parameters.values()
        self._named = [each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]
        self._takes_all = any(each.kind == each.VAR_KEYWORD for each in parameters)
        self._episodes: dict[str, _Episode] = {}

    def describe(self) -> tuple[str, ColumnUse]:
        names = frozenset(each.name for each in self._named)
        takes_any = self._takes_all or not names.isdisjoint(ROW_PARAMETERS)
        return self._name, ColumnUse(names, takes_any, frozenset(Mentions(self._function).names if takes_any else ()))

    async def advance(self, key: str, task: RewardInput, actions: Sequence[Action]) -> Event:
        """Give what follows all these replies. An episode that went with another worker is played again from them."""
        if key not in self._episodes:
            self._episodes[key] = _Episode(functools.partial(self._function, **self._arguments(task)))
        episode = self._episodes[key]
        for action in actions[episode.answered :]:
            await episode.answer(action)
        return await episode.event()

    async def end(self, key: str) -> None:
        if episode := self._episodes.pop(key, None):
            episode.end()

    def _arguments(self, task: RewardInput) -> dict[str, Any]:
        """Give each parameter the column of its name. One that is needed and has none may be the prompt."""
        row: Mapping[str, Any] = copy.deepcopy(task.row)
        others = dict.fromkeys(ROW_PARAMETERS, row) | dict.fromkeys(ANSWER_PARAMETERS, task.answer)
        others |= {"messages": copy.deepcopy(list(task.prompt)), "prompt": task.request}
        needed = [each.name for each in self._named if each.default is each.empty]
        taken = row if self._takes_all else [each.name for each in self._named if each.name in row]
        arguments = {name: row[name] for name in taken}
        for name in (name for name in needed if name not in row):
            if name not in others and len(needed) > 1:
                columns = ", ".join(row)[:300]
                raise RewardLabError(f"It takes {name!r}, which is no column of the tasks. They have: {columns}.")
            arguments[name] = others.get(name, task.request)
        return arguments
