"""A Hub client that gives up on silence, and its failures as one line each."""

import contextlib
import logging
import os
from collections.abc import Iterator

import httpx2
import huggingface_hub
from huggingface_hub import HfApi, errors, utils

from rewardlab.errors import RewardLabError, describe

SILENCE_LIMIT_S = 120.0

_REFUSALS = {
    401: "The Hub did not accept the token for {repo}. Check the name, or make a new token.",
    402: "The Hub wants payment details before it does that for {repo}.",
    403: "The token may not write to {repo}. Use a write token, and a repo under your own name.",
    404: "The Hub has no repo {repo}.",
    429: "The Hub is limiting requests. Try again in a few minutes.",
}


class HubError(RewardLabError):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status  # None if no answer came

    @property
    def may_pass(self) -> bool:
        return self.status is None or self.status == 429 or self.status >= 500


def repo_id(given: str) -> str:
    """From an id or the repo's web address."""
    repo = given.strip().removeprefix("https://huggingface.co/").strip("/")
    if repo.count("/") == 2:
        repo = repo.removeprefix("datasets/").removeprefix("spaces/")
    try:
        utils.validate_repo_id(repo)
    except errors.HFValidationError as error:
        raise RewardLabError(f"{given!r} is not a repo name. Write it as name or owner/name.") from error
    return repo


def require_token(given: str | None = None) -> str:
    if not (token := (given or "").strip() or huggingface_hub.get_token()):
        raise RewardLabError("There is no Hugging Face token. Set HF_TOKEN, or run: hf auth login")
    return token


@contextlib.contextmanager
def hub(repo: str, token: str | None) -> Iterator[HfApi]:
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    huggingface_hub.get_session().timeout = httpx2.Timeout(SILENCE_LIMIT_S)  # by default it waits for ever
    try:
        yield HfApi(endpoint=os.environ.get("HF_ENDPOINT"), token=token)
    except (httpx2.HTTPError, OSError, RuntimeError, ValueError) as error:
        cause = error if isinstance(error, errors.HfHubHTTPError) else error.__cause__
        if isinstance(cause, errors.HfHubHTTPError):
            status = cause.response.status_code
            reason = _REFUSALS.get(status, "The Hub answered with status {status} for {repo}.")
            raise HubError(reason.format(repo=repo, status=status), status) from error
        detail = describe(error).replace(token, "[token]") if token else describe(error)
        raise HubError(f"The exchange with the Hub failed ({detail}).") from error
