"""Keeping a copy of each run on the Hub while it goes on, so that a wiped disk loses minutes and not the run."""

import contextlib
import hashlib
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import huggingface_hub
from huggingface_hub import CommitOperationAdd, CommitOperationDelete

from rewardlab.errors import RewardLabError, describe
from rewardlab.hub.client import HubError, hub, repo_id, require_token
from rewardlab.hub.pull import Snapshot
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder, list_runs

INTERVAL_S = 300.0  # 12 commits an hour; users report that the Hub allows about 128
RETRY_DELAYS_S = (10.0, 40.0, 120.0)
NOT_SYNCED = "Not synced"
_REPO_TYPE = "dataset"


def sync_repo(given: str | None = None) -> str | None:
    """The flag, else REWARDLAB_SYNC, else on a Space with a token a repo named after it. `off` means none."""
    space = os.environ.get("SPACE_ID")
    default = f"{space}-runs" if space and huggingface_hub.get_token() else "off"
    chosen = given or os.environ.get("REWARDLAB_SYNC") or default
    return None if chosen.strip().lower() == "off" else repo_id(chosen)


def _mark(folder: RunFolder) -> str:
    """Tells apart two runs that were given one name."""
    return hashlib.sha256(folder.record().created_at_utc.encode()).hexdigest()[:8]


def _remote_prefix(folder: RunFolder) -> str:
    return f"{_mark(folder)}_{folder.name.replace('/', '-')}/"


class Sync:
    """Uploads in a thread of its own. No failure reaches the job: each is only reported."""

    def __init__(self, folder: RunFolder, repo: str, report: Callable[[str], None]) -> None:
        self._folder, self._repo, self._report = folder, repo, report
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._keep_up, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def finish(self) -> bool:
        """Upload once more, and say whether that worked."""
        self._over.set()
        self._thread.join()
        self._report(f"{NOT_SYNCED} yet: uploading")
        return self._upload_patiently(time.sleep)

    def _keep_up(self) -> None:
        self._upload_patiently(self._over.wait)
        sent = None
        while not self._over.wait(INTERVAL_S):
            with contextlib.suppress(OSError):
                if (saved := (self._folder / names.CHECKPOINT).stat().st_mtime_ns) != sent:
                    sent = saved if self._upload_patiently(self._over.wait) else sent

    def _upload_patiently(self, wait: Callable[[float], bool | None]) -> bool:
        """`wait` returns true to give up. A refused token is not tried again until the next round."""
        for delay in (*RETRY_DELAYS_S, None):
            try:
                self._upload()
            except Exception as error:  # whatever it is, training goes on
                self._report(f"{NOT_SYNCED}: {describe(error)}")
                if delay is None or not (isinstance(error, HubError) and error.may_pass) or wait(delay):
                    return False
            else:
                self._report(f"Synced to {self._repo}")
                return True
        return False

    def _upload(self) -> None:
        """The checkpoint is copied first. Logs only grow, so those copied after it reach at least as far."""
        prefix = _remote_prefix(self._folder)
        with tempfile.TemporaryDirectory() as scratch, hub(self._repo, require_token()) as api:
            copies = {}
            for name in (names.STATUS, names.CHECKPOINT):
                with contextlib.suppress(FileNotFoundError):
                    copies[prefix + name] = shutil.copyfile(self._folder / name, Path(scratch) / name)
            for name, path in self._folder.published_files().items():
                if prefix + name not in copies:
                    copies[prefix + name] = shutil.copyfile(path, Path(scratch) / str(len(copies)))
            repo = api.create_repo(self._repo, repo_type=_REPO_TYPE, private=True, exist_ok=True).repo_id
            held = [path for path in api.list_repo_files(repo, repo_type=_REPO_TYPE) if path.startswith(prefix)]
            removed = [CommitOperationDelete(path) for path in held if path not in copies]
            added = [CommitOperationAdd(path, copy) for path, copy in copies.items()]
            api.create_commit(
                repo, [*removed, *added], repo_type=_REPO_TYPE, commit_message=f"Sync {self._folder.name}"
            )


def _snapshot(api: huggingface_hub.HfApi, repo: str) -> Snapshot | None:
    return Snapshot.find(api, repo if "/" in repo else f"{api.whoami(cache=True)['name']}/{repo}", [_REPO_TYPE])


def restore_runs(repo: str, root: Path) -> Iterator[str]:
    """Bring back every synced run that `root` lacks, and say what happened to each."""
    here = set()
    for folder in list_runs(root):
        with contextlib.suppress(RewardLabError):
            here.add(_mark(folder))
    with hub(repo, require_token()) as api:
        snapshot = _snapshot(api, repo)
        for path in snapshot.sizes if snapshot else ():
            remote, _, name = path.partition("/")
            mark, _, run = remote.partition("_")
            if snapshot and name == names.RUN and mark not in here:
                try:
                    out = names.named_folder(root, f"{run}-{mark}" if (root / run).exists() else run)
                    yield f"Restored {snapshot.fetch_run(remote + '/', out).name} from {repo}."
                except RewardLabError as error:
                    yield f"Could not restore {run}: {error}"


def forget_run(repo: str, folder: RunFolder) -> None:
    """Remove a run's copy, which would otherwise come back."""
    with hub(repo, require_token()) as api:
        snapshot, mark = _snapshot(api, repo), _mark(folder)
        if snapshot and (held := [path for path in snapshot.sizes if path.startswith(f"{mark}_")]):
            removed = list(map(CommitOperationDelete, held))
            api.create_commit(snapshot.repo, removed, repo_type=_REPO_TYPE, commit_message=f"Delete {folder.name}")
