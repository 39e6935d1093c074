"""When a Space pauses itself. Paid hardware bills until it does, and its disk is wiped when it does."""

import os
from pathlib import Path

from rewardlab.errors import RewardLabError
from rewardlab.hub import outbox
from rewardlab.hub.client import hub, require_token
from rewardlab.store.folder import list_runs
from rewardlab.store.status import read_status

IDLE_MINUTES = 15
UNSAVED_PATIENCE = 8  # with a run that is not on the Hub, it waits this many times as long
IDLE_VARIABLE, WHEN_DONE_VARIABLE = "REWARDLAB_IDLE_MINUTES", "REWARDLAB_PAUSE_WHEN_DONE"


def on_zero_gpu() -> bool:
    named = os.environ.get("SPACES_ZERO_GPU", "").lower() in ("1", "t", "true")
    return named or "zero" in os.environ.get("ACCELERATOR", "").lower()


def pauses_when_done() -> bool:
    return bool(os.environ.get("SPACE_ID")) and os.environ.get(WHEN_DONE_VARIABLE, "").lower() in ("1", "true", "yes")


def idle_limit_s() -> float | None:
    """Give the idle time before a pause. None off a Space, on free hardware, or if the owner set 0 minutes."""
    if not os.environ.get("SPACE_ID"):
        return None
    paid = os.environ.get("ACCELERATOR", "").lower() not in ("", "none", "cpu", "cpu-basic") and not on_zero_gpu()
    given = os.environ.get(IDLE_VARIABLE) or (IDLE_MINUTES if paid or pauses_when_done() else 0)
    try:
        return 60 * float(given) if float(given) > 0 else None
    except ValueError as error:
        raise RewardLabError(f"{IDLE_VARIABLE} should be a number of minutes, or 0, but is {given!r}.") from error


def is_busy(root: Path) -> bool:
    """Whether a run is under way here. One on rented hardware goes on without the Space."""
    return any(status.active and not status.is_away for status in map(read_status, list_runs(root)))


def is_safe(root: Path) -> bool:
    return not (is_busy(root) or any(outbox.pending_uploads()))


def pause() -> None:
    with hub(space := os.environ["SPACE_ID"], require_token()) as api:
        api.pause_space(space)
