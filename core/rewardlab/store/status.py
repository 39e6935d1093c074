"""status.json: what a run's worker is doing, and whether it still lives."""

import contextlib
import hashlib
import socket
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import filelock
import psutil
from pydantic import BaseModel, ConfigDict, ValidationError

from rewardlab.errors import RewardLabError
from rewardlab.files import read_json, write_json
from rewardlab.processes import is_alive
from rewardlab.redaction import redact, redact_credentials
from rewardlab.store import folder as names
from rewardlab.store.changes import finish_change
from rewardlab.store.folder import RunFolder

State = Literal["queued", "running", "finished", "stopped", "failed"]

# A worker on another machine, or one that has not yet reported, is dead after this much silence.
SILENCE_S = 60.0
LOCK = ".lock"
STOP = ".stop"  # asks a guest worker to stop


def _machine() -> str:
    """Identify this machine. A Mac's host name changes with its network, so there the home folder stands in."""
    name = f"{Path.home()} {Path.home().stat().st_ino}" if sys.platform == "darwin" else socket.gethostname()
    return hashlib.sha256(name.encode()).hexdigest()[:8]


class Worker(BaseModel):
    """The process that does a run. Its id alone can come to mean another process; with the start time it cannot."""

    model_config = ConfigDict(frozen=True)

    pid: int
    started: float  # seconds after boot, which setting the clock does not move
    machine: str
    is_guest: bool = False  # in a process such as a notebook's, which must never be ended

    @classmethod
    def of(cls, pid: int, *, is_guest: bool = False) -> "Worker":
        started = round(psutil.Process(pid).create_time() - psutil.boot_time(), 2)
        return cls(pid=pid, started=started, machine=_machine(), is_guest=is_guest)

    @property
    def is_local(self) -> bool:
        return self.machine == _machine()

    def process(self) -> psutil.Process | None:
        with contextlib.suppress(psutil.Error, ValueError, OverflowError):
            if self.is_local and abs(Worker.of(self.pid).started - self.started) < 1.5:
                process = psutil.Process(self.pid)
                return process if is_alive(process) else None
        return None


class RentedJob(BaseModel):
    """The Hugging Face job that does a run, or last did."""

    model_config = ConfigDict(frozen=True)

    label: str  # made here, so that the job can be found even if the Hub's answer was lost
    owner: str
    id: str | None = None
    url: str | None = None
    hardware: str
    usd_per_hour: float
    time_limit_s: int
    submitted_at: float  # Unix time
    repo: str  # where the job keeps the run
    prefix: str
    log_offset: int = 0  # where its output begins in worker.log
    # To send the same files again on resuming: where their paths start from, and those named beside the settings.
    working_folder: str = ""
    extra_files: tuple[str, ...] = ()
    requirements: str | None = None
    secret_names: tuple[str, ...] = ()
    bill_to: str | None = None

    @property
    def namespace(self) -> str:
        """The account under which the Hub lists and bills it."""
        return self.bill_to or self.owner


class Status(BaseModel):
    model_config = ConfigDict(frozen=True)

    state: State
    stage: str = ""
    progress: float = 0.0  # of the whole run, from 0 to 1
    elapsed_s: float = 0.0
    time_left_s: float | None = None
    heartbeat: float = 0.0  # Unix time
    last_error: str | None = None
    worker: Worker | None = None
    sync: str | None = None  # how the last upload to the Hub went
    job: RentedJob | None = None

    @property
    def active(self) -> bool:
        return self.state in ("queued", "running")

    @property
    def is_away(self) -> bool:
        """Under way on rented hardware, for all that is known here."""
        return self.active and self.job is not None


@contextlib.contextmanager
def sole_worker(folder: RunFolder) -> Iterator[None]:
    try:
        lock = filelock.FileLock(folder / LOCK).acquire(timeout=1)  # a job's follower holds it for moments
    except filelock.Timeout as error:
        raise RewardLabError(f"The run {folder.name} is already running.") from error
    with lock:
        yield


def write_status(folder: RunFolder, status: Status) -> None:
    write_json(folder / names.STATUS, {**status.model_dump(), "heartbeat": round(time.time(), 1)})


def status_as_written(folder: RunFolder) -> Status:
    finish_change(folder.path)
    try:
        status = Status.model_validate(read_json(folder / names.STATUS))
    except (RewardLabError, ValidationError):
        return Status(state="failed", last_error=f"{names.STATUS} is missing or damaged.")
    return status.model_copy(update={"last_error": status.last_error and redact_credentials(status.last_error)})


def read_status(folder: RunFolder) -> Status:
    """The status as written, except that a run whose worker has died is failed."""
    status = status_as_written(folder)
    if not status.active or status.is_away:
        return status
    worker = status.worker
    if worker and worker.is_local:
        is_living = worker.process() is not None
    else:
        is_living = time.time() - status.heartbeat < SILENCE_S
    if is_living:
        return status
    if (again := status_as_written(folder)) != status:  # it wrote its last word between the two looks
        return again
    reason = "The worker died without a word; it may have been killed for lack of memory."
    return status.model_copy(update={"state": "failed", "time_left_s": None, "last_error": reason})


def last_lines(folder: RunFolder, count: int = 40) -> str:
    try:
        with (folder / names.WORKER_LOG).open("rb") as log:
            log.seek(max(0, log.seek(0, 2) - 400 * count))
            return redact("\n".join(log.read().decode(errors="replace").splitlines()[-count:]))
    except OSError:
        return ""
