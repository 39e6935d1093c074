"""How often a run calls a reward that takes time or money, and how many calls are left for searches."""

import math

from rewardlab.checks.env_drift import REPLAYED_AT_THE_END
from rewardlab.config import RunConfig
from rewardlab.envs.contract import EnvSpec
from rewardlab.envs.tasks.proof import MOST_CALLS
from rewardlab.experiment.baselines import usual_search
from rewardlab.experiment.rival_choice import SFT_CHECKPOINTS, few_shot_is_cheap, may_add_few_shot
from rewardlab.experiment.stages import UNCONSTRAINED_EPISODES
from rewardlab.recipe import spare_tasks_per_step
from rewardlab.store.players import PLAYERS, named_rivals

SEARCHED_ONE_IN = 6  # of a run's calls, at most


def _players(config: RunConfig, spec: EnvSpec) -> int:
    """Count the models and baselines that are sure to play the final tasks."""
    baselines = sum(bool(each.function and (spec.expert or not each.needs_expert)) for each in PLAYERS.values())
    return baselines + 2 + (config.warm_start != "none")


def _played(config: RunConfig, spec: EnvSpec, steps: int) -> tuple[int, int]:
    """Count the episodes of training, and those of evaluation."""
    checkpoints = 1 + math.ceil(steps / config.eval_every_steps) * (2 if config.checks_greedily else 1)
    if config.eval_temperature is None:  # choosing each model's decoding
        checkpoints += 2 if config.warm_start == "none" else 4
    evaluation = _players(config, spec) * config.eval_episodes + checkpoints * config.checkpoint_episodes
    expert = config.expert_episodes if config.warm_start == "expert" else 0
    return steps * config.tasks_per_step * config.group_size + expert, evaluation


def _by_further_players(config: RunConfig, spec: EnvSpec) -> int:
    rivals = named_rivals(config.rival)
    count = len(rivals) + (may_add_few_shot(config, spec) and few_shot_is_cheap(config, spec, config.steps))
    checkpoints = 2 * count + (SFT_CHECKPOINTS if "sft" in rivals else 0)
    return (count + (config.eval_temperature != 0)) * config.eval_episodes + checkpoints * config.checkpoint_episodes


def _other_searches(config: RunConfig, spec: EnvSpec) -> int:
    explored = config.explore_episodes if config.warm_start == "explored" else 0
    return explored + MOST_CALLS + REPLAYED_AT_THE_END * _players(config, spec)


def search_budget(config: RunConfig, spec: EnvSpec, steps_done: int) -> int | None:
    """Give the episodes that the search for the best constant may play. None: as many as it likes."""
    if not spec.adaptation.costly_rewards:
        return None
    return max(sum(_played(config, spec, steps_done)) // (SEARCHED_ONE_IN - 1) - _other_searches(config, spec), 0)


def calls_sentence(config: RunConfig, spec: EnvSpec) -> str | None:
    if not (names := spec.adaptation.costly_rewards):
        return None
    training, evaluation = _played(config, spec, config.steps)
    evaluation += _by_further_players(config, spec)
    training += config.steps * spare_tasks_per_step(config) * config.group_size
    if spec.adaptation.constrains_text or spec.adaptation.reply_tool:
        evaluation += min(UNCONSTRAINED_EPISODES, config.eval_episodes)
    constant = min(search_budget(config, spec, config.steps) or 0, usual_search(spec, config.eval_episodes))
    searches = constant + _other_searches(config, spec)
    each = " each" if len(names) > 1 else ""
    timed = " It may well end far sooner." if config.minutes or config.ends_by_itself else ""
    return (
        f"The run makes up to {training + evaluation + searches:,} calls to {' and '.join(names)}{each}, counting one "
        f"for each reply: {training:,} in training, {evaluation:,} in evaluations and {searches:,} in searches and "
        f"checks.{timed}"
    )
