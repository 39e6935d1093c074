"""Running the product in other processes, and waiting for it."""

import contextlib
import os
import subprocess
import sys
import time
import urllib.request


def run_apart(*arguments, program=("-m", "rewardlab"), **variables):
    command = [sys.executable, *program, *map(str, arguments)]
    return subprocess.run(command, env={**os.environ, **variables}, capture_output=True, text=True, timeout=240)


def wait_until_up(url, server, log):
    def answers():
        assert server.poll() is None, log.read_text()
        with contextlib.suppress(OSError), urllib.request.urlopen(url, timeout=5):
            return True

    wait_for(answers)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return found
