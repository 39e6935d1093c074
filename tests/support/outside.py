"""OpenEnv environments as people write them, each with one habit of real servers."""

import asyncio
import enum
import random
import time
import uuid
from typing import Any, ClassVar, Literal

import pydantic
import pydantic_core
from fastmcp import FastMCP
from openenv.core.env_server import Action, Environment, MCPEnvironment, Observation, State


class Way(enum.StrEnum):
    LEFT = "left"
    RIGHT = "right"


class Walk(Action):
    way: Way = pydantic.Field(description="Where to go.")


class Place(Observation):
    at: int
    goal: int
    won: bool = False
    episode_id: str = ""
    scenery: str = ""


class Corridor(Environment):
    SUPPORTS_CONCURRENT_SESSIONS = True
    open_now: ClassVar[set] = set()
    most_open = 0

    def __init__(self, length: int = 3):
        super().__init__()
        self.length = length

    def reset(self, seed=None, episode_id=None, start=0, **kwargs):
        self.at, self.goal = start, self.hide(seed)
        Corridor.open_now.add(self)
        Corridor.most_open = max(Corridor.most_open, len(Corridor.open_now))
        return self.seen(None)

    def hide(self, seed):
        return random.Random(seed).choice([*range(-self.length, 0), *range(1, self.length + 1)])

    def step(self, action: Walk, timeout_s=None, **kwargs) -> Place:
        self.at += 1 if action.way == Way.RIGHT else -1
        return self.seen(1.0 if self.at == self.goal else None)

    def seen(self, reward):
        won, secret = self.at == self.goal, {"answer": "hidden"}
        return Place(
            at=self.at, goal=self.goal, won=won, done=won, reward=reward, episode_id=str(uuid.uuid4()), metadata=secret
        )

    @property
    def state(self):
        return State()

    def close(self):
        Corridor.open_now.discard(self)


class Undeclared(Corridor):
    """It draws from the global generator at every step, and prints."""

    SUPPORTS_CONCURRENT_SESSIONS = False

    def reset(self, seed=None):
        print("resetting")
        random.seed(seed)
        return super().reset(seed)

    def step(self, action: Walk) -> Place:
        self.at += random.choice([-1, 0, 1])
        return super().step(action)


class SharesItsState(Corridor):
    SUPPORTS_CONCURRENT_SESSIONS = False
    at = property(lambda self: SharesItsState.place, lambda self, at: setattr(SharesItsState, "place", at))


class IgnoresSeed(Corridor):
    def hide(self, seed):
        return super().hide(None)


class OneTask(Corridor):
    def reset(self):
        return super().reset(0)


class Endless(Corridor):
    def seen(self, reward):
        return Place(at=self.at, goal=self.goal, scenery="start " + "x" * 50_000 + " end")


class Asynchronous(Corridor):
    async def step_async(self, action: Walk, **kwargs):
        await asyncio.sleep(0)
        return Place(at=0, goal=0, reward=True, done=True)


class Stalls(Corridor):
    def step(self, action: Walk) -> Place:
        time.sleep(2 if self.at == 50 else 0)
        return super().step(action)

    def reset(self, seed=None):
        return super().reset(seed, start=50 if seed == 777 else 0)


class Order(Action):
    class Part(pydantic.BaseModel):
        size: float = pydantic.Field(gt=0, lt=1)
        corner: tuple[int, Literal["a", "b"]]

    kind: Literal["one", "two"]
    parts: list[Part] = pydantic.Field(max_length=2)
    note: str | None
    count: int | None = pydantic.Field(default=None, gt=0, le=3)
    extra: dict[str, Any] = pydantic.Field(default_factory=dict)

    @pydantic.model_validator(mode="after")
    def never_two(self):
        if self.kind == "two":
            raise pydantic_core.PydanticCustomError("kind", "not today")
        return self


class Orders(Corridor):
    def step(self, action: Order) -> Place:
        return Place(at=0, goal=0, reward=len(action.parts), done=True)


class Column(Action):
    """Take a column.

    Each is taken once.
    """

    column: int


class Board(Observation):
    legal_actions: list[int]


class Columns(Corridor):
    def reset(self):
        self.free = [3, 14, 159]
        return Board(legal_actions=self.free)

    def step(self, action: Column) -> Board:
        self.free.remove(action.column)
        return Board(legal_actions=self.free, reward=1, done=not self.free)


class Say(Action):
    message: str


class Chat(Corridor):
    def step(self, action: Say) -> Place:
        return Place(at=0, goal=0, scenery=action.message, reward=len(action.message), done=True)


class Tools(MCPEnvironment):
    def __init__(self):
        server = FastMCP("safe")

        @server.tool
        def peek() -> int:
            """Look at the code."""
            return self.code

        @server.tool
        def enter(code: Literal[1, 2]) -> dict:
            """Try a code."""
            self.opened = code == self.code
            return {"opened": self.opened}

        super().__init__(server)

    def reset(self, seed=None, **kwargs):
        self.code, self.opened = 1 + seed % 2, None
        return Observation(metadata={"status": "locked"})

    async def step_async(self, action, **kwargs):
        seen = await super().step_async(action)
        seen.done, seen.reward = self.opened is not None, float(bool(self.opened))
        return seen

    def _step_impl(self, action, **kwargs):
        raise NotImplementedError

    @property
    def state(self):
        return State()
