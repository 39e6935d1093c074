"""A task's reward functions and tools, as they live in a worker."""

import contextlib
import copy
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from rewardlab.chat.call_syntax import Call
from rewardlab.envs.contract import Tool
from rewardlab.envs.tasks.tools import load_tools
from rewardlab.errors import for_setting
from rewardlab.rewards.column_use import ColumnUse, Mentions, use_by_class, use_by_function
from rewardlab.rewards.finding import load_functions
from rewardlab.rewards.forms import Form, form_wanted
from rewardlab.rewards.functions import Function, as_chats, as_text
from rewardlab.rewards.reward import RewardInput
from rewardlab.rewards.user_function import FunctionInfo
from rewardlab.user_code.importing import Texts
from rewardlab.user_code.isolation import Isolation, seed_generators
from rewardlab.user_code.state import state_of
from rewardlab.user_code.worker import awaited, is_async, resolved, then

KIND = "environment"  # the column that says which of several a row is played in

CALLS_WATCHED = 200

ToolResult = tuple[str, bool]  # what the model is told, and whether its call was well formed


@dataclass(frozen=True)
class CodeInfo:
    functions: Mapping[str, Sequence[FunctionInfo]]  # by the name that was given; "" has the environments' own
    tools: Mapping[str | None, tuple[Tool, ...]]  # by kind of environment
    awaited: frozenset[str] = frozenset()  # the tools and methods that are async
    class_name: str | None = None
    class_use: ColumnUse = field(default_factory=ColumnUse)


@dataclass(frozen=True)
class Session:
    """An episode's dealings with its tools so far. A worker that lacks its instance makes it again from these."""

    id: str
    seed: int
    kind: str | None
    given: Mapping[str, Any] | None  # for `reset`. None: there are only plain functions
    told: str | None = None  # by `reset`, once it has been called
    calls: tuple[tuple[Call, ToolResult], ...] = ()
    isolation: Isolation | None = field(default=None, repr=False)

    @property
    def home(self) -> int | None:
        """The key that picks the worker. A group's instances share one, since a reward may read them all."""
        return None if self.given is None else self.seed

    def generators(self) -> Isolation:
        return copy.copy(self.isolation) if self.isolation else Isolation(self.seed)


class TaskCode:
    def __init__(self, rewards: Sequence[str], tools: str | None, texts: Texts) -> None:
        with for_setting("reward"):
            self._named = {name: [_with_state(each) for each in load_functions(name, texts)] for name in rewards}
        functions = [each.function for found in self._named.values() for each in found]
        with for_setting("tools"):
            self._boxes = load_tools(tools, functions, texts) if tools else {}
        self._classes = list(dict.fromkeys(box.env_class for box in self._boxes.values() if box.env_class))
        self._named[""] = [_own_reward(each) for each in self._classes if hasattr(each, "get_reward")]
        self._functions = [each for found in self._named.values() for each in found]
        self._instances: dict[str, Any] = {}
        self._code = [*functions, *self._classes, *(each for box in self._boxes.values() for each in box.functions)]
        self._first_state = state_of(self._code)
        self._keeps_state, self._times_asked = False, 0

    @property
    def keeps_state(self) -> bool:
        """Whether the user's code has changed its own state. This is checked after each of the first calls."""
        self._times_asked += 1
        if not self._keeps_state and self._times_asked <= CALLS_WATCHED:
            self._keeps_state = state_of(self._code) != self._first_state
        return self._keeps_state

    def describe(self) -> CodeInfo:
        numbers = iter(range(len(self._functions)))
        use = ColumnUse(frozenset([KIND])) if self._boxes.keys() - {None} else ColumnUse()
        for each in self._classes:
            use |= use_by_class(each)
        return CodeInfo(
            {name: [_info(next(numbers), each, not name) for each in found] for name, found in self._named.items()},
            {kind: box.tools for kind, box in self._boxes.items()},
            frozenset().union(*(box.awaited for box in self._boxes.values())),
            self._classes[0].__name__ if self._classes else None,
            use,
        )

    def begin(self, session: Session) -> Any:
        """Give the session with what `reset` returns."""
        isolation = Isolation(session.seed)
        with isolation.inside():
            instance = self._instances[session.id] = awaited(self._boxes[session.kind].factory())
            taken = inspect.signature(instance.reset).parameters
            takes_all = any(each.kind == each.VAR_KEYWORD for each in taken.values())
            given = {**({"seed": session.seed} if "seed" in taken else {}), **copy.deepcopy(session.given or {})}
            told = instance.reset(**{name: value for name, value in given.items() if takes_all or name in taken})
        return then(told, lambda text: replace(session, told="" if text is None else str(text), isolation=isolation))

    def call(self, session: Session, call: Call) -> Any:
        """Give the session with this call and its result."""
        instance, isolation = self._instance(session), session.generators()
        with isolation.inside():
            result = self._boxes[session.kind].call(call, instance)
        return then(result, lambda told: replace(session, calls=(*session.calls, (call, told)), isolation=isolation))

    def end(self, session_id: str) -> Any:
        close = getattr(self._instances.pop(session_id, None), "close", None)
        return then(close(), lambda _: None) if callable(close) else None

    def form_wanted(self, number: int, form: Form | None, group: Sequence[RewardInput]) -> Any:
        with Isolation(0).inside():
            return form_wanted(self._functions[number], self._with_instance(group[0]))

    def score(self, number: int, form: Form | None, group: Sequence[RewardInput]) -> Any:
        first, tasks = group[0], list(map(self._with_instance, group))
        is_chat = first.prompt_text is None if form is None else form == "chat"
        seed_generators(first.seed)
        with first.environment.generators().inside() if first.environment else contextlib.nullcontext():
            return self._functions[number](tasks, as_chats if is_chat else as_text)

    def _with_instance(self, task: RewardInput) -> RewardInput:
        return replace(task, environment=self._instance(task.environment)) if task.environment else task

    def _instance(self, session: Session) -> Any:
        if session.given is not None and session.id not in self._instances:
            again = awaited(self.begin(replace(session, calls=())))
            for call, _ in session.calls:
                again = awaited(self.call(again, call))
            if (again.told, again.calls) != (session.told, session.calls):
                raise RuntimeError("its worker was replaced, and the same calls now give other results")
        return self._instances.get(session.id)


def _with_state(function: Function) -> Function:
    """Give `TrainerState` to a function that names it, and to no other, since transformers takes seconds to load."""
    if not (function.is_for_trl and "trainer_state" in Mentions(function.function).names | set(function.named)):
        return function
    from transformers import TrainerState

    return replace(function, trainer_state=TrainerState)


def _own_reward(env_class: Any) -> Function:
    def get_reward(reply: str, environment: Any) -> Any:
        return environment.get_reward() if type(environment) is env_class else None

    async def await_reward(reply: str, environment: Any) -> Any:
        return await resolved(get_reward(reply, environment))

    return Function(env_class.__name__, await_reward if is_async(env_class.get_reward) else get_reward)


def _info(number: int, function: Function, is_the_environments: bool) -> FunctionInfo:
    if is_the_environments:
        return FunctionInfo(number, function.name, is_async=is_async(function.function), is_the_environments=True)
    use = use_by_function(function)
    reads_ids = not use.used.isdisjoint(["completion_ids", "response_token_ids"])
    reads_history = function.is_for_trl and "log_history" in Mentions(function.function, with_attributes=True).names
    return FunctionInfo(
        number,
        function.name,
        is_batched=function.is_batched,
        is_async=is_async(function.function),
        use=use,
        needed_columns=tuple(function.needed_columns),
        reads_token_ids=reads_ids,
        reads_log_history=reads_history,
        origin=id(function.function),
    )
