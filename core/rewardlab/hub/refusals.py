"""Why something was not done on the Hub, in one line that keeps the Hub's own reason."""

import contextlib
import re

import httpx2
from huggingface_hub import utils

from rewardlab.errors import RewardLabError, describe
from rewardlab.labels import surface
from rewardlab.redaction import redact

BUSY = (409, 412)  # another commit is in progress, as where repeats share a repo
_ABOUT_QUOTA = re.compile(r"quota|storage|limit", re.IGNORECASE)


class UserFixable(RewardLabError):
    """Nothing is wrong with the run: the user has to change a token or a repo."""


class HubError(UserFixable):
    def __init__(self, message: str, status: int | None = None, advice: str = "", setting: str | None = None) -> None:
        super().__init__(message, advice, setting)
        self.status = status  # None if no answer came
        self.retry_after_s = 0.0
        self.hub_said = ""

    @property
    def may_pass(self) -> bool:
        return self.status is None or self.status in (408, 429, *BUSY) or self.status >= 500


class Outdated(HubError):
    """The commit that was being read is gone: each sync of a checkpoint drops the history before it."""


def _give_a_token() -> str:
    if surface() == "page":
        return "Paste one into “Token”, under Runs, and press “Use for sync and jobs”."
    return "Set HF_TOKEN to a write token, or run: hf auth login"


def needs_token(reason: str) -> UserFixable:
    return UserFixable(reason, _give_a_token(), "token")


def silence(error: BaseException) -> HubError:
    if isinstance(error, httpx2.TimeoutException):
        return HubError(f"The Hub did not answer in time ({type(error).__name__}).")
    return HubError(f"The exchange with the Hub failed ({redact(describe(error))}).")


def _hub_said(response: httpx2.Response) -> str:
    said = response.headers.get("X-Error-Message", "")
    with contextlib.suppress(ValueError, AttributeError, TypeError, KeyError, httpx2.HTTPError, httpx2.StreamError):
        response.read()
        if "html" not in response.headers.get("Content-Type", "") and not response.text.startswith(("{", "<")):
            said = said or response.text
        body = response.json()
        said = body.get("error") or "; ".join(each["message"] for each in body.get("errors", ())) or said
    if token := response.request.headers.get("Authorization", "").removeprefix("Bearer "):
        said = str(said).replace(token, "[token]")
    return redact(" ".join(str(said).split()))[:300].rstrip(".")


def _retry_after_s(response: httpx2.Response) -> float:
    headers = {
        name: response.headers.get(name) or response.extensions.get(name, "") for name in ("ratelimit", "retry-after")
    }
    if (limit := utils.parse_ratelimit_headers(headers)) and limit.remaining == 0:
        return limit.reset_in_seconds
    return int(headers["retry-after"]) if headers["retry-after"].isdecimal() else 0


def refusal(response: httpx2.Response, subject: str) -> HubError:
    status, said = response.status_code, _hub_said(response)
    about = f" for {subject}" if subject else ""
    quoted = f": {said}." if said else "."
    if response.headers.get("X-Error-Code") == "RevisionNotFound":
        return Outdated(f"The Hub's files{about} changed while they were being read.", advice="Try again.")
    if status == 401:
        error = HubError(f"The Hub did not accept the token{about}{quoted}", status, _give_a_token(), "token")
    elif status == 402:
        advice = "Credit and plans are at https://huggingface.co/settings/billing"
        error = HubError(f"The Hub wants payment{about}{quoted}", status, advice)
    elif status in (403, 413) and _ABOUT_QUOTA.search(said):
        error = HubError(f"The Hub has no room{about}{quoted}", status, "Free some storage on the account.")
    elif status == 403:
        reason = f"The Hub refused the request{about}{quoted} The token may not write there, or lacks that right."
        error = HubError(reason, status, _give_a_token(), "token")
    elif status == 404:
        error = HubError(f"The Hub found nothing{about}{quoted}", status, "Check the name.", "repo")
    elif status == 429:
        error = HubError(f"The Hub is limiting requests{quoted}", status, "Try again in a few minutes.")
    else:
        error = HubError(f"The Hub answered with status {status}{about}{quoted}", status)
    error.retry_after_s, error.hub_said = _retry_after_s(response), said
    return error
