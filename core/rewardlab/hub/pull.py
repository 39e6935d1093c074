"""Downloading a run. Its files are untrusted: only those that a run is made of are taken, by exact name."""

import itertools
import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from rewardlab.errors import RewardLabError, for_setting
from rewardlab.hub.client import find_token, full_name, hub
from rewardlab.hub.layout import detached, name_in_run
from rewardlab.hub.outgoing import name_the_base_model
from rewardlab.hub.refusals import UserFixable
from rewardlab.hub.repos import Snapshot, parse_address
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder, evidence_root, is_backed_up, require_empty
from rewardlab.store.local_paths import with_remembered_paths
from rewardlab.store.status import Status, status_as_written, write_status

MAX_RUN_BYTES = 20_000_000_000

OnFile = Callable[[str, float], None]  # the file that comes next, and the share of all bytes that is here


def run_files(snapshot: Snapshot, prefix: str) -> dict[str, str]:
    """Name in the run's folder -> path in the repo. An adapter may lie at the root or in its folder."""
    inside = snapshot.under(prefix)
    named = {name_in_run(name): path for name, path in inside.items()} | inside
    wanted = {name: path for name, path in named.items() if is_backed_up(name)}
    if names.RUN not in wanted:
        raise RewardLabError(f"{snapshot.repo} is not a Reward Lab run: it has no {names.RUN}.")
    if sum(snapshot.files[path].size for path in wanted.values()) > MAX_RUN_BYTES:
        raise RewardLabError(f"{snapshot.repo} is larger than the limit of {MAX_RUN_BYTES // 10**9} GB.")
    return wanted


def fetch_run(
    snapshot: Snapshot,
    prefix: str,
    out: Path,
    settled: Callable[[Status], Status] = detached,
    on_file: OnFile = lambda name, share: None,
    adjust: Callable[[RunFolder], None] = lambda draft: None,
) -> RunFolder:
    """Download a run. It appears whole or not at all, after `adjust`, with its status as `settled` makes it."""
    wanted = run_files(snapshot, prefix)
    sizes = [snapshot.files[path].size for path in wanted.values()]
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".pull-") as scratch:
        draft = RunFolder(Path(scratch) / "run")
        for (name, path), done in zip(wanted.items(), itertools.accumulate(sizes, initial=0), strict=False):
            on_file(name, done / max(1, sum(sizes)))
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(snapshot.download(path, Path(scratch) / "hub"), draft / name)
        draft.record()
        adjust(draft)
        if settled(status := status_as_written(draft)) != status:
            write_status(draft, settled(status))
        if out.is_dir():
            out.rmdir()
        draft.path.rename(out)
    return RunFolder(out)


def _find_its_files(draft: RunFolder) -> None:
    if (own := with_remembered_paths(pulled := draft.record())) != pulled:
        draft.write_record(own)
        name_the_base_model(draft, own.model_id)


def default_name(repo: str) -> str:
    address = parse_address(repo)
    backup = re.fullmatch(r"[\da-f]{8}_(\w[\w .-]*)", address.folder)
    return backup[1] if backup else address.repo.rpartition("/")[2]


def free_path(root: Path, name: str) -> Path:
    numbered = (root / f"{name}-{number}" for number in itertools.count(2))
    return next(path for path in itertools.chain([root / name], numbered) if not path.exists())


def pull_run(
    repo: str, out: Path | None = None, *, token: str | None = None, on_file: OnFile = lambda name, share: None
) -> RunFolder:
    """Download `repo`, which is a pushed run, or the address of one run's folder in a sync repo."""
    address = parse_address(repo)
    with for_setting("name"):
        require_empty(out := out or evidence_root() / default_name(repo))
    with hub(address.repo, token := find_token(token)) as api:
        name = full_name(api, address.repo) if token else address.repo
        repo_types = [address.repo_type] if address.repo_type else ["model", "dataset"]
        snapshot = Snapshot.find(api, name, repo_types)
        if snapshot is None:
            reason = f"The Hub has no repo {name}, or it is private."
            raise UserFixable(reason, "A private one needs its owner's token in HF_TOKEN.", "token")
        prefix = f"{address.folder}/" if f"{address.folder}/{names.RUN}" in snapshot.files else ""
        return fetch_run(snapshot, prefix, out, on_file=on_file, adjust=_find_its_files)
