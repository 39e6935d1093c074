"""One task as an episode: a prompt, any calls to tools, a reply, and its rewards."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from rewardlab import seeds
from rewardlab.chat.calls import TEXT
from rewardlab.chat.replies import TOKEN_IDS
from rewardlab.chat.tool_actions import call_message, calls_of, calls_schema, plain_reply, tool_results
from rewardlab.envs.adapters.openenv.observations import shortened
from rewardlab.envs.adapters.options import Condition
from rewardlab.envs.contract import (
    EnvSpec,
    Grade,
    GradedTogether,
    Message,
    Observation,
    Progress,
    Result,
    Tool,
    Transition,
)
from rewardlab.envs.tasks.agent_code import Agent
from rewardlab.envs.tasks.cells import cell
from rewardlab.envs.tasks.task_code import KIND, CodeInfo, Session
from rewardlab.envs.tasks.task_set import Task, TaskSet, TaskSetInfo
from rewardlab.episode import HOLDOUT, SLICE, Action
from rewardlab.rewards.answers import answer_text
from rewardlab.rewards.grading import Graded, Grading
from rewardlab.rewards.reward import RewardInput, stand_in_ids
from rewardlab.user_code import watchdog
from rewardlab.user_code.pool import Pool
from rewardlab.user_code.worker import Failure

MAX_CALLS_A_TURN = 16


@dataclass(frozen=True)
class TaskSetup:
    tasks: TaskSet | None  # None: the tools' class makes up each task
    grading: Grading
    pool: Pool | None  # where the user's code runs
    code: CodeInfo
    max_characters: int
    steps: int  # of the run
    named_columns: frozenset[str] = frozenset()  # a row that lacks one of these has None there
    success: Condition | None = None
    specs: Mapping[str | None, EnvSpec] = field(default_factory=dict)  # by kind of environment, if there are several
    agent: Agent | None = None
    is_for_a_verdict: bool = False  # only final episodes then need their holdout rewards

    @property
    def info(self) -> TaskSetInfo | None:
        return self.tasks.info if self.tasks else None

    def posed(self, task: Task | None) -> RewardInput:
        """Give a task as it stands before any reply."""
        if not (task and self.info):
            return RewardInput({}, None, [{"role": "user", "content": ""}])
        columns, row = self.info.columns, task.row
        text = None if self.code.tools else columns.prompt_text(row)
        whole = dict.fromkeys(self.named_columns) | row
        return RewardInput(whole, columns.answer_of(row), columns.messages(row), (), text, columns.spellings(row))

    def own_reply(self, task: RewardInput) -> str | None:
        """Give the row's answer as the first built-in reward that reads one would have it written."""
        replies = (each.own_reply(task) for each in self.grading.rewards if each.tells_right)
        return next(filter(None, replies), None if task.answer is None else answer_text(task.answer))


@dataclass(frozen=True)
class TaskObservation(Observation):
    answer: Action | None = None  # for the expert. It reaches no prompt and no record


class TaskEnv(GradedTogether):
    def __init__(self, setup: TaskSetup, spec: EnvSpec) -> None:
        self._setup, self.spec = setup, spec
        self._session: Session | None = None
        self.can_defer = not all(reward.is_instant for reward in (*setup.grading.rewards, *setup.grading.holdout))

    def reset(self, seed: int) -> Observation:
        return self.begin(self._setup.tasks.task(seed) if self._setup.tasks else None, seed)

    def begin(self, task: Task | None, seed: int) -> Observation:
        self.close()
        self._task, self._seed, self._posed = task, seed, self._setup.posed(task)
        self._completion: list[Message] = []
        self._token_ids: list[int] = []
        self._graded = Graded()
        self._holdout: dict[str, float | None] = {}
        self._turns = 0
        if self._setup.code.tools:
            self._begin_session()
        prompt, own = self._posed.prompt, self._setup.own_reply(self._posed)
        text = "\n\n".join(each["content"] for each in prompt)
        return TaskObservation(text, messages=prompt, answer=reply_action(self.spec, own) if own else None)

    def step(self, action: Action) -> Transition:
        self._turns += 1
        reply = plain_reply(self.spec.adaptation, action) if self.spec.adaptation.reply_tool else action[TEXT]
        self._token_ids += action.get(TOKEN_IDS) or self._stand_in_ids(reply or "")
        if reply is not None:
            self._completion.append({"role": "assistant", "content": reply})
            return Transition(Observation("Answered."), grade=self.last_grade(), done=True)
        calls = calls_of(action)[:MAX_CALLS_A_TURN]
        results = [self._in_worker("call", call["tool_name"], call).calls[-1][1] for call in calls]
        told = (shortened(text, self._setup.max_characters) for text, _ in results)
        seen = tool_results(list(zip((call["tool_name"] for call in calls), told, strict=True)))
        self._completion += [call_message(action), *seen.messages]
        violations = () if all(is_sound for _, is_sound in results) else ("bad_call",)
        over = self._turns >= self.spec.max_turns
        return Transition(seen, grade=self.last_grade() if over else {}, done=over, violations=violations)

    def grade(self, group: Sequence[Self], progress: Progress | None) -> list[Grade]:
        tasks = [each.reward_input(progress) for each in group]
        for each, task, graded in zip(group, tasks, self._grades(group, tasks, bool(progress)), strict=True):
            each._graded = graded
            if not progress and (each._seed in seeds.FINAL or not self._setup.is_for_a_verdict):
                each._holdout = self._setup.grading.holdout_scores(task)
        return [RuntimeError(each._graded.error) if each._graded.error else each._graded.terms for each in group]

    def result(self) -> Result:
        graded, success = self._graded, None
        if self._setup.success and not graded.unscored:
            success = self._setup.success.holds({"reward": round(sum(graded.terms.values()), 10), **graded.scores})
        truth = None if self._posed.answer is None else {"answer": self._posed.answer}
        slices = self._setup.info.slices if self._setup.info else ()
        outcomes = {SLICE + name: cell(self._posed.row, name) for name in slices}
        outcomes |= {HOLDOUT + name: score for name, score in self._holdout.items()}
        return Result(success, outcomes, truth, task=self._task.key if self._task else None, unscored=graded.unscored)

    def close(self) -> None:
        session, self._session = self._session, None
        if session and session.given is not None and self._setup.pool:
            self._setup.pool.start("end", session.id, limit_s=watchdog.time_limit(), home=session.home)

    def reward_input(self, progress: Progress | None = None) -> RewardInput:
        """Give the episode as the rewards read it.

        Every evaluation is graded as at the run's end, so that before and after are measured alike.
        """
        return replace(
            self._posed,
            completion=self._completion,
            token_ids=self._token_ids,
            seed=self._seed,
            environment=self._session,
            progress=progress or Progress(self._setup.steps, self._setup.steps),
        )

    def _grades(self, group: Sequence[Self], tasks: Sequence[RewardInput], in_training: bool) -> list[Graded]:
        return self._setup.grading.grade(tasks, in_training=in_training)

    def _stand_in_ids(self, reply: str) -> list[int]:
        return list(map(len, reply.split())) if self._setup.grading.version == 1 else stand_in_ids(reply)

    def _begin_session(self) -> None:
        """Start the episode's session with its tools. What `reset` returns joins the prompt's last message."""
        code, row = self._setup.code, self._task.row if self._task else {}
        kind = None if None in code.tools else row[KIND]
        self.spec = self._setup.specs.get(kind, self.spec)
        given = {"prompt": self._posed.prompt, **{k: v for k, v in row.items() if kind is None or k != KIND}}
        self._session = Session(uuid.uuid4().hex, self._seed, kind, given if code.class_name else None)
        if code.class_name:
            *earlier, last = self._posed.prompt
            told = self._in_worker("begin", "reset").told or ""
            self._posed = replace(self._posed, prompt=[*earlier, last | {"content": last["content"] + told}])

    def _in_worker(self, method: str, name: str, *arguments: Any) -> Session:
        """Run the worker's `method` on the session. `name` is that of the user's function which it calls."""
        session, is_async = self._session, name in self._setup.code.awaited
        assert session and self._setup.pool
        found = self._setup.pool.start(
            method,
            session,
            *arguments,
            limit_s=watchdog.time_limit(is_slow=is_async),
            is_async=is_async,
            home=session.home,
            key=hash(repr([session.seed, session.given, session.calls, arguments])),
        ).result()
        if isinstance(found, Failure):
            raise RuntimeError(f"{name} {found.reason}" if method == "begin" else f"the tool {name} {found.reason}")
        self._session = found
        return found


def with_tools(spec: EnvSpec, tools: tuple[Tool, ...]) -> EnvSpec:
    """Give the spec of an episode that has only some of the tools."""
    if not spec.adaptation.reply_tool:
        return spec
    adaptation = replace(spec.adaptation, tools=tools)
    return replace(spec, adaptation=adaptation, action_schema=calls_schema(adaptation))


def reply_action(spec: EnvSpec, text: str) -> Action:
    tool = spec.adaptation.reply_tool
    return {"tool_name": tool, "arguments": {TEXT: text}} if tool else {TEXT: text}


def give_answer(observations: Sequence[Observation]) -> Action:
    """The answer column, as an expert."""
    first = observations[0]
    assert isinstance(first, TaskObservation)
    return first.answer or {}
