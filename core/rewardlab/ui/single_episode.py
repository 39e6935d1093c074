"""Single episodes for people to look at: played by hand, or by a trained run."""

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

from rewardlab.chat.schemas.fitting import Validator, conform
from rewardlab.chat.schemas.parts import branches
from rewardlab.chat.schemas.plain import plain
from rewardlab.checks.verification import trained_learner
from rewardlab.config import TaskConfig
from rewardlab.envs.contract import EnvSpec, Observation, Schema
from rewardlab.envs.registry import EnvFactory, env_for, spec_of
from rewardlab.envs.tasks.origin import local_file
from rewardlab.episode import Action, Episode, iter_episodes
from rewardlab.errors import RewardLabError
from rewardlab.model.source import trained_model
from rewardlab.rollout.loop import first_observation, play
from rewardlab.rollout.policies.scripted import expert_policy, play_scripts, random_policy
from rewardlab.seeds import MAX_SEED
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder
from rewardlab.store.run_tasks import env_of
from rewardlab.words import name_places, ungrouped
from rewardlab.workers.apart import call_apart
from rewardlab.workers.trust import untrusted_code, was_started_here

TIME_LIMIT_S = 600
_TYPES = {
    "number": "a number, with a point for its decimals, such as 125.3",
    "integer": "a whole number",
    "boolean": "true or false",
    "array": "a list, such as [1, 2]",
    "object": 'JSON, such as {"name": 1}',
}
_BOUNDS = {"minimum": "at least", "maximum": "at most", "exclusiveMinimum": "over", "exclusiveMaximum": "under"}


def parse_seed(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,16}", digits := ungrouped(text.strip()) or "0") or int(digits) > MAX_SEED:
        raise RewardLabError(f"The seed is one whole number, such as 7 or 1,000,006, but got {text[:40]!r}.")
    return int(digits)


def play_by_hand(make_env: EnvFactory, seed: int, actions: Sequence[Action]) -> tuple[Episode | None, Observation]:
    """The episode so far, and what the player sees now. Nothing is kept between calls."""
    if not actions:
        return None, first_observation(make_env, seed)
    (rollout,) = play_scripts(make_env, [seed], [actions])
    if rollout.error:
        raise RewardLabError(f"The environment failed: {rollout.error}")
    return rollout.episode, rollout.observations[-1]


def example_plan(make_env: EnvFactory, seed: int) -> list[Action]:
    """The expert's actions, or random ones."""
    spec = spec_of(make_env)
    (rollout,) = play(make_env, expert_policy(spec) if spec.expert else random_policy(), [seed])
    return rollout.actions


def action_kinds(spec: EnvSpec) -> list[Schema]:
    whole = plain(spec.action_schema)
    return branches(whole) or [whole]


def _in_words(fault: Any) -> str:
    given, wanted = str(fault.instance)[:60], fault.validator_value
    if fault.validator == "type" and isinstance(wanted, str) and wanted in _TYPES:
        return f"should be {_TYPES[wanted]}, but is {given}"
    if fault.validator in _BOUNDS:
        return f"should be {_BOUNDS[fault.validator]} {wanted}, but is {given}"
    if fault.validator == "enum":
        return f"should be one of {name_places(list(map(str, wanted)))}, but is {given}"
    return f"is wrong: {fault.message[:200]}"


def refuse_action(spec: EnvSpec, action: Any) -> RewardLabError:
    """Why an action does not fit the kind of action that it is nearest to."""
    faults = [list(Validator(kind).iter_errors(conform(action, kind))) for kind in action_kinds(spec)]
    nearest = min(faults, key=lambda found: (sum(fault.validator == "const" for fault in found), len(found)))
    field, reason = None, "does not fit the environment's schema"
    for fault in nearest[:1]:
        field, reason = ".".join(map(str, fault.path)), _in_words(fault)
        if fault.validator == "required":
            missing = next(name for name in fault.validator_value if name not in fault.instance)
            field, reason = f"{field}.{missing}".lstrip("."), "needs a value"
    return RewardLabError(f"The field {field} {reason}." if field else f"That action {reason}.")


def recorded_episode(folder: RunFolder, seed: int, options: Mapping[str, str]) -> Episode:
    """Find the stored episode on a seed, for a run that came without its weights."""
    final, lacking = folder.record().seed_range("final"), f"{folder.name} was saved without its weights"
    if options:
        raise RewardLabError(f"{lacking}, so it cannot play with other options. Clear them to see what it played.")
    for episode in iter_episodes(folder / names.EVALUATIONS["post"]):
        if episode.seed == seed:
            return episode
    seeds = f"{final.start:,} to {final.stop - 1:,}"
    raise RewardLabError(f"{lacking}, so it can only show what it played. Type a seed from {seeds}.")


def env_of_run(folder: RunFolder, settings: Mapping[str, Any]) -> EnvFactory:
    """Give a run's environment. Its own copy holds only the tasks that it played, so their file is preferred."""
    files = [settings[name] for name in ("tasks", "eval_tasks") if settings.get(name)]
    if was_started_here(folder) and all(map(local_file, files)):
        return env_for(TaskConfig.parse({name: settings[name] for name in TaskConfig.model_fields if name in settings}))
    return env_of(folder, settings)


def _play_as_evaluated(folder: RunFolder, settings: Mapping[str, Any], seed: int) -> Episode:
    learner = trained_learner(folder, settings, env_of_run(folder, settings))
    (episode,) = learner.evaluate([seed], folder.record().temperature_of("post"))
    return episode.without_credentials()


def play_with_run(folder: RunFolder, seed: int, named_env: str, options: Mapping[str, str]) -> Episode:
    """Have the run's model play one seed. `options` go on top of the run's own."""
    trained_model(folder)
    config = folder.config_with_secrets()
    if foreign := untrusted_code(folder, [named_env]):
        raise RewardLabError(f"This run uses outside code. If you trust it, enter {foreign[0]} as the environment.")
    settings = config | {"options": {**config.get("options", {}), **options}}
    return call_apart(functools.partial(_play_as_evaluated, folder, settings, seed), TIME_LIMIT_S)
