"""Solves in other processes, behind a disk cache. A crash or a hang there is only a failed evaluation."""

import atexit
import contextlib
import dataclasses
import functools
import hashlib
import importlib.metadata
import json
import queue
import subprocess
import threading
import weakref
from typing import Any

from rewardlab.envs.builtin.stellarator.design import Design
from rewardlab.envs.builtin.stellarator.equilibrium import FIDELITIES, Evaluation, Metrics
from rewardlab.errors import RewardLabError
from rewardlab.files import cache_folder, write_json
from rewardlab.processes import child_environment, module_command, usable_cores

TIME_LIMIT_S = 120.0
METRICS_VERSION = 1  # part of the cache key: raise it when vmec.py or geometry.py would answer otherwise


@functools.cache
def solver_version() -> str:
    try:
        return importlib.metadata.version("vmecpp")
    except importlib.metadata.PackageNotFoundError as error:
        raise RewardLabError("The stellarator needs the VMEC++ solver: pip install vmecpp==0.9.4") from error


class _Process:
    """One solver process, started when first needed and again after it dies."""

    def __init__(self) -> None:
        self._running: subprocess.Popen[str] | None = None

    def ask(self, request: dict[str, Any], time_limit_s: float) -> dict[str, Any] | None:
        if self._running is None or self._running.poll() is not None:
            self.close()
            self._running = subprocess.Popen(
                module_command("rewardlab.envs.builtin.stellarator.vmec"),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=child_environment() | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
                text=True,
            )
        assert self._running.stdin and self._running.stdout
        watchdog = threading.Timer(time_limit_s, self._running.kill)
        watchdog.start()
        try:
            print(json.dumps(request), file=self._running.stdin, flush=True)
            return dict(json.loads(self._running.stdout.readline()))
        except (OSError, ValueError):
            self.close()
            return None
        finally:
            watchdog.cancel()

    def close(self) -> None:
        if running := self._running:
            self._running = None
            running.kill()
            with contextlib.suppress(OSError, ValueError):
                running.communicate()


class Solver:
    """A pool of solver processes, safe to call from many threads. Each process runs one solve at a time."""

    def __init__(self, processes: int, time_limit_s: float = TIME_LIMIT_S) -> None:
        self._time_limit_s = time_limit_s
        self._processes = [_Process() for _ in range(processes)]
        self._idle: queue.LifoQueue[_Process] = queue.LifoQueue()
        for process in self._processes:
            self._idle.put(process)
        self._guard = threading.Lock()
        self._solving: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()

    def evaluate(self, design: Design, fidelity: str) -> Evaluation:
        request = {"design": list(map(float, design)), "grids": dataclasses.asdict(FIDELITIES[fidelity])}
        key = hashlib.sha256(json.dumps([request, solver_version(), METRICS_VERSION]).encode()).hexdigest()
        path = cache_folder() / "stellarator" / key[:2] / f"{key}.json"

        def evaluation(answer: dict[str, Any]) -> Evaluation:
            if "metrics" in answer:
                return Evaluation(design, fidelity, Metrics(**answer["metrics"]))
            return Evaluation(design, fidelity, None, answer["failure"])

        with self._guard:
            same_design = self._solving.setdefault(key, threading.Lock())
        with same_design:  # the episodes of a group often ask together
            with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
                return evaluation(json.loads(path.read_bytes()))
            process = self._idle.get()
            try:
                answer = process.ask(request, self._time_limit_s)
            finally:
                self._idle.put(process)
            if answer is None:  # this may not happen again, so it is not cached
                return Evaluation(design, fidelity, None, "the solver crashed or ran out of time")
            with contextlib.suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                write_json(path, answer)
            return evaluation(answer)

    def close(self) -> None:
        for process in self._processes:
            process.close()


@functools.cache
def shared_solver() -> Solver:
    solver = Solver(usable_cores())
    atexit.register(solver.close)
    return solver
