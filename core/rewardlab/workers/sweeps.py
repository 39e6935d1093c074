"""Doing a sweep's runs one after another, in one process."""

import contextlib
import os
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from rewardlab.config import CODE_SETTINGS, REWARD_SETTINGS, RunConfig, Settings
from rewardlab.errors import RewardLabError
from rewardlab.experiment.sweeps.folder import SWEEP, Sweep, find_sweep, prepare_sweep
from rewardlab.experiment.sweeps.grid import Grid
from rewardlab.files import write_atomically
from rewardlab.hub.transport import time_limits
from rewardlab.labels import flag, surface
from rewardlab.secret_options import revealed
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder
from rewardlab.store.status import Worker, read_status, sole_worker, status_as_written
from rewardlab.workers.control import mark_queued, mark_stopped, start_process
from rewardlab.workers.launch import Launch
from rewardlab.workers.rented.bundle import gather
from rewardlab.workers.trust import (
    code_names,
    trusted_among,
    untrusted_code,
    was_started_here,
    without_foreign_destinations,
)

IN_LINE = "Waiting for its turn in the sweep"
_OF_EVALUATION = {"model", "eval_episodes", "checkpoint_episodes", "eval_temperature"}
_OF_TRAINING_ALONE = RunConfig.model_fields.keys() - Settings.model_fields.keys() - _OF_EVALUATION
_SEEN_BY_REWARD_FUNCTIONS = {"steps", "tasks_per_step"}  # as trainer_state


def left_to_do(sweep: Sweep) -> list[RunFolder]:
    """The runs that are not finished, and that no other process or job has in hand."""
    statuses = {run: read_status(run) for run in sweep.runs()}
    return [
        run
        for run, status in statuses.items()
        if status.state != "finished"
        and not status.is_away
        and not (status.active and status.worker and status.worker.pid != os.getpid())
    ]


def untrusted_in(sweep: Sweep, named: Collection[str | None] = ()) -> list[str]:
    return list(dict.fromkeys(name for run in left_to_do(sweep) for name in untrusted_code(run, named)))


def require_same_files(grid: Grid) -> None:
    """Refuse runs that need different files: one price and one list of files is agreed to for all the jobs."""
    first, *others = (gather(config.model_dump(), Path.cwd().resolve()) for config in grid.configs)
    if any(other != first for other in others):
        raise RewardLabError("On rented hardware, every run of a sweep must use the same local files. Vary less.")


def _before_training(run: RunFolder, varied: Mapping[str, str]) -> object:
    """Give a key that is equal for two runs of a sweep whose untrained models would play the same episodes."""
    record = run.record()
    harmless = _OF_TRAINING_ALONE - (_SEEN_BY_REWARD_FUNCTIONS if code_names(record.config, REWARD_SETTINGS) else set())
    own = {name: value for name, value in varied.items() if name not in harmless}
    return own, record.env_id, record.env_fingerprint, record.date


def _share_untrained(sweep: Sweep, run: RunFolder) -> None:
    runs, record, file = sweep.runs(), run.record(), names.EVALUATIONS["pre"]
    if (run / file).exists() or not record.env_seeded:
        return
    wanted = _before_training(run, runs[run])
    for other, varied in runs.items():
        with contextlib.suppress(RewardLabError):  # a damaged neighbour is no reason to fail
            if (other / file).exists() and _before_training(other, varied) == wanted:
                theirs = other.record()
                if record.model_id and record.model_revision != theirs.model_revision:
                    continue
                write_atomically(run / file, (other / file).read_bytes())
                model = {"model_id": theirs.model_id, "model_revision": theirs.model_revision}
                played = {who: each for who, each in theirs.players.items() if who == "pre"}
                run.update_record(untrained_from=other.name, players=played, **model)
                return


def do_sweep(sweep: Sweep, work: Callable[[RunFolder], None], say: Callable[[str], None]) -> None:
    """Do the runs that are left. One that fails is passed over. Stopping one stops them all."""
    with sole_worker(RunFolder(sweep.path)):
        waiting, me = left_to_do(sweep), Worker.of(os.getpid())
        mark_queued(waiting, me, IN_LINE)
        try:
            for number, run in enumerate(waiting, start=1):
                say(f"Run {number} of {len(waiting)}: {run.name}")
                try:
                    _share_untrained(sweep, run)
                    work(run)
                except RewardLabError as error:
                    say(f"{run.name} failed: {error}")
        finally:
            mark_stopped(waiting, me)


def start_sweep_worker(sweep: Sweep) -> None:
    """Start a detached worker for the sweep. The caller vouches for the code that its runs name."""
    if not (waiting := left_to_do(sweep)):
        raise RewardLabError(f"The sweep {sweep.path.name} has no stopped or failed run.")
    with sole_worker(RunFolder(sweep.path)):  # which refuses if the sweep is under way
        start_process("work-sweep", sweep.path, waiting, IN_LINE)


def revive_sweeps(root: Path) -> None:
    """Go on with the sweeps whose process died, as it does with its machine. One that was stopped stays so."""
    for file in root.glob(f"*/{SWEEP}"):
        with contextlib.suppress(RewardLabError):
            waiting = left_to_do(sweep := Sweep.at(file.parent))
            died = any(status.active and status.worker for status in map(status_as_written, waiting))
            if died and all(map(was_started_here, waiting)):
                start_sweep_worker(sweep)


def begin_sweep(launch: Launch, grid: Grid, out: Path | None, gpu_memory_gb: int | None) -> Sweep:
    first = grid.configs[0].model_dump()
    rental = launch.rental(None, gpu_memory_gb)
    launch.require_named_code(first, rental)
    if rental:
        require_same_files(grid)
        sent = launch.send_jobs(first, rental, lambda: prepare_sweep(grid, out, here=False).runs(), grid.run_count)
        return _followed(launch, Sweep.at(sent[0].path.parent))
    sync_to = launch.sync_target()
    with time_limits():
        sweep = prepare_sweep(grid, out)
    return _done_here(launch, sweep, sync_to)


def resume_sweep(launch: Launch, name: str, named: Mapping[str, Any]) -> Sweep:
    """Do the runs that a sweep has left. `named` holds the code that the user trusts, and secret options."""
    if others := named.keys() - {*CODE_SETTINGS, "options"}:
        raise RewardLabError(f"A sweep resumes with its own settings. Leave out {flag(min(others))}.")
    sweep = find_sweep(name)
    if foreign := untrusted_in(sweep, trusted_among(named)):
        flags = f"{flag('env')}, {flag('reward')} or {flag('tools')}"
        raise RewardLabError(f"This sweep uses outside code. If you trust it, name it with {flags}: {foreign[0]}")
    waiting = left_to_do(sweep)
    for run in waiting:
        run.give_secrets(named.get("options", {}))
        revealed(run.config_with_secrets().get("options", {}))
    for run in waiting:
        stored = run.record().config
        if (config := without_foreign_destinations(run, stored)) != stored:
            run.update_record(config=config)
    if not (rental := launch.rental()):
        return _done_here(launch, sweep, launch.sync_target())
    if waiting:
        launch.send_jobs(waiting[0].record().config, rental.resuming(waiting[0]), lambda: waiting, len(waiting))
    return _followed(launch, sweep)


def _done_here(launch: Launch, sweep: Sweep, sync_to: str | None) -> Sweep:
    if left_to_do(sweep) and launch.detach:
        start_sweep_worker(sweep)
    elif left_to_do(sweep):
        launch.display.say(f"Writing to {sweep.path}")
        try:
            do_sweep(sweep, lambda run: launch.work(run, sync_to, queue=True), launch.display.say)
        except KeyboardInterrupt:
            command = "sweep with" if surface() == "python" else "rewardlab sweep"
            launch.display.say(f"Stopped. To go on: {command} {flag('resume', str(sweep.path))}")
            return sweep
    return _followed(launch, sweep)


def _followed(launch: Launch, sweep: Sweep) -> Sweep:
    """Follow its jobs, until one is interrupted."""
    for run in (run for run in sweep.runs() if not launch.detach and read_status(run).is_away):
        try:
            launch.follow([run])
        except RewardLabError as error:
            launch.display.say(f"{run.name} failed: {error}")
        if read_status(run).is_away:
            break
    return sweep
