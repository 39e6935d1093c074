"""What `load_environment` returns. Its own loop runs, and gets our policy's replies in place of an API's."""

import asyncio
import inspect
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any

import verifiers
from verifiers import types

from rewardlab.chat.messages import as_chat
from rewardlab.chat.tool_actions import described_tool
from rewardlab.envs.adapters.verifiers.world import TURNS_WITH_NO_LIMIT, Said, Scored, WorldInfo
from rewardlab.envs.contract import Message, Tool
from rewardlab.errors import RewardLabError, describe, unknown
from rewardlab.files import as_json
from rewardlab.tables.rows import Row


class _Relay(verifiers.Client):
    """Hands each prompt to the episode, and waits for its reply."""

    def __init__(self) -> None:
        super().__init__(None)
        self.news: asyncio.Queue[Any] = asyncio.Queue()  # a prompt with its future, or None at the end

    async def get_response(self, prompt: Any, *unused: Any, **settings: Any) -> Any:
        self.news.put_nowait((prompt, reply := asyncio.get_running_loop().create_future()))
        return types.Response(id="", created=0, model="", message=await reply)

    setup_client = to_native_tool = to_native_prompt = get_native_response = None
    raise_from_native_response = from_native_response = close = None


def _tools_of(env: Any) -> tuple[Tool, ...]:
    return tuple(described_tool(each.name, each.description, each.parameters) for each in env.tool_defs or ())


class _Play:
    def __init__(self, env: Any, row: Row) -> None:
        self.env, self.tools, self._row, self._turns = env, _tools_of(env), row, 0
        self._relay = _Relay()

    async def begin(self) -> list[Message]:
        self.running = asyncio.create_task(self.env.rollout(self._row | {"example_id": 0}, self._relay, "", {}))
        self.running.add_done_callback(lambda _: self._relay.news.put_nowait(None))
        if (messages := await self._next_prompt()) is None:
            raise RuntimeError(f"it ended before its first prompt ({self.running.result().get('error')})")
        return messages

    async def answer(self, said: Said) -> list[Message] | None:
        words, calls = said
        self._turns += 1
        asked = [
            types.ToolCall(
                id=f"call_{self._turns}_{at}", name=call["tool_name"], arguments=json.dumps(call["arguments"])
            )
            for at, call in enumerate(calls)
        ]
        reply = {"content": words, "tool_calls": asked or None, "is_truncated": False}
        self._reply.set_result(types.ResponseMessage(finish_reason="tool_calls" if calls else "stop", **reply))
        if (messages := await self._next_prompt()) is None:
            self.running.result()
            return None
        news = messages[max(at for at, each in enumerate(messages) if each["role"] == "assistant") + 1 :]
        for message, call in zip((each for each in news if each["role"] == "tool"), calls, strict=False):
            message["name"] = call["tool_name"]
        return news

    async def close(self) -> None:
        self.running.cancel()

    async def _next_prompt(self) -> list[Message] | None:
        if (news := await self._relay.news.get()) is None:
            return None
        prompt, self._reply = news
        given = [each.model_dump() for each in prompt]
        return as_chat([{"role": each["role"].replace("text", "user"), "content": each["content"]} for each in given])


def _weights(rubric: Any) -> Iterator[tuple[str, float]]:
    yield from ((each.__name__, weight) for each, weight in zip(rubric.funcs, rubric.weights, strict=True))
    for inner in getattr(rubric, "rubrics", ()):
        yield from _weights(inner)


def _members(env: Any) -> list[Any]:
    return [leaf for each in env.envs for leaf in _members(each)] if isinstance(env, verifiers.EnvGroup) else [env]


def _rows(data: Any) -> list[Row] | None:
    """Give the rows without `example_id`, which would make the same tasks in another order look different."""
    return None if data is None else [as_json({k: v for k, v in row.items() if k != "example_id"}) for row in data]


class ClassicKind:
    def __init__(
        self,
        name: str,
        module: ModuleType,
        attribute: str | None,
        arguments: Mapping[str, Any],
        own_options: Sequence[str],
    ) -> None:
        if not callable(load := getattr(module, attribute or "load_environment", None)):
            raise RewardLabError(f"{name} has no function {attribute or 'load_environment'}, and no task set.")
        taken = inspect.signature(load).parameters
        if all(each.kind != each.VAR_KEYWORD for each in taken.values()) and (odd := arguments.keys() - taken.keys()):
            raise unknown("option", min(odd), [*own_options, *taken])
        self._env = load(**arguments)
        for each in _members(self._env):
            if not isinstance(each, verifiers.MultiTurnEnv):
                raise RewardLabError(
                    f"{name} gives a {type(each).__name__}, not a single-turn, tool or multi-turn environment."
                )
            each.max_turns = each.max_turns if each.max_turns > 0 else TURNS_WITH_NO_LIMIT

    def describe(self) -> WorldInfo:
        members = _members(self._env)
        return WorldInfo(
            _rows(self._env.build_dataset()),
            _rows(self._env.build_eval_dataset()),
            tuple({tool.name: tool for each in members for tool in _tools_of(each)}.values()),
            max(each.max_turns for each in members),
            tuple(name for each in members for name, _ in _weights(each.rubric)),
            self._env.pass_threshold,
            any(each.rubric.has_group_rewards for each in members),
        )

    def play(self, row: Row) -> _Play:
        """Make a row's episode. An `EnvGroup` notes in each row's `info` the way to its own environment."""
        env = self._env
        if isinstance(env, verifiers.EnvGroup):
            info = dict(json.loads(row["info"]) if isinstance(row["info"], str) else row["info"])
            route = info.pop("env_id")
            for name in [route] if isinstance(route, str) else route:
                env = env.get_env_for_name(name)
            row = row | {"info": info}
        return _Play(env, row)

    async def score(self, group: Sequence[_Play]) -> list[Scored]:
        rubric, states = group[0].env.rubric, [each.running.result() for each in group]
        if rubric.has_group_rewards:
            await rubric.score_group(states)
        else:
            await asyncio.gather(*map(rubric.score_rollout, states))
        await asyncio.gather(*map(rubric.cleanup, states))
        return [_scored(rubric, state) for state in states]


def _scored(rubric: Any, state: Any) -> Scored:
    if isinstance(error := state.get("error"), verifiers.InfraError):
        return Scored(error=describe(error))
    total = float(state["reward"])
    scores = as_json({**(state["metrics"] or {}), "reward": total})
    terms = {name: weight * (scores.get(name) or 0) for name, weight in _weights(rubric) if weight}
    return Scored(terms if math.isclose(sum(terms.values()), total, abs_tol=1e-9) else {"reward": total}, scores)
