"""The job's own side: fetch the run, do it, and keep the repo up to date."""

import contextlib
import itertools
import os
import signal
import sys
import time
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path

from rewardlab.addresses import is_address
from rewardlab.errors import RewardLabError
from rewardlab.files import read_json, write_json
from rewardlab.hub import backup, sync
from rewardlab.hub.client import hub
from rewardlab.hub.pull import fetch_run
from rewardlab.redaction import redact, remember
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder
from rewardlab.store.status import RentedJob, status_as_written
from rewardlab.workers.job import work
from rewardlab.workers.progress import Progress
from rewardlab.workers.rented.bootstrap import has_rented_gpu
from rewardlab.workers.rented.bundle import ADAPTER_CONFIG, MANIFEST, renamed_in
from rewardlab.workers.rented.endings import out_of_time
from rewardlab.workers.rented.relay import relaying

LAST_UPLOAD_S = 180.0  # kept back from the time limit; a tenth of a short one
LAST_UPLOAD_PATIENCE_S = 1800.0  # the hardware bills meanwhile, but the run would be lost
_FIRST_PAUSE_S, _SLOWING = 1.0, 1.5  # uploads begin often and thin out, to about 20 in the first hour


def _rename_in(name: str, file: Path, renames: Mapping[str, str]) -> None:
    if renames and name in (names.RUN, ADAPTER_CONFIG):
        write_json(file, renamed_in(read_json(file), renames))


def _fetch(job: RentedJob, out: Path) -> RunFolder:
    def attempt() -> None:
        if (snapshot := backup.find_backups(job.repo)) is None:
            raise RewardLabError(f"The Hub has no repo {job.repo}.")
        with hub(job.repo, None):
            fetch_run(snapshot, job.prefix, out)

    if not sync.patiently(attempt, print, time.sleep):
        raise RewardLabError(f"The run could not be fetched from {job.repo}.")
    return RunFolder(out)


@contextlib.contextmanager
def _within_the_limit(job: RentedJob, deadline: float) -> Iterator[None]:
    """Stop the work early enough to save it, which the Hub would not. A run paces itself, so this is a last resort."""
    earlier = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, max(deadline - time.time(), 0.001))
    try:
        yield
    except KeyboardInterrupt:
        if time.time() < deadline:
            raise
        raise RewardLabError(out_of_time(job)) from None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)


def _require_the_gpu(folder: RunFolder) -> None:
    """Refuse a GPU that torch cannot use, which would be paid for while the CPU does the work."""
    config = folder.record().config
    if has_rented_gpu() and config.get("device") == "auto" and config.get("policy") not in ("random", "expert"):
        from rewardlab.model.hardware import find_hardware

        find_hardware("cuda")


def _changes(folder: RunFolder) -> list[tuple[str, int]]:
    files = folder.published_files() | {names.CHECKPOINT: folder / names.CHECKPOINT}
    with contextlib.suppress(FileNotFoundError):  # the checkpoint goes when the run finishes
        return [
            (name, path.stat().st_mtime_ns) for name, path in files.items() if name != names.STATUS and path.exists()
        ]
    return []


def _pauses(folder: RunFolder, jobs: int) -> Iterator[float]:
    """Give the pause before each upload, which waits for something new, and longer than the one before."""
    for count in itertools.count():
        seen = _changes(folder)
        yield min(_FIRST_PAUSE_S * _SLOWING ** min(count, 30), sync.INTERVAL_S) * jobs if count else 0.0
        while _changes(folder) == seen and status_as_written(folder).active:
            time.sleep(0.2)


def do_rented_job(home: Path, began: float) -> bool:
    """Do the run whose bundle was unpacked in `home`. Return whether it finished and is on the Hub."""
    manifest = read_json(home / MANIFEST)
    job, renames = RentedJob.model_validate(manifest["job"]), manifest["renames"]
    deadline = began + job.time_limit_s - min(LAST_UPLOAD_S, job.time_limit_s / 10)
    for name in job.secret_names:
        if not is_address(os.environ[name]):
            remember(os.environ[name])
    back = {there: here for here, there in renames.items()}
    sys.path.append(str(Path.cwd()))  # the user's own modules
    folder = _fetch(job, home / "evidence" / manifest["name"])
    _rename_in(names.RUN, folder / names.RUN, renames)

    def upload() -> str:
        return backup.upload(folder, job.repo, job.prefix, edit=lambda name, copy: _rename_in(name, copy, back))

    progress = Progress(folder, on_line=print, job=job)
    pauses = sync.within_quota(_pauses(folder, manifest["jobs"]), folder, manifest["jobs"])
    uploader = sync.Uploader(upload, progress.report_sync, pauses)
    with relaying(folder):
        try:
            with progress.reporting(), _within_the_limit(job, deadline):
                uploader.start()
                progress.enter("Starting")
                _require_the_gpu(folder)
                work(folder, progress, deadline)
        except KeyboardInterrupt:
            print("Stopped.")
        except RewardLabError as error:
            expected = isinstance(error.__cause__, RewardLabError)
            trace = "" if expected else "".join(traceback.format_exception(error.__cause__))
            print(redact(f"{trace}Error: {error}"))
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        uploader.halt()
        uploader.join()
        give_up_at = time.monotonic() + LAST_UPLOAD_PATIENCE_S
        while not sync.patiently(upload, print, time.sleep):
            if time.monotonic() > give_up_at:
                raise RewardLabError("The Hub did not take the end of the run; the log says why.")
            time.sleep(sync.RETRY_DELAYS_S[-3])
    return status_as_written(folder).state == "finished"
