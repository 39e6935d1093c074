"""Pending uploads: a file for each backup that is behind its run, or whose run is deleted.

The files lie under the evidence root, so they outlive the process that made them.
"""

import contextlib
import hashlib
from collections.abc import Iterator
from pathlib import Path

import filelock
from pydantic import BaseModel, ConfigDict, ValidationError

from rewardlab.errors import RewardLabError, describe
from rewardlab.files import write_json
from rewardlab.hub import backup
from rewardlab.hub.copies import NOT_SYNCED
from rewardlab.redaction import redact
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder, evidence_root, list_runs
from rewardlab.store.status import read_status, write_status

_FOLDER = ".outbox"


class PendingUpload(BaseModel):
    model_config = ConfigDict(frozen=True)

    repo: str
    prefix: str
    run: str | None = None  # the folder to upload; None if the backup is to be removed

    @property
    def _file(self) -> Path:
        digest = hashlib.sha256(f"{self.repo} {self.prefix}".encode()).hexdigest()[:16]
        return evidence_root() / _FOLDER / f"{digest}.json"

    def record(self) -> None:
        self._file.parent.mkdir(parents=True, exist_ok=True)
        write_json(self._file, self.model_dump())

    @property
    def is_open(self) -> bool:
        return _read(self._file) == self

    def close(self) -> None:
        if self.is_open:
            self._file.unlink()

    def writing(self) -> filelock.BaseFileLock:
        """Give the lock for changing the backup, so that a slow upload cannot land on top of a later one."""
        return filelock.FileLock(self._file.with_suffix(".lock"))

    def settle(self) -> None:
        """Try once. A run that is under way is left to its own worker."""
        folder = RunFolder(Path(self.run)) if self.run else None
        if not self.is_open or (folder and read_status(folder).active):
            return
        with self.writing():
            if not self.is_open:
                return
            if folder is None:
                backup.remove(self.repo, self.prefix)
            elif (folder / names.RUN).exists() and backup.prefix_of(folder) == self.prefix and not self._upload(folder):
                return
            self.close()

    def _upload(self, folder: RunFolder) -> bool:
        """Upload the run. False if it was resumed meanwhile."""
        before = read_status(folder)
        try:
            said = backup.upload(folder, self.repo, self.prefix)
        except Exception as error:
            note(folder, f"{NOT_SYNCED}: {describe(error)}")
            raise
        return read_status(folder) == before and note(folder, said)


def note(folder: RunFolder, text: str) -> bool:
    """Show how sync went beside a run that has ended. False if it is under way again."""
    if (status := read_status(folder)).active:
        return False
    if status.sync != redact(text):
        with contextlib.suppress(FileNotFoundError):  # it was deleted meanwhile
            write_status(folder, status.model_copy(update={"sync": redact(text)}))
    return True


def _read(file: Path) -> PendingUpload | None:
    try:
        return PendingUpload.model_validate_json(file.read_bytes())
    except (OSError, ValidationError):
        return None


def pending_upload(folder: RunFolder, repo: str) -> PendingUpload:
    return PendingUpload(repo=repo, prefix=backup.prefix_of(folder), run=str(folder.path.absolute()))


def put_back(folder: RunFolder, repo: str, *, had_a_copy: bool) -> None:
    """After a job was refused: the run's copy is made equal to it again, or removed. The run is not written to."""
    pending = pending_upload(folder, repo) if had_a_copy else PendingUpload(repo=repo, prefix=backup.prefix_of(folder))
    pending.record()
    with contextlib.suppress(RewardLabError), pending.writing():  # else it stays pending
        if had_a_copy:
            backup.upload(folder, repo, pending.prefix)
        else:
            backup.remove(repo, pending.prefix)
        pending.close()


def pending_uploads() -> Iterator[PendingUpload]:
    return filter(None, map(_read, sorted((evidence_root() / _FOLDER).glob("*.json"))))


def note_unsynced(repo: str, root: Path) -> None:
    """Record an upload for each run that says that it is not synced, and that the outbox lacks."""
    waiting = {pending.run for pending in pending_uploads()}
    for folder in list_runs(root):
        status = read_status(folder)
        if (status.sync or "").startswith(NOT_SYNCED) and not status.job and str(folder.path.absolute()) not in waiting:
            with contextlib.suppress(RewardLabError):
                pending_upload(folder, repo).record()
