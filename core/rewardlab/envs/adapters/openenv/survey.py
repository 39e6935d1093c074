"""Working out the spec of an OpenEnv environment: from its schemas, the options, and a little random play."""

import contextlib
import dataclasses
import functools
import random
from collections.abc import Callable, Mapping
from typing import Any

from rewardlab.envs.adapters.openenv import actions
from rewardlab.envs.adapters.openenv.adapter import OpenEnvAdapter, Setup
from rewardlab.envs.adapters.openenv.source import Description, Source
from rewardlab.envs.adapters.options import TEXT_TRAINING, Condition, OpenEnvOptions, listed, prefixed, typed
from rewardlab.envs.contract import Env, EnvSpec, Schema
from rewardlab.envs.probing import SeedProbe, probe_seeds, random_episode
from rewardlab.envs.schema import sample_value
from rewardlab.errors import RewardLabError, describe, unknown

# Under this key of its action schema, a server may suggest options. `rewardlab serve` does.
SUGGESTED_OPTIONS = "x-rewardlab-options"
QUICK_TURN_S = 0.01
LONG_EPISODE_CHARACTERS = 1000
EXPLORING_S = 40
SIDE_BY_SIDE = 32


def own_options(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if not name.startswith(("reset.", "choices."))}


def survey(source: Source, given: Mapping[str, Any]) -> Callable[[], Env]:
    about = source.description
    suggested, _ = OpenEnvOptions.split(about.action.get(SUGGESTED_OPTIONS, {}))
    options = OpenEnvOptions.parse(suggested.model_dump() | own_options(given))
    reset_arguments = {name: typed(value) for name, value in prefixed(given, "reset.").items()}
    success = Condition.parse(options.success) if options.success else None
    schema = actions.plain_schema(about.action)
    if calls_tools := actions.calls_tools(schema):
        schema = actions.tool_schema(_tools(source, reset_arguments))
    _check_fields(about, [*listed(options.fields or ""), *([success.path] if success else [])])

    setup = Setup(source, options, reset_arguments, success, calls_tools)
    draft = _draft(about, actions.with_choices(schema, prefixed(given, "choices.")), options)
    make_draft = functools.partial(OpenEnvAdapter, setup, dataclasses.replace(draft, seeded=False))
    probe = probe_seeds(make_draft)
    sessions = options.sessions or source.capacity({"seed": 0, **reset_arguments})
    if sessions == 1 and not (options.sessions or source.remote) and _keeps_episodes_apart(make_draft, probe):
        sessions = SIDE_BY_SIDE
    spec = dataclasses.replace(
        draft,
        seeded=probe.repeats,
        remote=source.remote,
        max_open=sessions,
        threads=sessions if source.remote else 1,
        training_defaults=_training_defaults(draft, probe, sessions),
    )
    return functools.partial(OpenEnvAdapter, setup, spec)


def _draft(about: Description, schema: Schema, options: OpenEnvOptions) -> EnvSpec:
    text = actions.text_field(schema)
    summary = "" if about.summary == f"{about.name} environment" else about.summary  # OpenEnv's default says nothing
    told = [summary or f"You are playing {about.name}. Earn the highest reward.", *actions.described_actions(schema)]
    return EnvSpec(
        id=f"{about.name}-v{about.version}" if about.version else about.name,
        instructions=options.instructions or "\n".join(told),
        action_schema=schema,
        fallback_action={text: ""} if text else sample_value(schema, random.Random(0)),
        max_turns=options.max_turns,
        needs_history=options.history,
        text_field=text,
        max_text_tokens=options.max_tokens,
    )


def _tools(source: Source, reset_arguments: dict[str, Any]) -> list[dict[str, Any]]:
    try:
        session, _ = source.begin({"seed": 0, **reset_arguments})
        with contextlib.closing(session):
            return list(session.step({"type": "list_tools"}).observation.get("tools", []))
    except RewardLabError:
        raise
    except Exception as error:
        raise RewardLabError(f"The action has no fields, and listing MCP tools failed ({describe(error)}).") from error


def _check_fields(about: Description, paths: list[str]) -> None:
    """A misspelt field would otherwise read as empty, and every episode as a failure."""
    known = list(about.observation.get("properties", ()))
    for path in paths:
        if set(known) - {"done", "reward", "metadata"} and path.partition(".")[0] not in known:
            raise unknown("observation field", path, known)


def _keeps_episodes_apart(make_env: Callable[[], Env], probe: SeedProbe) -> bool:
    """Most classes that do not declare concurrent sessions bear them well. Taking turns shows whether this one does."""
    if not probe.repeats or probe.seconds_per_turn > QUICK_TURN_S:
        return False
    try:
        alone = [list(random_episode(make_env, seed, seed, turns=20)) for seed in range(8)]
        running = [random_episode(make_env, seed, seed, turns=20) for seed in range(8)]
        rounds = [[next(episode, None) for episode in running] for _ in range(22)]
    except Exception:
        return False
    return alone == [list(filter(None, events)) for events in zip(*rounds, strict=True)]


def _training_defaults(spec: EnvSpec, probe: SeedProbe, sessions: int) -> dict[str, Any]:
    """Sized so that GRPO begins within minutes."""
    episode_s = probe.seconds_per_turn * spec.max_turns
    explored = next((count for count in (5000, 1000, 200, 50) if count * episode_s < EXPLORING_S), 10)
    defaults: dict[str, Any] = {"explore_episodes": explored, "warm_start_updates": 40, "eval_episodes": 100}
    if spec.text_field:
        defaults |= TEXT_TRAINING
    if long := probe.characters_per_episode > LONG_EPISODE_CHARACTERS:
        defaults |= {"warm_start_updates": 20, "steps": 30}
    if long or sessions < 8:
        defaults |= {"eval_episodes": 40, "checkpoint_episodes": 16, "tasks_per_step": 4, "group_size": 4}
    return defaults
