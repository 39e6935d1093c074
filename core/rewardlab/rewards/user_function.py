"""A user's reward function as the trainer sees it: what is known of it, and its calls in the workers."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field

from rewardlab.rewards.column_use import ColumnUse
from rewardlab.rewards.forms import Form
from rewardlab.rewards.reward import Reward, RewardInput, Score
from rewardlab.user_code import watchdog
from rewardlab.user_code.pool import Pending, Pool
from rewardlab.user_code.worker import Failure


@dataclass(frozen=True)
class FunctionInfo:
    number: int  # among the worker's functions
    name: str
    is_batched: bool = False
    is_async: bool = False
    use: ColumnUse = field(default_factory=ColumnUse)
    needed_columns: tuple[str, ...] = ()
    reads_token_ids: bool = False
    reads_log_history: bool = False
    origin: int = 0  # equal for two names of one function
    is_the_environments: bool = False  # it is the `get_reward` of the tools' class


@dataclass
class UserFunction(Reward):
    pool: Pool
    info: FunctionInfo
    name: str
    form: Form | None = None  # None: that of each prompt
    ranks: bool = False
    is_slow_in_groups: bool = False  # a whole group once took longer than one reply may
    is_costly = True

    def start(self, method: str, group: Sequence[RewardInput], replies: int = 1) -> Pending:
        """Call the worker's `method`, with the time that so many `replies` may take."""
        first = group[0]
        said = repr([method, self.info.number, self.form, first.row, first.prompt, first.completion])
        return self.pool.start(
            method,
            self.info.number,
            self.form,
            list(group),
            limit_s=replies * watchdog.time_limit(is_slow=self.info.is_async),
            is_async=self.info.is_async,
            home=None if first.environment is None else first.environment.home,
            key=hashlib.sha256(said.encode(errors="replace")).digest() if len(group) == 1 else None,
        )

    def scores(self, group: Sequence[RewardInput]) -> list[Score]:
        """Score a group. If its call fails, each reply is tried alone, so that only those at fault are lost."""
        if not self.info.is_batched or len(group) == 1:
            return self.alone(group)
        together = self.start("score", group, len(group) if self.is_slow_in_groups else 1).result()
        if not isinstance(together, Failure):
            return list(together)
        alone = self.alone(group)
        at_fault = [isinstance(each, Failure) and (each.is_stuck or each == together) for each in alone]
        self.is_slow_in_groups |= together.is_stuck and not any(at_fault)
        rest = [task for task, is_at_fault in zip(group, at_fault, strict=True) if not is_at_fault]
        if not (self.ranks and rest):
            return alone
        again = self.start("score", rest, len(rest)).result()
        scores = iter([again] * len(rest) if isinstance(again, Failure) else again)
        return [own if is_at_fault else next(scores) for own, is_at_fault in zip(alone, at_fault, strict=True)]

    def alone(self, group: Sequence[RewardInput]) -> list[Score]:
        outcomes = [pending.result() for pending in [self.start("score", [task]) for task in group]]
        return [each if isinstance(each, Failure) else each[0] for each in outcomes]
