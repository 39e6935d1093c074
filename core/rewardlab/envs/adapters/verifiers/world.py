"""A verifiers environment as it lives in a worker, whichever of the library's two kinds it is."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from rewardlab.chat.call_syntax import Call
from rewardlab.chat.calls import ChatCall
from rewardlab.envs.contract import Message, Tool
from rewardlab.errors import RewardLabError, describe
from rewardlab.tables.rows import Row
from rewardlab.user_code.importing import Texts, import_source, split_name

TURNS_WITH_NO_LIMIT = 20

Said = tuple[str, Sequence[Call]]  # a reply's words, and its calls
News = list[Message] | ChatCall  # what joins the conversation, or else a whole request


@dataclass(frozen=True)
class WorldInfo:
    training: list[Row] | None
    final: list[Row] | None
    tools: tuple[Tool, ...]
    max_turns: int
    terms: tuple[str, ...] | None  # None: they are known only once they are given
    pass_threshold: float = 0.5
    has_group_rewards: bool = False
    is_agent: bool = False


@dataclass(frozen=True)
class Scored:
    terms: dict[str, float] = field(default_factory=dict)
    scores: dict[str, Any] = field(default_factory=dict)  # unweighted, with the metrics and the total as "reward"
    error: str | None = None

    def without(self, names: Collection[str]) -> "Scored":
        terms = {name: value for name, value in self.terms.items() if name not in names}
        return replace(self, terms=terms, scores=self.scores | {"reward": sum(terms.values())})


class Play(Protocol):
    """One episode."""

    tools: tuple[Tool, ...]

    async def begin(self) -> News: ...

    async def answer(self, said: Said) -> News | None:
        """Give what the model is told next, or None once the episode is over."""

    async def close(self) -> None: ...


class Kind(Protocol):
    def describe(self) -> WorldInfo: ...

    def play(self, row: Row) -> Play: ...

    async def score(self, group: Sequence[Any]) -> list[Scored]: ...


@dataclass(frozen=True)
class History:
    """An episode so far. A worker that lacks it plays it again from these."""

    id: str
    row: Row
    replies: tuple[Said, ...] = ()


class World:
    def __init__(self, name: str, arguments: Mapping[str, Any], own_options: Sequence[str], texts: Texts) -> None:
        """Load the environment. `name` is an installed environment's id, or a file or module."""
        source, attribute = split_name(name)
        module_name = (
            source if source.endswith(".py") else source.rpartition("/")[2].partition("@")[0].replace("-", "_")
        )
        module = import_source(module_name, name, texts)
        from rewardlab.envs.adapters.verifiers import classic, loading, task_sets

        try:
            task_set = loading.class_in(module, attribute)
            self._kind: Kind = (
                task_sets.TaskSetKind(loading.load(module, task_set, arguments, own_options))
                if task_set
                else classic.ClassicKind(name, module, attribute, arguments, own_options)
            )
            self._info = self._kind.describe()
        except RewardLabError:
            raise
        except Exception as error:
            raise RewardLabError(f"Cannot load the environment {name} ({describe(error)}).") from error
        self._plays: dict[str, Play] = {}

    def describe(self) -> WorldInfo:
        return self._info

    async def begin(self, history: History) -> tuple[News, tuple[Tool, ...]]:
        play = self._plays[history.id] = self._kind.play(history.row)
        return await play.begin(), play.tools

    async def answer(self, history: History, said: Said) -> News | None:
        return await (await self._play(history)).answer(said)

    async def score(self, group: Sequence[History]) -> list[Scored]:
        return await self._kind.score([await self._play(each) for each in group])

    async def end(self, episode_id: str) -> None:
        if play := self._plays.pop(episode_id, None):
            await play.close()

    async def _play(self, history: History) -> Play:
        if history.id not in self._plays:
            await self.begin(history)
            for said in history.replies:
                await self._plays[history.id].answer(said)
        return self._plays[history.id]
