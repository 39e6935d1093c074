"""Uploading a finished run."""

import logging
from pathlib import Path

import httpx2
import huggingface_hub
from huggingface_hub import CommitOperationAdd, HfApi, errors, utils

from rewardlab.errors import RewardLabError, describe
from rewardlab.evidence import folder as names
from rewardlab.evidence.figures import CAPTIONS
from rewardlab.evidence.folder import RunFolder
from rewardlab.evidence.status import read_status
from rewardlab.hub.card import dataset_card, model_card

SILENCE_LIMIT_S = 120.0

# Named one by one, so that nothing else which lies in the folder is ever published.
_EVIDENCE = (
    *(names.RUN, names.STATUS, names.METRICS, names.SAMPLES, names.REPORT, *CAPTIONS),
    *(names.TRAINING_LOG, names.REWARD_COMPONENTS, names.CHECKPOINT_EVALS, names.TRAINING_TASKS),
    *(names.TRAIN_EPISODES, names.CHECKPOINT_EPISODES, names.COLLECTED_EPISODES, *names.EVALUATIONS.values()),
)
_REFUSALS = {
    401: "The Hub did not accept the token. Make a new one at huggingface.co/settings/tokens.",
    403: "The token may not write to {repo}. Use a write token, and a repo under your own name.",
    429: "The Hub is limiting requests. Wait a few minutes, and push again.",
}


def run_files(folder: RunFolder) -> list[Path]:
    paths = [*(folder / name for name in _EVIDENCE), *sorted((folder / names.ADAPTER).glob("[!.]*"))]
    return [path for path in paths if path.is_file() and not path.is_symlink()]


def push_run(folder: RunFolder, repo: str, *, public: bool = False, token: str | None = None) -> str:
    """Upload adapter, evidence and card in one commit, and return the repo's URL."""
    repo, kind = repo.strip().removeprefix("https://huggingface.co/").strip("/"), folder.record().kind
    if kind == "external":
        raise RewardLabError(f"The run {folder.name} belongs to another trainer, which pushes its own model.")
    if (state := read_status(folder).state) != "finished":
        raise RewardLabError(f"The run {folder.name} is {state}; only a finished run can be pushed.")
    try:
        utils.validate_repo_id(repo)
    except errors.HFValidationError as error:
        raise RewardLabError(f"{repo!r} is not a repo name. Write it as name or owner/name.") from error
    if not (token := (token or "").strip() or huggingface_hub.get_token()):
        raise RewardLabError("There is no Hugging Face token. Set HF_TOKEN, or run: hf auth login")

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    huggingface_hub.get_session().timeout = httpx2.Timeout(SILENCE_LIMIT_S)  # by default it waits for ever
    api, repo_type = HfApi(token=token), "model" if kind == "train" else "dataset"
    try:
        url = api.create_repo(repo, repo_type=repo_type, private=not public, exist_ok=True)
        card = (model_card if kind == "train" else dataset_card)(folder, url.repo_id)
        files = [CommitOperationAdd(path.relative_to(folder.path).as_posix(), path) for path in run_files(folder)]
        files.append(CommitOperationAdd("README.md", card.encode()))
        api.create_commit(url.repo_id, files, repo_type=repo_type, commit_message=f"Add the run {folder.name}")
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        reason = _REFUSALS.get(status, "The Hub answered with status {status}. Try again later.")
        raise RewardLabError(reason.format(repo=repo, status=status)) from error
    except (httpx2.HTTPError, OSError, RuntimeError, ValueError) as error:
        raise RewardLabError(f"The push failed ({describe(error).replace(token, '[token]')}).") from error
    return str(url)
