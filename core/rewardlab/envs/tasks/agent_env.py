"""One task as an agent's episode. Each of its calls to the model is a turn."""

import contextlib
import uuid
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

from rewardlab import seeds
from rewardlab.chat.calls import TEXT, ChatCall, observation_of
from rewardlab.chat.replies import TOKEN_IDS
from rewardlab.envs.contract import EnvSpec, Observation, Result, Transition
from rewardlab.envs.tasks.agent_code import Returned
from rewardlab.envs.tasks.env import TaskEnv, TaskSetup
from rewardlab.envs.tasks.task_set import Task
from rewardlab.episode import AGENT_REPLY, Action
from rewardlab.errors import RewardLabError
from rewardlab.labels import flag
from rewardlab.rewards.grading import Graded
from rewardlab.rewards.reward import RewardInput
from rewardlab.user_code import watchdog
from rewardlab.user_code.worker import Failure

TRIED_TASKS = 3


class AgentEnv(TaskEnv):
    def __init__(self, setup: TaskSetup, spec: EnvSpec) -> None:
        super().__init__(setup, spec)
        assert setup.agent
        self._agent = setup.agent
        self._key: str | None = None
        self.returned: Returned | None = None

    def begin(self, task: Task | None, seed: int) -> Observation:
        super().begin(task, seed)
        self._key, self.returned = uuid.uuid4().hex, None
        self._actions: list[Action] = []
        if isinstance(first := self._next(), Returned):
            raise RuntimeError(f"the agent {self._agent.name} returned without calling the model")
        return self._seen(first)

    def step(self, action: Action) -> Transition:
        self._actions.append(action)
        said = self._call.answer(action).content
        self._token_ids += action.get(TOKEN_IDS) or self._stand_in_ids(said)
        if isinstance(event := self._next(), ChatCall) and len(self._actions) < self.spec.max_turns:
            return Transition(self._seen(event))
        self.returned = event if isinstance(event, Returned) else Returned("")
        reply = said if self.returned.reply is None else self.returned.reply
        self._completion = [{"role": "assistant", "content": reply}]
        violations = () if isinstance(event, Returned) else ("out_of_turns",)
        seen = Observation("Answered.", {AGENT_REPLY: reply})
        return Transition(seen, grade=self.last_grade(), done=True, violations=violations)

    def result(self) -> Result:
        """Give the result. The rewards' notion of success does not apply to a number that the agent returned."""
        result, success = super().result(), self._setup.success
        is_its_own = self.returned is not None and self.returned.reward is not None
        return replace(result, success=None) if is_its_own and success and success.path != "reward" else result

    def close(self) -> None:
        key, self._key = self._key, None
        if key:
            self._agent.pool.start("end", key, limit_s=watchdog.time_limit(), is_async=True)

    def _grades(self, group: Sequence[Self], tasks: Sequence[RewardInput], in_training: bool) -> list[Graded]:
        numbers = [each.returned.reward if each.returned else None for each in group]
        replied = [task for task, number in zip(tasks, numbers, strict=True) if number is None]
        graded = iter(self._setup.grading.grade(replied, in_training=in_training))
        return [next(graded) if number is None else Graded({self._agent.name: number}) for number in numbers]

    def _seen(self, call: ChatCall) -> Observation:
        self._call = call
        return observation_of(call, self.spec.max_text_tokens)

    def _next(self) -> ChatCall | Returned:
        event = self._agent.pool.start(
            "advance",
            self._key,
            self._posed,
            list(self._actions),
            limit_s=watchdog.time_limit(),
            is_async=True,
            key=hash(repr([self._posed.row, self._actions])),
        ).result()
        if isinstance(event, Failure):
            raise RuntimeError(f"the agent {self._agent.name} {event.reason}")
        return event


def _tried(setup: TaskSetup, spec: EnvSpec, task: Task) -> Returned | None:
    """Run the agent on meaningless replies, and give what it returns. None: it failed on them, or ran out of turns."""
    with contextlib.closing(AgentEnv(setup, spec)) as env:
        env.defers_grade = True
        env.begin(task, seeds.CHECKPOINT.start)
        with contextlib.suppress(RuntimeError):
            while not (last := env.step({TEXT: "0"})).done:
                pass
            return None if last.violations else env.returned
    return None


def try_agent(setup: TaskSetup, spec: EnvSpec, tasks: Sequence[Task]) -> str | None:
    """Refuse an agent that never calls the model, or that nothing grades. Give a caution, if there is one."""
    assert setup.agent
    name, notes = setup.agent.name, setup.agent.pool.notes
    failures = []
    if (key := repr([task.row for task in tasks[:TRIED_TASKS]])) not in notes:
        for task in tasks[:TRIED_TASKS]:
            try:
                notes[key] = _tried(setup, spec, task)
                break
            except RuntimeError as error:
                failures.append(f"On {task.place or 'a task'}, {str(error).rstrip('.')}.")
        else:
            raise RewardLabError(failures[0])
    if (returned := notes[key]) is None:
        return None
    if returned.reward is None and not setup.grading.rewards:
        advice = f"Add {flag('reward', 'exact')} or another, or return a number."
        raise RewardLabError(f"The agent {name} returns a reply, which needs a reward.", advice)
    if returned.reward is not None and setup.grading.rewards:
        return f"The agent {name} returns a number, which is the reward. For the rewards to grade it, return text."
    return None
