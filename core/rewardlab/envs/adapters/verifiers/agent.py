"""Our policy in the seat of a `verifiers.v1` agent. We play the harness: the prompt, the toolsets' tools, the stops."""

import contextlib
import inspect
import json
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any

import verifiers.v1 as vf
from verifiers.v1.agent import Interaction
from verifiers.v1.configs.agent import AgentConfig
from verifiers.v1.graph import MessageNode
from verifiers.v1.mcp import server
from verifiers.v1.runtimes import SubprocessConfig, make_runtime
from verifiers.v1.state import state_cls
from verifiers.v1.trace import AgentInfo, TraceTask
from verifiers.v1.types import AssistantMessage, SystemMessage, ToolCall, ToolMessage, UserMessage
from verifiers.v1.utils.decorators import discover_decorated, invoke

from rewardlab.chat.messages import as_chat
from rewardlab.envs.adapters.verifiers.world import TURNS_WITH_NO_LIMIT, Said
from rewardlab.envs.contract import Message
from rewardlab.envs.tasks.tools import Toolbox
from rewardlab.errors import RewardLabError
from rewardlab.user_code.worker import resolved

Ask = Callable[[list[Message]], Awaitable[Said]]  # tells the policy what is new, and waits for its reply


def first_messages(data: Any) -> list[Any]:
    system = [SystemMessage(content=data.system_prompt)] if data.system_prompt else []
    return [*system, *([UserMessage(content=data.prompt)] if isinstance(data.prompt, str) else data.prompt or [])]


def as_ours(messages: Sequence[Any]) -> list[Message]:
    return as_chat([each.model_dump(mode="json", include={"role", "content", "name"}) for each in messages]) or []


def toolbox_of(toolsets: Sequence[Any]) -> Toolbox:
    """Collect the toolsets' methods, which are called here and not through their servers."""
    functions = {}
    for toolset in toolsets:
        if getattr(toolset.config, "url", None):
            raise RewardLabError(f"The toolset {type(toolset).__name__} is a server elsewhere, which cannot be played.")
        for method in discover_decorated(toolset, "tool"):
            name = getattr(method, "tool_name", None) or method.__name__
            functions["_".join(filter(None, [toolset.server_name, name]))] = method
    return Toolbox(functions)


class _Rollout:
    """What the library's `Interaction` needs of its own class of this name."""

    ok = True

    def __init__(self, task: Any, name: str, shared: Sequence[Any], ask: Ask) -> None:
        self._task, self._ask = task, ask
        about = TraceTask(type=type(task).__name__, data=task.data, key=task.key, hash=task.hash)
        agent = AgentInfo(config=AgentConfig(), name=name)
        self.trace = vf.Trace(task=about, state=state_cls(type(task))(), agent=agent)
        self._runtime = make_runtime(SubprocessConfig(), f"rewardlab-{uuid.uuid4().hex}")
        self._toolsets = task.toolsets(task.config)
        self._toolbox = toolbox_of([*shared, *self._toolsets])
        self._untold = first_messages(task.data)
        self._stopped = self.closed = False

    async def open(self, closing: contextlib.AsyncExitStack) -> None:
        await self._runtime.start()
        closing.push_async_callback(self._runtime.stop)
        await invoke(self._task.setup, {"trace": self.trace, "runtime": self._runtime})
        for toolset in self._toolsets:
            closing.push_async_callback(toolset._exit_stack.aclose)
            await toolset.setup()
            await toolset.setup_task(self._task.data)

    async def step(self, messages: Sequence[Any] | None) -> None:
        """Go on until the model replies with no call, or the task stops it."""
        news, self._untold = [*self._untold, *(messages or ())], []
        while news and not self._stopped:
            self._add(*news)
            if stop := await self._stop():
                self.trace.stop(stop)
                self._stopped = True
            else:
                news = await self._results(await self._ask(as_ours(news)))

    async def close(self) -> Any:
        if not self.closed:
            self.closed = self.trace.ok = True
            await invoke(self._task.finalize, {"trace": self.trace, "runtime": self._runtime})
            await self._task.score(self.trace, self._runtime)
        return self.trace

    async def _results(self, said: Said) -> list[Any]:
        words, calls = said
        asked = [
            ToolCall(
                id=f"call_{len(self.trace.nodes)}_{at}", name=call["tool_name"], arguments=json.dumps(call["arguments"])
            )
            for at, call in enumerate(calls)
        ]
        self._add(AssistantMessage(content=words, tool_calls=asked or None), sampled=True)
        server._call_state.set(self.trace.state)  # where a toolset finds its episode's state
        results = []
        for call, sent in zip(calls, asked, strict=True):
            told, _ = await resolved(self._toolbox.call(call, None))
            results.append(ToolMessage(tool_call_id=sent.id, content=told, name=sent.name))
        return results

    async def _stop(self) -> str | None:
        for hook in self._task.hooks("stop"):
            if list(inspect.signature(hook).parameters) == ["trace"] and await resolved(hook(self.trace)):
                return str(hook.__name__)
        return "max_turns" if self.trace.num_turns >= TURNS_WITH_NO_LIMIT else None

    def _add(self, *messages: Any, sampled: bool = False) -> None:
        for message in messages:
            parent = len(self.trace.nodes) - 1 if self.trace.nodes else None
            self.trace.nodes.append(MessageNode(parent=parent, message=message, sampled=sampled))


class Agent:
    """The policy as the library's agent, for one episode. `closing` gets what must be released when that is over."""

    trainable = True

    def __init__(self, name: str, shared: Sequence[Any], ask: Ask, closing: contextlib.AsyncExitStack) -> None:
        self._name, self._shared, self._ask, self._closing = name, shared, ask, closing
        self.trace: Any = None

    async def run(self, task: Any) -> Any:
        rollout = await self._begin(task)
        await rollout.step(None)
        rollout.trace.stop("agent_completed")
        return await rollout.close()

    @contextlib.asynccontextmanager
    async def interaction(self, task: Any) -> AsyncIterator[Any]:
        interaction = Interaction(await self._begin(task))
        yield interaction
        await interaction.close()

    async def _begin(self, task: Any) -> _Rollout:
        if self.trace is not None:
            raise RuntimeError("it runs its agent twice in one episode, and an episode here is one conversation")
        rollout = _Rollout(task, self._name, self._shared, self._ask)
        self.trace = rollout.trace
        await rollout.open(self._closing)
        return rollout
