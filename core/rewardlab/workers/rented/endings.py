"""Why a job ended before its run did, in words that say what to do."""

import re

from rewardlab.store.status import RentedJob
from rewardlab.words import duration

SCHEDULING_LIMIT_S = 1800


def out_of_time(job: RentedJob) -> str:
    return f"The job reached its time limit of {duration(job.time_limit_s)}."


def never_scheduled(job: RentedJob) -> str:
    return (
        f"The job was never scheduled: no {job.hardware} came free. Nothing was billed. Try later, or other hardware."
    )


def explain(job: RentedJob, hub_said: str, *, began: bool, ran_s: float) -> str | None:
    """Give the cause in the Hub's message, which is free text. None if it names no cause that is known here."""
    if not began and re.search(r"(?i)schedul|time.?out|timed out|capacity|unavailable|not available", hub_said):
        return never_scheduled(job)
    if re.search(r"(?i)\boom|out.of.memory|memory limit|\b137\b", hub_said) and ran_s < job.time_limit_s:
        return (
            f"The job ran out of memory on {job.hardware}. Choose larger hardware, or start again with a smaller model."
        )
    if re.search(r"(?i)time.?out|timed out|time limit|deadline", hub_said) or ran_s >= job.time_limit_s:
        return out_of_time(job)
    if re.search(r"(?i)credit|billing|payment|balance", hub_said):
        return "The job ran out of credit. Add some at https://huggingface.co/settings/billing"
    return None
