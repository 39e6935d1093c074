"""A task set of `verifiers.v1`. Its `Env` runs each episode, with our policy in one of its seats."""

import asyncio
import contextlib
import functools
import statistics
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import verifiers.v1 as vf
from verifiers.v1.episode import EnvInfo

from rewardlab.chat.calls import ChatCall
from rewardlab.envs.adapters.verifiers.agent import (
    Agent,
    Prompt,
    as_ours,
    ask_endpoint,
    first_messages,
    traced,
)
from rewardlab.envs.adapters.verifiers.harness import Harnessed
from rewardlab.envs.adapters.verifiers.loading import Loaded
from rewardlab.envs.adapters.verifiers.toolsets import Toolsets, local
from rewardlab.envs.adapters.verifiers.world import TURNS_WITH_NO_LIMIT, News, Said, Scored, WorldInfo
from rewardlab.envs.contract import Tool
from rewardlab.errors import describe
from rewardlab.files import as_json
from rewardlab.tables.rows import Row

OPENED_BY_THE_ENV = [{"role": "user", "content": "…"}]  # stands in a row that has no prompt of its own

Ask = Callable[[News], Awaitable[Said]]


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


def _scored(traces: Sequence[Any]) -> Scored:
    """A seat that played several times earns the mean."""

    def mean(of_each: Sequence[dict[str, Any]]) -> dict[str, float]:
        names = dict.fromkeys(name for each in of_each for name in each)
        return {name: statistics.fmean(each.get(name) or 0 for each in of_each) for name in names}

    given = [{name: reward for name, reward in trace.rewards.items() if reward is not None} for trace in traces]
    terms = mean([{name: reward.value for name, reward in each.items()} for each in given])
    scores = mean([{name: reward.score for name, reward in each.items()} for each in given])
    return Scored(terms, mean([trace.metrics for trace in traces]) | scores | {"reward": sum(terms.values())})


class _Play:
    def __init__(self, run: Callable[[Ask], Awaitable[Scored]], tools: tuple[Tool, ...]) -> None:
        self._run, self.tools, self._turns = run, tools, 0
        self._reply: asyncio.Future[Said] | None = None
        self._asked: asyncio.Queue[tuple[News, asyncio.Future[Said]] | None] = asyncio.Queue()  # None at the end

    async def begin(self) -> News:
        self.running = asyncio.ensure_future(self._run(self._ask))
        self.running.add_done_callback(lambda _: self._asked.put_nowait(None))
        if (news := await self._next()) is None:
            raise RuntimeError(f"it ended before its first prompt ({self.running.result().error})")
        return news

    async def answer(self, said: Said) -> News | None:
        assert self._reply
        self._turns += 1
        self._reply.set_result(said)
        return await self._next()

    async def close(self) -> None:
        self.running.cancel()
        await asyncio.wait([self.running])
        if self._reply:
            self._reply.cancel()  # for which a harness's request may still wait

    async def _next(self) -> News | None:
        if (asked := await self._asked.get()) is None:
            return None
        news, self._reply = asked
        return news

    async def _ask(self, news: News) -> Said:
        if self._turns >= TURNS_WITH_NO_LIMIT:  # of all its conversations together
            return "", []
        self._asked.put_nowait((news, reply := asyncio.get_running_loop().create_future()))
        return await reply


class TaskSetKind:
    def __init__(self, loaded: Loaded) -> None:
        self._env, self._tasks, self._seat = loaded.env, loaded.tasks, loaded.seat
        self._harnessed = Harnessed(loaded.env) if loaded.has_harness else None
        self._shared = [] if self._harnessed else self._env.taskset.toolsets(self._env.taskset.config)
        self._starting: asyncio.Future[Any] | None = None

    def describe(self) -> WorldInfo:
        rows = [_row(key, task.data) for key, task in self._tasks.items()]
        tools = self.play(rows[0]).tools if rows else ()
        is_one_turn = not (tools or self._harnessed) and type(self._env).run is vf.SingleAgentEnv.run
        turns = 1 if is_one_turn else TURNS_WITH_NO_LIMIT
        return WorldInfo(rows, None, tools, turns, None, is_agent=bool(self._harnessed))

    def play(self, row: Row) -> _Play:
        task = self._tasks[row["task_id"]]
        tools = () if self._harnessed else Toolsets([*self._shared, *task.toolsets(task.config)]).tools
        return _Play(functools.partial(self._run, task), tools)

    async def score(self, group: Sequence[_Play]) -> list[Scored]:
        return [each.running.result() for each in group]

    async def _run(self, task: Any, ask: Ask) -> Scored:
        self._starting = self._starting or asyncio.gather(
            (self._harnessed or self._env).start(), *(each.setup() for each in local(self._shared))
        )
        try:
            await asyncio.shield(self._starting)
            episode = await (self._harnessed.episode if self._harnessed else self._episode)(task, ask)
            return _scored([trace for trace in episode.traces if trace.agent.name == self._seat])
        except Exception as error:
            return Scored(error=describe(error))

    async def _episode(self, task: Any, ask: Ask) -> Any:
        """Play as the library's `run_episode` does, but with no process for a harness or a toolset."""
        episode = vf.Episode(env=EnvInfo(id=""), task=traced(task))

        async def ask_policy(prompt: Prompt) -> Said:
            return await ask(prompt.news if prompt.is_only_conversation else ChatCall(prompt.chat, prompt.tools))

        async with contextlib.AsyncExitStack() as closing:

            def agent(name: str, config: Any) -> Agent:
                asked = ask_policy if name == self._seat else functools.partial(ask_endpoint, config)
                return Agent(name, config, self._shared_for, asked, closing, episode.traces)

            await self._env.setup(agents := vf.Agents(self._env.config, agent))
            await self._env.run(task, agents)
            await self._env.finalize(task, episode)
        return episode

    def _shared_for(self, task: Any) -> Sequence[Any]:
        """A task that the `Env` makes up, such as a simulated user's, does not get the task set's tools."""
        return self._shared if isinstance(task, self._env.taskset.task_type()) else ()
