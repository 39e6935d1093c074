"""Loading what a run's record names, in every process that trains it."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from torch.distributed.device_mesh import DeviceMesh

from rewardlab.checks.env_drift import require_unchanged
from rewardlab.config import RunConfig
from rewardlab.envs.registry import EnvFactory, env_for, outside_code, spec_of
from rewardlab.errors import RewardLabError
from rewardlab.experiment.reporter import Reporter
from rewardlab.experiment.reward_calls import calls_sentence
from rewardlab.labels import flag
from rewardlab.learner.distributed import DistributedLearner, Replica, follow, leading
from rewardlab.learner.learner import Learner
from rewardlab.learner.process_group import Processes
from rewardlab.learner.server_link import MOST_GAP, MOST_GAP_IN_FOUR_BITS, ServerLink
from rewardlab.model.hardware import Hardware, find_hardware
from rewardlab.model.source import ModelSource, find_model
from rewardlab.processes import launched_processes
from rewardlab.recipe import DEFAULT_MODELS, recipe_table
from rewardlab.rollout.policies.choice import model_policy
from rewardlab.rollout.policies.model import ModelPolicy
from rewardlab.seeds import Split
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder, RunRecord
from rewardlab.store.run_tasks import env_of, env_without, stored_tasks, tasks_of
from rewardlab.user_code.objects import is_object

SERVED_ADAPTERS = ".served"  # in the run's folder


@dataclass(frozen=True)
class _Setup:
    """What a process needs in order to load a run's model and tasks."""

    record: RunRecord
    folder: RunFolder
    too_long: Mapping[Split, list[int]]
    is_sharded: bool

    def policy(self, group: Processes | None = None) -> ModelPolicy:
        config, mesh = RunConfig.parse(self.record.config), None
        if group:
            group.connect_devices(device := find_hardware(config.device, config.precision).device)
            mesh = DeviceMesh.from_group(group.devices, device) if self.is_sharded else None
        return model_policy(_source(self.record), config, self.record.date, new_adapter=True, mesh=mesh)

    def replica(self, group: Processes) -> Replica:
        """Load a further process's model and tasks. On another machine it lacks the run's copy, and reads the file."""
        config, policy = RunConfig.parse(self.record.config), self.policy(group)
        if (self.folder / names.TASKS).exists():
            return Replica(policy, env_for(config, stored_tasks(self.folder)), group)
        return Replica(policy, env_without(config, self.too_long), group)


def _source(record: RunRecord) -> ModelSource:
    return ModelSource(str(record.model_id), record.model_revision)


def _needs_sharding(config: RunConfig, source: ModelSource, hardware: Hardware, processes: int) -> bool:
    if config.sharding == "none" or (config.sharding == "auto" and hardware.device != "cuda"):
        return False
    from rewardlab.model.sharding import fits_one_device

    if config.sharding == "auto" and fits_one_device(source, hardware):
        return False
    cause = "A sharded model" if config.sharding == "fsdp" else f"{source.name} is too large for one device, so it"
    if hardware.four_bit:
        raise RewardLabError(f"{cause} must be split, which 4-bit weights cannot be.", setting="precision")
    if processes == 1:
        advice = f"Use more devices, a smaller model, or {flag('precision', '4bit')}."
        raise RewardLabError(f"{cause} needs several processes.", advice, "processes")
    if not config.rollout_server:
        raise RewardLabError(f"{cause} samples on a server.", f"Add {flag('rollout_server')}.", "rollout_server")
    return True


@contextlib.contextmanager
def _sampling_on(url: str, learner: Learner, folder: RunFolder, progress: Reporter) -> Iterator[None]:
    """Have the learner sample on a rollout server, whose model is checked by its logprobs and not by its name."""
    from rewardlab.sampling.rollout_server import RolloutServer

    server = RolloutServer(url)
    link = ServerLink(server, learner.policy.loaded, folder / SERVED_ADAPTERS)
    with contextlib.closing(link):
        _, gap = learner.trial(link)
        if gap > (MOST_GAP_IN_FOUR_BITS if learner.hardware.four_bit else MOST_GAP):
            raise RewardLabError(
                f"The rollout server has {server.model}, which is not the run's model: their log-probabilities "
                f"differ by {gap:.2f} a token.",
                "Start it with the run's model, unquantised.",
                "rollout_server",
            )
        progress.log(f"Sampling on {server.url}, whose log-probabilities are within {gap:.2g} of the learner's.")
        learner.sample_on(link)
        yield


def _checked_env(folder: RunFolder, progress: Reporter) -> EnvFactory:
    spec = spec_of(make_env := env_of(folder))
    if (folder / names.CHECKPOINT).exists():
        require_unchanged(folder, make_env)
    for line in (*spec.adaptation.remarks, *(f"Note: {caution}" for caution in spec.adaptation.cautions)):
        progress.log(line)
    return make_env


@contextlib.contextmanager
def started_learner(folder: RunFolder, progress: Reporter) -> Iterator[Learner]:
    """Settle what the settings leave to the hardware, write that to run.json, and gather the processes."""
    record = folder.record()
    config, make_env = RunConfig.parse(record.config), _checked_env(folder, progress)
    if record.recipe and not (folder / names.TRAINING_LOG).exists():
        progress.log(recipe_table(record.model_dump()["recipe"]))
    if (calls := calls_sentence(config, spec_of(make_env))) and not (folder / names.TRAINING_LOG).exists():
        progress.log(calls)
    hardware = find_hardware(config.device, config.precision)
    if record.model_id is None:
        source = find_model(DEFAULT_MODELS[hardware.device])
        record = record.model_copy(update={"model_id": source.name, "model_revision": source.revision})
        record = record.with_recipe(model=(source.name, f"the default on {hardware.device}"))
    progress.enter(f"Loading {record.model_id}")
    has_objects = any(is_object(name) for each in outside_code(record.config).values() for name in each)
    processes = config.processes or (1 if has_objects else hardware.default_processes)
    if launched_processes() > 1:
        processes = launched_processes()
    setup = _Setup(
        record.model_copy(update={"config": folder.config_with_secrets()}),
        RunFolder(folder.path.absolute()),
        tasks.info.too_long if (tasks := tasks_of(make_env)) else {},
        _needs_sharding(config, _source(record), hardware, processes),
    )
    with contextlib.ExitStack() as stack:
        if processes > 1:
            group = stack.enter_context(leading(processes, setup))
            learner: Learner = DistributedLearner(setup.policy(group), make_env, group)
        else:
            learner = Learner(setup.policy(), make_env)
        in_all = f", {'sharded over' if setup.is_sharded else 'in'} {processes} processes" if processes > 1 else ""
        progress.log(f"Loaded {record.model_id} on {hardware.name}{in_all}.")
        if why := learner.policy.loaded.why_uncached:
            progress.log(f"Note: {why}, so long replies will be slow.", show=False)
        if config.rollout_server:
            stack.enter_context(_sampling_on(config.rollout_server, learner, folder, progress))
        settled = config.model_dump(mode="json") | {
            "model": config.model if record.parent else record.model_id,
            "adapted_layers": learner.adapted_layers,
        }
        if entry := record.recipe.get("adapted_layers"):
            record = record.with_recipe(adapted_layers=(learner.adapted_layers, entry.reason))
        machine = hardware.describe() | {"processes": processes} | ({"sharded": True} if setup.is_sharded else {})
        folder.write_record(record.model_copy(update={"config": settled, "hardware": machine}))
        yield learner


def join_learner() -> None:
    follow(_Setup.replica)
