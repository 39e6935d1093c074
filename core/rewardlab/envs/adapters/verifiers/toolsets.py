"""The tools of `verifiers.v1` toolsets. Their methods are called here; one at a URL is asked through MCP."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from mcp import ClientSession, McpError
from mcp.client.streamable_http import streamable_http_client
from verifiers.v1.utils.decorators import discover_decorated

from rewardlab.chat.call_syntax import Call
from rewardlab.chat.tool_actions import described_tool, error_text
from rewardlab.envs.tasks.tools import Toolbox
from rewardlab.errors import describe
from rewardlab.user_code.worker import resolved


@contextlib.asynccontextmanager
async def _session(url: str) -> AsyncIterator[ClientSession]:
    try:
        async with streamable_http_client(url) as (read, write, _), ClientSession(read, write) as session:
            await session.initialize()
            yield session
    except ExceptionGroup as group:
        cause: Exception = group
        while isinstance(cause, ExceptionGroup):
            cause = cause.exceptions[0]
        raise ConnectionError(f"a toolset's MCP server failed ({describe(cause)})") from group


@functools.cache
def _served_at(url: str) -> list[Any]:
    async def listed() -> list[Any]:
        async with _session(url) as session:
            return (await session.list_tools()).tools

    with ThreadPoolExecutor(1) as apart:  # this thread may have an event loop that is running
        return apart.submit(asyncio.run, listed()).result()


def _full_name(toolset: Any, name: str) -> str:
    return "_".join(filter(None, [toolset.server_name, name]))


def local(toolsets: Sequence[Any]) -> list[Any]:
    return [each for each in toolsets if not getattr(each.config, "url", None)]


class Toolsets:
    def __init__(self, toolsets: Sequence[Any]) -> None:
        here = local(toolsets)
        self._methods = Toolbox(
            {
                _full_name(toolset, getattr(method, "tool_name", None) or method.__name__): method
                for toolset in here
                for method in discover_decorated(toolset, "tool")
            }
        )
        self._served = {
            _full_name(toolset, tool.name): (toolset.config.url, tool)
            for toolset in toolsets
            if toolset not in here
            for tool in _served_at(toolset.config.url)
        }
        self.tools = self._methods.tools + tuple(
            described_tool(name, tool.description, tool.inputSchema) for name, (_, tool) in self._served.items()
        )

    async def call(self, call: Call) -> str:
        """Give what the model is told. A server that cannot be reached is no fault of the model's, and raises."""
        if call["tool_name"] not in self._served:
            told, _ = await resolved(self._methods.call(call, None))
            return str(told)
        url, tool = self._served[call["tool_name"]]
        async with _session(url) as session:
            try:
                result = await session.call_tool(tool.name, call["arguments"])
            except McpError as error:
                return error_text(str(error))
        return "\n".join(block.text for block in result.content if block.type == "text")
