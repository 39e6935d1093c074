import os
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest

from rewardlab.model import cpu_tuning
from rewardlab.model.cpu_tuning import cores_left


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux builds of torch spin this way")
def test_a_core_that_another_program_keeps_busy_is_not_counted_as_free():
    core = min(os.sched_getaffinity(0))
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
        try:
            os.sched_setaffinity(other.pid, {core})
            assert min(cores_left({core}) for _ in range(3)) < 0.75
        finally:
            other.kill()


@pytest.mark.parametrize(("all_busy", "own", "left"), [(0, 0, 1), (1, 1, 1), (1, 0.5, 0.5), (1, 0, 0)])
def test_an_idle_core_and_one_with_only_our_own_work_are_free(monkeypatch, all_busy, own, left):
    """No core of a machine that runs tests is sure to be idle, so the clocks are made up."""
    now = [0.0]
    clock = SimpleNamespace(monotonic=lambda: now[-1], process_time=lambda: own * now[-1], sleep=now.append)
    monkeypatch.setattr(cpu_tuning, "time", clock)
    monkeypatch.setattr(
        psutil, "cpu_times", lambda percpu: [SimpleNamespace(user=all_busy * now[-1], nice=0, system=0)]
    )
    assert cores_left({0}) == left
