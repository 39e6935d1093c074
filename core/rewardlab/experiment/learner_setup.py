"""Loading what a run's record names, in every process that trains it."""

import contextlib
from collections.abc import Iterator, Mapping

from rewardlab.checks.env_drift import require_unchanged
from rewardlab.config import RunConfig
from rewardlab.envs.registry import EnvFactory, env_for, outside_code, spec_of
from rewardlab.experiment.reporter import Reporter
from rewardlab.experiment.reward_calls import calls_sentence
from rewardlab.learner.distributed import follow, leading
from rewardlab.learner.learner import Learner
from rewardlab.model.hardware import find_hardware
from rewardlab.model.source import ModelSource, find_model
from rewardlab.recipe import DEFAULT_MODELS, recipe_table
from rewardlab.rollout.policies.choice import model_policy
from rewardlab.seeds import Split
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder, RunRecord
from rewardlab.store.run_tasks import env_of, env_without, stored_tasks, tasks_of
from rewardlab.user_code.objects import is_object


def _load(setup: tuple[RunRecord, RunFolder, Mapping[Split, list[int]]]) -> Learner:
    """A process on another machine lacks the run's copy of its tasks, and reads their file."""
    record, folder, too_long = setup
    config = RunConfig.parse(record.config)
    has_copy = (folder / names.TASKS).exists()
    return _with_model(record, env_for(config, stored_tasks(folder)) if has_copy else env_without(config, too_long))


def _with_model(record: RunRecord, make_env: EnvFactory) -> Learner:
    source = ModelSource(str(record.model_id), record.model_revision)
    return Learner(model_policy(source, RunConfig.parse(record.config), record.date, new_adapter=True), make_env)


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
    alone = _with_model(record, make_env)
    too_long = tasks.info.too_long if (tasks := tasks_of(make_env)) else {}
    with_secrets = record.model_copy(update={"config": folder.config_with_secrets()})
    setup = (with_secrets, RunFolder(folder.path.absolute()), too_long)
    has_objects = any(is_object(name) for each in outside_code(record.config).values() for name in each)
    processes = config.processes or (1 if has_objects else hardware.default_processes)
    with leading(alone, processes, setup=setup) as learner:
        in_all = f", in {learner.processes} processes" if learner.processes > 1 else ""
        progress.log(f"Loaded {record.model_id} on {hardware.name}{in_all}.")
        settled = config.model_dump(mode="json") | {
            "model": config.model if record.parent else record.model_id,
            "adapted_layers": learner.adapted_layers,
        }
        if entry := record.recipe.get("adapted_layers"):
            record = record.with_recipe(adapted_layers=(learner.adapted_layers, entry.reason))
        machine = hardware.describe() | {"processes": learner.processes}
        folder.write_record(record.model_copy(update={"config": settled, "hardware": machine}))
        yield learner


def join_learner() -> None:
    follow(_load)
