"""Process-wide settings that make training on a CPU faster: threads, the allocator, and sharing cores.

Between operations torch's threads wait by spinning. On an idle machine that is fastest. Where another program
wants a core, it uses up their share of that core, and every operation then waits for a thread's next turn.
Fewer threads would fix that, but would change how sums round, and a resumed run would differ from an unbroken one.
"""

import contextlib
import ctypes
import functools
import math
import os
import platform
import sys
import threading
import time
from collections.abc import Iterator

import psutil
import torch

from rewardlab.processes import is_own_process, usable_cores

WATCH_S = 0.25
TOLERATED_CORES = 0.25  # that others may take from those which our threads need


@contextlib.contextmanager
def _resting(threads: int, cores: int) -> Iterator[None]:
    """GNU OpenMP all but stops spinning while it has more threads than cores, so idle teams are kept for a while."""
    over = threading.Event()

    def keep_a_team() -> None:
        torch.ones(2**17).sum()
        over.wait()

    for _ in range(math.ceil((cores - threads + 1) / (threads - 1))):
        threading.Thread(target=keep_a_team, daemon=True).start()
    try:
        yield
    finally:
        over.set()


def cores_left(cores: set[int]) -> float:
    """How many of `cores` other programs leave free, over the next moment."""

    def others_s() -> float:
        each = [times for core, times in enumerate(psutil.cpu_times(percpu=True)) if core in cores]
        return float(sum(times.user + times.nice + times.system for times in each)) - time.process_time()

    before, began = others_s(), time.monotonic()
    time.sleep(WATCH_S)
    return len(cores) - (others_s() - before) / (time.monotonic() - began)


def _watch(cores: set[int], threads: int) -> None:
    while True:
        if cores_left(cores) < threads - TOLERATED_CORES:
            with _resting(threads, len(cores)):
                while min(cores_left(cores) for _ in range(4)) < threads - TOLERATED_CORES:
                    pass


def _keep_freed_memory() -> None:
    """glibc hands large blocks back to the system, and the next pass would fault each page in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt, trim_threshold, mmap_threshold = ctypes.CDLL(None).mallopt, -1, -3  # from malloc.h
        mallopt(trim_threshold, 2**30)
        mallopt(mmap_threshold, 2**25)  # the most that it accepts


@functools.cache
def _tune() -> None:
    torch.set_num_threads(threads := min(torch.get_num_threads(), usable_cores()))
    _keep_freed_memory()
    if sys.platform == "linux" and threads > 1:  # only Linux builds of torch use GNU OpenMP
        threading.Thread(target=_watch, args=(os.sched_getaffinity(0), threads), daemon=True).start()


def tune_for_cpu() -> None:
    """Apply these settings, but only in a process that is Reward Lab's own, since none can be undone."""
    if is_own_process():
        _tune()
