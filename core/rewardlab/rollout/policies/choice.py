"""From the name that a user types to a policy."""

import contextlib
import datetime
from typing import TYPE_CHECKING

from rewardlab.addresses import is_address
from rewardlab.config import PolicySettings, Settings
from rewardlab.envs.contract import EnvSpec
from rewardlab.errors import RewardLabError
from rewardlab.model.source import ModelSource, find_policy_model
from rewardlab.rollout.policies.scripted import expert_policy, random_policy
from rewardlab.rollout.policy import Policy
from rewardlab.store.folder import find_run

if TYPE_CHECKING:
    from rewardlab.rollout.policies.model import ModelPolicy


def scripted_policy(name: str, spec: EnvSpec, settings: Settings) -> Policy | None:
    match name.lower():
        case "random":
            return random_policy(settings.mode)
        case "expert":
            return expert_policy(spec)
    return None


def model_policy(
    source: ModelSource, settings: Settings, micro_batch_tokens: int | None = None, today: datetime.date | None = None
) -> "ModelPolicy":
    # Imported here because torch takes seconds to load, and the other policies do without it.
    from rewardlab.model.hardware import find_hardware
    from rewardlab.model.loading import load_model
    from rewardlab.rollout.policies.model import ModelPolicy

    hardware = find_hardware(settings.device, settings.precision)
    loaded = load_model(
        source.name, hardware, source.adapter, revision=source.revision, micro_batch_tokens=micro_batch_tokens
    )
    return ModelPolicy(loaded, settings.mode, settings.temperature, settings.max_tokens, today, settings.thinking)


def make_policy(name: str, spec: EnvSpec, settings: PolicySettings) -> Policy:
    if is_address(name):
        from rewardlab.rollout.policies.endpoint import EndpointPolicy

        return EndpointPolicy(name, settings)
    return scripted_policy(name, spec, settings) or model_policy(find_policy_model(name), settings)


def trained_mode(name: str) -> str | None:
    """If `name` is a run, the mode in which it was trained."""
    with contextlib.suppress(RewardLabError):
        if (record := find_run(name).record()).kind == "train":
            return record.config.get("mode")
    return None
