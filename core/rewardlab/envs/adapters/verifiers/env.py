"""One episode of a verifiers environment. Its work is done in a worker."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from rewardlab.chat.calls import TEXT, ChatCall, observation_of
from rewardlab.chat.tool_actions import calls_of, plain_reply
from rewardlab.envs.adapters.options import Condition
from rewardlab.envs.adapters.verifiers.world import History, News, Said
from rewardlab.envs.contract import (
    EnvSpec,
    Grade,
    GradedTogether,
    Observation,
    Progress,
    Result,
    Transition,
)
from rewardlab.envs.tasks.env import with_tools
from rewardlab.envs.tasks.remarks import too_long_caution
from rewardlab.envs.tasks.task_set import TaskSet
from rewardlab.episode import Action
from rewardlab.user_code import watchdog
from rewardlab.user_code.pool import Pool
from rewardlab.user_code.worker import Failure


class VerifiersEnv(GradedTogether):
    def __init__(self, pool: Pool, tasks: TaskSet, success: Condition, spec: EnvSpec) -> None:
        self._pool, self._tasks, self._success = pool, tasks, success
        self.spec = self._usual_spec = spec
        self._history: History | None = None

    def reset(self, seed: int) -> Observation:
        self.close()
        self._task, self._seed = self._tasks.task(seed), seed
        self._history = History(uuid.uuid4().hex, self._task.row)
        self._scores: dict[str, Any] = {}
        news, tools = self._in_worker("begin", self._history)
        if tools != self._usual_spec.adaptation.tools:  # each member of a group has its own
            self.spec = with_tools(self._usual_spec, tools)
        return self._seen(news)

    def step(self, action: Action) -> Transition:
        assert self._history
        said = self._said(action)
        news = self._in_worker("answer", self._history, said)
        self._history = replace(self._history, replies=(*self._history.replies, said))
        if news is None:
            return Transition(Observation("Answered."), grade=self.last_grade(), done=True)
        return Transition(self._seen(news))

    def grade(self, group: Sequence[Self], progress: Progress | None) -> list[Grade]:
        """Score a group. Where that fails, each episode is scored alone, so that only those at fault are lost."""
        try:
            found = self._in_worker("score", [each._history for each in group])
        except RuntimeError as error:
            return [error] if len(group) == 1 else [grade for each in group for grade in each.grade([each], progress)]
        if progress is None and (ranking := self.spec.adaptation.ranking_rewards):
            found = [scored.without(ranking) for scored in found]
        for each, scored in zip(group, found, strict=True):
            each._scores = scored.scores
        return [RuntimeError(scored.error) if scored.error else scored.terms for scored in found]

    def result(self) -> Result:
        answer = self._task.row.get("answer")
        truth = None if answer in (None, "") else {"answer": answer}
        return Result(self._success.holds(self._scores), truth=truth, task=self._task.key)

    def close(self) -> None:
        history, self._history = self._history, None
        if history:
            self._pool.start("end", history.id, limit_s=watchdog.time_limit(), is_async=True, home=self._seed)

    def _in_worker(self, method: str, *arguments: Any) -> Any:
        limit = watchdog.time_limit(is_slow=True)
        found = self._pool.start(method, *arguments, limit_s=limit, is_async=True, home=self._seed).result()
        if isinstance(found, Failure):
            raise RuntimeError(f"the environment {found.reason}")
        return found

    def _seen(self, news: News) -> Observation:
        if isinstance(news, ChatCall):
            self._call: ChatCall | None = news
            return observation_of(news, self.spec.max_text_tokens)
        self._call = None
        return Observation("\n\n".join(each["content"] for each in news), messages=news)

    def _said(self, action: Action) -> Said:
        if self._call:
            answer = self._call.answer(action)
            return answer.content, answer.calls
        reply = plain_reply(self.spec.adaptation, action) if self.spec.adaptation.reply_tool else action[TEXT]
        return (action.get(TEXT, ""), calls_of(action)) if reply is None else (reply, [])


@dataclass(frozen=True)
class VerifiersFactory:
    pool: Pool
    tasks: TaskSet
    success: Condition
    spec: EnvSpec

    def __call__(self) -> VerifiersEnv:
        return VerifiersEnv(self.pool, self.tasks, self.success, self.spec)

    def with_tasks(self, tasks: TaskSet) -> Self:
        cautions = (*self.spec.adaptation.cautions, *filter(None, [too_long_caution(tasks.info)]))
        spec = replace(self.spec, adaptation=replace(self.spec.adaptation, cautions=cautions))
        return replace(self, tasks=tasks, spec=spec)
