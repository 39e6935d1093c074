"""Keeping a run's status.json fresh, and writing its worker.log."""

import _thread
import contextlib
import errno
import os
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import FrameType
from typing import Any, TypeVar

from rewardlab.errors import RewardLabError, describe
from rewardlab.experiment.stages import IMITATING, UNTYPICAL
from rewardlab.processes import is_own_process
from rewardlab.redaction import redact
from rewardlab.rollout.policy import EPISODES_AT_ONCE
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder
from rewardlab.store.status import STOP, RentedJob, Status, Worker, write_status
from rewardlab.workers.time_left import TimeLeft

HEARTBEAT_S = 1.0

Item = TypeVar("Item")


class Progress:
    """A job's status and log. Stages have weights, in proportion to the time that each is expected to take."""

    def __init__(
        self,
        folder: RunFolder,
        on_status: Callable[[Status], None] = lambda status: None,
        on_line: Callable[[str], None] = lambda line: None,
        job: RentedJob | None = None,
    ) -> None:
        self._folder, self._on_status, self._on_line = folder, on_status, on_line
        worker = Worker.of(os.getpid(), is_guest=not is_own_process())
        self._status = Status(state="queued", stage="Starting", worker=worker, job=job)
        self._lock = threading.RLock()
        self._weights: Mapping[str, float] = {}
        self._is_asked_to_stop = False
        self.time_left = TimeLeft()
        self.restart_clock()

    def restart_clock(self, elapsed_s: float = 0.0) -> None:
        self._origin = time.monotonic() - elapsed_s

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self._origin

    def plan(self, weights: Mapping[str, float]) -> None:
        self._weights = weights

    def enter(self, stage: str, **changes: Any) -> None:
        self._publish(stage=stage, **{"state": "running", **changes})

    def advance(self, stage: str, fraction: float, detail: str = "", *, timed: bool = True) -> None:
        """Note that a `fraction` of `stage` is done, and with it every stage that was planned before."""
        if self._is_asked_to_stop:
            raise KeyboardInterrupt
        weights = list(self._weights.values())
        index = list(self._weights).index(stage)
        share = (sum(weights[:index]) + fraction * weights[index]) / sum(weights)
        if timed and stage not in UNTYPICAL:
            self.time_left.note(stage, share, time.monotonic())
        left = self.time_left.seconds(share, self.elapsed_s)
        with self._lock:
            update = {"stage": f"{stage} {detail}".strip(), "progress": round(share, 4), "time_left_s": left}
            self._status = self._status.model_copy(update=update)

    def track(self, stage: str, items: Iterable[Item], total: int) -> Iterator[Item]:
        self.log(stage)
        self.advance(stage, 0)
        for count, item in enumerate(items, start=1):
            # Episodes are played in batches, so the first to end says little about the pace.
            ends_a_batch = count == total or count % EPISODES_AT_ONCE == 0
            self.advance(stage, count / total, timed=stage == IMITATING or ends_a_batch)
            yield item

    def log(self, text: str, *, show: bool = True) -> None:
        text = redact(text)
        with contextlib.suppress(OSError), (self._folder / names.WORKER_LOG).open("a", encoding="utf-8") as log:
            log.write(f"{time.strftime('%H:%M:%S')} {text}\n")
        if show:
            self._on_line(text)

    def report_sync(self, text: str) -> None:
        if text != self._status.sync:
            self.log(text)
            self._publish(sync=redact(text))

    def _publish(self, **changes: Any) -> None:
        with self._lock:
            clock = {"elapsed_s": round(self.elapsed_s, 1)} if self._status.state == "running" else {}
            self._status = self._status.model_copy(update=changes | clock)
            with contextlib.suppress(OSError):  # a full disk is reported by the write that matters
                write_status(self._folder, self._status)
            self._on_status(self._status)

    @contextlib.contextmanager
    def reporting(self) -> Iterator[None]:
        """Beat while the body runs, then record how it ended. Ctrl-C means stop, as do SIGTERM and the stop file."""
        over = threading.Event()
        is_main_thread = threading.current_thread() is threading.main_thread()
        stop_file = self._folder / STOP
        stop_file.unlink(missing_ok=True)

        def beat() -> None:
            while not over.wait(HEARTBEAT_S):
                self._publish()
                if not self._is_asked_to_stop and stop_file.exists():
                    self._is_asked_to_stop = True  # all that another thread can be told
                    if is_main_thread:
                        _thread.interrupt_main()

        ending: dict[str, Any] = {"state": "finished", "stage": "Done", "progress": 1.0}
        heart = threading.Thread(target=beat, daemon=True)
        previous = signal.signal(signal.SIGTERM, _interrupt) if is_own_process() else None
        try:
            self._publish()
            heart.start()
            yield
        except KeyboardInterrupt:
            ending = {"state": "stopped"}
            self.log("Stopped.", show=False)
            raise
        except Exception as error:
            ending = {"state": "failed", "last_error": redact(_explain(error))}
            expected = isinstance(error, RewardLabError)
            self.log(ending["last_error"] if expected else traceback.format_exc(), show=False)
            raise RewardLabError(ending["last_error"]) from error
        finally:
            over.set()
            stop_file.unlink(missing_ok=True)
            self._publish(**ending, time_left_s=None, worker=None)
            if heart.is_alive():
                heart.join()
            if previous is not None:
                signal.signal(signal.SIGTERM, previous)


def _interrupt(number: int, frame: FrameType | None) -> None:
    raise KeyboardInterrupt


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return "The disk is full. Free some space, then resume the run."
    if isinstance(error, MemoryError) or any(words in str(error) for words in ("out of memory", "allocate memory")):
        return "Out of memory. Lower micro_batch_tokens or adapted_layers, or choose a smaller model."
    return describe(error)
