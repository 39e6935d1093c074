"""OpenEnv environments as people write them, each with one habit of real servers."""

import asyncio
import dataclasses
import enum
import random
import time
import uuid
from typing import Annotated, Any, ClassVar, Literal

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
        return Place(at=self.at, goal=self.goal, scenery=f"{self.at} start " + "x" * 50_000 + " end")


class Asynchronous(Corridor):
    async def step_async(self, action: Walk, **kwargs):
        await asyncio.sleep(0)
        return Place(at=0, goal=0, reward=True, done=True)


class Stalls(Corridor):
    def step(self, action: Walk) -> Place:
        time.sleep(5 if self.at == 50 else 0)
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


class Number(Action):
    number: int = pydantic.Field(ge=0, le=299)


class Told(Observation):
    text: str = ""


class Deck(Corridor):
    dealt = -1

    def reset(self, **kwargs):
        self.dealt += 1
        return Told(text=f"Say {self.dealt % 30}.")

    def step(self, action: Number) -> Told:
        return Told(reward=float(action.number == self.dealt % 30), done=True)


class FaceDownDeck(Deck):
    def reset(self):
        super().reset()
        self.word = f"word {self.dealt % 30}"
        return Told(text="Guess.")

    def step(self, action: Number) -> Told:
        return Told(text=self.word, done=True)


class CountsEpisodes(Deck):
    def reset(self, seed=None):
        self.dealt += 1
        self.began, self.token = time.time(), uuid.uuid4().hex
        return Told(text=f"Episode {self.dealt}: say {seed}.")

    def step(self, action: Number) -> Told:
        return Told(reward=action.number, done=True)


class Secret(Deck):
    def reset(self, seed=None):
        self.secret = random.SystemRandom().randrange(300)
        return Told(text=f"Guess, {seed}.")

    def step(self, action: Number) -> Told:
        return Told(reward=float(action.number == self.secret), done=True)


class Purchase(Action):
    item: str = ""
    count: int = 0
    tags: list[Literal["ripe"]] = pydantic.Field(default_factory=list)


class Shop(Corridor):
    def step(self, action: Purchase) -> Told:
        return Told(reward=1, done=True)


class Go(pydantic.BaseModel):
    kind: Literal["go"]
    way: Way


class Wait(pydantic.BaseModel):
    kind: Literal["wait"]


class Either(Corridor):
    def step(self, action: pydantic.RootModel[Annotated[Go | Wait, pydantic.Field(discriminator="kind")]]):
        return Told(reward=isinstance(action.root, Go), done=True)


@dataclasses.dataclass
class OldWalk:
    way: Way


@dataclasses.dataclass
class OldPlace:
    reward: float
    done: bool = True


class Dataclasses(Corridor):
    def step(self, action: OldWalk):
        return OldPlace(float(action.way is Way.LEFT))


class Even(Number):
    @pydantic.field_validator("number")
    @classmethod
    def is_even(cls, number):
        if number % 2:
            raise ValueError("it must be even")
        return number


class Moves(Observation):
    legal_moves: list[int]
    success: bool = True  # of the last step


class Picky(Corridor):
    """It keeps its success in its state."""

    def reset(self, seed=None):
        self.taken = []
        return Moves(legal_moves=[1, 2, 4])

    def step(self, action: Even) -> Moves:
        self.taken.append(action.number)
        return Moves(legal_moves=[1, 2, 4], reward=sum(self.taken), done=len(self.taken) == 2)

    @property
    def state(self):
        return State(solved=self.taken == [2, 4])


class Transcript(Observation):
    prompt: str
    messages: list[dict]


class Arena(Corridor):
    """As OpenEnv's TextArena server: all that was said, once as text and once as messages."""

    def reset(self):
        self.said = []
        return self.step(Say(message="You are Player 0. Guess the number between 1 and 20, and give it in brackets."))

    def step(self, action: Say) -> Transcript:
        self.said.append(action.message)
        messages = [{"sender_id": -1, "content": text, "category": "MESSAGE"} for text in self.said]
        return Transcript(prompt="\n".join(f"[GAME] {text}" for text in self.said), messages=messages)
