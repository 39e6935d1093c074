"""A `verifiers.v1` agent with no harness of its own. We play that part: the prompt, the toolsets' tools, the stops."""

import asyncio
import contextlib
import inspect
import json
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

import verifiers.v1 as vf
from verifiers.v1.agent import Interaction
from verifiers.v1.clients.base import build_async_openai
from verifiers.v1.dialects.chat import message_to_wire
from verifiers.v1.graph import MessageNode
from verifiers.v1.mcp import server
from verifiers.v1.runtimes import SubprocessConfig, make_runtime
from verifiers.v1.state import state_cls
from verifiers.v1.trace import AgentInfo, TraceTask
from verifiers.v1.types import AssistantMessage, SystemMessage, ToolCall, ToolMessage, UserMessage
from verifiers.v1.utils.decorators import invoke

from rewardlab.chat.calls import read_messages
from rewardlab.chat.messages import as_chat
from rewardlab.chat.tool_actions import as_functions
from rewardlab.envs.adapters.verifiers.toolsets import Toolsets, local
from rewardlab.envs.adapters.verifiers.world import TURNS_WITH_NO_LIMIT, Said
from rewardlab.envs.contract import Message, Tool
from rewardlab.user_code.worker import resolved


@dataclass(frozen=True)
class Prompt:
    """What a seat's model is to reply to."""

    sent: list[dict[str, Any]]  # the conversation so far, as OpenAI's API takes it
    news: list[Message]  # what has joined it since the last reply
    tools: tuple[Tool, ...]
    is_only_conversation: bool  # of this seat in this episode

    @property
    def chat(self) -> list[Message]:
        return read_messages(self.sent, "messages")


Ask = Callable[[Prompt], Awaitable[Said]]


async def ask_endpoint(seat: Any, prompt: Prompt) -> Said:
    """Get the reply of a seat that is not trained."""
    settings = seat.sampling.wire_args() if seat.sampling else {}
    if prompt.tools:
        settings["tools"] = as_functions(prompt.tools)
    async with build_async_openai(seat.client) as client:
        answer = await client.chat.completions.create(model=seat.model, messages=prompt.sent, extra_body=settings)
    said = answer.choices[0].message
    calls = [each.function for each in said.tool_calls or ()]
    return said.content or "", [{"tool_name": each.name, "arguments": json.loads(each.arguments)} for each in calls]


def first_messages(data: Any) -> list[Any]:
    system = [SystemMessage(content=data.system_prompt)] if data.system_prompt else []
    return [*system, *([UserMessage(content=data.prompt)] if isinstance(data.prompt, str) else data.prompt or [])]


def traced(task: Any) -> Any:
    return TraceTask(type=type(task).__name__, data=task.data, key=task.key, hash=task.hash)


def as_ours(messages: Sequence[Any]) -> list[Message]:
    return as_chat([each.model_dump(mode="json", include={"role", "content", "name"}) for each in messages]) or []


class _Rollout:
    """What the library's `Interaction` needs of its own class of this name."""

    ok = True

    def __init__(self, task: Any, agent: "Agent") -> None:
        self._task, self._agent = task, agent
        seat = AgentInfo(config=agent.config, name=agent.name, trainable=agent.trainable)
        self.trace = vf.Trace(task=traced(task), state=state_cls(type(task))(), agent=seat)
        self._runtime = make_runtime(SubprocessConfig(), f"rewardlab-{uuid.uuid4().hex}")
        self._toolsets = task.toolsets(task.config)
        self._toolbox = Toolsets([*agent.shared_for(task), *self._toolsets])
        self._untold = first_messages(task.data)
        self._stopped = self.closed = False

    async def open(self, closing: contextlib.AsyncExitStack) -> None:
        await self._runtime.start()
        closing.push_async_callback(self._runtime.stop)
        await invoke(self._task.setup, {"trace": self.trace, "runtime": self._runtime})
        for toolset in local(self._toolsets):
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
                sent = [message_to_wire(node.message) for node in self.trace.nodes]
                prompt = Prompt(sent, as_ours(news), self._toolbox.tools, self._agent.conversations == 1)
                news = await self._results(await self._agent.ask(prompt))

    async def close(self) -> Any:
        if not self.closed:
            self.closed = self.trace.ok = True
            await invoke(self._task.finalize, {"trace": self.trace, "runtime": self._runtime})
            await self._task.score(self.trace, self._runtime)
            self._agent.finished.append(self.trace)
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
            told = await self._toolbox.call(call)
            results.append(ToolMessage(tool_call_id=sent.id, content=told, name=sent.name))
        return results

    async def _stop(self) -> str | None:
        for hook in self._task.hooks("stop"):
            if list(inspect.signature(hook).parameters) == ["trace"] and await resolved(hook(self.trace)):
                return str(hook.__name__)
        return "max_turns" if self.trace.num_turns >= (self._agent.config.max_turns or TURNS_WITH_NO_LIMIT) else None

    def _add(self, *messages: Any, sampled: bool = False) -> None:
        for message in messages:
            parent = len(self.trace.nodes) - 1 if self.trace.nodes else None
            self.trace.nodes.append(MessageNode(parent=parent, message=message, sampled=sampled))


@dataclass
class Agent:
    """One seat, for one episode."""

    name: str
    config: Any
    shared_for: Callable[[Any], Sequence[Any]]  # the task set's toolsets that a task may use
    ask: Ask
    closing: contextlib.AsyncExitStack  # gets what must be released when the episode is over
    finished: list[Any]  # gets each trace
    trainable: bool = True
    conversations: int = 0

    def __post_init__(self) -> None:
        self._one_at_a_time = asyncio.Lock()  # so that an episode can be replayed

    async def run(self, task: Any) -> Any:
        async with self._one_at_a_time:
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
        self.conversations += 1
        await (rollout := _Rollout(task, self)).open(self.closing)
        return rollout
