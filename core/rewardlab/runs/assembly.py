"""Loading what a run's record names, in every process that trains it."""

import contextlib
from collections.abc import Iterator

from rewardlab.config import RunConfig
from rewardlab.envs.registry import env_factory
from rewardlab.errors import RewardLabError
from rewardlab.evidence.folder import RunFolder, RunRecord
from rewardlab.policies.model.hardware import find_hardware
from rewardlab.policies.model.loading import NewAdapter, load_model
from rewardlab.policies.model.policy import ModelPolicy
from rewardlab.policies.model_source import find_model
from rewardlab.runs.progress import Progress
from rewardlab.training.distributed import follow, leading
from rewardlab.training.team import Team


def _load(record: RunRecord) -> Team:
    config = RunConfig.parse(record.config)
    make_env = env_factory(config.env, config.options)
    loaded = load_model(
        str(record.model_id),
        find_hardware(config.device, config.precision),
        NewAdapter(config.lora_rank, config.adapted_layers, config.seed),
        revision=record.model_revision,
        micro_batch_tokens=config.micro_batch_tokens,
    )
    return Team(ModelPolicy(loaded, config.mode, config.temperature), make_env)


@contextlib.contextmanager
def assembled_team(folder: RunFolder, progress: Progress) -> Iterator[Team]:
    """Settle what the settings leave to the hardware, write that to run.json, and gather the processes."""
    record = folder.record()
    config = RunConfig.parse(record.config)
    hardware = find_hardware(config.device, config.precision)
    if record.model_id is None:
        source = find_model(hardware.default_model)
        record = record.model_copy(update={"model_id": source.name, "model_revision": source.revision})
    progress.enter(f"Loading {record.model_id}")
    alone = _load(record)
    if alone.spec.id != record.env_id:
        raise RewardLabError(f"This run began on {record.env_id}, but the environment is now {alone.spec.id}.")
    with leading(alone, config.processes or hardware.default_processes, briefing=record) as team:
        in_all = f", in {team.size} processes" if team.size > 1 else ""
        progress.log(f"Loaded {record.model_id} on {hardware.name}{in_all}.")
        settled = config.model_dump() | {"model": record.model_id, "adapted_layers": team.policy.loaded.adapted_layers}
        machine = hardware.describe() | {"processes": team.size}
        folder.write_record(record.model_copy(update={"config": settled, "hardware": machine}))
        yield team


def join_team() -> None:
    follow(_load)
