"""Starting the other processes of a run on this machine, so that it needs no launcher of its own."""

import contextlib
import logging
import os
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator

import psutil
import torch
from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs, start_processes

from rewardlab.processes import child_environment, end_family, free_port, is_alive, module_command


@contextlib.contextmanager
def started_followers(count: int) -> Iterator[Callable[[], str | None]]:
    """This process becomes the first of `count`. Yields a function that names a follower that has ended."""
    own_threads, own_variables = torch.get_num_threads(), dict(os.environ)
    threads = max(1, own_threads // count)
    loopback = {"darwin": "lo0", "linux": "lo"}.get(sys.platform)  # Windows has no such name for it
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    if loopback:
        shared["GLOO_SOCKET_IFNAME"] = loopback
    shared |= {"WORLD_SIZE": count, "LOCAL_WORLD_SIZE": count, "OMP_NUM_THREADS": threads}

    def variables(rank: int) -> dict[str, str]:
        return {name: str(value) for name, value in {**shared, "RANK": rank, "LOCAL_RANK": rank}.items()}

    logging.getLogger("torch.distributed.elastic").setLevel(logging.CRITICAL)
    program, *arguments = module_command("rewardlab", "follow")
    handlers = {number: signal.getsignal(number) for number in signal.valid_signals()}
    with tempfile.TemporaryDirectory() as scratch:
        context = start_processes(
            "rewardlab",
            program,
            args=dict.fromkeys(range(count - 1), tuple(arguments)),
            envs={index: child_environment() | variables(index + 1) for index in range(count - 1)},
            logs_specs=DefaultLogsSpecs(scratch),
        )
        followers = {index + 1: psutil.Process(pid) for index, pid in context.pids().items()}
        try:
            for number, handler in handlers.items():  # the launcher takes Ctrl-C and SIGTERM, which mean Stop here
                if signal.getsignal(number) != handler:
                    signal.signal(number, handler)
            torch.set_num_threads(threads)
            os.environ.update(variables(0))
            yield lambda: next(
                (f"process {rank} ended" for rank, each in followers.items() if not is_alive(each)), None
            )
        finally:
            os.environ.clear()
            os.environ.update(own_variables)
            torch.set_num_threads(own_threads)
            for follower in followers.values():
                end_family(follower, grace_s=0)
            context.close()
