"""What the dashboard does unasked: revive sweeps, restore runs, send pending uploads, follow jobs, pause the Space."""

import functools
import threading
import time
from collections.abc import Callable, Hashable
from pathlib import Path

from rewardlab.errors import describe
from rewardlab.hub import outbox, pausing, sync
from rewardlab.hub.refusals import HubError, UserFixable
from rewardlab.report.overview import overview
from rewardlab.store.folder import RunFolder, list_runs
from rewardlab.store.status import read_status
from rewardlab.words import duration
from rewardlab.workers.rented.follow import Follower
from rewardlab.workers.sweeps import revive_sweeps

TICK_S = 1.0
RETRY_S = (2.0, 60.0)  # the first wait after a failure, which doubles up to the second


class Background:
    """Does the chores, and gives none up: each waits longer after each failure, and says meanwhile what is wrong."""

    def __init__(self, root: Path, repo: str | None) -> None:
        self._root, self._repo = root, repo
        self._restored, self._paused = repo is None, False
        self._idle_limit_s, self._busy_at = pausing.idle_limit_s(), time.monotonic()
        self._retries: dict[Hashable, tuple[float, float]] = {}  # chore -> when it is due, and the last wait
        self._troubles: dict[Hashable, str] = {}
        self._followers: dict[Path, threading.Thread] = {}

    def start(self) -> None:
        """Start a thread for each kind of chore, so that a long upload delays neither a job's charts nor the pause."""
        revive_sweeps(self._root)
        for chores in (self.mind_backups, self.mind_jobs, self.mind_the_bill):
            threading.Thread(target=self._keep_on, args=(chores,), daemon=True).start()

    def touch(self) -> None:
        """An operator did something, so the Space is not idle."""
        self._busy_at = time.monotonic()

    def troubles(self) -> list[str]:
        return list(dict.fromkeys(list(self._troubles.values())))

    def _keep_on(self, chores: Callable[[], None]) -> None:
        while True:
            self._try(chores, "A background task failed.", chores)
            time.sleep(TICK_S)

    def _try(self, key: Hashable, lead: str, chore: Callable[[], None]) -> bool:
        due_at, waited = self._retries.get(key, (0.0, RETRY_S[0] / 2))
        if time.monotonic() < due_at:
            return False
        try:
            chore()
        except Exception as error:  # a thread that died would never try again
            lacks_token = type(error) is UserFixable and error.setting == "token"  # the Hub was not even asked
            wait = RETRY_S[0] if lacks_token else min(2 * waited, RETRY_S[1])
            asked = min(error.retry_after_s, sync.LONGEST_WAIT_S) if isinstance(error, HubError) else 0
            self._retries[key] = (time.monotonic() + max(wait, asked), wait)
            self._troubles[key] = f"{lead} {describe(error)}"
            return False
        self._retries.pop(key, None)
        self._troubles.pop(key, None)
        return True

    def _restore(self) -> None:
        assert self._repo
        outbox.note_unsynced(self._repo, self._root)
        for line in sync.restore_runs(self._repo, self._root):
            print(line, flush=True)

    def mind_backups(self) -> None:
        if not self._restored:
            self._restored = self._try("restore", "Saved runs are not restored yet; trying again.", self._restore)
        waiting = list(outbox.pending_uploads())
        for key in list(self._troubles):
            if isinstance(key, outbox.PendingUpload) and key not in waiting:
                del self._troubles[key]
        for pending in waiting:
            lead = "A run is not on the Hub yet; trying again." if pending.run else "A deleted run is still on the Hub."
            self._try(pending, lead, functools.partial(self._settle, pending))

    def _settle(self, pending: outbox.PendingUpload) -> None:
        pending.settle()
        ended = pending.run and not pending.is_open and read_status(RunFolder(Path(pending.run))).state != "stopped"
        if ended and pending in self._troubles and pausing.pauses_when_done() and pausing.is_safe(self._root):
            self._pause()

    def mind_jobs(self) -> None:
        self._followers = {path: thread for path, thread in self._followers.items() if thread.is_alive()}
        for folder in list_runs(self._root):
            if folder.path not in self._followers and read_status(folder).is_away:
                self._followers[folder.path] = threading.Thread(target=Follower(folder).follow, daemon=True)
                self._followers[folder.path].start()

    def mind_the_bill(self) -> None:
        if self._idle_limit_s is None or self._paused:
            return
        if pausing.is_busy(self._root):
            self.touch()
            self._troubles.pop("unsaved", None)
            return
        unsaved = any(pending.run for pending in outbox.pending_uploads()) or (
            self._repo is None and not all(overview(folder)["example"] for folder in list_runs(self._root))
        )
        left_s = self._busy_at + self._idle_limit_s * (pausing.UNSAVED_PATIENCE if unsaved else 1) - time.monotonic()
        if unsaved and left_s > 0 and (self._repo is None or self._troubles.keys() - {"unsaved"}):
            wipes = f"This Space pauses in {duration(left_s)}, which wipes its disk."
            self._troubles["unsaved"] = f"{wipes} Download what is not synced, under Runs."
        else:
            self._troubles.pop("unsaved", None)
        if left_s <= 0:
            self._pause()

    def _pause(self) -> None:
        self._paused = self._try("pause", "The Space could not pause itself, and is still billed.", pausing.pause)
