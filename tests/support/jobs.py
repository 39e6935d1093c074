"""A worker's body, in a module that a forked process can import."""

from rewardlab.jobs.job import do_job
from rewardlab.jobs.progress import Progress
from rewardlab.store.folder import RunFolder


def work(path):
    do_job(RunFolder(path), Progress(RunFolder(path)))
