"""A worker's body, in a module that a forked process can import."""

import os
import signal
import sys

from rewardlab.store.folder import CHECKPOINT, RunFolder
from rewardlab.workers.job import do_job
from rewardlab.workers.progress import Progress


def work(path):
    do_job(RunFolder(path), Progress(RunFolder(path)))


def work_until_killed(path, checkpoints, writes):
    """Save this many checkpoints, make this many more writes, and die before the next. No clock has a say."""

    def count(event, arguments):
        nonlocal checkpoints, writes
        is_write = event == "os.rename" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
        target = str(arguments[event == "os.rename"]) if is_write else ""
        if not target.startswith(str(path)) or "status.json" in target:  # the status is written by the clock
            return
        if checkpoints:
            checkpoints -= target.endswith(CHECKPOINT)
        elif writes:
            writes -= 1
        else:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(count)
    work(path)
