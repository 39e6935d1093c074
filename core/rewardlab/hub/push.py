"""Uploading a finished run."""

import json
import tempfile
from pathlib import Path

from rewardlab.errors import RewardLabError
from rewardlab.files import pretty_json
from rewardlab.hub.card import dataset_card, is_untouched, model_card
from rewardlab.hub.client import hub, require_token
from rewardlab.hub.layout import detached, name_in_run, path_in_repo
from rewardlab.hub.refusals import Unconfirmed
from rewardlab.hub.repos import Snapshot, commit, created, repo_id
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder, is_published
from rewardlab.store.status import read_status

_CARD = "README.md"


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


def _files(folder: RunFolder) -> dict[str, Path | bytes]:
    """The adapter also stays in its folder, where programs may load it from. The Hub stores equal files once."""
    published = folder.published_files()
    files: dict[str, Path | bytes] = {path_in_repo(name): path for name, path in published.items()}
    files |= published
    if detached(status := read_status(folder)) != status:
        files[names.STATUS] = pretty_json(detached(status).model_dump()).encode()
    return files


def push_run(
    folder: RunFolder, repo: str, *, public: bool = False, token: str | None = None, overwrite: bool = False
) -> str:
    """Upload adapter, evidence and card in one commit, and return the repo's URL."""
    repo, kind = repo_id(repo), folder.record().kind
    if kind == "external":
        raise RewardLabError(f"The run {folder.name} belongs to another trainer, which pushes its own model.")
    if (state := read_status(folder).state) != "finished":
        raise RewardLabError(f"The run {folder.name} is {state}; only a finished run can be pushed.")
    repo_type, write_card = ("model", model_card) if kind == "train" else ("dataset", dataset_card)
    with hub(repo, require_token(token)) as api:
        snapshot = created(api, repo, repo_type, public=public)
        if not public:
            snapshot.refuse_if_public("Add --public to publish the run, or choose another repo.", "public")
        files = _files(folder)
        # What an earlier run left in the repo would be read as part of this one.
        stale = sorted(path for path in snapshot.files.keys() - files.keys() if is_published(name_in_run(path)))
        if not overwrite and (lost := _would_be_lost(snapshot, folder, {*files, *stale})):
            raise Unconfirmed(f"{snapshot.repo} holds {' and '.join(lost)}, which pushing {folder.name} would replace.")
        files[_CARD] = write_card(folder, snapshot.repo).encode()
        commit(api, snapshot.repo, repo_type, f"Add the run {folder.name}", files, stale)
    return f"{api.endpoint}/{'datasets/' * (repo_type == 'dataset')}{snapshot.repo}"
