"""Policies that need no model. They read no prompt, so their records hold the observation instead."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from rewardlab.chat.calls import TEXT
from rewardlab.chat.replies import TOKEN_IDS
from rewardlab.chat.schemas.values import sample_value
from rewardlab.config import Mode
from rewardlab.envs.contract import EnvSpec, Figure
from rewardlab.envs.registry import EnvFactory
from rewardlab.episode import Action, Episode
from rewardlab.errors import RewardLabError
from rewardlab.files import as_json, compact_json
from rewardlab.rollout.loop import play
from rewardlab.rollout.policy import Reply, Turn
from rewardlab.rollout.record import Rollout


@dataclass(frozen=True)
class ScriptedPolicy:
    """`choose` returns an action, or in plan mode a list of them."""

    choose: Callable[[Turn], Any]
    mode: Mode = "turns"

    def reply(self, turns: Sequence[Turn]) -> list[Reply]:
        return [_saying(turn, self.choose(turn)) for turn in turns]


def _saying(turn: Turn, chosen: Any) -> Reply:
    """Write a choice as a model would, so that a warm start shows the history as the model will meet it."""
    reads_ids = turn.spec.adaptation.reads_token_ids or turn.call
    ids = chosen.get(TOKEN_IDS) if reads_ids and isinstance(chosen, dict) else None
    if not chosen:
        text = ""
    elif turn.call and "tool_name" not in chosen:
        text = str(chosen.get(TEXT, ""))
    else:
        text = str(chosen.get(turn.spec.text_field, "")) if turn.in_free_text else compact_json(as_json(chosen))
    return Reply(turn.observations[-1].text, text, token_ids=ids)


def _random_plan(turn: Turn) -> list[Action]:
    plan: list[Action] = []
    while len(plan) < turn.spec.max_turns and not (plan and turn.spec.is_final(plan[-1])):
        plan.append(sample_value(turn.menu, turn.rng))
    return plan


def _random_action(turn: Turn) -> Action:
    """An agent that asks for JSON gets JSON, since it would raise on anything else."""
    if turn.call and (schema := turn.spec.adaptation.reply_schema):
        return {TEXT: compact_json(sample_value(schema, turn.rng))}
    action: Action = sample_value(turn.menu, turn.rng)
    return action


def random_policy(mode: Mode = "turns") -> ScriptedPolicy:
    if mode == "plan":
        return ScriptedPolicy(_random_plan, mode)
    return ScriptedPolicy(_random_action)


def expert_policy(spec: EnvSpec) -> ScriptedPolicy:
    """An expert reads each observation, so it plays turn by turn in either mode."""
    if (expert := spec.expert) is None:
        raise RewardLabError(f"The environment {spec.id} has no expert.")
    return ScriptedPolicy(lambda turn: expert(turn.observations))


def play_scripts(make_env: EnvFactory, seeds: Sequence[int], scripts: Sequence[Sequence[Action]]) -> Iterator[Rollout]:
    """Play each list of actions on its seed, whatever it observes."""

    def next_action(turn: Turn) -> Action | None:
        script = scripts[turn.index]
        return script[len(turn.completions)] if script else None

    return play(make_env, ScriptedPolicy(next_action), seeds, max_steps=[max(len(script), 1) for script in scripts])


def replay_all(make_env: EnvFactory, episodes: Sequence[Episode]) -> Iterator[Rollout]:
    scripts = [[step.action for step in episode.steps] for episode in episodes]
    return play_scripts(make_env, [episode.seed for episode in episodes], scripts)


def picture_after(make_env: EnvFactory, seed: int, actions: Sequence[Action]) -> list[Figure]:
    with contextlib.closing(make_env()) as env:
        env.reset(seed)
        for action in actions:
            env.step(dict(action))
        return env.picture()
