"""Uploading a finished run."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import HfApi

from rewardlab.envs.tasks.task_set import ROWS
from rewardlab.errors import RewardLabError, Unconfirmed
from rewardlab.files import read_lines
from rewardlab.hub.card import dataset_card, is_untouched, model_card
from rewardlab.hub.client import full_name, hub, require_token
from rewardlab.hub.columns import rows_and_columns
from rewardlab.hub.layout import name_in_run, path_in_repo
from rewardlab.hub.outgoing import shared_copy
from rewardlab.hub.refusals import HubError, UserFixable
from rewardlab.hub.repos import Snapshot, commit, created, repo_id
from rewardlab.labels import flag
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder, is_published
from rewardlab.store.local_paths import remember_paths
from rewardlab.store.run_tasks import stored_tasks
from rewardlab.store.status import read_status
from rewardlab.words import plural

_CARD = "README.md"


@dataclass(frozen=True)
class Pushed:
    url: str
    repo: str
    is_public: bool

    @property
    def visibility(self) -> str:
        if self.is_public:
            return "The repo is public: anyone can see it."
        return f"The repo is private: only {self.repo.partition('/')[0]}, and whoever they give access, can see it."


def _created_at(run_json: str) -> object:
    try:
        return json.loads(run_json)["created_at_utc"]
    except (ValueError, KeyError, TypeError, RecursionError):
        return None


def _would_be_lost(snapshot: Snapshot, folder: RunFolder, touched: set[str]) -> list[str]:
    """Of what the repo holds, whatever is not this run as an earlier push left it."""
    lost = []
    with tempfile.TemporaryDirectory() as scratch:
        if _created_at(snapshot.text(names.RUN, Path(scratch))) != folder.record().created_at_utc:
            if names.RUN in snapshot.files:
                lost.append("another run")
            elif clashing := sorted(touched & snapshot.files.keys()):
                lost.append(f"other files of the same names ({', '.join(clashing[:3])})")
        if (
            _CARD in snapshot.files
            and snapshot.files[_CARD].size
            and not is_untouched(snapshot.text(_CARD, Path(scratch)))
        ):
            lost.append("a README that may be your own")
    return lost


def _contents(copy: RunFolder) -> str:
    """What a reader of the pushed repo gets."""
    runs, parts = [copy, *copy.tests()], []
    for run in filter(lambda run: (run / names.TASKS / ROWS).exists(), runs):
        count, columns = rows_and_columns(run)
        name = stored_tasks(run).info.name
        parts.append(f"{plural(count, 'row')} of {name}, with the columns {', '.join(columns)}")
    episodes = sum(1 for run in runs for path in run.path.glob("*.jsonl") for line in read_lines(path) if line)
    parts.append(f"{plural(episodes, 'episode')}, which hold their prompts, replies and answers")
    weights = "the adapter, which may repeat what it was trained on, " if (copy / names.ADAPTER).is_dir() else ""
    return f"{'; '.join(parts)}; and {weights}the settings and the logs"


def _require_only_the_run(snapshot: Snapshot, touched: set[str]) -> None:
    if others := sorted(snapshot.files.keys() - touched - {_CARD, ".gitattributes"}):
        reason = (
            f"{snapshot.repo} is private and holds other files ({', '.join(others[:3])}), so it is not made public."
        )
        raise UserFixable(reason, "Choose another repo, or make it public yourself, on the Hub.", "repo")


def _refuse_if_public(snapshot: Snapshot) -> None:
    snapshot.refuse_if_public(f"Add {flag('public', True)} to publish the run, or choose another repo.", "public")


def _make_public(api: HfApi, repo: str, repo_type: str) -> None:
    """Make the repo public. Its history goes first: what was pushed while it was private was not agreed to."""
    try:
        with hub(repo, str(api.token)):
            api.super_squash_history(repo, repo_type=repo_type, commit_message="Publish the run")
            api.update_repo_settings(repo, private=False, repo_type=repo_type)
    except HubError as error:
        raise RewardLabError(f"The run was pushed to {repo}, which is still private. {error}") from error


def push_run(
    folder: RunFolder,
    repo: str,
    *,
    public: bool = False,
    token: str | None = None,
    agreed: bool | str = False,
) -> Pushed:
    """Upload adapter, evidence and card in one commit.

    Publishing, or replacing what is there, raises `Unconfirmed` unless `agreed` is true or those very terms.
    """
    repo, kind = repo_id(repo), folder.record().kind
    if kind == "external":
        raise RewardLabError(f"The run {folder.name} belongs to another trainer, which pushes its own model.")
    if (state := read_status(folder).state) != "finished":
        raise RewardLabError(f"The run {folder.name} is {state}; only a finished run can be pushed.")
    repo_type, write_card = ("model", model_card) if kind == "train" else ("dataset", dataset_card)
    token = require_token(token)
    with tempfile.TemporaryDirectory() as scratch:
        copy = shared_copy(folder, Path(scratch))
        files: dict[str, Path | bytes] = {path_in_repo(name): path for name, path in copy.published_files().items()}
        with hub(repo, token) as api:
            repo = full_name(api, repo)
            snapshot, stale, terms = Snapshot.find(api, repo, [repo_type]), [], []
            if public:
                terms.append(f"{repo} will be public. Anyone will be able to read {_contents(copy)}.")
            if snapshot:
                # What an earlier run left in the repo would be read as part of this one.
                stale = sorted(path for path in snapshot.files.keys() - files.keys() if is_published(name_in_run(path)))
                terms += _terms_of_replacing(snapshot, folder, {*files, *stale}, public)
            if terms and agreed not in (True, " ".join(terms)):
                raise Unconfirmed(" ".join(terms), "Publish" if public else "Replace it")
            snapshot = created(api, repo, repo_type, public=public)
            if not public:
                _refuse_if_public(snapshot)
            files[_CARD] = write_card(copy, snapshot.repo).encode()
            commit(api, snapshot.repo, repo_type, f"Add the run {folder.name}", files, stale)
    remember_paths(folder.record())
    if public and not snapshot.is_public:
        _make_public(api, snapshot.repo, repo_type)
    path = f"datasets/{snapshot.repo}" if repo_type == "dataset" else snapshot.repo
    return Pushed(f"{api.endpoint}/{path}", snapshot.repo, public)


def _terms_of_replacing(snapshot: Snapshot, folder: RunFolder, touched: set[str], public: bool) -> list[str]:
    terms = []
    if not public:
        _refuse_if_public(snapshot)
    elif not snapshot.is_public:
        _require_only_the_run(snapshot, touched)
        terms.append("It is private now, and its earlier commits are dropped before it is made public.")
    if lost := _would_be_lost(snapshot, folder, touched):
        terms.append(f"{snapshot.repo} holds {' and '.join(lost)}, which pushing {folder.name} would replace.")
    return terms
