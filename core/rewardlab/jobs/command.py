"""Running one of the commands in a process of its own, so that the caller never loads torch."""

import subprocess
from collections.abc import Mapping, Sequence
from typing import Any

from rewardlab.analysis import wording
from rewardlab.errors import RewardLabError
from rewardlab.processes import child_environment, module_command


def as_flags(settings: Mapping[str, Any], kind: str = "train") -> list[str]:
    return wording.command_words(kind, settings)[2:]


def output_of(words: Sequence[str], time_limit_s: int) -> str:
    """A command that fails without a result raises the line that it ended with."""
    try:
        done = subprocess.run(
            module_command("rewardlab", *words),
            env=child_environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=time_limit_s,
        )
    except subprocess.TimeoutExpired as error:
        raise RewardLabError(f"That did not finish in {wording.duration(time_limit_s)}, so it was ended.") from error
    except ValueError as error:
        raise RewardLabError("A setting holds a character that no command can take.") from error
    if done.returncode and not (done.returncode == 1 and done.stdout):
        raise RewardLabError((done.stderr.strip().splitlines() or ["The process died."])[-1].removeprefix("Error: "))
    return done.stdout
