"""Doing the work that a prepared folder describes, in this process."""

import contextlib
import os
import time
from collections.abc import Iterator

import filelock

from rewardlab.errors import RewardLabError
from rewardlab.hub.space import pause, space_to_pause
from rewardlab.hub.sync import NOT_SYNCED, Sync
from rewardlab.jobs.progress import Progress
from rewardlab.store.folder import RunFolder, list_runs
from rewardlab.store.status import read_status

_LOCK = ".lock"


@contextlib.contextmanager
def _sole_worker(folder: RunFolder) -> Iterator[None]:
    try:
        lock = filelock.FileLock(folder / _LOCK).acquire(blocking=False)
    except filelock.Timeout as error:
        raise RewardLabError(f"The run {folder.name} is already running.") from error
    with lock:
        yield


def _wait_for_turn(folder: RunFolder, progress: Progress) -> None:
    """Wait for the jobs beside this one that began before it. Two at once would both crawl."""
    while True:
        statuses = [(read_status(run), run) for run in list_runs(folder.path.parent)]
        line = sorted(
            (s.state != "running", s.worker.started, s.worker.pid, run.name)
            for s, run in statuses
            if s.worker and s.active
        )
        if not line or line[0][2] == os.getpid():
            return
        progress.enter(f"Waiting for {line[0][3]}", state="queued")
        time.sleep(1)


def _work(folder: RunFolder, progress: Progress) -> None:
    # Imported here, so that the status is up before torch loads.
    if folder.record().kind == "train":
        from rewardlab.jobs.replica_setup import started_replicas
        from rewardlab.jobs.training_run import TrainingRun

        with started_replicas(folder, progress) as replicas:
            TrainingRun(folder, progress, replicas).run()
    else:
        from rewardlab.jobs.collection import collect

        collect(folder, progress)


def _wind_up(sync: Sync, folder: RunFolder, progress: Progress) -> None:
    """Pausing wipes a Space's disk, so it waits until this run is safe on the Hub and no other is left."""
    if sync.finish() and (space := space_to_pause()):
        others = [read_status(run) for run in list_runs(folder.path.parent) if run.name != folder.name]
        if not any(other.active or (other.sync or "").startswith(NOT_SYNCED) for other in others):
            try:
                pause(space)
            except RewardLabError as error:
                progress.report_sync(f"Synced, but the Space was not paused: {error}")


def do_job(folder: RunFolder, progress: Progress, *, queue: bool = False, sync_to: str | None = None) -> None:
    """With `sync_to`, a copy of the run is kept in that Hub repo. A stopped job leaves at once, without a last one."""
    sync = None
    with _sole_worker(folder):
        try:
            with progress.reporting():
                if sync_to:
                    (sync := Sync(folder, sync_to, progress.report_sync)).start()
                if queue:
                    _wait_for_turn(folder, progress)
                progress.restart_clock()
                progress.enter("Starting")
                _work(folder, progress)
        except KeyboardInterrupt:
            sync = None
            raise
        finally:
            if sync:
                _wind_up(sync, folder, progress)
