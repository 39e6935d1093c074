"""Which sync repos hold a copy of a run, so that deleting it reaches them all."""

import contextlib
import re

from rewardlab.errors import RewardLabError
from rewardlab.files import read_text, write_atomically
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder
from rewardlab.store.status import status_as_written

SYNCED, NOT_SYNCED = "Synced to", "Not synced"
COPIES = ".hub-copies"
_SYNCED_TO = re.compile(rf"^(?:\d\d:\d\d:\d\d )?{SYNCED} ([\w.-]+(?:/[\w.-]+)?)", re.MULTILINE)


def _text(folder: RunFolder, name: str) -> str:
    with contextlib.suppress(RewardLabError):
        return read_text(folder / name)
    return ""


def _in_status(folder: RunFolder) -> set[str]:
    status = status_as_written(folder)
    return {*_SYNCED_TO.findall(status.sync or ""), *([status.job.repo] if status.job else [])}


def repos_with_a_copy(folder: RunFolder) -> set[str]:
    """Give the repos that hold a copy of a run. Where it has not listed them, its status and log tell."""
    return {*_text(folder, COPIES).split(), *_in_status(folder), *_SYNCED_TO.findall(_text(folder, names.WORKER_LOG))}


def list_copies(folder: RunFolder, *further: str) -> None:
    """Add the repos in a run's status, and `further`, to its list. Call it before a new status or an upload."""
    listed = set(_text(folder, COPIES).split())
    if new := {*further, *_in_status(folder)} - listed:
        write_atomically(folder / COPIES, "\n".join(sorted(listed | new)))
