"""Uploading a finished run."""

from huggingface_hub import CommitOperationAdd, CommitOperationDelete

from rewardlab.errors import RewardLabError
from rewardlab.hub.card import dataset_card, model_card
from rewardlab.hub.client import hub, repo_id, require_token
from rewardlab.store.folder import RunFolder, is_published
from rewardlab.store.status import read_status


def push_run(folder: RunFolder, repo: str, *, public: bool = False, token: str | None = None) -> str:
    """Upload adapter, evidence and card in one commit, and return the repo's URL."""
    repo, kind = repo_id(repo), folder.record().kind
    if kind == "external":
        raise RewardLabError(f"The run {folder.name} belongs to another trainer, which pushes its own model.")
    if (state := read_status(folder).state) != "finished":
        raise RewardLabError(f"The run {folder.name} is {state}; only a finished run can be pushed.")
    repo_type, write_card = ("model", model_card) if kind == "train" else ("dataset", dataset_card)
    with hub(repo, require_token(token)) as api:
        url = api.create_repo(repo, repo_type=repo_type, private=not public, exist_ok=True)
        files = folder.published_files()
        held = set(api.list_repo_files(url.repo_id, repo_type=repo_type))
        # What an earlier run left in the repo would be read as part of this one.
        stale = [CommitOperationDelete(name) for name in sorted(held - files.keys()) if is_published(name)]
        added = [CommitOperationAdd(name, path) for name, path in files.items()]
        card = CommitOperationAdd("README.md", write_card(folder, url.repo_id).encode())
        message = f"Add the run {folder.name}"
        api.create_commit(url.repo_id, [*stale, *added, card], repo_type=repo_type, commit_message=message)
    return str(url)
