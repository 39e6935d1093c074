"""How often a run calls a reward that takes time or money, and how many calls are left for searches."""

from rewardlab.checks.env_drift import REPLAYED_AT_THE_END
from rewardlab.config import RunConfig
from rewardlab.envs.contract import EnvSpec
from rewardlab.envs.tasks.proof import MOST_CALLS
from rewardlab.experiment.baselines import usual_search
from rewardlab.experiment.stages import UNCONSTRAINED_EPISODES
from rewardlab.recipe import spare_tasks_per_step
from rewardlab.store.players import PLAYERS

SEARCHED_ONE_IN = 6  # of a run's calls, at most


def _players(config: RunConfig, spec: EnvSpec) -> int:
    without = [] if config.warm_start != "none" else ["warm_start"]
    return sum(who not in without and bool(spec.expert or not each.needs_expert) for who, each in PLAYERS.items())


def _played(config: RunConfig, spec: EnvSpec, steps: int) -> tuple[int, int]:
    """Count the episodes of training, and those of evaluation."""
    checkpoints = 1 - (-steps // config.eval_every_steps)
    evaluation = _players(config, spec) * config.eval_episodes + checkpoints * config.checkpoint_episodes
    expert = config.expert_episodes if config.warm_start == "expert" else 0
    return steps * config.tasks_per_step * config.group_size + expert, evaluation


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
    training += config.steps * spare_tasks_per_step(config) * config.group_size
    if spec.adaptation.constrains_text or spec.adaptation.reply_tool:
        evaluation += min(UNCONSTRAINED_EPISODES, config.eval_episodes)
    constant = min(search_budget(config, spec, config.steps) or 0, usual_search(spec, config.eval_episodes))
    searches = constant + _other_searches(config, spec)
    each = " each" if len(names) > 1 else ""
    timed = " It may well end far sooner." if config.minutes or config.lr_schedule == "plateau" else ""
    return (
        f"The run makes up to {training + evaluation + searches:,} calls to {' and '.join(names)}{each}, counting one "
        f"for each reply: {training:,} in training, {evaluation:,} in evaluations and {searches:,} in searches and "
        f"checks.{timed}"
    )
