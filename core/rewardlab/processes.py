"""Starting this package's modules in other processes, and ending whole families of processes."""

import contextlib
import os
import socket
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

import psutil

_is_own = threading.Event()


@contextlib.contextmanager
def own_process() -> Iterator[None]:
    """Mark the process as a command's or a worker's, and not that of someone who called the Python API."""
    _is_own.set()
    try:
        yield
    finally:
        _is_own.clear()


def is_own_process() -> bool:
    return _is_own.is_set()


def module_command(module: str, *arguments: str) -> list[str]:
    # -P keeps files in the working folder from shadowing the modules that the child imports.
    return [sys.executable, "-P", "-m", module, *arguments]


def child_environment() -> dict[str, str]:
    """Give the variables with which a child finds this copy of the package, installed or not, and logs in UTF-8."""
    paths = [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")]
    return {"PYTHONIOENCODING": "utf-8", **os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths))}


def detached() -> dict[str, Any]:
    """Give the arguments for `Popen` with which a child outlives its terminal, and that terminal's Ctrl-C."""
    # Windows ignores start_new_session. These are CREATE_NEW_PROCESS_GROUP and CREATE_NO_WINDOW.
    return {"creationflags": 0x200 | 0x8000000} if sys.platform == "win32" else {"start_new_session": True}


def usable_cores() -> int:
    """Count the cores that may be used. A Space shows all its host's, and names its own share in CPU_CORES."""
    if (share := os.environ.get("CPU_CORES", "")).isdigit() and int(share) > 0:
        return int(share)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def launched_processes() -> int:
    """How many processes a launcher such as torchrun started along with this one."""
    return int(os.environ.get("WORLD_SIZE") or 1) if "RANK" in os.environ else 1


def is_follower() -> bool:
    return launched_processes() > 1 and os.environ["RANK"] != "0"


def is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _wait(processes: Sequence[psutil.Process], seconds: float) -> None:
    """Wait for them to end. Unlike psutil's wait, this neither reaps a process nor waits for someone else to."""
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


def leave_now(status: int) -> NoReturn:
    """End this process and its children from any thread, whatever the others are waiting for."""
    for child in psutil.Process().children():
        end_family(child, grace_s=0)
    os._exit(status)
