"""Naming a repo, and seeing what it holds before anything is read from it or written to it."""

import hashlib
import os
import random
import re
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from huggingface_hub import CommitOperation, CommitOperationAdd, CommitOperationDelete, HfApi, errors, utils
from huggingface_hub.hf_api import RepoFile

from rewardlab.errors import RewardLabError, for_setting
from rewardlab.files import MEGABYTE
from rewardlab.hub.refusals import BUSY, UserFixable
from rewardlab.redaction import redact

BUSY_PAUSES_S = (0.5, 1.0, 2.0, 4.0)
_KINDS = {"models": "model", "datasets": "dataset", "spaces": "space"}
_HOSTS = ("huggingface.co", "www.huggingface.co", "hf.co")


@dataclass(frozen=True)
class Address:
    repo: str
    repo_type: str | None = None
    folder: str = ""  # within the repo, if the address shows one


def parse_address(given: str) -> Address:
    """Read an id, the address of any page of the repo, an hf:// path, or what `git clone` takes."""
    text = given.strip().strip("\"'<>").removeprefix("git clone ").strip()
    hosts = "|".join(map(re.escape, filter(None, [*_HOSTS, urlsplit(os.environ.get("HF_ENDPOINT", "")).netloc])))
    path, on_a_page = re.subn(rf"(?i)^(hf://|(https?://|ssh://)?([^/@]+@)?({hosts})[/:])", "", text)
    parts = [unquote(part) for part in re.split(r"[?#]", path)[0].split("/") if part]
    kind = _KINDS[parts.pop(0)] if len(parts) > 2 and parts[0] in _KINDS else None
    repo, rest = "/".join(parts[:2]).removesuffix(".git").partition("@")[0], parts[2:]
    try:
        utils.validate_repo_id(repo)
        if rest and not (on_a_page or rest[0] in ("tree", "blob")):
            raise errors.HFValidationError
    except errors.HFValidationError as error:
        with for_setting("repo"):
            shown = redact(re.sub(r"//[^/]*@", "//", given))
            raise RewardLabError(f"{shown!r} is not a repo. Write owner/name, or its address on the Hub.") from error
    return Address(repo, kind, "/".join(rest[2:]) if rest[:1] == ["tree"] else "")


def repo_id(given: str) -> str:
    return parse_address(given).repo


@dataclass(frozen=True)
class Snapshot:
    """A repo's files at one commit."""

    api: HfApi
    repo: str
    repo_type: str
    info: Any
    files: dict[str, RepoFile]

    @classmethod
    def of(cls, api: HfApi, repo: str, repo_type: str) -> "Snapshot":
        info = api.repo_info(repo, repo_type=repo_type, revision="main")
        entries = api.list_repo_tree(repo, repo_type=repo_type, revision=info.sha, recursive=True)
        return cls(api, repo, repo_type, info, {e.path: e for e in entries if isinstance(e, RepoFile)})

    @classmethod
    def find(cls, api: HfApi, repo: str, repo_types: Iterable[str]) -> "Snapshot | None":
        """Give the repo of the first type that exists. None if it is missing or hidden; a bad token raises."""
        for repo_type in repo_types:
            try:
                return cls.of(api, repo, repo_type)
            except errors.HfHubHTTPError as error:
                if error.response.status_code == 401:
                    is_missing = not api.token
                else:
                    is_missing = isinstance(error, errors.RepositoryNotFoundError)
                if not is_missing:
                    raise
        return None

    @property
    def is_public(self) -> bool:
        return self.info.private is False

    def under(self, prefix: str) -> dict[str, str]:
        """Name within that folder -> path in the repo."""
        return {path.removeprefix(prefix): path for path in self.files if path.startswith(prefix)}

    def download(self, path: str, scratch: Path) -> Path:
        where: dict[str, Any] = {"repo_type": self.repo_type, "revision": self.info.sha, "local_dir": scratch}
        return Path(self.api.hf_hub_download(self.repo, path, **where))

    def text(self, path: str, scratch: Path) -> str:
        """Read a small file. Empty if there is none."""
        small = path in self.files and self.files[path].size <= MEGABYTE
        return self.download(path, scratch).read_bytes().decode(errors="replace") if small else ""

    def holds(self, path: str, local: Path) -> bool:
        """Whether the file at `path` is the local one, by the hash under which git or its large-file store keeps it."""
        entry = self.files[path]
        if not local.is_file() or local.stat().st_size != entry.size:
            return False
        with local.open("rb") as file:
            if entry.lfs:
                return hashlib.file_digest(file, "sha256").hexdigest() == entry.lfs.sha256
            blob = hashlib.file_digest(file, lambda: hashlib.sha1(b"blob %d\0" % entry.size))
            return blob.hexdigest() == entry.blob_id

    def refuse_if_public(self, advice: str, setting: str | None = None) -> None:
        """Refuse a public repo. Creating a private one leaves one that exists as it is, so this must be checked."""
        if self.is_public:
            raise UserFixable(f"{self.repo} is public, so nothing was sent to it.", advice, setting)


def commit(
    api: HfApi, repo: str, repo_type: str, message: str, added: Mapping[str, Path | bytes], removed: Iterable[str] = ()
) -> None:
    removals: list[CommitOperation] = [*map(CommitOperationDelete, sorted(removed))]
    if not (added or removals):
        return
    for pause in (*BUSY_PAUSES_S, None):
        try:
            changes = [*removals, *(CommitOperationAdd(*file) for file in added.items())]
            api.create_commit(repo, changes, repo_type=repo_type, commit_message=message)
            return
        except errors.HfHubHTTPError as error:
            if error.response.status_code not in BUSY or pause is None:
                raise
            time.sleep(pause * random.uniform(0.5, 1.5))  # so that two writers do not meet again


def found_or_created(api: HfApi, repo: str, repo_type: str) -> Snapshot:
    """Find the repo, or else create it. The Hub limits requests to create one, even if it exists."""
    return Snapshot.find(api, repo, [repo_type]) or created(api, repo, repo_type)


def created(api: HfApi, repo: str, repo_type: str, *, public: bool = False) -> Snapshot:
    url = api.create_repo(repo, repo_type=repo_type, private=not public, exist_ok=True)
    return Snapshot.of(api, url.repo_id, repo_type)
