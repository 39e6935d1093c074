"""All that differs in what earlier releases stored. Each file is brought up to date here, as it is read.

`rules` 1 marks a run from before verdicts counted tasks and lost episodes, and 2 one from before their checks.
"""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from rewardlab.chat.reasoning import strip_reasoning
from rewardlab.chat.replies import ReplyReader
from rewardlab.envs.adapters.openenv.adapter import CUT_OBSERVATIONS
from rewardlab.envs.contract import EnvSpec
from rewardlab.envs.registry import is_built_in, splits_rows
from rewardlab.envs.tasks.columns import Columns
from rewardlab.envs.tasks.split_rule import SplitRule
from rewardlab.episode import Action, Episode, Step

UPGRADE_OPTIONS = ("split_version", "rewards_version")  # which a stored run may gain as it is read

# What runs were trained with before these were settings. The values must not follow the recipe.
_FIXED_THEN = {
    "loss": "balanced",
    "kl": 0.0,
    "log_barrier": 0.0,
    "lr_schedule": "linear",
    "warmup_updates": 12,
    "epsilon": 0.2,
    "discount": 0.97,
    "invalid_reward": "worst",
}
_SINCE_RULES_3 = (
    *("verdict", "reasons", "checks", "decoding", "rivals"),
    *("terms", "holdout", "slices", "fields", "confusion", "changes"),
)


def upgraded_record(stored: dict[str, Any]) -> dict[str, Any]:
    """Upgrade run.json."""
    if not isinstance(config := stored.get("config"), dict):
        return stored
    if stored.get("kind") in ("train", "test"):
        config = config | {name: value for name, value in _FIXED_THEN.items() if name not in config}
        config.setdefault("eval_temperature", config.get("temperature", 1.0))  # both sides were sampled alike
    if "split_version" not in stored and splits_rows(config.get("env")):
        # As an option, the first rule of splitting goes wherever the run's settings go.
        config = config | {"options": {**config.get("options", {}), "split_version": 1}}
    if "rewards_version" not in stored and splits_rows(config.get("env")):
        config = config | {"options": {**config.get("options", {}), "rewards_version": 1}}
    first_rules = {"rules": 1, "keeps_checkpoint": "best"} if stored.get("rules", 1) == 1 else {}
    return stored | first_rules | {"config": config}


def with_todays_graders(config: Mapping[str, Any]) -> dict[str, Any]:
    """Give a stored run's settings for new work, in which nothing has been graded yet."""
    return {**config, "options": {k: v for k, v in config.get("options", {}).items() if k != "rewards_version"}}


def upgraded_task_info(stored: dict[str, Any]) -> dict[str, Any]:
    """Upgrade tasks/about.json."""
    if "rule" in stored:
        return stored
    further = None if stored.get("keyed_by_columns") else frozenset[str]()
    return stored | {"rule": SplitRule.for_prompt(1, Columns.model_validate(stored.get("columns")), further)}


def upgraded_place(stored: dict[str, Any], config: Mapping[str, Any]) -> dict[str, Any]:
    """Upgrade a checkpoint's place, which counted each stretch of GRPO as a leg, and at first had no step."""
    legs = stored["legs_done"]
    step = min(max(legs - 2, 0) * config["eval_every_steps"], config["steps"])
    return {"step": step, **stored, "legs_done": min(legs, 2)}


def upgraded_log_row(stored: Mapping[str, str]) -> dict[str, str]:
    """Upgrade a row of a log. One without the column `cut_replies` recorded no truncated replies."""
    return {"cut_replies": "0", **stored}


def has_older_statistics(metrics: Mapping[str, Any]) -> bool:
    return "rules" not in metrics


def lacks_checks(metrics: Mapping[str, Any]) -> bool:
    """Whether the metrics are from before the verdict's checks. Today's are then computed from the episodes."""
    return metrics.get("rules", 1) in (1, 2)


def as_under_rules_2(todays: Mapping[str, Any], stored: Mapping[str, Any], is_seeded: bool) -> dict[str, Any]:
    """Give what a file of rules 2 should hold. Then, episodes that ignored their seeds were never paired."""
    unchecked = {"rules"} if is_seeded else {"rules", "comparison", "rate_comparisons", "post_against"}
    expected = {name: value for name, value in todays.items() if name not in _SINCE_RULES_3}
    return expected | {name: stored.get(name) for name in unchecked}


def logs_reward_terms(rules: int) -> bool:
    return rules > 2


def chosen_eval_temperature(config: Mapping[str, Any], rules: int) -> float | None:
    """Give the temperature that a run's user fixed, for new work. An earlier run had one without being asked."""
    return config.get("eval_temperature") if rules > 2 else None


def older_means(episodes: Sequence[Episode], rate_names: Mapping[str, str], rules: int) -> dict[str, Any] | None:
    """Give the means and rates as a run of rules 1 wrote them: plain ones, over the episodes that were not lost."""
    if rules > 1:
        return None
    played = [episode for episode in episodes if episode.error is None]
    columns = {name: [each.outcomes.get(key) for each in played] for key, name in rate_names.items()}
    columns["mean_reward"] = [each.total_reward for each in played]
    columns["success_rate"] = [each.success for each in played]
    known = {name: [value for value in values if value is not None] for name, values in columns.items()}
    return {name: statistics.fmean(values) if values else None for name, values in known.items()}


def unrecorded_fields(episode: Episode, spec: EnvSpec, rules: int) -> set[str]:
    """Name the fields in which a replay may differ, since adapters now show and notice more than under rules 1."""
    if rules > 1 or is_built_in(spec.id.rpartition("-")[0]):
        return set()
    fields = {"task", "success"} if episode.success is None else {"task"}
    return fields | {CUT_OBSERVATIONS, "observation_summary"} if CUT_OBSERVATIONS in episode.outcomes else fields


def older_readings(step: Step, spec: EnvSpec, reader: ReplyReader, rules: int) -> list[Action]:
    """Under rules 1 free text was trimmed, the first of several actions was taken, and OpenEnv had another fallback."""
    if rules > 1:
        return []
    readings = list(reader.actions_in_json(step.completion))
    if spec.text_field:
        readings.append({spec.text_field: strip_reasoning(step.completion).strip()})
    if not (step.parsed_ok or spec.fallback_action):
        readings.append(step.action)
    return readings
