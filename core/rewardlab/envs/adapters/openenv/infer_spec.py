"""Working out the spec of an OpenEnv environment: from its schemas, the options, and a little random play."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

from rewardlab.chat.tool_actions import calls_schema, described_tool
from rewardlab.envs.adapters.openenv import actions, hidden_state
from rewardlab.envs.adapters.openenv.adapter import OpenEnvAdapter, OpenEnvSetup
from rewardlab.envs.adapters.openenv.conventions import Sightings, look_around
from rewardlab.envs.adapters.openenv.source import Description, OpenEnvSource
from rewardlab.envs.adapters.openenv.task_cycle import cycle_length
from rewardlab.envs.adapters.options import Condition, OpenEnvOptions, listed, prefixed, typed
from rewardlab.envs.contract import Adaptation, Env, EnvSpec, Tool
from rewardlab.envs.probing import SeedProbe, probe_seeds, random_episode
from rewardlab.errors import RewardLabError, describe, unknown
from rewardlab.labels import option

# Under this key of its action schema, a server may suggest options. `rewardlab serve` does.
SUGGESTED_OPTIONS = "x-rewardlab-options"
QUICK_TURN_S = 0.01
SIDE_BY_SIDE = 32


def own_options(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if not name.startswith(("reset.", "choices."))}


def infer_spec(source: OpenEnvSource, given: Mapping[str, Any]) -> Callable[[], Env]:
    suggested, _ = OpenEnvOptions.split(source.description.action.get(SUGGESTED_OPTIONS, {}))
    options = OpenEnvOptions.parse(suggested.model_dump() | own_options(given))
    setup = OpenEnvSetup(source, options, {name: typed(value) for name, value in prefixed(given, "reset.").items()})
    if dropped := next(filter(source.drops, setup.reset_arguments), None):
        raise RewardLabError(f"The option reset.{dropped} would do nothing: this environment's reset does not take it.")
    success = Condition.parse(options.success) if options.success else None
    draft = _draft(setup, prefixed(given, "choices."))
    cycle, reaches_all = (options.deck, True) if options.deck else _or_else(lambda: cycle_length(setup), (1, True))
    setup = dataclasses.replace(setup, cycle=cycle)
    make_draft = functools.partial(OpenEnvAdapter, setup, draft)
    seen, probe = look_around(setup, make_draft), probe_seeds(make_draft)
    for path in listed(options.fields or ""):
        _require_field(source.description, path, seen)
    success = _success(source.description, success, seen)
    secret = _secret(setup, draft, probe) if options.seeded is None and probe.repeats else None

    remarks, cautions = [], []
    if cycle > 1:
        remarks.append(f"It gives a new task at each reset, so each seed stands for one of {cycle:,}.")
    if success and not options.success:
        remarks.append(f"Success is read from {success.path}.")
    if seen.menu:
        remarks.append(f"A turn's actions are limited to those in {seen.menu}.")
    if not reaches_all:
        cautions.append(f"Only its first {cycle:,} tasks are played; {option('deck=COUNT')} reaches more, more slowly.")
    if secret:
        cautions.append(f"The seed does not fix {secret}. If that decides nothing, add {option('seeded=yes')}.")
    if source.remote and setup.reset_arguments and probe.repeats and _resets_alike(setup):
        cautions.append(
            "The reset options change nothing that can be seen. A server drops those that its reset does not take."
        )
    sessions = options.sessions or source.capacity({"seed": 0, **setup.reset_arguments})
    if sessions == 1 and not (options.sessions or source.remote) and _keeps_episodes_apart(make_draft, probe):
        sessions = SIDE_BY_SIDE
    spec = dataclasses.replace(
        draft,
        seeded=(probe.repeats and not secret) if options.seeded is None else options.seeded,
        remote=source.remote,
        max_open=sessions,
        threads=sessions if source.remote else 1,
        adaptation=dataclasses.replace(draft.adaptation, remarks=tuple(remarks), cautions=tuple(cautions)),
    )
    return functools.partial(OpenEnvAdapter, dataclasses.replace(setup, success=success), spec)


def _or_else(find: Callable[[], Any], default: Any) -> Any:
    """Give what `find` returns, or the default if the environment breaks, which is for `check` to report."""
    try:
        return find()
    except RewardLabError:
        raise
    except Exception:
        return default


def _draft(setup: OpenEnvSetup, choices: Mapping[str, Any]) -> EnvSpec:
    about, options = setup.source.description, setup.options
    schema, adaptation = actions.action_schema(about.action), Adaptation()
    if actions.calls_tools(schema):
        adaptation = Adaptation(_tools(setup))
        schema = calls_schema(adaptation)
    schema = actions.with_choices(schema, choices)
    text = actions.text_field(schema)
    summary = "" if about.summary == f"{about.name} environment" else about.summary  # OpenEnv's default says nothing
    told = [summary or f"You are playing {about.name}. Earn the highest reward.", *actions.described_actions(schema)]
    return EnvSpec(
        id=f"{about.name}-v{about.version}" if about.version else about.name,
        instructions=options.instructions or "\n".join(told),
        action_schema=schema,
        fallback_action={text: ""} if text else {},
        max_turns=options.max_turns,
        needs_history=options.history,
        seeded=False,
        text_field=text,
        max_text_tokens=options.max_tokens,
        adaptation=dataclasses.replace(adaptation, has_stock_instructions=not (summary or options.instructions)),
    )


def _tools(setup: OpenEnvSetup) -> tuple[Tool, ...]:
    try:
        session, _ = setup.begin(0)
        with contextlib.closing(session):
            tools = session.step({"type": "list_tools"}).observation.get("tools", [])
    except RewardLabError:
        raise
    except Exception as error:
        raise RewardLabError(f"The action has no fields, and listing MCP tools failed ({describe(error)}).") from error
    if not tools:
        raise RewardLabError("The environment's action has no fields, and it lists no MCP tools.")
    return tuple(described_tool(tool["name"], tool.get("description"), tool["input_schema"]) for tool in tools)


def _require_field(about: Description, path: str, seen: Sightings) -> None:
    """Refuse an unknown field. A misspelt one would read as empty, and every episode as a failure."""
    known, first = list(about.observation.get("properties", ())), path.partition(".")[0]
    is_seen = seen.has(path if first == "state" else first)
    if set(known) - {"done", "reward", "metadata"} and first not in known and not is_seen:
        raise unknown("observation field", path, known)


def _success(about: Description, given: Condition | None, seen: Sightings) -> Condition | None:
    if given is None:
        return Condition.parse(path) if (path := seen.success_field()) else None
    if not seen.has(given.path) and seen.has(f"state.{given.path}"):
        return dataclasses.replace(given, path=f"state.{given.path}")
    _require_field(about, given.path, seen)
    return given


def _secret(setup: OpenEnvSetup, draft: EnvSpec, probe: SeedProbe) -> str | None:
    """Name hidden state that the seed does not fix. Where a server or a closure hides it, only a lucky hit shows it."""
    if name := _or_else(lambda: hidden_state.unseeded_value(setup), None):
        return f"its {name}"
    if probe.rewards_differ or draft.text_field or draft.adaptation.tools or setup.cycle > 1:
        return None
    make_env = functools.partial(OpenEnvAdapter, setup, draft)
    is_luck = _or_else(lambda: hidden_state.rare_reward_is_luck(setup, draft, make_env), False)
    return "a rare reward" if is_luck else None


def _resets_alike(setup: OpenEnvSetup) -> bool:
    def start(each: OpenEnvSetup, seed: int) -> Any:
        session, first = each.begin(seed)
        with contextlib.closing(session):
            return each.shown(first), hidden_state.plain_values(session.insides())

    without = dataclasses.replace(setup, reset_arguments={})
    return bool(_or_else(lambda: all(start(setup, seed) == start(without, seed) for seed in range(4)), False))


def _keeps_episodes_apart(make_env: Callable[[], Env], probe: SeedProbe) -> bool:
    """Whether interleaved episodes play as they do alone. Most classes do, without declaring concurrent sessions."""
    if not probe.repeats or probe.seconds_per_turn > QUICK_TURN_S:
        return False
    try:
        alone = [list(random_episode(make_env, seed, seed, turns=20)) for seed in range(8)]
        running = [random_episode(make_env, seed, seed, turns=20) for seed in range(8)]
        rounds = [[next(episode, None) for episode in running] for _ in range(22)]
    except Exception:
        return False
    return alone == [list(filter(None, events)) for events in zip(*rounds, strict=True)]
