"""Which rivals play a run's final tasks, and whether they can. This is known without loading a model."""

import os

from rewardlab.addresses import is_address
from rewardlab.config import RunConfig
from rewardlab.envs.contract import EnvSpec
from rewardlab.errors import RewardLabError, for_setting, unknown
from rewardlab.model.source import find_policy_model
from rewardlab.rollout.policy import Policy
from rewardlab.store import folder as names
from rewardlab.store.players import named_rivals

# In evaluation episodes. A task of a step is played, and then passed through the model forwards and backwards.
WORK_OF_TRAINING = 3.5
WORK_OF_FEW_SHOT = 2.0  # its examples are computed once, but every token attends to them
FEW_SHOT_SHARE = 0.1
SFT_CHECKPOINTS = 5


def may_add_few_shot(config: RunConfig, spec: EnvSpec) -> bool:
    has_answers = bool(config.tasks and spec.expert and not config.tools)
    return has_answers and "none" not in map(str.lower, config.rival) and "few_shot" not in named_rivals(config.rival)


def few_shot_work(config: RunConfig, spec: EnvSpec) -> float:
    """Estimate the few-shot rival's work, in evaluation episodes. Tries at a listed answer share all their work."""
    trials = 0 if config.eval_temperature is not None else 1 if spec.adaptation.replies else 2
    return WORK_OF_FEW_SHOT * (config.eval_episodes + trials * config.checkpoint_episodes)


def few_shot_is_cheap(config: RunConfig, spec: EnvSpec, steps_done: int) -> bool:
    """Whether the few-shot rival adds little to the run's work.

    This goes by counts and not by the clock, so that a busy machine gives the same run.
    """
    tries = 1 if spec.adaptation.replies else config.group_size / (2 if spec.adaptation.reply_schema else 1)
    checkpoints = (3 + steps_done // config.eval_every_steps) * config.checkpoint_episodes
    work = WORK_OF_TRAINING * steps_done * config.tasks_per_step * tries + checkpoints + 2 * config.eval_episodes
    return few_shot_work(config, spec) < FEW_SHOT_SHARE * work


def endpoint_rival(name: str, config: RunConfig, temperature: float) -> tuple[Policy, str]:
    """Give the policy of `URL` or `URL#MODEL`, and its model's name."""
    from rewardlab.rollout.policies.endpoint import EndpointPolicy  # its client takes a second to load

    url, _, model = name.partition("#")
    settings = config.model_copy(update={"endpoint_model": model or config.endpoint_model, "temperature": temperature})
    policy = EndpointPolicy(url, settings, keeps_temperature=config.eval_temperature is not None)
    return policy, policy.model


def require_answers(spec: EnvSpec, who: str) -> None:
    if spec.expert is None:
        lack = "An agent's calls have none" if spec.adaptation.is_agent else f"{spec.id} has neither"
        raise RewardLabError(f"{who} imitates the tasks' answers, or an environment's expert. {lack}.")


def require_rivals(config: RunConfig, spec: EnvSpec) -> None:
    with for_setting("rival"):
        for who, name in named_rivals(config.rival).items():
            if who in ("few_shot", "sft"):
                require_answers(spec, f"The rival {name}")
            elif is_address(name):
                endpoint_rival(name, config, 0.0)
            elif "/" in name or os.path.isdir(name) or names.folder_with(names.RUN, name):  # noqa: PTH112
                find_policy_model(name)
            else:
                raise unknown("rival", name, ["few-shot", "sft", "a model's id or folder", "a run", "a URL"])
