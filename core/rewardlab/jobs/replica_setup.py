"""Loading what a run's record names, in every process that trains it."""

import contextlib
from collections.abc import Iterator

from rewardlab.config import RunConfig
from rewardlab.envs.registry import env_factory
from rewardlab.errors import RewardLabError
from rewardlab.jobs.progress import Progress
from rewardlab.model.hardware import find_hardware
from rewardlab.model.loading import load_model
from rewardlab.model.lora import NewAdapter
from rewardlab.model.source import find_model
from rewardlab.rollout.policies.model import ModelPolicy
from rewardlab.store.folder import RunFolder, RunRecord
from rewardlab.training.distributed import follow, leading
from rewardlab.training.replicas import Replicas


def _load(record: RunRecord) -> Replicas:
    config = RunConfig.parse(record.config)
    make_env = env_factory(config.env, config.options)
    loaded = load_model(
        str(record.model_id),
        find_hardware(config.device, config.precision),
        NewAdapter(config.lora_rank, config.adapted_layers, config.seed),
        revision=record.model_revision,
        micro_batch_tokens=config.micro_batch_tokens,
    )
    return Replicas(ModelPolicy(loaded, config.mode, config.temperature, config.max_tokens, record.date), make_env)


@contextlib.contextmanager
def started_replicas(folder: RunFolder, progress: Progress) -> Iterator[Replicas]:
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
    with leading(alone, config.processes or hardware.default_processes, setup=record) as replicas:
        in_all = f", in {replicas.size} processes" if replicas.size > 1 else ""
        progress.log(f"Loaded {record.model_id} on {hardware.name}{in_all}.")
        settled = config.model_dump() | {
            "model": record.model_id,
            "adapted_layers": replicas.policy.loaded.adapted_layers,
        }
        machine = hardware.describe() | {"processes": replicas.size}
        folder.write_record(record.model_copy(update={"config": settled, "hardware": machine}))
        yield replicas


def join_replicas() -> None:
    follow(_load)
