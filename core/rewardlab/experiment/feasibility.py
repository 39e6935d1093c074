"""What would make a run fail once it has begun, told at once and without loading torch."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path

from rewardlab.config import RunConfig, Settings
from rewardlab.errors import RewardLabError, for_setting, require_installed
from rewardlab.experiment.continuing import parent_of
from rewardlab.model.devices import default_model, why_absent
from rewardlab.model.source import find_model, model_size, trained_model


def likely_model(config: RunConfig) -> str:
    return config.model or default_model(config.device)


def _check_device(config: Settings) -> None:
    if reason := why_absent(config.device):
        with for_setting("device"):
            raise RewardLabError(f"The device {config.device} was asked for, but {reason}. Leave it at auto.")
    if config.precision == "4bit":
        with for_setting("precision"):
            require_installed("bitsandbytes", "A model in 4 bits")


def _check_model(config: RunConfig, here: bool) -> None:
    model = None
    with for_setting("model"):
        if config.model:
            model = trained_model(parent) if (parent := parent_of(config.model)) else find_model(config.model)
            if not (model.revision or any(Path(model.name).glob("*.safetensors"))):
                raise RewardLabError(f"The folder {model.name} holds no weights: it has no .safetensors file.")
        elif here and config.adapted_layers:
            with contextlib.suppress(RewardLabError):  # the worker says so, if it cannot be had
                model = find_model(likely_model(config))
        layers = model_size(model).layers if model else None
    if model and layers and (config.adapted_layers or 0) > layers:
        with for_setting("adapted_layers"):
            raise RewardLabError(f"{config.adapted_layers} layers cannot be adapted: {model.name} has {layers}.")


def _check_server(config: RunConfig, here: bool) -> None:
    with for_setting("rollout_server"):
        if not here:
            raise RewardLabError("A rollout server reads the adapter from the run's folder, which a job cannot share.")
        from rewardlab.sampling.rollout_server import RolloutServer

        RolloutServer(str(config.rollout_server))


def obstacles(config: Settings, *, here: bool = True) -> Iterator[RewardLabError]:
    """Yield an error for each setting that would fail. This machine's devices matter only if the run is `here`."""
    checks = [functools.partial(_check_device, config)] if here else []
    if isinstance(config, RunConfig):
        checks.append(functools.partial(_check_model, config, here))
        if config.rollout_server:
            checks.append(functools.partial(_check_server, config, here))
    for check in checks:
        try:
            check()
        except RewardLabError as error:
            yield error


def require_feasible(config: Settings, *, here: bool = True) -> None:
    for obstacle in obstacles(config, here=here):
        raise obstacle
