"""Starting this package's modules in other processes, and ending whole families of processes."""

import contextlib
import os
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import psutil


def module_command(module: str, *arguments: str) -> list[str]:
    # -P keeps files in the working folder from shadowing the modules that the child imports.
    return [sys.executable, "-P", "-m", module, *arguments]


def child_environment() -> dict[str, str]:
    """Lets a child find this copy of the package, whether or not it is installed."""
    paths = [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths))}


def usable_cores() -> int:
    """A Space shows all its host's cores, and names its own share in CPU_CORES."""
    if (share := os.environ.get("CPU_CORES", "")).isdigit() and int(share) > 0:
        return int(share)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _wait(processes: Sequence[psutil.Process], seconds: float) -> None:
    """Unlike psutil's wait, this neither reaps a process nor waits for someone else to."""
    deadline = time.monotonic() + seconds
    while any(map(is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)


def end_family(process: psutil.Process, grace_s: float) -> None:
    """Ask a process to end; after the grace, kill it and everything that it started."""
    family = [process]
    with contextlib.suppress(psutil.NoSuchProcess):
        family += process.children(recursive=True)
        process.terminate()
        _wait([process], grace_s)
        family += process.children(recursive=True)
    for member in family:
        with contextlib.suppress(psutil.NoSuchProcess):
            member.kill()
    _wait(family, 5)
