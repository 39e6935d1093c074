"""The one loop that plays episodes, for every environment and every policy."""

import contextlib
import hashlib
import random
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Protocol

from rewardlab.config import Mode
from rewardlab.envs.contract import Env, EnvSpec, Observation, Schema, Transition
from rewardlab.envs.prompts import Message, chat_messages
from rewardlab.envs.registry import EnvFactory, spec_of
from rewardlab.envs.replies import ReplyReader
from rewardlab.episode import Action, Episode, Step
from rewardlab.errors import RewardLabError, describe
from rewardlab.files import compact_json


@dataclass(frozen=True)
class Turn:
    """A policy's view of one episode when it must reply."""

    spec: EnvSpec
    mode: Mode
    index: int  # the episode's place among those asked for
    seed: int
    observations: Sequence[Observation]
    completions: Sequence[str]  # the earlier replies
    rng: random.Random  # the episode's own, so that its neighbours in a batch cannot change it

    @property
    def menu(self) -> Schema:
        return self.observations[-1].menu or self.spec.action_schema

    @property
    def in_free_text(self) -> bool:
        return self.mode == "turns" and self.spec.text_field is not None and self.observations[-1].menu is None

    @property
    def reply_schema(self) -> Schema:
        if self.in_free_text:
            return {"type": "string", "maxTokens": self.spec.max_text_tokens}
        if self.mode == "turns":
            return self.menu
        return {"type": "array", "items": self.menu, "minItems": 1, "maxItems": self.spec.max_turns}

    def messages(self, *, list_actions: bool) -> list[Message]:
        return chat_messages(self.spec, self.observations, self.completions, self.mode, list_actions)


@dataclass(frozen=True)
class Reply:
    prompt: str
    completion: str
    messages: Sequence[Message] = ()  # from which the prompt was made
    sample: Any = None  # what a model needs to train on this reply; the loop only carries it
    error: str | None = None  # the policy could not answer, so the episode is lost


class Policy(Protocol):
    @property
    def mode(self) -> Mode:
        """Whether a reply holds one action or the whole plan."""

    def reply(self, turns: Sequence[Turn]) -> list[Reply]:
        """Answer the waiting episodes, in order."""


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
    dropped: list[str] = field(default_factory=list)  # plan items that were not played
    error: str | None = None
    over: bool = False
    episode: Episode = field(init=False)

    def turn(self, mode: Mode, after: int | None = None) -> Turn:
        """The policy's view now, or as it was `after` so many steps."""
        completions = [reply.completion for reply in self.replies[:after]]
        observations = self.observations[: len(completions) + 1]
        return Turn(self.env.spec, mode, self.index, self.seed, observations, completions, self.rng)

    def begin(self) -> None:
        self._guarded(lambda: self.observations.append(self.env.reset(self.seed)))

    def answer(self, reply: Reply, reader: ReplyReader, mode: Mode) -> None:
        """Play the action or the plan in `reply`, or the fallback if it holds none."""
        self.replies.append(reply)
        if reply.error is not None:
            self.error, self.over = reply.error, True
            return
        actions: list[Action] = []
        if mode == "turns":
            actions = [] if (action := reader.action(reply.completion)) is None else [action]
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

    def _step(self, action: Action, reply: Reply, parsed_ok: bool) -> None:
        transition = self.env.step(dict(action))
        data, shown = transition.observation.data, self.env.spec.summary_fields
        self.steps.append(
            Step(
                step=len(self.steps),
                prompt=reply.prompt,
                completion=reply.completion,
                action=action,
                parsed_ok=parsed_ok,
                reward=_rounded(transition.reward),
                done=transition.done,
                rule_violations=list(transition.violations),
                observation_summary=data if shown is None else {name: data[name] for name in shown},
                reward_terms={name: _rounded(value) for name, value in transition.terms.items() if value},
            )
        )
        self.transitions.append(transition)
        self.observations.append(transition.observation)

    def finish(self) -> None:
        total = _rounded(sum(step.reward for step in self.steps))
        record: dict[str, Any] = {"cumulative_reward": total}

        def add_result() -> None:
            result = self.env.result()
            identity = compact_json([result.truth, self.observations[0].text])
            record.update(
                scenario=result.scenario,
                difficulty=result.difficulty,
                truth=result.truth,
                outcomes=result.outcomes,
                success=result.success,
                cumulative_reward=total if result.tally is None else _rounded(result.tally),
                task=hashlib.sha256(identity.encode()).hexdigest()[:12],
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


def _rounded(reward: float) -> float:
    """Ten decimals keep every real difference and drop the noise of binary fractions."""
    return round(float(reward), 10)


def first_observation(make_env: EnvFactory, seed: int) -> Observation:
    with contextlib.closing(make_env()) as env:
        return env.reset(seed)


def play(
    make_env: EnvFactory,
    policy: Policy,
    seeds: Sequence[int],
    *,
    draws: Sequence[object] | None = None,
    max_steps: Sequence[int] | None = None,
) -> Iterator[Rollout]:
    """Play one episode for each seed, many side by side, and yield them in order.

    The policy's randomness in an episode comes from its seed and its entry in `draws`: give
    episodes on the same seed different draws. `max_steps` cuts each episode short.
    """
    spec = spec_of(make_env)
    reader = ReplyReader(spec)

    def prepare(index: int) -> Rollout:
        rng = random.Random(f"{seeds[index]}/{draws[index] if draws else 0}")
        limit = min(max_steps[index], spec.max_turns) if max_steps else spec.max_turns
        return Rollout(make_env(), index, seeds[index], rng, limit)

    def answer(rollout: Rollout, reply: Reply) -> None:
        rollout.answer(reply, reader, policy.mode)

    with ThreadPoolExecutor(spec.threads) as pool:
        each: Callable[..., Iterator[None]] = pool.map if spec.threads > 1 else map
        for start in range(0, len(seeds), spec.max_open):
            batch = [prepare(index) for index in range(len(seeds))[start : start + spec.max_open]]
            try:
                list(each(Rollout.begin, batch))
                while waiting := [rollout for rollout in batch if not rollout.over]:
                    list(each(answer, waiting, policy.reply([r.turn(policy.mode) for r in waiting])))
                for rollout in batch:
                    rollout.finish()
            finally:
                for rollout in batch:
                    with contextlib.suppress(Exception):  # the others must be closed too
                        rollout.env.close()
            yield from batch
