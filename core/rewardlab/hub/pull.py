"""Downloading a run. Its files are untrusted: only those that a run is made of are taken, by exact name."""

import shutil
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub
from huggingface_hub import HfApi, errors
from huggingface_hub.hf_api import RepoFile

from rewardlab.errors import RewardLabError
from rewardlab.hub.client import hub, repo_id
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder, evidence_root, is_published, require_empty
from rewardlab.store.status import status_as_written, write_status

MAX_RUN_BYTES = 20_000_000_000


@dataclass(frozen=True)
class Snapshot:
    """A repo's files at one commit, with their sizes."""

    api: HfApi
    repo: str
    repo_type: str
    commit: str
    sizes: dict[str, int]

    @classmethod
    def find(cls, api: HfApi, repo: str, repo_types: Iterable[str]) -> "Snapshot | None":
        for repo_type in repo_types:
            try:
                commit = str(api.repo_info(repo, repo_type=repo_type, revision="main").sha)
            except errors.RepositoryNotFoundError:
                continue
            entries = api.list_repo_tree(repo, repo_type=repo_type, revision=commit, recursive=True)
            return cls(api, repo, repo_type, commit, {e.path: e.size for e in entries if isinstance(e, RepoFile)})
        return None

    def fetch_run(self, prefix: str, out: Path) -> RunFolder:
        """The folder appears whole or not at all."""
        inside = [path.removeprefix(prefix) for path in self.sizes if path.startswith(prefix)]
        wanted = [name for name in inside if is_published(name) or name == names.CHECKPOINT]
        if names.RUN not in wanted:
            raise RewardLabError(f"{self.repo} is not a Reward Lab run: it has no {names.RUN}.")
        if sum(self.sizes[prefix + name] for name in wanted) > MAX_RUN_BYTES:
            raise RewardLabError(f"{self.repo} is larger than the limit of {MAX_RUN_BYTES // 10**9} GB.")
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out.parent, prefix=".pull-") as scratch:
            draft = RunFolder(Path(scratch) / "run")
            for name in wanted:
                where = {"repo_type": self.repo_type, "revision": self.commit, "local_dir": Path(scratch) / "hub"}
                downloaded = self.api.hf_hub_download(self.repo, prefix + name, **where)  # type: ignore[call-overload]
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(downloaded, draft / name)
            draft.record()
            # The status must not name a process here, which Stop would then end.
            if (status := status_as_written(draft)).active or status.worker or status.sync:
                state = "stopped" if status.active else status.state
                write_status(
                    draft, status.model_copy(update={"state": state, "worker": None, "time_left_s": None, "sync": None})
                )
            if out.is_dir():
                out.rmdir()
            draft.path.rename(out)
        return RunFolder(out)


def pull_run(repo: str, out: Path | None = None) -> RunFolder:
    repo = repo_id(repo)
    require_empty(out := out or evidence_root() / repo.rpartition("/")[2])
    with hub(repo, huggingface_hub.get_token()) as api:
        if (snapshot := Snapshot.find(api, repo, ("model", "dataset"))) is None:
            raise RewardLabError(f"The Hub has no repo {repo}. A private one needs HF_TOKEN.")
        return snapshot.fetch_run("", out)
