"""The one exception that users are meant to see."""

import contextlib
import difflib
import importlib.util
from collections.abc import Iterable, Iterator

from rewardlab.labels import flag
from rewardlab.redaction import redact


class RewardLabError(Exception):
    """Bad input or a missing part. The message is one line that names the cause."""

    setting: str | None = None  # the one at fault, so that a form can point at it

    def __init__(self, reason: str, advice: str = "", setting: str | None = None) -> None:
        super().__init__(f"{reason} {advice}".strip())
        self.reason = reason
        self.advice = advice  # what to do, where a page may have a better way
        self.setting = setting


class Unconfirmed(RewardLabError):
    """Nothing was done, since the user has yet to agree. `yes=terms` agrees to these terms and to no others."""

    def __init__(self, terms: str, agreement: str) -> None:
        super().__init__(terms, f"Nothing was done; add {flag('yes', True)} to agree.")
        self.terms = terms
        self.agreement = agreement  # what a button that agrees says


@contextlib.contextmanager
def for_setting(setting: str) -> Iterator[None]:
    """Name the setting at fault in any error that does not name one yet."""
    try:
        yield
    except RewardLabError as error:
        error.setting = error.setting or setting
        raise


def unknown(kind: str, name: object, known: Iterable[str]) -> RewardLabError:
    """The error for a name that is not among `known`, with the nearest one suggested."""
    names = list(known)
    nearest = difflib.get_close_matches(str(name), names, n=1)
    if nearest and len(names) > 8:
        return RewardLabError(f"Unknown {kind} {name!r}. Did you mean {nearest[0]!r}?")
    return RewardLabError(f"Unknown {kind} {name!r}. Choose from: {', '.join(names) or 'none'}.")


def require_installed(module: str, what: str, requirement: str | None = None) -> None:
    """Refuse if `module`, which only an extra brings, is not installed."""
    if importlib.util.find_spec(module) is None:
        raise RewardLabError(f"{what} needs a package that is not installed: pip install {requirement or module}")


def describe(error: BaseException) -> str:
    """Give any exception as one line. Someone else's may quote a key, so it is redacted before it is truncated."""
    text = " ".join(str(error).split())
    if isinstance(error, RewardLabError):
        return text
    if isinstance(error, OSError) and error.strerror:
        return redact(f"{error.strerror}: {error.filename}" if error.filename else error.strerror)
    return f"{type(error).__name__}: {redact(text[:100_000])[:400]}"


def every_episode_lost(cause: str | None) -> RewardLabError:
    return RewardLabError(f"Every episode failed: {cause}")
