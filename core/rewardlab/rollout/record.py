"""One episode while it is played, and the record that it leaves."""

import contextlib
import copy
import hashlib
import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from rewardlab.chat.calls import call_in
from rewardlab.chat.replies import TOKEN_IDS, ReplyReader
from rewardlab.config import Mode
from rewardlab.envs.contract import Env, Grade, GradedTogether, Observation, Transition
from rewardlab.episode import Action, Episode, Step
from rewardlab.errors import RewardLabError, describe
from rewardlab.files import as_json, compact_json
from rewardlab.rollout.policy import Reply, Turn
from rewardlab.user_code import watchdog

MAX_OBSERVATION_CHARACTERS = 1_000_000
NOT_FINITE = "which is not a finite number"


@dataclass
class Rollout:
    """An episode as it is played: the record so far, and what the policy saw and said."""

    env: Env
    index: int
    seed: int
    rng: random.Random
    max_steps: int
    observations: list[Observation] = field(default_factory=list)
    transitions: list[Transition] = field(default_factory=list)
    replies: list[Reply] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    actions: list[Action] = field(default_factory=list)  # those of the steps, and one that broke the environment
    dropped: list[str] = field(default_factory=list)  # plan items that were not played
    error: str | None = None
    over: bool = False
    episode: Episode = field(init=False)

    def turn(self, mode: Mode, after: int | None = None) -> Turn:
        """The policy's view now, or as it was `after` so many steps."""
        completions = [reply.completion for reply in self.replies[:after]]
        observations = self.observations[: len(completions) + 1]
        if call := call_in(observations[-1]):
            return Turn(call.spec(self.env.spec), "turns", self.index, self.seed, observations, completions, self.rng)
        return Turn(self.env.spec, mode, self.index, self.seed, observations, completions, self.rng)

    def begin(self) -> None:
        def reset() -> None:
            with self._watched("reset"):
                self.observations.append(_within_limits(self.env.reset(self.seed)))

        self._guarded(reset)

    def answer(self, reply: Reply, reader: ReplyReader, mode: Mode) -> None:
        """Play the action or the plan in `reply`, or the fallback if it holds none."""
        self.replies.append(reply)
        if reply.error is not None:
            self.error, self.over = reply.error, True
            return
        actions: list[Action] = []
        if mode == "turns":
            action = reader.action(reply.completion, self.observations[-1])
            actions = [] if action is None else [action]
            if reply.token_ids is not None and self.env.spec.adaptation.reads_token_ids:
                actions = [action | {TOKEN_IDS: list(reply.token_ids)} for action in actions]
        elif plan := reader.plan(reply.completion):
            actions, self.dropped = plan.actions, plan.dropped

        def play_actions() -> None:
            for index, action in enumerate(actions or [self.env.spec.fallback_action]):
                self._step(action, reply if index == 0 else Reply("", ""), parsed_ok=bool(actions))
                self.over = self.steps[-1].done or len(self.steps) >= self.max_steps
                if self.over:
                    break

        self._guarded(play_actions)
        self.over |= mode == "plan"

    def _guarded(self, work: Callable[[], None]) -> None:
        """A broken environment costs this episode and no other."""
        try:
            work()
        except RewardLabError:
            raise
        except Exception as error:
            self.error, self.over = describe(error), True

    def _watched(self, what: str) -> contextlib.AbstractContextManager[None]:
        return watchdog.watched(f"{what} of seed {self.seed}", watchdog.limit_for(self.env.spec))

    def _step(self, action: Action, reply: Reply, parsed_ok: bool) -> None:
        self.actions.append(action)
        with self._watched(f"step {len(self.actions)} ({str(action)[:100]})"):
            transition = self.env.step(copy.deepcopy(action))
        _within_limits(transition.observation)
        data, shown = transition.observation.data, self.env.spec.summary_fields
        self.steps.append(
            Step(
                step=len(self.steps),
                prompt=reply.prompt,
                completion=reply.completion,
                action=action,
                parsed_ok=parsed_ok,
                **_rewards_of(transition),
                done=bool(transition.done),
                rule_violations=list(transition.violations),
                observation_summary=as_json(data if shown is None else {name: data[name] for name in shown}),
                cut=reply.truncated,
            )
        )
        self.transitions.append(transition)
        self.observations.append(transition.observation)

    @property
    def awaits_grade(self) -> bool:
        is_deferred = isinstance(self.env, GradedTogether) and self.env.defers_grade
        return is_deferred and self.error is None and bool(self.steps) and self.steps[-1].done

    def add_grade(self, grade: Grade) -> None:
        """Complete the last step. If its grade failed, the step is lost as if the environment had raised."""
        step, transition = self.steps.pop(), self.transitions.pop()

        def add() -> None:
            if isinstance(grade, Exception):
                raise grade
            graded = replace(transition, grade=grade)
            self.steps.append(step.model_copy(update=_rewards_of(graded)))
            self.transitions.append(graded)

        self._guarded(add)
        del self.observations[len(self.steps) + 1 :]

    def finish(self) -> None:
        total = _rounded(sum(step.reward for step in self.steps))
        record: dict[str, Any] = {"cumulative_reward": total}

        def add_result() -> None:
            with self._watched("result"):
                result = self.env.result()
            if result.tally is not None and not math.isfinite(result.tally):
                raise ValueError(f"the tally is {result.tally}, {NOT_FINITE}")
            truth = as_json(result.truth)
            identity = compact_json([truth, self.observations[0].text])
            record.update(
                scenario=None if result.scenario is None else str(result.scenario),
                difficulty=None if result.difficulty is None else str(result.difficulty),
                truth=truth,
                outcomes=as_json(result.outcomes),
                success=None if result.success is None else bool(result.success),
                cumulative_reward=total if result.tally is None else _rounded(result.tally),
                task=hashlib.sha256(identity.encode()).hexdigest()[:12] if result.task is None else str(result.task),
                task_declared=result.task is not None,
                unscored=bool(result.unscored) and self.error is None,
            )

        if self.observations:
            self._guarded(add_result)
        self.episode = Episode(
            seed=self.seed,
            env=self.env.spec.id,
            total_reward=total,
            terminal_reward=_rounded(sum(sum(each.grade.values()) for each in self.transitions)),
            steps=self.steps,
            error=self.error,
            **record,
        )
        if self.episode.is_unearned:
            denied = {"won_by_fallback": True, "success": None if self.episode.success is None else False}
            self.episode = self.episode.model_copy(update=denied)


def _rewards_of(transition: Transition) -> dict[str, Any]:
    """Give the fields of a `Step`."""
    for name, value in transition.terms.items():
        if not math.isfinite(value):
            raise ValueError(f"the reward term {name!r} is {value}, {NOT_FINITE}")
    terms = {name: _rounded(value) for name, value in transition.terms.items() if value}
    return {"reward": _rounded(transition.reward), "reward_terms": terms}


def _within_limits(observation: Observation) -> Observation:
    texts = (value for value in (observation.text, *observation.data.values()) if isinstance(value, str))
    if (longest := max(map(len, texts), default=0)) > MAX_OBSERVATION_CHARACTERS:
        raise RewardLabError(f"An observation has {longest:,} characters; the limit is {MAX_OBSERVATION_CHARACTERS:,}.")
    return observation


def _rounded(reward: float) -> float:
    """Ten decimals keep every real difference and drop the noise of binary fractions."""
    return round(float(reward), 10)
