"""Sizes of run to choose from, each scaled from the defaults of the environment."""

import contextlib
import platform
import shutil
import subprocess
from collections.abc import Callable
from typing import Any

from rewardlab.config import RunConfig
from rewardlab.processes import usable_cores


def _quick(default: RunConfig) -> dict[str, Any]:
    shrunk = (
        "steps",
        "explore_episodes",
        "expert_episodes",
        "warm_start_updates",
        "eval_episodes",
        "checkpoint_episodes",
    )
    return {name: max(2, getattr(default, name) // 4) for name in shrunk} | {"eval_every_steps": 5}


def _thorough(default: RunConfig) -> dict[str, Any]:
    return {name: 2 * getattr(default, name) for name in ("steps", "eval_episodes", "checkpoint_episodes")}


PRESETS: dict[str, Callable[[RunConfig], dict[str, Any]]] = {
    "Quick look": _quick,
    "Default": lambda default: {},
    "Thorough": _thorough,
}


def hardware_in_brief() -> str:
    """What a worker will most likely find, told without loading torch."""
    if tool := shutil.which("nvidia-smi"):
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            query = [tool, "--query-gpu=name", "--format=csv,noheader"]
            if names := subprocess.run(
                query, capture_output=True, text=True, timeout=3, check=True
            ).stdout.splitlines():
                return names[0]
    if (platform.system(), platform.machine()) == ("Darwin", "arm64"):
        return "an Apple GPU"
    return f"a CPU with {usable_cores()} cores"
