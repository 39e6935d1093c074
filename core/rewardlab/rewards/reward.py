"""What a reward is given, and what every kind of reward offers."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from rewardlab.envs.contract import AT_THE_END, Message, Progress
from rewardlab.rewards.answers import answer_text
from rewardlab.tables.rows import Row
from rewardlab.user_code.worker import Failure

STAND_IN_VOCABULARY = 2**31


@dataclass(frozen=True)
class RewardInput:
    """An episode that is over."""

    row: Row
    answer: Any
    prompt: Sequence[Message]  # it ends with the assistant's message if the reply was begun
    completion: Sequence[Message] = ()  # all that followed the prompt
    prompt_text: str | None = None  # None if the prompt came as messages
    spellings: tuple[str, ...] = ()  # of the answer, such as the text of an option beside its letter
    token_ids: Sequence[int] = ()
    seed: int = 0
    environment: Any = None
    progress: Progress = AT_THE_END

    @property
    def reply(self) -> str:
        return "".join(message["content"] for message in self.completion[-1:] if message["role"] == "assistant")

    @property
    def request(self) -> str:
        return next((each["content"] for each in reversed(self.prompt) if each["role"] == "user"), "")

    @property
    def is_begun(self) -> bool:
        return self.prompt[-1]["role"] == "assistant"

    @property
    def readings(self) -> list[str]:
        """The reply and, if the prompt began it, the two together."""
        return [self.reply, self.prompt[-1]["content"] + self.reply] if self.is_begun else [self.reply]

    def with_reply(self, reply: str) -> "RewardInput":
        return replace(self, completion=[{"role": "assistant", "content": reply}])


@dataclass(frozen=True)
class Unscored:
    """The reward should apply but could not be had, so the episode's other terms alone would mislead."""

    reason: str


# None: the reward does not apply. A mapping holds named parts, which add up.
Score = float | Mapping[str, float] | None | Unscored | Failure


class Reward(ABC):
    name: str
    needs_answer: ClassVar[bool] = False
    tells_right: ClassVar[bool] = False  # 1 means a right answer, and so a success
    is_instant: ClassVar[bool] = False  # it is not worth a thread
    is_costly: ClassVar[bool] = False  # a call may take time or money
    may_vary: ClassVar[bool] = False  # a reply that is scored again may earn something else
    rows_to_try: ClassVar[int] = 3
    tolerance: float = 1e-6  # how far a score may move on a replay
    ranks: bool = False  # a reply's score depends on the rest of its group

    @abstractmethod
    def scores(self, group: Sequence[RewardInput]) -> list[Score]:
        """Score replies to one task. It may be called from several threads at once."""

    @property
    def columns(self) -> frozenset[str]:
        """The columns that it reads, beside the prompt and the answer."""
        return frozenset()

    @property
    def settled(self) -> dict[str, str]:
        """The options that a run stores as they turned out."""
        return {}

    def own_reply(self, task: RewardInput) -> str | None:
        """Give the reply that the row itself holds."""
        return None if task.answer is None else answer_text(task.answer)

    def fault(self, task: RewardInput) -> str | None:
        """Say why no reply to this row could be graded rightly. Every row is asked, so it must be quick."""
        return None


def total(score: float | Mapping[str, float]) -> float:
    return round(sum(score.values()), 12) if isinstance(score, Mapping) else score


def stand_in_ids(reply: str) -> list[int]:
    """Give one id for each word, where no local model wrote the reply."""
    return [zlib.crc32(word.encode(errors="replace")) % STAND_IN_VOCABULARY for word in reply.split()]
