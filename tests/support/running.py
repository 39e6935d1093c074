"""Running the product in other processes, and waiting for it."""

import os
import subprocess
import sys
import time


def run_apart(*arguments, program=("-m", "rewardlab"), **variables):
    command = [sys.executable, *program, *map(str, arguments)]
    return subprocess.run(command, env={**os.environ, **variables}, capture_output=True, text=True, timeout=240)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return found
