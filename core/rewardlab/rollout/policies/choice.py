"""From the name that a user types to a policy."""

import contextlib
import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from rewardlab.addresses import is_address
from rewardlab.config import PolicySettings, RunConfig, Settings
from rewardlab.envs.contract import EnvSpec
from rewardlab.errors import RewardLabError
from rewardlab.model.source import ModelSource, find_policy_model
from rewardlab.rollout.policies.scripted import expert_policy, random_policy
from rewardlab.rollout.policy import Policy
from rewardlab.store.folder import find_run

if TYPE_CHECKING:
    from torch.distributed.device_mesh import DeviceMesh

    from rewardlab.rollout.policies.model import ModelPolicy


def model_policy(
    source: ModelSource,
    settings: Settings,
    today: datetime.date | None = None,
    *,
    new_adapter: bool = False,
    mesh: "DeviceMesh | None" = None,
) -> "ModelPolicy":
    """Load a model. With `new_adapter`, the settings are a training run's, and give the adapter's shape."""
    # Imported here because torch takes seconds to load, and the other policies do without it.
    from rewardlab.model.hardware import find_hardware
    from rewardlab.model.loading import load_model
    from rewardlab.model.lora import NewAdapter
    from rewardlab.rollout.policies.model import ModelPolicy

    adapter: NewAdapter | Path | None = source.adapter
    if new_adapter and isinstance(settings, RunConfig):
        adapter = NewAdapter(settings.lora_rank, settings.adapted_layers, settings.seed)
    loaded = load_model(
        source.name,
        find_hardware(settings.device, settings.precision),
        adapter,
        revision=source.revision,
        micro_batch_tokens=getattr(settings, "micro_batch_tokens", None),
        mesh=mesh,
    )
    decoding = (settings.mode, settings.temperature, settings.max_tokens, today, settings.thinking)
    return ModelPolicy(loaded, *decoding, constrained=settings.constraint == "auto")


def make_policy(name: str, spec: EnvSpec, settings: PolicySettings) -> Policy:
    if is_address(name):
        from rewardlab.rollout.policies.endpoint import EndpointPolicy

        return EndpointPolicy(name, settings)
    if name.lower() == "random":
        return random_policy(settings.mode)
    if name.lower() == "expert":
        return expert_policy(spec)
    return model_policy(find_policy_model(name), settings)


def trained_mode(name: str) -> str | None:
    """If `name` is a run, the mode in which it was trained."""
    with contextlib.suppress(RewardLabError):
        if (record := find_run(name).record()).kind == "train":
            return record.config.get("mode")
    return None
