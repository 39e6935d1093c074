"""Failing clearly where an environment's code exits, or never returns."""

import _thread
import contextlib
import os
import signal
import threading
import time
from collections.abc import Iterator
from types import FrameType

from rewardlab.envs.contract import EnvSpec
from rewardlab.errors import RewardLabError

LIMIT_S, SLOW_LIMIT_S, WATCH_S = 60.0, 600.0, 0.5
LEAST_LOADING_S = 30.0
VARIABLE = "REWARDLAB_STEP_TIMEOUT"
LONGEST_LIMIT_S = 86_400.0  # ten times this, in milliseconds, still fits the timers of every system

_under_way: dict[int, tuple[float, float, str]] = {}  # by thread: the deadline, the limit, and the work's name


def time_limit(*, is_slow: bool = False) -> float:
    """Give the seconds that one call to a user's code may take."""
    try:
        seconds = float(os.environ.get(VARIABLE) or (SLOW_LIMIT_S if is_slow else LIMIT_S))
    except ValueError:
        seconds = 0
    if not seconds > 0:
        raise RewardLabError(f"{VARIABLE} should be a number of seconds above 0, but is {os.environ[VARIABLE]!r}.")
    return min(seconds, LONGEST_LIMIT_S)


def loading_limit() -> float:
    """Code may import large libraries, or fetch a model."""
    return max(10 * time_limit(), LEAST_LOADING_S)


def limit_for(spec: EnvSpec) -> float:
    """Steps on a server or in a worker have a limit of their own."""
    return float("inf") if spec.remote or spec.adaptation.runs_in_workers else time_limit(is_slow=spec.is_slow)


def overdue(thread: int | None) -> RewardLabError | None:
    deadline, limit, what = _under_way.get(thread or 0, (float("inf"), 0, ""))
    if time.monotonic() < deadline:
        return None
    return RewardLabError(f"The environment timed out: {what} did not return in {limit:g} s. {VARIABLE} allows more.")


class _Interrupted(BaseException):
    """Passes through the environment's own `except Exception`."""


def _interrupt(number: int, frame: FrameType | None) -> None:
    if overdue(threading.get_ident()):
        raise _Interrupted


class _Watcher(threading.Thread):
    """Wakes the main thread by a signal that programs leave alone, and that is ignored by default."""

    def __init__(self) -> None:
        super().__init__(name="watchdog", daemon=True)
        self._over = threading.Event()
        self._earlier = signal.signal(signal.SIGURG, _interrupt) if hasattr(signal, "SIGURG") else None
        self.start()

    def run(self) -> None:
        main = threading.main_thread().ident or 0
        while not self._over.wait(WATCH_S):
            if overdue(main) and hasattr(signal, "SIGURG"):
                signal.pthread_kill(main, signal.SIGURG)
            elif overdue(main):  # Windows can wake a thread only as Ctrl-C does
                _thread.interrupt_main()

    def end(self) -> None:
        self._over.set()
        self.join()
        if self._earlier is not None:
            signal.signal(signal.SIGURG, self._earlier)


_watchers: list[_Watcher] = []  # one at most


def stand_down() -> None:
    if _watchers and threading.current_thread() is threading.main_thread():
        _watchers.pop().end()


@contextlib.contextmanager
def watched(what: str, limit: float) -> Iterator[None]:
    """Limit the time of some work. Only the main thread can be interrupted; for another, ask `overdue`."""
    thread = threading.get_ident()
    if not _watchers and threading.current_thread() is threading.main_thread():
        _watchers.append(_Watcher())
    _under_way[thread] = time.monotonic() + limit, limit, what
    try:
        yield
    except SystemExit as error:
        raise RewardLabError(f"The environment called sys.exit({error.code!r}) in {what}.") from error
    except (_Interrupted, KeyboardInterrupt) as error:
        if late := overdue(thread):
            raise late from error
        raise
    finally:
        _under_way.pop(thread, None)
