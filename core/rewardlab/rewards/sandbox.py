"""Running Python that a model wrote, inside bubblewrap. It is never run in any other way."""

import contextlib
import functools
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

from rewardlab.errors import RewardLabError
from rewardlab.files import MEGABYTE
from rewardlab.processes import usable_cores

SCRATCH_BYTES, OUTPUT_BYTES = 100 * MEGABYTE, 10 * MEGABYTE
MOST_PROCESSES = 64
WATCH_S = 0.05
_SYSTEM = ("/usr", "/bin", "/lib", "/lib32", "/lib64", "/etc/ld.so.cache", "/etc/alternatives", "/nix/store")
_INSTALL = "Install bubblewrap (apt install bubblewrap). On macOS or Windows, train in Linux, such as a VM or WSL."

_cores = threading.BoundedSemaphore(usable_cores())  # so that a time limit does not depend on what else is graded


def _command(bubblewrap: str) -> list[str]:
    """Give the command of a sandbox that sees the system's programs and this Python, but no home or network."""
    readable = dict.fromkeys([*_SYSTEM, sys.base_prefix, sys.prefix, str(Path(sys.executable).resolve().parent)])
    return [
        *(bubblewrap, "--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"),
        *("--size", str(SCRATCH_BYTES), "--tmpfs", "/tmp", "--chdir", "/tmp"),
        *(word for path in readable for word in ("--ro-bind-try", path, path)),
        *("--dev", "/dev", "--size", str(SCRATCH_BYTES), "--tmpfs", "/dev/shm"),
        *("--remount-ro", "/dev", "--remount-ro", "/"),
        *(sys.executable, "-s", "-P", "-B", "-c"),
    ]


@functools.cache
def _working_command(bubblewrap: str | None) -> list[str]:
    if bubblewrap is None:
        raise RewardLabError(f"The reward code needs a sandbox, and there is none. {_INSTALL}")
    tried = subprocess.run([*_command(bubblewrap), "pass"], env={}, capture_output=True, text=True, errors="replace")
    if tried.returncode:
        advice = "It needs version 0.7 or newer, and user namespaces, which a container may have to be given."
        raise RewardLabError(
            f"The reward code needs a sandbox, and bubblewrap fails ({tried.stderr.strip()[:200]}). {advice}"
        )
    return _command(bubblewrap)


def require_sandbox() -> list[str]:
    return _working_command(shutil.which("bwrap"))


def run_sandboxed(program: str, given: bytes, seconds: float, memory_bytes: int) -> bytes | None:
    """Give what `program` prints, with `given` as its input. None if it passed a limit."""
    limits = (
        "import resource as r\n"
        f"for kind, most in (r.RLIMIT_DATA, {memory_bytes}), (r.RLIMIT_FSIZE, {OUTPUT_BYTES}), (r.RLIMIT_CORE, 0):\n"
        "    r.setrlimit(kind, (most, most))\n"
        "del r, kind, most\n"
    )
    variables = {"PATH": os.defpath, "HOME": "/tmp", "PYTHONHASHSEED": "0", "PYTHONUTF8": "1", "OMP_NUM_THREADS": "1"}
    with _cores, tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as source:
        source.write(given)
        source.seek(0)
        command, deadline = [*require_sandbox(), limits + program], time.monotonic() + seconds
        with subprocess.Popen(
            command, env=variables, stdin=source, stdout=output, stderr=subprocess.DEVNULL
        ) as process:
            while not _has_ended(process):
                if time.monotonic() > deadline or _is_too_large(process.pid, memory_bytes):
                    process.kill()  # and with it every process of the sandbox
                    return None
        output.seek(0)
        return output.read(OUTPUT_BYTES)


def _has_ended(process: subprocess.Popen[bytes]) -> bool:
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(WATCH_S)
    return process.returncode is not None


def _is_too_large(pid: int, memory_bytes: int) -> bool:
    """Whether the sandbox's processes pass a limit together. The kernel's limits hold only for each one."""
    used = 0
    with contextlib.suppress(psutil.Error):
        if len(family := psutil.Process(pid).children(recursive=True)) > MOST_PROCESSES:
            return True
        for member in family:
            with contextlib.suppress(psutil.Error):
                used += member.memory_info().rss
    return used > memory_bytes
