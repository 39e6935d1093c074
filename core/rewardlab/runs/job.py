"""Doing the work that a prepared folder describes, in this process."""

import contextlib
import os
import time
from collections.abc import Iterator

import filelock

from rewardlab.errors import RewardLabError
from rewardlab.evidence.folder import RunFolder, list_runs
from rewardlab.evidence.status import read_status
from rewardlab.runs.progress import Progress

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


def do_job(folder: RunFolder, progress: Progress, *, queue: bool = False) -> None:
    with _sole_worker(folder), progress.reporting():
        if queue:
            _wait_for_turn(folder, progress)
        progress.restart_clock()
        progress.enter("Starting")
        # Imported here, so that the status is up before torch loads.
        if folder.record().kind == "train":
            from rewardlab.runs.training_run import TrainingRun

            TrainingRun(folder, progress).run()
        else:
            from rewardlab.runs.collection import collect

            collect(folder, progress)
