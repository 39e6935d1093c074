"""Policies that need no model. They read no prompt, so their records hold the observation instead."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from rewardlab.config import Mode
from rewardlab.envs.contract import EnvSpec
from rewardlab.envs.registry import EnvFactory
from rewardlab.envs.schema import sample_value
from rewardlab.episode import Action, Episode
from rewardlab.errors import RewardLabError
from rewardlab.files import compact_json
from rewardlab.rollout import Reply, Rollout, Turn, play


@dataclass(frozen=True)
class ScriptedPolicy:
    """`choose` returns an action, or in plan mode a list of them."""

    choose: Callable[[Turn], Any]
    mode: Mode = "turns"

    def reply(self, turns: Sequence[Turn]) -> list[Reply]:
        return [Reply(turn.observations[-1].text, compact_json(self.choose(turn))) for turn in turns]


def _random_plan(turn: Turn) -> list[Action]:
    plan: list[Action] = []
    while len(plan) < turn.spec.max_turns and not (plan and turn.spec.is_final(plan[-1])):
        plan.append(sample_value(turn.menu, turn.rng))
    return plan


def random_policy(mode: Mode = "turns") -> ScriptedPolicy:
    if mode == "plan":
        return ScriptedPolicy(_random_plan, mode)
    return ScriptedPolicy(lambda turn: sample_value(turn.menu, turn.rng))


def expert_policy(spec: EnvSpec) -> ScriptedPolicy:
    """An expert reads each observation, so it plays turn by turn in either mode."""
    if (expert := spec.expert) is None:
        raise RewardLabError(f"The environment {spec.id} has no expert.")
    return ScriptedPolicy(lambda turn: expert(turn.observations))


def replay(make_env: EnvFactory, episode: Episode) -> Rollout:
    """Play a record's actions again from its seed."""
    actions = [step.action for step in episode.steps]
    policy = ScriptedPolicy(lambda turn: actions[len(turn.completions)] if actions else None)
    rollouts: Iterator[Rollout] = play(make_env, policy, [episode.seed], max_steps=max(len(actions), 1))
    return next(rollouts)
