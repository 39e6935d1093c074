"""Joining a run's processes by the variables that torchrun sets, and noticing when one is gone.

The first process may rightly keep the others waiting for hours, so no time-out can tell slow from dead. A thread waits
on the connection to each instead, and the system closes that when a process dies.
"""

import _thread
import contextlib
import datetime
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import torch
import torch.distributed as dist

from rewardlab.errors import RewardLabError, describe
from rewardlab.processes import is_own_process, launched_processes, leave_now

JOINING = datetime.timedelta(minutes=30)  # the first has a run to prepare before it joins
COLLECTIVE = datetime.timedelta(minutes=30)  # between the devices, which reach each at about the same time
FOR_EVER = datetime.timedelta(days=14)
NOTICING_S = 1.0  # a death may show in a collective, or in a signal, just before the lifeline shows whose it is
_ALARM = signal.SIGABRT  # never really sent; every system lets Python handle it, and nothing else here does


def tensor_backend(devices: list[str | None]) -> str:
    """Choose a backend from each process's GPU, if it has one. NCCL refuses two processes on one card."""
    return "nccl" if dist.is_nccl_available() and all(devices) and len(set(devices)) == len(devices) else "gloo"


def gone(reason: str) -> RewardLabError:
    return RewardLabError(f"Another training process has gone ({reason}). The run can be resumed.")


class Processes:
    """Orders and episodes travel over the default group, which is gloo. Weights and gradients have `devices`."""

    def __init__(self, store: dist.Store) -> None:
        self.rank, self.size, self._store = dist.get_rank(), dist.get_world_size(), store
        self._lifeline = dist.new_group(timeout=FOR_EVER)
        self.devices: Any = None
        self.lost: int | None = None  # the first process that was seen to be gone

    def connect_devices(self, device: str) -> None:
        cards: list[str | None] = [None] * self.size
        dist.all_gather_object(cards, str(torch.cuda.get_device_properties().uuid) if device == "cuda" else None)
        self.devices = dist.new_group(backend=tensor_backend(cards), timeout=COLLECTIVE)

    def why_lost(self) -> RewardLabError:
        with contextlib.suppress(RuntimeError):
            if self._store.check(["failure"]):
                return RewardLabError(self._store.get("failure").decode())
        return gone(f"process {self.lost} ended")

    @contextlib.contextmanager
    def leading(self) -> Iterator[None]:
        """The loss of a follower raises an error in the main thread, whatever that is doing."""
        over, noticed = threading.Event(), threading.Event()

        def alarm(number: int, frame: FrameType | None) -> None:
            if not over.is_set():
                raise self.why_lost()

        def watch(rank: int) -> None:
            self._wait_for(rank)
            if not (over.is_set() or noticed.is_set()):
                self.lost = rank
                noticed.set()
                _thread.interrupt_main(_ALARM)
                if self.devices and dist.get_backend(self.devices) == "nccl":
                    self.devices.abort()  # NCCL would go on waiting

        previous = signal.signal(_ALARM, alarm)
        self._stop_only_while_whole()
        watchers = [threading.Thread(target=watch, args=(rank,), daemon=True) for rank in range(1, self.size)]
        for watcher in watchers:
            watcher.start()
        try:
            yield
        except (Exception, KeyboardInterrupt) as error:
            over.set()
            if self.lost is not None:
                raise self.why_lost() from error
            raise
        finally:
            over.set()
            for rank, watcher in enumerate(watchers, start=1):
                with contextlib.suppress(RuntimeError):
                    if sending := dist.isend(torch.zeros(1), rank, group=self._lifeline):
                        sending.wait(datetime.timedelta(seconds=5))
                watcher.join(5)
            signal.signal(_ALARM, previous or signal.SIG_DFL)

    def _stop_only_while_whole(self) -> None:
        """torchrun answers a death with SIGTERM to the rest, which must not turn that failure into a stop.

        This holds until the job has recorded its ending, and puts back the handler that it found.
        """
        stop = signal.getsignal(signal.SIGTERM)
        if not (is_own_process() and callable(stop)):
            return

        def stop_unless_lost(number: int, frame: FrameType | None) -> None:
            if self.lost is None:
                time.sleep(NOTICING_S)
            if self.lost is None:
                stop(number, frame)

        signal.signal(signal.SIGTERM, stop_unless_lost)

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        """A follower ends when the first process says so or is gone, and leaves its own failure for that to report."""

        def watch() -> None:
            self._wait_for(0)
            leave_now(0)

        for number in (signal.SIGINT, signal.SIGTERM):  # a run is stopped through its first process
            signal.signal(number, signal.SIG_IGN)
        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        except Exception as error:
            time.sleep(1)  # where another's death is the cause, that is noticed first
            with contextlib.suppress(RuntimeError):
                self._store.set("failure", describe(error))
            leave_now(1)

    def _wait_for(self, rank: int) -> None:
        with contextlib.suppress(RuntimeError):
            dist.recv(torch.zeros(1), rank, group=self._lifeline)


@contextlib.contextmanager
def joined(ended: Callable[[], str | None] = lambda: None) -> Iterator[Processes]:
    """Join the other processes. `ended` names one that never will. torchrun's agent, or rank 0, keeps the store."""
    rank, size = int(os.environ["RANK"]), launched_processes()
    keeps_store = rank == 0 and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True"
    address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    shared = dist.TCPStore(*address, is_master=keeps_store, timeout=JOINING, wait_for_workers=False)
    store = dist.PrefixStore(f"rewardlab/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", shared)
    store.add("started", 1)
    while keeps_store and store.add("started", 0) < size:  # torch's own wait could not be interrupted
        if reason := ended():
            raise gone(reason)
        time.sleep(0.1)
    # Left to itself, NCCL ends the process at a failure, before the run's status can say why.
    os.environ.setdefault("TORCH_NCCL_ASYNC_ERROR_HANDLING", "2")
    dist.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=FOR_EVER)
    try:
        yield Processes(store)
    finally:
        dist.destroy_process_group()
