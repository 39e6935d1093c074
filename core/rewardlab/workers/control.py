"""Starting, stopping and resuming jobs in processes of their own, which outlive whoever started them."""

import shutil
import subprocess
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rewardlab.config import CollectConfig, RunConfig
from rewardlab.envs.registry import unnamed_code
from rewardlab.errors import RewardLabError
from rewardlab.experiment.preparation import prepare_collection, prepare_training
from rewardlab.experiment.sweeps.folder import sweep_of
from rewardlab.experiment.sweeps.ranking import rank
from rewardlab.hub.client import lent_token
from rewardlab.hub.copies import list_copies
from rewardlab.hub.sync import backups_of, sync_repo
from rewardlab.processes import child_environment, detached, end_family, module_command
from rewardlab.recipe import Recipe, Setting
from rewardlab.secret_options import as_variables, revealed
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder, RunRecord, list_runs
from rewardlab.store.status import STOP, Status, Worker, read_status, status_as_written, write_status
from rewardlab.store.upgrade import chosen_eval_temperature, with_todays_graders
from rewardlab.user_code.objects import require_objects
from rewardlab.workers.rented.follow import Follower
from rewardlab.workers.trust import code_names, note_started, untrusted_code, without_foreign_destinations

GRACE_S, GUEST_GRACE_S = 5.0, 30.0


def root_of(folder: RunFolder) -> Path:
    """The folder among whose runs this one is listed."""
    parent = folder.path.absolute().parent
    return parent.parent if (parent / names.REPEATS).exists() else parent


def mark_queued(folders: Iterable[RunFolder], worker: Worker, stage: str) -> None:
    """Give the runs to `worker`. The caller vouches for the code that they name."""
    for folder in folders:
        note_started(folder)
        list_copies(folder)
        write_status(folder, Status(state="queued", stage=stage, worker=worker))


def mark_stopped(folders: Iterable[RunFolder], worker: Worker) -> None:
    """Mark as stopped those of the runs that `worker` had in hand."""
    ended = {"state": "stopped", "last_error": None, "time_left_s": None, "worker": None}
    for folder in folders:
        if (status := status_as_written(folder)).active and status.worker and status.worker.pid == worker.pid:
            write_status(folder, status.model_copy(update=ended))


def start_worker(folder: RunFolder) -> None:
    start_process("work", folder.path, [folder], "Starting")


def start_process(command: str, path: Path, runs: Sequence[RunFolder], stage: str) -> None:
    """Start a detached worker. It waits until its input is closed, so its first status is never overwritten."""
    variables = {"HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    if lent := lent_token(sync_repo()):
        variables["HF_TOKEN"] = lent
    variables |= as_variables(runs[0].config_with_secrets().get("options"))  # a sweep's runs share theirs
    with (path / names.WORKER_LOG).open("ab") as log:
        process = subprocess.Popen(
            module_command("rewardlab", command, str(path.absolute())),
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            env=child_environment() | variables,
            **detached(),
        )
    try:
        mark_queued(runs, Worker.of(process.pid), stage)
    finally:
        threading.Thread(target=process.communicate, daemon=True).start()


def refuse_recorded_endpoint(record: RunRecord) -> None:
    """Refuse a run whose policy is an endpoint: the key must never go to a host that only a run.json names."""
    if record.used_endpoint:
        raise RewardLabError("This collection used an endpoint. Start it again from the form or the terminal.")


def prepare_again(earlier: RunFolder, config: Mapping[str, Any], trusted: Sequence[str | None]) -> RunFolder:
    """Claim a new run. `config` has an earlier one's settings, with its code where it now is."""
    record = earlier.record()
    if record.kind == "external":
        raise RewardLabError(f"The run {earlier.name} belongs to another trainer. Run it again there.")
    if untrusted_code(earlier, trusted, config):
        raise RewardLabError(f"This run uses outside code. If you trust it, add {unnamed_code(record.config, {})}")
    refuse_recorded_endpoint(record)
    config = with_todays_graders(config)
    if record.kind == "collect":
        return prepare_collection(CollectConfig.parse(config), None)
    config = without_foreign_destinations(earlier, config)
    config["eval_temperature"] = chosen_eval_temperature(config, record.rules)
    settings = {name: Setting(entry.value, entry.reason) for name, entry in record.recipe.items()}
    return prepare_training(Recipe(RunConfig.parse(config), settings), None)


def check_resumable(folder: RunFolder, *trusted: str | None, config: Mapping[str, Any] | None = None) -> None:
    """Refuse a run that cannot resume. `trusted` is the code that the user named; `config` replaces the record's."""
    state = read_status(folder).state
    if folder.record().kind == "external":
        raise RewardLabError(f"The run {folder.name} belongs to another trainer. Resume it there.")
    if state not in ("stopped", "failed"):
        raise RewardLabError(f"The run {folder.name} is {state}; only a stopped or failed run can resume.")
    refuse_recorded_endpoint(folder.record())
    require_objects(code_names(config or folder.record().config))
    require_trust(folder, *trusted, config=config)


def require_trust(folder: RunFolder, *trusted: str | None, config: Mapping[str, Any] | None = None) -> None:
    """Refuse a run whose code is not trusted, or whose secret options have not been given again."""
    if untrusted_code(folder, trusted, config):
        flags = unnamed_code(folder.record().config, {})
        raise RewardLabError(f"This run uses outside code. If you trust it, resume with {flags}")
    revealed(folder.config_with_secrets().get("options", {}))


def stop_worker(folder: RunFolder, token: str | None = None) -> None:
    """Ask the worker to stop; then end it, and every process under it. A rented job is cancelled."""
    status = read_status(folder)
    if not status.active:
        raise RewardLabError(f"The run {folder.name} is not running: it is {status.state}.")
    if folder.record().kind == "external":
        raise RewardLabError(f"The run {folder.name} belongs to another trainer. Stop it there.")
    if status.is_away:
        Follower(folder, token).stop()
        return
    if not (status.worker and (process := status.worker.process())):
        raise RewardLabError(f"The run {folder.name} has no worker on this machine.")
    if status.worker.is_guest:
        return _ask_to_stop(folder)
    end_family(process, GRACE_S)
    mark_stopped([folder, *list_runs(root_of(folder))], status.worker)  # a sweep's runs share their worker


def _ask_to_stop(folder: RunFolder) -> None:
    (folder / STOP).touch()
    deadline = time.monotonic() + GUEST_GRACE_S
    while read_status(folder).active:
        if time.monotonic() > deadline:
            raise RewardLabError(f"{folder.name} is asked to stop, and will do so when its Python process gets to it.")
        time.sleep(0.1)


def deletion_question(folder: RunFolder) -> str:
    repos = [removal.repo for removal in backups_of(sync_repo(), folder)]
    repos = [repo for repo in repos if not any(other.endswith(f"/{repo}") for other in repos)]  # its owner left out
    on_the_hub = f", and its copy on the Hub, in {' and '.join(repos)}" if repos else ""
    question = f"Delete {folder.name} and all its files{on_the_hub}? This cannot be undone."
    sweep = sweep_of(folder)
    winner = rank(sweep)["winner"] if sweep else None
    if winner and folder.name in (run.run for run in winner["runs"]):
        question += " It is a run of the sweep's winner, which then cannot win, so another would."
    return question


def delete_run(folder: RunFolder) -> RewardLabError | None:
    """Delete a run and its backups. Return why one is still on the Hub, if it is; the outbox then tries later."""
    if read_status(folder).active:
        raise RewardLabError(f"Stop the run {folder.name} before deleting it.")
    removals = backups_of(sync_repo(), folder)
    for removal in removals:
        removal.record()  # first, or a backup would come back as a run
    if folder.path.is_symlink():
        folder.path.unlink()
    else:
        shutil.rmtree(folder.path)
    try:
        for removal in removals:
            removal.settle()
    except RewardLabError as error:
        return error
    return None
