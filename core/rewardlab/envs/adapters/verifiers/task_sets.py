"""A task set of `verifiers.v1`. Its `Env` runs each episode, with our policy as its one agent."""

import asyncio
import contextlib
import functools
import inspect
import itertools
from collections.abc import Awaitable, Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

import verifiers.v1 as vf
from verifiers.v1.agent import agent_config_fields
from verifiers.v1.episode import EnvInfo
from verifiers.v1.utils.generic import concrete_type

from rewardlab.envs.adapters.verifiers.agent import Agent, as_ours, first_messages, toolbox_of
from rewardlab.envs.adapters.verifiers.world import TURNS_WITH_NO_LIMIT, Said, Scored, WorldInfo
from rewardlab.envs.contract import Message
from rewardlab.errors import RewardLabError, describe, unknown
from rewardlab.files import as_json
from rewardlab.tables.rows import Row

TASKS_OF_AN_ENDLESS_SET = 10_000
OPENED_BY_THE_ENV = [{"role": "user", "content": "…"}]  # stands in a row that has no prompt of its own


def _exported(module: ModuleType, base: type) -> list[Any]:
    names = getattr(module, "__all__", None) or [
        k for k, v in vars(module).items() if getattr(v, "__module__", "") == module.__name__
    ]
    return [each for name in names if inspect.isclass(each := getattr(module, name, None)) and issubclass(each, base)]


def class_in(module: ModuleType, attribute: str | None) -> Any:
    """Give the task set that is named, or else the module's own, unless it has `load_environment`."""
    if attribute:
        found = getattr(module, attribute, None)
        return found if inspect.isclass(found) and issubclass(found, vf.Taskset) else None
    sets = [] if hasattr(module, "load_environment") else _exported(module, vf.Taskset)
    if len(sets) > 1:
        raise RewardLabError(
            f"There are several task sets. Name one after a colon: {', '.join(s.__name__ for s in sets)}."
        )
    return sets[0] if sets else None


class _WithoutHarness(vf.Env):
    """It comes between someone's `Env` and the library's, whose constructor would load a harness."""

    def __init__(self, config: Any) -> None:
        self.config = config


def _env_in(module: ModuleType, task_set: Any) -> Any:
    if harnesses := _exported(module, vf.Harness):
        raise RewardLabError(
            f"{task_set.__name__} is played by its own {harnesses[0].__name__}, which cannot run here."
        )
    env_class = next(iter(_exported(module, vf.Env)), vf.SingleAgentEnv)
    config = (concrete_type(env_class, vf.EnvConfig, origin=vf.Env) or vf.EnvConfig)()
    if len(seats := agent_config_fields(config)) != 1:
        raise RewardLabError(f"{env_class.__name__} is for several agents ({', '.join(seats)}), and a run trains one.")
    return type(env_class.__name__, (env_class, _WithoutHarness), {})(config)


def _row(key: str, data: Any) -> Row:
    prompt = as_ours(first_messages(data))
    if data.prompt is None:
        prompt = [*prompt, *OPENED_BY_THE_ENV]
    return {
        "prompt": prompt,
        "question": data.prompt_text,
        "task_id": key,
        "answer": as_json(getattr(data, "answer", None)),
        "data": data.model_dump(mode="json", exclude={"idx", "name", "prompt", "system_prompt"}, exclude_defaults=True),
    }


class _Play:
    def __init__(self, env: Any, task: Any, shared: Sequence[Any], start: Callable[[], Awaitable[None]]) -> None:
        self._env, self._task, self._shared, self._start = env, task, shared, start
        self._news: asyncio.Queue[list[Message] | None] = asyncio.Queue()  # None at the end
        self.tools = toolbox_of([*shared, *task.toolsets(task.config)]).tools

    async def begin(self) -> list[Message]:
        await self._start()
        self.running = asyncio.create_task(self._run())
        self.running.add_done_callback(lambda _: self._news.put_nowait(None))
        if (messages := await self._news.get()) is None:
            raise RuntimeError(f"it ended before its first prompt ({self.running.result().error})")
        return messages

    async def answer(self, said: Said) -> list[Message] | None:
        self._reply.set_result(said)
        return await self._news.get()

    async def close(self) -> None:
        self.running.cancel()
        await asyncio.wait([self.running])

    async def _ask(self, news: list[Message]) -> Said:
        self._reply: asyncio.Future[Said] = asyncio.get_running_loop().create_future()
        self._news.put_nowait(news)
        return await self._reply

    async def _run(self) -> Scored:
        (name,) = agent_config_fields(self._env.config)
        try:
            async with contextlib.AsyncExitStack() as closing:
                agent = Agent(name, self._shared, self._ask, closing)
                await self._env.setup(agents := vf.Agents(self._env.config, lambda *_: agent))
                await self._env.run(self._task, agents)
                episode = vf.Episode(env=EnvInfo(id=""), task=agent.trace.task)
                episode.traces.append(trace := agent.trace)
                await self._env.finalize(self._task, episode)
        except Exception as error:
            return Scored(error=describe(error))
        given = {name: reward for name, reward in trace.rewards.items() if reward is not None}
        scores = {**trace.metrics, **{name: reward.score for name, reward in given.items()}, "reward": trace.reward}
        return Scored({name: reward.value for name, reward in given.items()}, scores)


class TaskSetKind:
    def __init__(
        self, module: ModuleType, task_set: Any, arguments: Mapping[str, Any], own_options: Sequence[str]
    ) -> None:
        self._env = _env_in(module, task_set)
        config_class = concrete_type(task_set, vf.TasksetConfig, origin=vf.Taskset) or vf.TasksetConfig
        settings: dict[str, Any] = {}
        for name, value in arguments.items():
            *path, last = name.split(".")
            if (first := name.partition(".")[0]) not in config_class.model_fields:
                raise unknown("option", first, [*own_options, *config_class.model_fields])
            functools.reduce(lambda inner, key: inner.setdefault(key, {}), path, settings)[last] = value
        loaded = self._env.taskset = task_set(config := config_class.model_validate(settings))
        tasks = itertools.islice(loaded, TASKS_OF_AN_ENDLESS_SET if loaded.INFINITE else None)
        self._tasks = {task.hash: task for task in tasks}
        self._shared = task_set.toolsets(config)
        self._starting: Any = None
        if any(task.NEEDS_CONTAINER or task.data.image for task in self._tasks.values()):
            raise RewardLabError(f"The tasks of {task_set.__name__} need a container, and so cannot be played here.")

    def describe(self) -> WorldInfo:
        rows = [_row(key, task.data) for key, task in self._tasks.items()]
        tools = self.play(rows[0]).tools if rows else ()
        is_one_turn = not tools and type(self._env).run is vf.SingleAgentEnv.run
        return WorldInfo(rows, None, tools, 1 if is_one_turn else TURNS_WITH_NO_LIMIT, None)

    def play(self, row: Row) -> _Play:
        return _Play(self._env, self._tasks[row["task_id"]], self._shared, self._start_shared)

    async def _start_shared(self) -> None:
        self._starting = self._starting or asyncio.gather(self._env.start(), *(each.setup() for each in self._shared))
        await self._starting

    async def score(self, group: Sequence[_Play]) -> list[Scored]:
        return [each.running.result() for each in group]
