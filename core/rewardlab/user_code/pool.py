"""Worker processes for a user's code, so that a crash or a hang there costs one call.

Each worker is an executor of loky's with one process, which unlike multiprocessing's takes functions from a notebook
and never imports the caller's script again. There is one worker at first, and more where calls have to wait.
"""

import contextlib
import itertools
import os
import signal
import threading
import time
import weakref
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any

import cachetools
import cloudpickle
import loky
import psutil

from rewardlab.errors import RewardLabError
from rewardlab.processes import child_environment, end_family
from rewardlab.redaction import known_secrets
from rewardlab.user_code import watchdog, worker
from rewardlab.user_code.worker import Call, Failure

MOST_WORKERS = 8
AWAITED_AT_ONCE = 16  # async calls in one worker
PATIENCE_S = 1.0  # a call that waits longer for a worker starts another
GRACE_S = 1.0  # for a worker to say itself that an async call is overdue
IDLE_S, CLOSING_S = 600.0, 3.0
SPARE_MEMORY = 3  # times a worker's size must be free for one more to start

_numbers = itertools.count()
_open: weakref.WeakSet["Pool"] = weakref.WeakSet()
_sharing = threading.Lock()
_shared: cachetools.LRUCache[Hashable, "Pool"] = cachetools.LRUCache(maxsize=8)


@dataclass(eq=False)
class _Job:
    call: Call
    is_async: bool
    worker: "_Worker | None"  # the one that holds its episode
    number: int = field(default_factory=lambda: next(_numbers))
    outcome: Future[Any] = field(default_factory=Future)
    since: float = field(default_factory=time.monotonic)  # it waits, or runs
    is_suspect: bool = False  # it was among several when their worker hung or died, so it now runs alone


class _Thread:
    """Stands in for an executor, where the code cannot be sent to another process. A hung one is left behind."""

    def __init__(self) -> None:
        self._pool = ThreadPool(1)  # whose thread cannot keep a process from ending

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._pool.apply_async(function, arguments, {}, future.set_result, future.set_exception)
        return future

    def shutdown(self, wait: bool, kill_workers: bool) -> None:
        self._pool.close()


class _Worker(threading.Thread):
    """Feeds one process, and replaces it when it hangs or dies."""

    def __init__(self, pool: "Pool") -> None:
        super().__init__(name="worker", daemon=True)
        self._pool = pool
        self._executor: Any = None
        self.running: list[_Job] = []
        self.ready_at: float | None = None
        self.pid: int | None = None
        self.must_stay_alone = False
        self.is_dismissed = False
        self._is_busy = False

    def run(self) -> None:
        try:
            while (new := self._pool._take(self)) is not None:
                self._advance(new)
        except RewardLabError as error:
            self._pool._drop(self, error)
        except Exception as error:
            self._pool._drop(self, RewardLabError(f"Cannot run {self._pool.what} in a worker ({error})."))
        finally:
            self._end_process(gently=not self._is_busy)

    def load(self) -> None:
        pool, limit = self._pool, watchdog.loading_limit()
        self.ready_at = None
        if pool.in_process:
            self._executor = _Thread()
        else:
            variables = child_environment() | {"PYTHONSAFEPATH": "1"}  # a file in the working folder shadows nothing
            start = {"initializer": worker.enter_process, "initargs": (known_secrets(), os.getpid())}
            self._executor = loky.ProcessPoolExecutor(1, env=variables, **start)
        failure = self._ask(limit, worker.load, pool.make, None if pool.in_process else pool.folder)
        if failure:
            raise RewardLabError(*failure.refusal or [f"Cannot load {pool.what}: it {failure.reason}."])
        found = self._ask(limit, os.getpid)
        self.pid = found if isinstance(found, int) else None
        self.ready_at = time.monotonic()

    def _ask(self, limit_s: float, function: Callable[..., Any], *arguments: Any) -> Any:
        deadline = time.monotonic() + limit_s + GRACE_S
        future = self._executor.submit(function, *arguments)
        self._is_busy = True
        while time.monotonic() < deadline and not self.is_dismissed:
            try:
                found = future.result(timeout=0.1)
                self._is_busy = False
                return found
            except TimeoutError:
                continue
            except loky.BrokenProcessPool as error:
                codes = str(error).partition("exit codes of the workers are {")[2].partition("}")[0]
                return Failure(f"crashed its process{f' ({codes})' if codes else ''}", is_stuck=True)
        return Failure.overdue(limit_s)

    def _advance(self, new: list[_Job]) -> None:
        limit = max(job.call.limit_s for job in self.running)
        try:
            found = self._ask(limit, worker.advance, {job.number: job.call for job in new}, limit)
        except loky.BrokenProcessPool:  # it died between calls, so none of them caused it
            found = None
        if isinstance(found, worker.Report):
            self.must_stay_alone = found.must_stay_alone
            for job in [job for job in self.running if job.number in found.outcomes]:
                self._pool._settle(self, job, found.outcomes[job.number])
            if not any(time.monotonic() > job.since + job.call.limit_s + 2 * GRACE_S for job in self.running):
                return
            found = Failure.overdue(limit)  # it would not be cancelled
        self._end_process()
        if found and len(self.running) == 1:
            self._pool._settle(self, self.running[0], found)
        self._pool._put_back(self)

    @property
    def has_process(self) -> bool:
        return self._executor is not None

    def _end_process(self, *, gently: bool = False) -> None:
        """A process that is ended `gently` gets a moment to flush its files and run its exit handlers."""
        executor, self._executor = self._executor, None
        if executor is None:
            return
        if gently and self.ready_at and not self._pool.in_process:
            with contextlib.suppress(psutil.Error):
                deadline = threading.Timer(CLOSING_S, end_family, (psutil.Process(self.pid), 0))
                deadline.start()
                executor.shutdown(wait=True)
                deadline.cancel()
        executor.shutdown(wait=True, kill_workers=True)
        if self.ready_at and self.pid and hasattr(os, "killpg") and not self._pool.in_process:
            with contextlib.suppress(OSError):
                os.killpg(self.pid, signal.SIGKILL)  # whatever it started and left running


class Pending:
    """A call that has been handed to a pool."""

    def __init__(self, pool: "Pool", job: _Job, key: Hashable | None) -> None:
        self._pool, self._job, self._key = pool, job, key

    def ends_within(self, seconds: float) -> bool:
        return bool(wait([self._job.outcome], seconds).done)

    def result(self) -> Any:
        """Wait for its value, or for a `Failure`."""
        while True:
            with contextlib.suppress(TimeoutError):
                outcome = self._job.outcome.result(timeout=PATIENCE_S / 4)
                break
            self._pool._grow_for(self._job)
        if isinstance(outcome, Failure) and outcome.is_interrupt and self._pool.passes_interrupts:
            raise KeyboardInterrupt
        if isinstance(outcome, Failure) and outcome.is_stuck and self._key is not None:
            with self._pool._changed:
                self._pool.stuck[self._key] = outcome
        return outcome


class Pool:
    """Calls the methods of what `make` returns in each worker. `what` names that in an error."""

    def __init__(
        self, make: Callable[[], Any] | bytes, what: str, *, in_process: bool = False, passes_interrupts: bool = False
    ) -> None:
        self.make = make if in_process or isinstance(make, bytes) else cloudpickle.dumps(make)
        self.what, self.in_process, self.passes_interrupts = what, in_process, passes_interrupts
        self.folder = str(Path.cwd())
        self.most_workers = MOST_WORKERS
        self.stuck: cachetools.LRUCache[Hashable, Failure] = cachetools.LRUCache(maxsize=10_000)
        self.notes: dict[Hashable, Any] = {}  # what callers have found out about this code
        self._changed = threading.Condition()
        self._waiting: list[_Job] = []
        self._workers: list[_Worker] = []
        self._homes: cachetools.LRUCache[Hashable, _Worker] = cachetools.LRUCache(maxsize=4096)
        self._turns = itertools.count()
        _open.add(self)

    def start(
        self,
        method: str,
        *arguments: Any,
        limit_s: float,
        is_async: bool = False,
        home: Hashable | None = None,
        key: Hashable | None = None,
    ) -> Pending:
        """Start a call. Those with one `home` share a worker. One whose `key` has hung or crashed fails at once."""
        job = _Job(Call(method, arguments, limit_s), is_async, None)
        with self._changed:
            if known := self.stuck.get(key):
                job.outcome.set_result(known)
                return Pending(self, job, None)
            if not self._workers:
                self._add_worker()
            if home is not None:
                if self._homes.get(home) not in self._workers:
                    self._homes[home] = self._workers[next(self._turns) % len(self._workers)]
                job.worker = self._homes[home]
            self._waiting.append(job)
            self._changed.notify_all()
        return Pending(self, job, key)

    def start_all(self, method: str, items: Sequence[Any], *, limit_s: float) -> list[Pending]:
        """Hand over an async call for each item, so that a worker gets them together."""
        with self._changed:
            return [self.start(method, item, limit_s=limit_s, is_async=True) for item in items]

    def ask(self, method: str, *arguments: Any) -> Any:
        """Make a call that is part of loading, and so must not fail."""
        outcome = self.start(method, *arguments, limit_s=watchdog.loading_limit()).result()
        if isinstance(outcome, Failure):
            raise RewardLabError(*outcome.refusal or [f"Cannot load {self.what}: it {outcome.reason}."])
        return outcome

    def close(self) -> None:
        """End the workers, once calls that are nearly done have ended. A later call starts another."""
        with self._changed:
            self._changed.wait_for(lambda: not (self._waiting or any(w.running for w in self._workers)), CLOSING_S)
            workers = list(self._workers)
            for each in workers:
                each.is_dismissed = True
            for each in workers:
                self._drop(each, RewardLabError(f"The workers of {self.what} were ended."))
        for each in workers:
            each.join()

    def _add_worker(self) -> None:
        self._workers.append(added := _Worker(self))
        added.start()

    def _grow_for(self, job: _Job) -> None:
        with self._changed:
            ready = [each.ready_at for each in self._workers if each.ready_at]
            is_kept_waiting = job in self._waiting and time.monotonic() > max(job.since, *ready, 0) + PATIENCE_S
            is_throttled = job.is_async and any(each.running and each.running[0].is_async for each in self._workers)
            if not is_kept_waiting or is_throttled or self.in_process or len(ready) < len(self._workers):
                return
            if len(self._workers) < self.most_workers and self._has_room():
                self._add_worker()

    def _has_room(self) -> bool:
        """Code that holds a model must not be loaded once too often."""
        with contextlib.suppress(psutil.Error):
            size = max(psutil.Process(each.pid).memory_info().rss for each in self._workers)
            has_memory = psutil.virtual_memory().available > SPARE_MEMORY * size
            return has_memory and not any(each.must_stay_alone for each in self._workers)
        return False

    def _take(self, taker: _Worker) -> list[_Job] | None:
        """Give a worker its next calls: one that is plain, or many that are async. None dismisses it."""
        if not (taker.has_process or taker.is_dismissed):
            taker.load()
        with self._changed:

            def own() -> list[_Job]:
                return [job for job in self._waiting if job.worker is taker or job.worker not in self._workers]

            self._changed.wait_for(lambda: taker.is_dismissed or taker.running or own(), IDLE_S)
            if not (taker.is_dismissed or taker.running or own()):
                self._workers.remove(taker)
                return None
            if taker.is_dismissed:
                return None
            first = (taker.running or own())[0]
            if first.is_async and not first.is_suspect:
                new = [job for job in own() if job.is_async and not job.is_suspect]
                new = new[: AWAITED_AT_ONCE - len(taker.running)]
            else:
                new = [] if taker.running else [first]
            for job in new:
                self._waiting.remove(job)
                job.since = time.monotonic()
            taker.running += new
            return new

    def _settle(self, taker: _Worker, job: _Job, outcome: Any) -> None:
        with self._changed:
            if job in taker.running:
                taker.running.remove(job)
                job.outcome.set_result(outcome)
                self._changed.notify_all()

    def _put_back(self, taker: _Worker) -> None:
        with self._changed:
            for job in taker.running:
                job.is_suspect = True
            self._waiting[:0], taker.running = taker.running, []
            self._changed.notify_all()

    def _drop(self, taker: _Worker, error: RewardLabError) -> None:
        """Code that cannot be loaded twice, such as code that opens a port, goes on in the workers that it has."""
        with self._changed:
            if taker not in self._workers:
                return
            self._workers.remove(taker)
            self._put_back(taker)
            if not self._workers:
                for job in self._waiting:
                    job.outcome.set_exception(error)
                self._waiting.clear()
            elif not taker.is_dismissed:
                self.most_workers = len(self._workers)


def shared_pool(key: Hashable, make: Callable[[], Pool]) -> Pool:
    """Starting a job asks several times for the same code."""
    key = (key, Path.cwd())
    with _sharing:
        if key not in _shared:
            _shared[key] = make()
        return _shared[key]


def close_pools() -> None:
    _shared.clear()
    for pool in list(_open):
        pool.close()
