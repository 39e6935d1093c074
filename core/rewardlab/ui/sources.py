"""What a page can name: runs, a followed folder's logs, and its own uploads. A page never names a path."""

import functools
import secrets
import threading
import time
from collections import OrderedDict
from pathlib import Path
from typing import Any

from rewardlab.errors import RewardLabError
from rewardlab.importers.follow import FollowedLog, find_logs
from rewardlab.store.episode_index import EpisodeIndex
from rewardlab.store.folder import RunFolder, list_runs
from rewardlab.store.tail import CsvTail

MAX_UPLOADS = 200
LISTING_AGE_S = 1.0


class Sources:
    """The runs and logs, shared by all pages, so that twenty of them read a file no more often than one."""

    def __init__(self, root: Path, followed: Path | None = None) -> None:
        self.root, self.followed = root, followed
        self.tail = functools.lru_cache(maxsize=64)(CsvTail)
        self.index = functools.lru_cache(maxsize=32)(EpisodeIndex)
        self._log = functools.lru_cache(maxsize=8)(FollowedLog)
        self._uploads: OrderedDict[str, tuple[Path, str]] = OrderedDict()
        self._lock = threading.Lock()
        self._listed: tuple[float, dict[str, RunFolder]] = (-LISTING_AGE_S, {})

    def runs(self, *, fresh: bool = True) -> dict[str, RunFolder]:
        with self._lock:
            if fresh or time.monotonic() - self._listed[0] > LISTING_AGE_S:
                self._listed = (time.monotonic(), {folder.name: folder for folder in list_runs(self.root)})
            return self._listed[1]

    def run(self, name: Any) -> RunFolder:
        if not name:
            raise RewardLabError("There is no run yet. Press Start on the Train tab.")
        if (folder := self.runs(fresh=False).get(str(name)) or self.runs().get(str(name))) is None:
            raise RewardLabError(f"The run {name!r} is no longer there.")
        return folder

    def shown(self, name: Any) -> RunFolder | None:
        """The run that a page shows: the one that it names, or else the newest."""
        runs = self.runs(fresh=False)
        runs = runs if not name or str(name) in runs else self.runs()
        return runs.get(str(name)) or next(iter(runs.values()), None)

    def followed_logs(self) -> dict[str, Path]:
        found = find_logs(self.followed) if self.followed else {}
        return {f"file:{name}": path for name, path in found.items()}

    def add_upload(self, path: Path, label: str) -> str:
        """Note an upload and give its key, which only the page that uploaded it learns."""
        key = f"upload:{secrets.token_urlsafe(16)}"
        with self._lock:
            self._uploads[key] = path, label
            while len(self._uploads) > MAX_UPLOADS:
                self._uploads.popitem(last=False)
        return key

    def has_upload(self, key: str) -> bool:
        return key in self._uploads

    def log_path(self, key: Any) -> Path:
        uploaded, _ = self._uploads.get(str(key), (None, ""))
        if (path := uploaded or self.followed_logs().get(str(key))) is None:
            raise RewardLabError("Choose a log, or upload one.")
        return path

    def log_label(self, key: str) -> str:
        return self._uploads.get(key, (None, key.removeprefix("file:")))[1]

    def log(self, key: Any, step_column: str = "", reward_column: str = "") -> FollowedLog:
        return self._log(self.log_path(key), step_column.strip() or None, reward_column.strip() or None)
