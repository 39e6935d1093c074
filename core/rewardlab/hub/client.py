"""The token, and a Hub client whose failures are one line each."""

import configparser
import contextlib
import functools
import os
from collections.abc import Iterator
from typing import Any

import httpx2
import huggingface_hub
from huggingface_hub import HfApi, constants, errors

from rewardlab.hub.refusals import UserFixable, needs_token, refusal, silence
from rewardlab.hub.transport import time_limits
from rewardlab.redaction import remember

_lent: dict[str, str] = {}  # by repo: tokens typed into a page, which live only as long as this process


def lend_token(repo: str, token: str) -> None:
    _lent[repo] = token


def lent_token(repo: str | None) -> str | None:
    return _lent.get(repo or "")


def find_token(given: str | None = None, repo: str = "") -> str | None:
    token = (given or "").strip() or lent_token(repo) or huggingface_hub.get_token()
    if token and not (token.isascii() and token.isprintable() and " " not in token):
        raise UserFixable(
            "That is not a Hugging Face token: it has spaces or odd characters.", "Copy it again.", "token"
        )
    if token:
        remember(token)
    return token


def require_token(given: str | None = None, repo: str = "") -> str:
    if not (token := find_token(given, repo)):
        raise needs_token("There is no Hugging Face token.")
    return token


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


@contextlib.contextmanager
def hub(subject: str, token: str | None) -> Iterator[HfApi]:
    """Give a client whose failures raise `HubError`. `subject` is what they are said to be about, such as a repo."""
    try:
        with time_limits(subject):
            yield HfApi(endpoint=os.environ.get("HF_ENDPOINT"), token=token)
    except (httpx2.HTTPError, OSError, RuntimeError, ValueError, KeyError) as error:
        for cause in _causes(error):
            if isinstance(cause, errors.HfHubHTTPError):
                raise refusal(cause.response, subject) from error
        raise silence(error) from error


@functools.lru_cache(maxsize=8)
def _account(endpoint: str, token: str | bool | None) -> dict[str, Any]:
    return HfApi(endpoint=endpoint, token=token).whoami()


def account(api: HfApi) -> dict[str, Any]:
    """Give the token's account. It is asked for once: the Hub allows few calls to this route."""
    return _account(api.endpoint, api.token)


def full_name(api: HfApi, repo: str) -> str:
    return repo if "/" in repo else f"{account(api)['name']}/{repo}"


def expires(api: HfApi) -> bool:
    """Whether the token expires. A sign-in through the browser gives one that only this machine can renew."""
    stored = configparser.ConfigParser(interpolation=None)
    with contextlib.suppress(configparser.Error):
        stored.read(constants.HF_STORED_TOKENS_PATH, encoding="utf-8")
    renewed = {entry.get("hf_token") for entry in stored.values() if entry.get("expires_at")}
    if str(api.token).startswith("hf_oauth_") or api.token in renewed:
        return True
    kind = account(api).get("auth") or {}
    return "oauth" in str(kind.get("type")) or bool(kind.get("expiresAt"))
