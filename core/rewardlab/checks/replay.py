"""Whether recorded episodes are what their seeds and actions give."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from rewardlab.chat.replies import TOKEN_IDS, ReplyReader
from rewardlab.envs.contract import EnvSpec
from rewardlab.envs.registry import EnvFactory, is_built_in, spec_of
from rewardlab.episode import RENAMED, Episode
from rewardlab.rollout.policies.scripted import replay_all
from rewardlab.rollout.record import Rollout
from rewardlab.store.upgrade import older_readings, unrecorded_fields

REPEATED_EPISODES, REPEATS_PER_SIGHTING = 4, 12
MOST_REPEATS, MOST_SLOW_REPEATS = 2400, 240


def differences(recorded: Any, found: Any, tolerance: float, place: str = "") -> Iterator[str]:
    """Every place where two JSON values differ."""
    if isinstance(recorded, dict) and isinstance(found, dict):
        for name in dict.fromkeys([*recorded, *found]):
            yield from differences(recorded.get(name), found.get(name), tolerance, f"{place}.{name}".lstrip("."))
    elif isinstance(recorded, list) and isinstance(found, list):
        if len(recorded) != len(found):
            yield f"{place} has {len(recorded)} entries, but should have {len(found)}"
        for index, pair in enumerate(zip(recorded, found, strict=False)):
            yield from differences(*pair, tolerance, f"{place}[{index}]")
    elif type(recorded) in (int, float) and type(found) in (int, float):
        if not math.isclose(recorded, found, rel_tol=tolerance, abs_tol=tolerance):
            yield f"{place} is {recorded}, but should be {found}"
    elif recorded != found:
        yield f"{place} is {recorded!r:.80}, but should be {found!r:.80}"


def reply_problems(episode: Episode, again: Rollout, reader: ReplyReader, rules: int) -> Iterator[str]:
    """Whether the actions are those that the recorded replies hold."""
    spec = again.env.spec
    whole = reader.plan(episode.steps[0].completion) if episode.steps else None
    in_plan = whole is not None and not any(step.completion for step in episode.steps[1:])
    for index, (step, observation) in enumerate(zip(episode.steps, again.observations, strict=False)):
        action = {k: v for k, v in step.action.items() if k != TOKEN_IDS or not spec.adaptation.reads_token_ids}
        meant = [reader.action(step.completion, observation) if step.parsed_ok else spec.fallback_action]
        if whole and in_plan:
            meant += whole.actions[index : index + 1]
        meant += older_readings(step, spec, reader, rules)
        if all(next(differences(action, each, 0), None) for each in meant):
            yield f"steps[{index}].action is not what the reply says"


def _as_replayed(episode: Episode, ignored: set[str]) -> dict[str, Any]:
    """A record less what only the policy or the trainer knows."""
    record = {k: v for k, v in episode.to_dict().items() if k not in ignored and not k.startswith(RENAMED)}
    private = {"prompt", "completion", "parsed_ok", "tokens", "cut"} | (ignored & {"observation_summary"})
    return record | {"steps": [{k: v for k, v in step.items() if k not in private} for step in record["steps"]]}


def replay_difference(episode: Episode, again: Rollout, spec: EnvSpec, rules: int) -> str | None:
    """The first place where the record is not what the environment now gives."""
    ignored = {"step", "group", "advantage", "won_by_fallback"}
    replayed = again.episode.without_credentials()
    if replayed.task_declared and not episode.task_declared:  # an environment may come to declare its tasks
        ignored |= {"task", "task_declared"}
    ignored |= unrecorded_fields(episode, spec, rules)
    if episode.won_by_fallback and not episode.steps[-1].parsed_ok and replayed.success:
        replayed = replayed.model_copy(update={"success": False})
    if replayed.won_by_fallback and episode.is_unearned:  # a fallback that is no valid action falls back again
        ignored.add("success")
    recorded, found = _as_replayed(episode, ignored), _as_replayed(replayed, ignored)
    return next(differences(recorded, found, spec.replay_tolerance), None)


def loss_problem(episode: Episode, again: Rollout, spec: EnvSpec) -> str | None:
    """Say why an episode that is marked as lost cannot have been."""
    if again.error is None and again.steps[-1].done and episode.steps:
        return "it is marked as lost, but plays to its end"
    if _is_ours(spec):
        return "it is marked as lost, but this environment loses no episodes"
    return None


def differ_by_chance(make_env: EnvFactory, differing: Sequence[Episode], among: int) -> bool:
    """Say whether episodes that replay differently also differ from one replay to the next.

    No trial beforehand can rule out a reward that is only now and then different. The fewer of the `among` episodes
    differ, the rarer such noise would be, and so the more often they are played again.
    """
    spec = spec_of(make_env)
    if spec.adaptation.is_noisy or _is_ours(spec):
        return spec.adaptation.is_noisy
    tried = differing[:REPEATED_EPISODES]
    count = min(REPEATS_PER_SIGHTING * among // len(differing), MOST_SLOW_REPEATS if spec.is_slow else MOST_REPEATS)
    first: dict[int, dict[str, Any]] = {}
    for number, again in enumerate(replay_all(make_env, [tried[at % len(tried)] for at in range(count)])):
        record = _as_replayed(again.episode, set())
        if any(differences(first.setdefault(number % len(tried), record), record, spec.replay_tolerance)):
            return True
    return False


def _is_ours(spec: EnvSpec) -> bool:
    return is_built_in(spec.id.rpartition("-")[0])
