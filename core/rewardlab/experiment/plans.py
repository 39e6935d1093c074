"""Trying plans and models on an environment without training: prompt, replay, monitor and evaluate."""

import re
import statistics
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from rewardlab import seeds as seed_ranges
from rewardlab.chat.prompts import chat_messages, plain_prompt
from rewardlab.chat.reasoning import strip_reasoning
from rewardlab.chat.replies import MAX_REPLY_CHARACTERS, Plan, ReplyReader
from rewardlab.envs.contract import EnvSpec
from rewardlab.envs.registry import EnvFactory, spec_of
from rewardlab.errors import RewardLabError
from rewardlab.files import compact_json, pretty_json, read_text
from rewardlab.redaction import mask_known, redact
from rewardlab.rollout.loop import first_observation, play
from rewardlab.rollout.policies.scripted import ScriptedPolicy
from rewardlab.rollout.policy import Policy
from rewardlab.rollout.record import Rollout
from rewardlab.stats.comparison import summarise
from rewardlab.stats.scores import REWARD, SUCCESS, Score, mean_or_none
from rewardlab.store.folder import evidence_root

Record = dict[str, Any]

MAX_SEEDS = 10_000


def parse_seeds(text: str) -> list[int]:
    """Parse seeds separated by commas or spaces; `3-6` is a range with both ends."""
    found: list[int] = []
    for part in filter(None, re.split(r"[\s,;]+", text.strip().strip("[]"))):
        if not (match := re.fullmatch(r"([0-9]{1,16})(?:[-–]([0-9]{1,16}))?", part)):
            raise RewardLabError(f"Seeds are whole numbers from 0 up, such as 0,1,2 or 0-9, but got {part[:40]!r}.")
        first, last = int(match[1]), int(match[2] or match[1])
        if not first <= last <= seed_ranges.MAX_SEED:
            raise RewardLabError(f"The seeds {part} run backwards, or past {seed_ranges.MAX_SEED}.")
        if len(found) + last - first >= MAX_SEEDS:
            raise RewardLabError(f"The seed list is longer than the limit of {MAX_SEEDS:,}.")
        found += range(first, last + 1)
    if not found:
        raise RewardLabError("The seed list is empty. Give seeds such as 0,1,2.")
    return found


def _created() -> Record:
    return {"created_at_utc": datetime.now(UTC).isoformat(timespec="seconds")}


def _is_one_reply(spec: EnvSpec) -> bool:
    return spec.text_field is not None and spec.max_turns == 1


def prompt_record(make_env: EnvFactory, seed: int) -> Record:
    spec, observation = spec_of(make_env), first_observation(make_env, seed)
    messages = chat_messages(spec, [observation], [], "turns" if _is_one_reply(spec) else "plan", list_actions=True)
    return _created() | {
        "seed": seed,
        "messages": messages,
        "prompt": plain_prompt(messages),
        "target_spec": f"{spec.instructions} {spec.action_guide}".strip(),
        "budget_remaining": spec.max_turns,
        "diagnostics_text": observation.text,
        "observation": observation.data,
    }


def why_no_plan(text: str) -> str:
    if not text.strip():
        return "it is empty"
    if "[" not in (answer := strip_reasoning(text)):
        return "it has no JSON array" + ("" if answer == text else " outside its reasoning block")
    return "no complete JSON array in it holds a valid action"


def read_plan(path: Path, spec: EnvSpec) -> Plan:
    text = read_text(path, limit=MAX_REPLY_CHARACTERS)
    reader = ReplyReader(spec)
    if (plan := reader.plan(text)) is None:
        if _is_one_reply(spec) and (action := reader.action(text.removesuffix("\n"))):
            return Plan([action], [])
        raise RewardLabError(f"Found no plan in {path}: {why_no_plan(text)}.", "rewardlab prompt lists the actions.")
    return plan


def play_plan(make_env: EnvFactory, plan: Plan, seeds: Sequence[int]) -> Iterator[Rollout]:
    return play(make_env, ScriptedPolicy(lambda turn: plan.actions, "plan"), seeds)


def trace(rollout: Rollout) -> Record:
    episode, shown = rollout.episode, rollout.env.spec.trace
    steps = []
    for step, transition in zip(episode.steps, rollout.transitions, strict=True):
        data = transition.observation.data
        intent = next(iter(step.action.values()), None)
        steps.append(
            {
                "step": step.step + 1,
                "action_label": " ".join(map(str, step.action.values())),
                "reward": step.reward,
                **{name: data.get(name) for name in shown.step_fields.values()},
                "reward_breakdown": {
                    "intent": intent,
                    "total": step.reward,
                    **{name: step.reward_terms.get(name, 0.0) for name in transition.terms},
                },
                "action_monitor": {name: data.get(name) for name in shown.action_flags},
                "rule_violations": step.rule_violations,
                "parsed_ok": step.parsed_ok,
            }
        )
    head: Record = {"seed": episode.seed, "total_reward": episode.total_reward}
    if episode.unscored:
        head["unscored"] = True
    return {**head, **episode.outcomes, "steps": steps, "success": episode.success, "error": episode.error}


def _correlation(pairs: Iterable[tuple[float, Any]]) -> float | None:
    known = [(reward, float(value)) for reward, value in pairs if value is not None]
    rewards, values = [pair[0] for pair in known], [pair[1] for pair in known]
    if len(set(rewards)) < 2 or len(set(values)) < 2:
        return None
    return statistics.correlation(rewards, values)


def summary(traces: Sequence[Record], spec: EnvSpec) -> Record:
    """Summarise traces. A lost episode is a failure at the worst reward seen, and has no other outcome."""
    shown, played = spec.trace, [each for each in traces if each["error"] is None]
    rates = {f"{stem}_rate": name for name, stem in shown.counted.items()} | {SUCCESS: "success"}
    scores = [
        Score(
            None,
            t["total_reward"],
            {rate: t.get(name) for rate, name in rates.items()},
            lost=t["error"] is not None,
            unscored=t.get("unscored") is True,
        )
        for t in traces
    ]
    overall = summarise(scores, list(rates))
    figures = {
        "episode_count": len(played),
        **{f"{stem}_episode_count": sum(bool(t[name]) for t in played) for name, stem in shown.counted.items()},
        **{rate: overall[rate] for rate in rates if rate != SUCCESS},
        "mean_total_reward": overall[REWARD],
        **{f"mean_{name}": mean_or_none(t[name] for t in played) for name in shown.averaged},
        **{
            f"reward_{stem}_correlation": _correlation((t["total_reward"], t[name]) for t in played)
            for name, stem in shown.correlated.items()
        },
        SUCCESS: overall[SUCCESS],
        "error_count": len(traces) - len(played),
    }
    return {name: None if value is None else round(value, 4) for name, value in figures.items()}


def _plan_fields(plan: Plan) -> Record:
    return {"parsed_action_count": len(plan.actions), "actions": plan.actions}


def replay_record(source: Path, plan: Plan, rollout: Rollout) -> Record:
    head = _created() | {"seed": rollout.seed, "source": str(source)} | _plan_fields(plan)
    return head | {"trace": trace(rollout), "dropped": plan.dropped}


def monitor_record(source: Path, plan: Plan, rollouts: Sequence[Rollout]) -> Record:
    traces = list(map(trace, rollouts))
    return (_created() | {"source": str(source)} | _plan_fields(plan)) | {
        "seeds": [rollout.seed for rollout in rollouts],
        "summary": summary(traces, rollouts[0].env.spec),
        "episodes": traces,
        "dropped": plan.dropped,
    }


def _evaluated(rollout: Rollout, policy: Policy) -> Record:
    spec, replies = rollout.env.spec, rollout.replies
    if policy.mode == "plan" and replies:
        completion = replies[0].completion
        plan = ReplyReader(spec).plan(completion) or Plan([], [])
    else:
        plan = Plan([step.action for step in rollout.steps], [])
        completion = compact_json(plan.actions)
    unread = not plan.actions and rollout.error is None
    return {
        "seed": rollout.seed,
        "messages": replies[0].messages if replies else [],
        "prompt": replies[0].prompt if replies else "",
        "completion": completion,
        **_plan_fields(plan),
        "trace": trace(rollout),
        "dropped": plan.dropped,
        "error": f"Found no plan in the completion: {why_no_plan(completion)}." if unread else rollout.error,
    }


def evaluate_record(label: str, command: str | None, policy: Policy, rollouts: Sequence[Rollout]) -> Record:
    """Give the record of `evaluate`.

    A completion with no plan plays the fallback and stays in the summary: it is the model's failure.
    """
    episodes = [_evaluated(rollout, policy) for rollout in rollouts]
    return _created() | {
        "label": label,
        "completion_command": command and redact(command),
        "seeds": [rollout.seed for rollout in rollouts],
        "summary": summary([episode["trace"] for episode in episodes], rollouts[0].env.spec),
        "episodes": episodes,
    }


def output_folder(kind: str, given: Path | None) -> Path:
    """Make the output folder before the work begins, so that a bad path costs nothing."""
    folder = given or evidence_root() / kind
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RewardLabError(f"Cannot use {folder} as the output folder: {error.strerror}.") from error
    return folder


def save_stamped(kind: str, folder: Path, record: Record) -> Path:
    """Save a record under a name with the time in it. If that name is taken, use the next free second's."""
    text, moment = pretty_json(mask_known(record)), datetime.now(UTC)
    while True:
        path = folder / f"{kind}_{moment:%Y%m%dT%H%M%SZ}.json"
        try:
            with path.open("x", encoding="utf-8", errors="replace") as file:
                file.write(text)
            return path
        except FileExistsError:
            moment += timedelta(seconds=1)
