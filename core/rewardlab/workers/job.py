"""Doing the work that a prepared folder describes, in this process."""

import contextlib
import math
import os
import time

from rewardlab.config import RunConfig
from rewardlab.errors import RewardLabError
from rewardlab.experiment.stages import stages_of
from rewardlab.hub import outbox, pausing
from rewardlab.hub.copies import list_copies
from rewardlab.hub.sync import Sync
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder, list_runs
from rewardlab.store.status import read_status, sole_worker
from rewardlab.workers.control import root_of
from rewardlab.workers.estimate import estimate_time
from rewardlab.workers.progress import Progress
from rewardlab.workers.trust import note_started


def _wait_for_turn(folder: RunFolder, progress: Progress) -> None:
    """Wait for the jobs beside this one that began before it. Two at once would both crawl."""
    while True:
        statuses = [(read_status(run), run) for run in list_runs(root_of(folder))]
        line = sorted(
            (s.state != "running", s.worker.started, s.worker.pid, run.name)
            for s, run in statuses
            if s.worker and s.active
        )
        if not line or line[0][2] == os.getpid():
            return
        progress.enter(f"Waiting for {line[0][3]}", state="queued")
        time.sleep(1)


def work(folder: RunFolder, progress: Progress, deadline: float | None = None) -> None:
    """Train or collect, as the run's record says. A rented job has a `deadline`, in Unix time."""
    # Imported here, so that the status is up before torch loads.
    if folder.record().kind == "train":
        if (folder / names.METRICS).exists() and not (folder / names.CHECKPOINT).exists():
            return  # another process has finished it meanwhile
        from rewardlab.experiment.learner_setup import started_learner
        from rewardlab.experiment.self_test import prove_learner
        from rewardlab.experiment.training_run import TrainingRun

        with started_learner(folder, progress) as learner:
            if deadline:
                prove_learner(learner)
                progress.log("The device, the model, its cache and a trial update all work.")
            config = RunConfig.parse(folder.record().config)
            estimate = estimate_time(config, learner.spec, list_runs(root_of(folder)))
            progress.time_left.expected_s = estimate.seconds if estimate else None
            progress.time_left.budget_s = 60 * (config.minutes or math.inf)
            progress.plan({stage.title: stage.work for stage in stages_of(config, learner.spec)})
            TrainingRun(folder, progress, learner, deadline).run()
    else:
        from rewardlab.experiment.collection import STAGE, collect

        progress.plan({STAGE: 1})
        collect(folder, progress)


def _wind_up(sync: Sync, folder: RunFolder, progress: Progress) -> None:
    """Finish the sync. Pausing wipes a Space's disk, so that waits until every run has ended and is on the Hub."""
    if sync.finish(progress.log) and pausing.pauses_when_done() and pausing.is_safe(root_of(folder)):
        try:
            pausing.pause()
        except RewardLabError as error:
            outbox.note(folder, f"Synced, but the Space was not paused: {error}")


def do_job(folder: RunFolder, progress: Progress, *, queue: bool = False, sync_to: str | None = None) -> None:
    """Do a run, with a copy kept in the Hub repo `sync_to`. A stopped job leaves its last upload to the outbox."""
    sync = None
    try:
        with sole_worker(folder), contextlib.ExitStack() as ending:
            list_copies(folder)
            ending.enter_context(progress.reporting())
            note_started(folder)
            if sync_to:
                starting = Sync(folder, sync_to, progress.report_sync)
                starting.start()
                sync = starting  # only one that has started is wound up
                ending.callback(starting.halt)
            if queue:
                _wait_for_turn(folder, progress)
            progress.restart_clock()
            progress.enter("Starting")
            work(folder, progress)
    except KeyboardInterrupt:
        sync = None
        raise
    finally:
        if sync:
            _wind_up(sync, folder, progress)
