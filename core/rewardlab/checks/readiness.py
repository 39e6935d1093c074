"""What would stop an environment from training, or weaken the evidence, and how to fix it."""

import statistics
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

import jsonschema

from rewardlab.chat.schemas.plain import plain
from rewardlab.checks.first_prompt import FirstTry, first_try
from rewardlab.checks.probes import Finding
from rewardlab.envs.adapters.openenv.adapter import CUT_OBSERVATIONS, NULL_REWARDS
from rewardlab.envs.contract import EnvSpec, Schema
from rewardlab.envs.probing import probe_seeds
from rewardlab.envs.registry import EnvFactory, spec_of
from rewardlab.episode import Episode
from rewardlab.errors import RewardLabError, describe
from rewardlab.labels import flag, option
from rewardlab.rollout.loop import play
from rewardlab.rollout.policies.scripted import random_policy
from rewardlab.rollout.record import NOT_FINITE, Rollout
from rewardlab.words import duration

MOST_EPISODES, BUDGET_S = 256, 5.0
COSTLY_EPISODES = 16  # where each calls a reward that may be paid for
LONG_PROMPT_CHARACTERS = 4000
SLOW_TURN_S = 0.2
SEVERITIES = ("error", "warning", "info")


def check_environment(make_env: EnvFactory, model: str | None = None, thinking: int | None = None) -> dict[str, Any]:
    """An error stops training, a warning weakens the evidence or the learning, and info is for knowing.

    `model` is tried too: a name, or empty for the default.
    """
    spec, rollouts, tried = spec_of(make_env), [], FirstTry("")
    findings = list(_spec_findings(spec))
    if _is_sound(findings):
        rollouts = _random_play(make_env, spec)
        played = [rollout for rollout in rollouts if rollout.error is None]
        findings += _error_findings(rollouts)
        if played:
            findings += _seed_and_speed_findings(make_env, spec)
            findings += _reward_findings([rollout.episode for rollout in played], spec)
            findings += _length_findings(played, spec)
        if begun := next((rollout for rollout in rollouts if rollout.observations), None):
            tried = first_try(make_env, begun.turn("turns", after=0), model if _is_sound(findings) else None, thinking)
    found = spec.adaptation
    findings += tried.findings
    if found.untrainable:
        findings.append(Finding("tasks", found.untrainable))
    findings += (Finding("setup", caution, "warning") for caution in found.cautions)
    findings += (Finding("setup", remark, "info") for remark in found.remarks)
    findings.sort(key=lambda finding: SEVERITIES.index(finding.severity))
    head = {"env": spec.id, "ok": _is_sound(findings), "episodes": len(rollouts)}
    return head | {"findings": list(map(asdict, findings)), "prompt": tried.prompt, "model": tried.model}


def _is_sound(findings: Sequence[Finding]) -> bool:
    return not any(finding.severity == "error" for finding in findings)


def _random_play(make_env: EnvFactory, spec: EnvSpec) -> list[Rollout]:
    deadline, at_once = time.monotonic() + BUDGET_S, min(spec.max_open, 8)
    rollouts: list[Rollout] = []
    most = COSTLY_EPISODES if spec.adaptation.costly_rewards else MOST_EPISODES
    while len(rollouts) < 2 or (len(rollouts) < most and time.monotonic() < deadline):
        rollouts += play(make_env, random_policy(), range(len(rollouts), len(rollouts) + at_once))
    return rollouts


def _loose_fields(schema: Schema, name: str = "") -> Iterator[str]:
    for alternative in schema.get("anyOf", ()):
        yield from _loose_fields(alternative, name)
    for field, inner in schema.get("properties", {}).items():
        yield from _loose_fields(inner, field)
    bounded = {"enum", "const"} & schema.keys() or {"minimum", "maximum"} <= schema.keys()
    if schema.get("type") in ("integer", "number") and not bounded:
        yield name


def _spec_findings(spec: EnvSpec) -> Iterator[Finding]:
    try:
        jsonschema.Draft202012Validator.check_schema(spec.action_schema)
        if spec.text_field is None and spec.fallback_action:
            jsonschema.validate(spec.fallback_action, spec.action_schema)
    except jsonschema.SchemaError as error:
        yield Finding("schema", f"The action schema is not valid JSON Schema: {error.message}.")
        return
    except jsonschema.ValidationError as error:
        message = f"The fallback action does not fit the action schema: {error.message}. Choose one that does."
        yield Finding("schema", message, "warning")
    except Exception as error:
        yield Finding("schema", f"The action schema cannot be followed ({describe(error)}). Write it out in full.")
    if spec.max_turns < 1:
        yield Finding("ending", f"max_turns is {spec.max_turns}. It should be at least 1.")
    if spec.max_open == 1:
        message = (
            "Only one episode can be open at a time, so the model cannot batch and training is several times slower. "
            "With OpenEnv, set SUPPORTS_CONCURRENT_SESSIONS = True, and give create_app max_concurrent_envs=32."
        )
        yield Finding("sessions", message, "warning")


def _error_findings(rollouts: Sequence[Rollout]) -> Iterator[Finding]:
    if errors := Counter(rollout.error for rollout in rollouts if rollout.error):
        commonest = errors.most_common(1)[0][0]
        message = (
            f"{errors.total()} of {len(rollouts)} random episodes broke, most often with: {commonest}. "
            "Such episodes count as the worst, and can block a verdict. "
            "Answer a bad move with a low reward, not an error."
        )
        if not_finite := next((error for error in errors if NOT_FINITE in error), None):
            yield Finding("reward", f"In {errors[not_finite]} random episodes {not_finite.partition(': ')[2]}.")
        yield Finding("errors", message, "error" if 2 * errors.total() > len(rollouts) else "warning")


def _seed_and_speed_findings(make_env: EnvFactory, spec: EnvSpec) -> Iterator[Finding]:
    try:
        probe = probe_seeds(make_env)
    except RewardLabError as error:
        yield Finding("errors", str(error))
        return
    fix = "Draw everything from random.Random(seed) in reset."
    if not spec.seeded:
        message = (
            "The seed is ignored: the same seed and actions give different episodes. Before and after may meet other "
            f"tasks, a group does not share a task, and verify cannot replay. {fix}"
        )
        yield Finding("seed", message, "warning")
    elif not (probe.repeats or spec.adaptation.costly_rewards):
        message = (
            "The same seed and actions give different episodes, so pairs would be false and verify would fail. "
            f"{fix} Or set seeded=False in the spec."
        )
        yield Finding("seed", message)
    elif not probe.varies:
        message = (
            "Every seed tried gave the same episode, so the held-out tasks may be the very task trained on, "
            f"and a gain would not show that the model generalises. {fix}"
        )
        yield Finding("seed", message, "warning")
    if probe.seconds_per_turn > SLOW_TURN_S and not spec.adaptation.runs_in_workers:
        thousand = duration(1000 * probe.seconds_per_turn / spec.threads)
        message = f"A turn takes {probe.seconds_per_turn:.1f} s, so a thousand take {thousand}. Allow more at once."
        yield Finding("speed", message, "info" if spec.threads > 1 else "warning")


def _reward_findings(episodes: Sequence[Episode], spec: EnvSpec) -> Iterator[Finding]:
    turns = sum(len(episode.steps) for episode in episodes)
    nulls = sum(episode.outcomes.get(NULL_REWARDS, 0) for episode in episodes)
    rewards = {episode.total_reward for episode in episodes}
    in_words = spec.text_field or spec.adaptation.reply_tool
    if nulls == turns:
        yield Finding("reward", "Every reward in random play was null, so there is nothing to learn. Return a number.")
    elif len(rewards) == 1 and not in_words:
        message = (
            f"All {len(episodes)} random episodes earned {rewards.pop():g}, and GRPO learns only from differences. "
            "Pay for progress, offer easier tasks, or warm start from a stronger model's episodes."
        )
        yield Finding("reward", message, "warning")
    if 0 < nulls < turns:
        yield Finding("reward", f"{nulls} of {turns} rewards were null. Each counts as 0.", "info")
    if all(episode.success is None for episode in episodes):
        message = (
            "There is no notion of success, so reports will show reward alone. "
            f"To say what counts as one, add {option(repr('success=reward>=1'))}."
        )
        yield Finding("success", message, "info")
    elif not (in_words or spec.expert or any(episode.success for episode in episodes)):
        message = (
            f"None of {len(episodes)} random episodes succeeded, so the warm start may find nothing to imitate. "
            f"Try {flag('warm_start_file')} with a stronger model's episodes."
        )
        yield Finding("success", message, "warning")
    if spec.text_field and not (spec.adaptation.constrains_text or spec.adaptation.is_agent):
        message = (
            "Actions are free text, which random play cannot explore: the model must earn some reward by itself. "
            f"If few replies make sense, list them: {option('choices=A,B')} "
            f"(with OpenEnv, choices.{spec.text_field}=A,B)."
        )
        yield Finding("actions", message, "info")


def _length_findings(rollouts: Sequence[Rollout], spec: EnvSpec) -> Iterator[Finding]:
    if not any(rollout.steps[-1].done for rollout in rollouts):
        message = (
            f"No random episode ended by itself; each was truncated at {spec.max_turns} turns. "
            f"If good play needs another number, set max_turns (with OpenEnv, {option('max_turns=N')})."
        )
        yield Finding("ending", message, "warning")
    loose: list[str] = []
    if not (spec.adaptation.reply_tool or spec.adaptation.is_agent):
        first_menu = plain(rollouts[0].turn("turns", after=0).menu)
        loose = sorted(set(_loose_fields(first_menu)))
    if loose:
        message = (
            f"The action's {', '.join(loose)} can be any number, so few tries will make sense. "
            f"Give it a minimum and a maximum (or with OpenEnv, {option(f'choices.{loose[0]}=0,1,2')})."
        )
        yield Finding("actions", message, "warning")
    advice = f"Show less: with OpenEnv, {option('fields=A,B')}; and history=no if the last observation says all."
    longest = [sum(len(m["content"]) for m in r.turn("turns").messages(list_actions=False)) for r in rollouts]
    if truncated := sum(rollout.episode.outcomes.get(CUT_OBSERVATIONS, 0) for rollout in rollouts):
        message = (
            f"{truncated} observations were too long, and lost their middle. "
            f"Raise {option('max_characters=N')}. Or: {advice}"
        )
        yield Finding("observation", message, "warning")
    elif (typical := statistics.median(longest)) > LONG_PROMPT_CHARACTERS:
        yield Finding("observation", f"Prompts grow to {typical:,.0f} characters, which is slow. {advice}", "warning")
