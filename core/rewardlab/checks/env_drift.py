"""Before and after must be measured by the same environment."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from rewardlab.checks.replay import differ_by_chance, replay_difference
from rewardlab.envs.contract import EnvSpec
from rewardlab.envs.registry import EnvFactory, spec_of
from rewardlab.errors import RewardLabError
from rewardlab.rollout.policies.scripted import replay_all
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder
from rewardlab.store.logs import whole_episodes
from rewardlab.store.run_tasks import changed_file

REPLAYED, REPLAYED_IF_SLOW = 200, 8  # of each player's episodes
REPLAYED_IF_COSTLY, REPLAYED_AT_THE_END = 32, 1  # a run's workers keep the code that it began with


def fingerprint(spec: EnvSpec) -> str:
    """Hash what shapes a model's play, and would not show in a replay of its actions."""
    parts = [spec.instructions, spec.action_schema, spec.fallback_action, spec.max_turns, spec.max_text_tokens]
    text = json.dumps([*parts, spec.needs_history], sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _changed(how: str) -> RewardLabError:
    return RewardLabError(
        f"The environment has changed since this run began ({how}), so before and after would not be measured "
        "alike. Put it back and resume, or start a new run."
    )


def require_no_env_drift(folder: RunFolder, make_env: EnvFactory, *, is_under_way: bool = False) -> None:
    """Refuse an environment in which the episodes on record would not score the same. Fixing a crash is no drift."""
    spec, record = spec_of(make_env), folder.record()
    if spec.id != record.env_id:
        raise RewardLabError(f"This run began on {record.env_id}, but the environment is now {spec.id}.")
    if record.env_fingerprint not in (None, fingerprint(spec)):
        raise _changed("its instructions, actions or limits differ")
    if not (spec.is_repeatable and record.env_seeded):
        return
    count = REPLAYED_IF_SLOW if spec.is_slow else REPLAYED
    if spec.adaptation.costly_rewards:
        count = REPLAYED_AT_THE_END if is_under_way else REPLAYED_IF_COSTLY
    for name in (*names.EVALUATIONS.values(), names.COLLECTED_EPISODES):
        recorded = whole_episodes(folder / name)
        episodes = [each for each in recorded if each.error is None][:count]
        differing = [
            (episode, difference)
            for episode, again in zip(episodes, replay_all(make_env, episodes), strict=True)
            if again.error is None and (difference := replay_difference(episode, again, spec, record.rules))
        ]
        if not differing:
            continue
        # Of one episode that is tried and differs, nothing says that such differences are common.
        if differ_by_chance(make_env, [episode for episode, _ in differing], max(len(episodes), REPLAYED_IF_COSTLY)):
            return
        raise _changed(f"{name}, seed {differing[0][0].seed}: {differing[0][1]}")


def require_unchanged(folder: RunFolder, make_env: EnvFactory, config: Mapping[str, Any] | None = None) -> None:
    """Refuse tasks or an environment other than those with which the run began. `config` replaces the record's."""
    if change := changed_file(folder, config):
        raise RewardLabError(f"Cannot resume: {change}. Put it back, or move it away to use the run's own copy.")
    require_no_env_drift(folder, make_env)
