"""A run's folder in a sync repo: writing it, bringing it back and removing it."""

import contextlib
import functools
import hashlib
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from pydantic import ValidationError

from rewardlab.errors import RewardLabError
from rewardlab.hub.client import full_name, hub, require_token
from rewardlab.hub.copies import SYNCED, list_copies
from rewardlab.hub.layout import detached
from rewardlab.hub.outgoing import backup_copy, files_in
from rewardlab.hub.pull import fetch_run
from rewardlab.hub.refusals import HubError
from rewardlab.hub.repos import Snapshot, commit, found_or_created
from rewardlab.hub.uploads import IN_BACKUP, restore_uploads, uploads_to_send
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder, list_runs, require_empty
from rewardlab.store.status import RentedJob, Status, status_as_written

REPO_TYPE = "dataset"
BUNDLE, JOB = "job.zip", "job.json"  # beside the files of a run on rented hardware
_USE_A_PRIVATE_ONE = "Make it private, or sync to another repo."
_PREFIX = re.compile(r"([\da-f]{8})_([^/]+)/")
_MADE_BY_THE_HUB = (".gitattributes", "README.md")

Edit = Callable[[str, Path], None]  # changes the copy of a file, by its name, before it is sent


def _prefix(mark: str, name: str) -> str:
    """A run that was restored beside another of its name has the mark added to its own."""
    return f"{mark}_{name.removesuffix(f'-{mark}')}/"


def prefix_of(folder: RunFolder) -> str:
    """Name a run's folder in a sync repo. Its mark tells apart two runs of one name; its name, a run from a copy."""
    mark = hashlib.sha256(folder.record().created_at_utc.encode()).hexdigest()[:8]
    return _prefix(mark, folder.name.replace("/", "-"))


def _owner(path: str) -> str | None:
    return _prefix(*found.groups()) if (found := _PREFIX.match(path)) else None


def find_backups(repo: str, token: str | None = None) -> Snapshot | None:
    with hub(repo, require_token(token, repo)) as api:
        return Snapshot.find(api, full_name(api, repo), [REPO_TYPE])


def check_private(repo: str, token: str | None = None) -> None:
    if snapshot := find_backups(repo, token):
        snapshot.refuse_if_public(_USE_A_PRIVATE_ONE)


def _drop_history(snapshot: Snapshot) -> str:
    """Squash the repo's commits, whose old checkpoints count against the quota. Return a remark if they stay."""
    if any(not _owner(path) and path not in _MADE_BY_THE_HUB for path in snapshot.files):
        return " (it holds other files, so its history is kept, and fills your quota)"
    try:
        with hub(snapshot.repo, str(snapshot.api.token)) as api:
            api.super_squash_history(snapshot.repo, repo_type=REPO_TYPE, commit_message="Keep only the latest copies")
    except HubError as error:
        return f" (its old checkpoints are still there: {error.reason})"
    return ""


def upload(
    folder: RunFolder,
    repo: str,
    prefix: str,
    *,
    token: str | None = None,
    beside: Mapping[str, Path] | None = None,
    edit: Edit = lambda name, copy: None,
) -> str:
    """Make the backup equal to the folder, in one commit, and say so."""
    with tempfile.TemporaryDirectory() as scratch:
        cleaned = backup_copy(folder, Path(scratch))
        copies = files_in(cleaned)
        for name, copy in copies.items():
            edit(name, copy)
        copies |= uploads_to_send(folder) | dict(beside or {})
        status = status_as_written(cleaned)
        spared = [name for name, is_in_use in ((BUNDLE, status.is_away), (JOB, status.job)) if is_in_use]
        with hub(repo, require_token(token, repo)) as api:
            snapshot = found_or_created(api, full_name(api, repo), REPO_TYPE)
            snapshot.refuse_if_public(_USE_A_PRIVATE_ONE)
            present = {path for path in snapshot.files if _owner(path) == prefix or path.startswith(prefix)}
            stale = present - {prefix + name for name in (*copies, *spared)}
            stale = {path for path in stale if not path.startswith(prefix + IN_BACKUP)}  # a job has none of them
            sent = {prefix + name: copy for name, copy in copies.items()}
            changed = {
                path: copy for path, copy in sent.items() if not (path in present and snapshot.holds(path, copy))
            }
            list_copies(folder, snapshot.repo)
            commit(api, snapshot.repo, REPO_TYPE, f"Sync {folder.name}", changed, stale)
    outdated = (stale | changed.keys()) & present
    bulky = any(path.endswith((".safetensors", ".jsonl", ".zip")) for path in outdated)
    remark = _drop_history(snapshot) if bulky or (outdated and not status.active) else ""
    return f"{SYNCED} {repo}{remark}"


def remove(repo: str, prefix: str) -> None:
    if (snapshot := find_backups(repo)) and (present := [path for path in snapshot.files if _owner(path) == prefix]):
        with hub(repo, require_token(repo=repo)) as api:
            commit(api, snapshot.repo, REPO_TYPE, f"Delete {prefix}", {}, present)
        _drop_history(snapshot)


def _as_restored(snapshot: Snapshot, prefix: str) -> Callable[[Status], Status]:
    """A run that was under way here is stopped. One on rented hardware may still be going."""
    job = None
    with tempfile.TemporaryDirectory() as scratch, contextlib.suppress(ValidationError):
        job = RentedJob.model_validate_json(snapshot.text(prefix + JOB, Path(scratch)))

    def settled(status: Status) -> Status:
        if not status.job:
            return detached(status).model_copy(update={"sync": f"{SYNCED} {snapshot.repo}"})
        known = job if job and job.label == status.job.label else status.job
        here = known.model_copy(update={"repo": snapshot.repo, "prefix": prefix})
        return status.model_copy(update={"worker": None, "sync": f"{SYNCED} {snapshot.repo}", "job": here})

    return settled


def restore(repo: str, root: Path, deleted: set[str]) -> Iterator[RunFolder | RewardLabError]:
    """Bring back every backup that `root` lacks. One that fails does not keep the others away."""
    if (snapshot := find_backups(repo)) is None:
        return
    known = set(deleted)
    for folder in list_runs(root):
        with contextlib.suppress(RewardLabError):
            known.add(prefix_of(folder))
    for path in sorted(snapshot.files):
        if (found := _PREFIX.match(path)) and path == found[0] + names.RUN and _owner(path) not in known:
            known.add(str(_owner(path)))
            mark, run = found.groups()
            try:
                if run.startswith(".") or re.search(r"[\\:]", run) or not run.isprintable():
                    raise RewardLabError("its name is not that of a folder.")
                require_empty(out := root / (f"{run}-{mark}" if (root / run).exists() else run))
                with hub(repo, str(snapshot.api.token)):
                    with_uploads = functools.partial(restore_uploads, snapshot, found[0], root=root)
                    folder = fetch_run(snapshot, found[0], out, _as_restored(snapshot, found[0]), adjust=with_uploads)
            except RewardLabError as error:
                error.args = (f"Could not restore {run}: {error}",)
                yield error
            else:
                yield folder
