"""Training on from a finished run's adapter: as a new run, or as more steps of the same one.

Either writes a checkpoint, from which the run then starts as if it were resumed.
"""

import shutil
from collections.abc import Mapping
from typing import Any

from rewardlab import seeds
from rewardlab.config import RunConfig
from rewardlab.envs.registry import EnvFactory
from rewardlab.envs.tasks.task_set import ABOUT, ROWS
from rewardlab.errors import RewardLabError
from rewardlab.experiment.stages import Phase
from rewardlab.files import write_json
from rewardlab.labels import flag
from rewardlab.model.source import trained_model
from rewardlab.recipe import spare_tasks_per_step
from rewardlab.stats.log_rows import as_shares_of
from rewardlab.store import folder as names
from rewardlab.store import logs
from rewardlab.store.changes import Change
from rewardlab.store.checkpoint import Checkpoint, Place, adapter_of
from rewardlab.store.folder import RunFolder, RunRecord, folder_with
from rewardlab.store.run_tasks import store_tasks, stored_tasks, tasks_of
from rewardlab.store.status import read_status

_ADAPTER_SHAPE = ("lora_rank", "adapted_layers")
_OF_A_VERDICT = (
    names.METRICS,
    names.REPORT,
    names.TESTS,
    names.NO_GRAMMAR_EPISODES,
    names.EVALUATIONS["post"],
    names.EVALUATIONS["constant"],
    names.EVALUATIONS["sft"],
)


def parent_of(model: str | None) -> RunFolder | None:
    """The run that `--model` names, if it names one."""
    if not model or (path := folder_with(names.RUN, model)) is None:
        return None
    trained_model(parent := RunFolder(path))
    return parent


def inherited(parent: RunFolder, given: Mapping[str, Any]) -> dict[str, Any]:
    """Give the defaults that a run takes from its parent: the adapter's shape, and no warm start.

    A warm start would write over what the parent has learnt.
    """
    shape = {name: parent.record().config[name] for name in _ADAPTER_SHAPE}
    if differs := next((name for name in shape if given.get(name) not in (None, shape[name])), None):
        raise RewardLabError(
            f"The run {parent.name} has {differs} {shape[differs]}, which one that goes on from it must keep."
        )
    return {"warm_start": "none", **shape}


def training_seeds(config: RunConfig) -> list[int]:
    planned = seeds.grpo_seeds(config.seed)[: config.steps * config.tasks_per_step]
    spare = config.steps * spare_tasks_per_step(config)
    return [*planned, *seeds.spare_seeds(config.seed, 0, spare)]


def require_held_out(parent: RunFolder, config: RunConfig, record: RunRecord, make_env: EnvFactory) -> None:
    """Refuse tasks that are final in one of the two runs and trained on in the other.

    Seeds are held out alike in every run. The rows of two different files need not be.
    """
    if (tasks := tasks_of(make_env)) is None or not (parent / names.TASKS).exists():
        return
    theirs = stored_tasks(parent)
    trained = {row["task"] for row in logs.read_rows(parent / names.TRAINING_TASKS)}
    final = {theirs.task(seed).key for seed in parent.record().seed_range("final")}
    crossed = {tasks.task(seed).key for seed in record.seed_range("final")} & trained
    crossed |= {tasks.task(seed).key for seed in (*training_seeds(config), *record.seed_range("warm_start"))} & final
    if crossed:
        raise RewardLabError(
            f"{len(crossed)} tasks would be final in one run and trained on in the other. "
            f"Use the tasks of {parent.name}, tasks that it lacks, or the same {flag('eval_tasks')} in both."
        )


def start_from(parent: RunFolder, folder: RunFolder) -> None:
    """Write a checkpoint with the parent's adapter. What the parent trained on counts as trained on."""
    rows = logs.read_rows(parent / names.TRAINING_TASKS)
    logs.append_rows(folder / names.TRAINING_TASKS, [row | {"stage": "parent"} for row in rows])
    weights = dict.fromkeys(["adapter", "parent"], adapter_of(parent))
    Checkpoint(weights, Place(sizes=logs.appended_sizes(folder))).save(folder / names.CHECKPOINT)


def extended_config(folder: RunFolder, config: Mapping[str, Any], steps: int) -> RunConfig:
    """The settings of a finished run with `steps` in all, if it can be given so many."""
    record = folder.record()
    if record.kind != "train" or read_status(folder).state != "finished":
        raise RewardLabError(f"Only a finished training run can be given more steps, and {folder.name} is none.")
    trained_model(folder)
    if steps <= (done := record.steps_done):
        raise RewardLabError(f"The run {folder.name} has done {done} steps. Give a larger total, with {flag('steps')}.")
    schedule = "linear" if RunConfig.parse(config).ends_by_itself else config["lr_schedule"]
    return RunConfig.parse({**config, "steps": steps, "minutes": None, "lr_schedule": schedule})


def draft_extension(folder: RunFolder, change: Change, config: RunConfig, make_env: EnvFactory) -> None:
    """Make a finished run a stopped one with more steps. Its verdict and adapter are kept in `earlier/`.

    The status changes before the verdict moves, so that no finished run is ever seen without one.
    """
    record, status, steps = folder.record(), read_status(folder), config.steps
    done, drafts = record.steps_done, RunFolder(change.drafts)
    earlier = f"{names.EARLIER}/step-{done}"
    for file in sorted((folder / names.ADAPTER).iterdir()):
        shutil.copyfile(file, change.draft(f"{earlier}/{names.ADAPTER}/{file.name}"))
    if config.tasks:
        for name in (ROWS, ABOUT):
            change.draft(f"{names.TASKS}/{name}")
        store_tasks(drafts, make_env, [*training_seeds(config), *record.seed_range("final")])
    sizes = logs.appended_sizes(folder)
    for name, rows in as_shares_of(folder, steps).items():
        logs.write_rows(change.draft(name), rows)
    sizes |= logs.appended_sizes(drafts)
    place = Place(legs_done=Phase.GRPO, step=done, elapsed_s=status.elapsed_s, sizes=sizes)
    Checkpoint(dict.fromkeys(["adapter", "best"], adapter_of(folder)), place).save(change.draft(names.CHECKPOINT))
    planned = record.seeds | {"training": record.seeds["training"] | {"count": steps * config.tasks_per_step}}
    changes = {"config": config.model_dump(mode="json"), "seeds": planned, "extended_at": [*record.extended_at, done]}
    extended = record.model_copy(update=changes | {"ended": None}).with_recipe(steps=(steps, "given"))
    if config.lr_schedule != record.config["lr_schedule"]:
        extended = extended.with_recipe(lr_schedule=(config.lr_schedule, "the steps are given"))
    folder.write_record(extended, change.draft(names.RUN))
    stopped = {"state": "stopped", "stage": f"GRPO step {done}", "progress": 0.0}
    write_json(change.draft(names.STATUS), status.model_copy(update=stopped).model_dump())
    for name in _OF_A_VERDICT:
        change.move(name, f"{earlier}/{name}")
