"""Keeping a copy of each run on the Hub while it goes on, so that a wiped disk loses minutes and not the run."""

import contextlib
import itertools
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import huggingface_hub

from rewardlab.errors import RewardLabError, describe
from rewardlab.hub import backup, outbox
from rewardlab.hub.copies import NOT_SYNCED, repos_with_a_copy
from rewardlab.hub.refusals import HubError, UserFixable
from rewardlab.hub.repos import repo_id
from rewardlab.store.folder import CHECKPOINT, TRAIN_EPISODES, RunFolder
from rewardlab.store.status import read_status

INTERVAL_S = 300.0  # 12 commits an hour; users report that the Hub allows about 128
RETRY_DELAYS_S = (2.0, 5.0, 10.0, 20.0, 40.0, 80.0, 160.0)  # together, longer than the rate limit's 300 s window
OUTAGE_PATIENCE_S = 60.0  # for a Hub that is down, which may last hours: the outbox takes over
LONGEST_WAIT_S = 600.0
# A file that was replaced counts against the quota, which is 100 GB on a free account, for up to 36 hours more.
FIRST_BYTES, BYTES_A_SECOND = 15e9, 25e9 / (36 * 3600)

Wait = Callable[[float], bool | None]  # true gives up


def sync_repo(given: str | None = None) -> str | None:
    """The flag, else REWARDLAB_SYNC, else on a Space with a token a repo named after it. `off` means none."""
    space = os.environ.get("SPACE_ID")
    default = f"{space}-runs" if space and huggingface_hub.get_token() else "off"
    chosen = given or os.environ.get("REWARDLAB_SYNC") or default
    return None if chosen.strip().lower() == "off" else repo_id(chosen)


def checked_sync_repo(given: str | None, say: Callable[[str], None]) -> str | None:
    """Refuses a repo that is public. A Hub that is down, or a missing token, stops nothing: the outbox waits."""
    if repo := sync_repo(given):
        try:
            backup.check_private(repo)
        except UserFixable as error:
            if not (isinstance(error, HubError) or error.setting == "token"):
                raise
            say(f"{NOT_SYNCED} yet: {error}")
    return repo


def patiently(attempt: Callable[[], object], report: Callable[[str], None], wait: Wait) -> bool:
    """Try with growing pauses, and say whether it worked. A lasting refusal, as of the token, is not tried again."""
    started = time.monotonic()
    for delay in (*RETRY_DELAYS_S, None):
        try:
            attempt()
        except Exception as error:  # whatever it is, training goes on
            report(f"{NOT_SYNCED}: {describe(error)}")
            if delay is None or not (isinstance(error, HubError) and error.may_pass):
                return False
            if error.status != 429 and time.monotonic() + delay > started + OUTAGE_PATIENCE_S:
                return False
            if wait(min(max(delay, error.retry_after_s), LONGEST_WAIT_S)):
                return False
        else:
            return True
    return False


def within_quota(pauses: Iterable[float], folder: RunFolder, sharing: int = 1) -> Iterator[float]:
    """Lengthen the pauses once a run, as one of so many `sharing` an account, has sent many large checkpoints."""
    began, sent = time.monotonic(), 0
    for pause in pauses:
        yield max(pause, began + (sharing * sent - FIRST_BYTES) / BYTES_A_SECOND - time.monotonic())
        for name in (CHECKPOINT, TRAIN_EPISODES):
            with contextlib.suppress(OSError):
                sent += (folder / name).stat().st_size


class Uploader:
    """Calls `upload` in a thread of its own, after each of `pauses`. No failure reaches the job."""

    def __init__(self, upload: Callable[[], str], report: Callable[[str], None], pauses: Iterable[float]) -> None:
        self._upload, self._report, self._pauses = upload, report, pauses
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._keep_up, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def halt(self) -> None:
        """No upload begins after this, and one that is under way says nothing more."""
        self._over.set()

    def join(self) -> None:
        self._thread.join()

    def _keep_up(self) -> None:
        def report(text: str) -> None:
            if not self._over.is_set():
                self._report(text)

        for pause in self._pauses:
            if self._over.wait(pause):
                return
            patiently(lambda: report(self._upload()), report, self._over.wait)


class Sync(Uploader):
    """A run's uploads. It is in the outbox throughout, so its last state is sent even if this process dies."""

    def __init__(self, folder: RunFolder, repo: str, report: Callable[[str], None]) -> None:
        self._folder, self._pending = folder, outbox.pending_upload(folder, repo)
        super().__init__(self._send, report, within_quota(itertools.chain([0.0], itertools.repeat(INTERVAL_S)), folder))

    def _send(self) -> str:
        with self._pending.writing():
            return backup.upload(self._folder, self._pending.repo, self._pending.prefix)

    def start(self) -> None:
        self._pending.record()
        super().start()

    def halt(self) -> None:
        super().halt()
        self._report(f"{NOT_SYNCED} yet")

    def finish(self, say: Callable[[str], None]) -> bool:
        """Upload the run as it ended, and say whether that worked."""
        self.join()
        if patiently(self._pending.settle, say, time.sleep):
            say(read_status(self._folder).sync or "")
        else:
            say("It is tried again while the dashboard is open, or by: rewardlab sync")
        return not self._pending.is_open


def restore_runs(repo: str, root: Path) -> Iterator[str]:
    """Bring back every synced run that `root` lacks, and say so. The first failure is raised after the last run."""
    failures = []
    deleted = {pending.prefix for pending in outbox.pending_uploads() if pending.run is None}
    for outcome in backup.restore(repo, root, deleted):
        if isinstance(outcome, RunFolder):
            yield f"Restored {outcome.name} from {repo}."
        else:
            failures.append(outcome)
    if failures:
        raise failures[0]


def backups_of(repo: str | None, folder: RunFolder) -> list[outbox.PendingUpload]:
    """The removal of each of a run's backups, as a change that is not recorded yet. `repo` is the sync repo."""
    path = str(folder.path.absolute())
    places = {(pending.repo, pending.prefix) for pending in outbox.pending_uploads() if pending.run == path}
    repos = repos_with_a_copy(folder)
    if repo and read_status(folder).sync:  # else it is a copy, or was made before sync was on
        repos.add(repo)
    with contextlib.suppress(RewardLabError):  # a damaged run can be deleted too
        places |= {(each, backup.prefix_of(folder)) for each in repos}
    return [outbox.PendingUpload(repo=repo, prefix=prefix) for repo, prefix in sorted(places)]
