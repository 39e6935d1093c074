"""A worker's body, in a module that a forked process can import."""

from rewardlab.evidence.folder import RunFolder
from rewardlab.runs.job import do_job
from rewardlab.runs.progress import Progress


def work(path):
    do_job(RunFolder(path), Progress(RunFolder(path)))
