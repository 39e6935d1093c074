"""Pricing a job, and starting it once the user has agreed."""

import contextlib
import hashlib
import inspect
import json
import os
import re
import secrets
import sys
import tempfile
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from rewardlab.errors import RewardLabError, describe, for_setting, unknown
from rewardlab.files import MEGABYTE
from rewardlab.hub import backup, packages
from rewardlab.hub.client import account, full_name, hub, lend_token, require_token
from rewardlab.hub.copies import list_copies
from rewardlab.hub.hardware import Offer, find_offer, parse_time_limit
from rewardlab.hub.refusals import HubError
from rewardlab.hub.repos import commit
from rewardlab.redaction import redact
from rewardlab.secret_options import as_variables, revealed
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder
from rewardlab.store.status import RentedJob, Status, read_status, sole_worker, write_status
from rewardlab.words import duration, name_places
from rewardlab.workers.rented import bootstrap
from rewardlab.workers.rented.bundle import Bundle, gather
from rewardlab.workers.rented.endings import SCHEDULING_LIMIT_S
from rewardlab.workers.trust import note_started, was_started_here

TIME_LIMIT = "2h"
JOBS_REPO = "rewardlab-jobs"  # where sync names no other
LABEL = "rewardlab"
_PASSED_ON = ("HF_ENDPOINT", "HF_HUB_DISABLE_XET")
_FILES_NAMED = 6


def is_local(hardware: str | None) -> bool:
    return (hardware or "").strip().lower() in ("", "local", "here")


@dataclass(frozen=True)
class Rental:
    """What the user asks for, beside the run's own settings."""

    hardware: str
    time_limit: str | None = None
    repo: str | None = None
    extra_files: tuple[str, ...] = ()
    requirements: Path | None = None
    working_folder: Path = field(default_factory=lambda: Path.cwd().resolve())
    needs_gpu_memory_gb: float | None = None
    secret_names: tuple[str, ...] = ()  # of environment variables, which the job gets too
    bill_to: str | None = None  # an organisation

    def resuming(self, folder: RunFolder) -> "Rental":
        """Take what was left out from the run's last job. Files and a repo are not taken from a stranger's folder."""
        if (last := read_status(folder).job) is None:
            return self
        alike = replace(self, time_limit=self.time_limit or f"{last.time_limit_s}s")
        if not was_started_here(folder):
            return alike
        earlier = Path(last.working_folder)
        return replace(
            alike,
            repo=self.repo or last.repo,
            secret_names=self.secret_names or last.secret_names,
            bill_to=self.bill_to or last.bill_to,
            extra_files=self.extra_files or last.extra_files,
            requirements=self.requirements or (Path(last.requirements) if last.requirements else None),
            working_folder=earlier if last.working_folder and earlier.is_dir() else self.working_folder,
        )


@dataclass(frozen=True)
class Quote:
    rental: Rental
    offer: Offer
    time_limit_s: int
    owner: str
    repo: str
    bundle: Bundle
    packages: packages.JobPackages
    token: str = field(repr=False)

    def most(self, jobs: int = 1) -> str:
        return f"${jobs * self.offer.most_usd(self.time_limit_s):.2f}"

    def terms(self, jobs: int = 1) -> str:
        offer, files = self.offer, list(dict.fromkeys(path.name for path in self.bundle.files.values()))
        limit = f"{self.time_limit_s // 3600} h" if self.time_limit_s % 3600 == 0 else duration(self.time_limit_s)
        each = f" for each of {jobs} jobs" if jobs > 1 else ""
        payer = self.rental.bill_to or self.owner
        said = [
            f"{offer.title} ({offer.name}) costs ${offer.usd_per_hour:.2f} an hour. "
            f"With a time limit of {limit}{each}, that is at most {self.most(jobs)}, billed to {payer}."
        ]
        sent = "The run goes"
        if files:
            size = f", {self.bundle.size / MEGABYTE:.0f} MB" if self.bundle.size > MEGABYTE else ""
            sent = f"The run and your files ({name_places(files, most=_FILES_NAMED)}{size}) go"
        said.append(f"{sent} to the private repo {self.repo}.")
        if self.rental.secret_names:
            said.append(f"The job is given your {', '.join(self.rental.secret_names)}.")
        if (needed := self.rental.needs_gpu_memory_gb or 0) > (offer.gpu_memory_gb or 0) + 2:  # a card's GB are rounded
            has = f"{offer.gpu_memory_gb:g} GB" if offer.gpu_memory_gb else "no GPU"
            said.append(f"The preset is for a GPU with {needed:g} GB and this has {has}, so it may run out of memory.")
        if offer.is_scarce:
            said.append("None is free just now; waiting costs nothing.")
        return " ".join(said)


def _secrets(rental: Rental) -> dict[str, str]:
    """Read the job's secrets from the environment, so that no command line or run holds their values."""
    for name in rental.secret_names:
        if not re.fullmatch(r"[A-Z_][A-Z\d_]{0,60}", name):
            raise RewardLabError("A secret is given by its variable's name, such as JUDGE_KEY.", setting="secret")
        if not os.environ.get(name):
            raise RewardLabError(f"The secret {name} is not set in this environment.", setting="secret")
    return {name: os.environ[name] for name in rental.secret_names}


def quote(config: Mapping[str, Any], rental: Rental, token: str | None = None) -> Quote:
    """Check and price a job. Nothing is written, here or on the Hub."""
    time_limit_s = parse_time_limit(rental.time_limit or TIME_LIMIT)
    bundle = gather(config, rental.working_folder, rental.extra_files)
    requirements = packages.for_job(config, bundle.imported, rental.requirements)
    _secrets(rental)
    token = require_token(token, rental.repo or JOBS_REPO)
    offer = find_offer(rental.hardware, token)
    if (device := config.get("device")) == "mps" or (device == "cuda" and not offer.gpu_memory_gb):
        raise RewardLabError(f"{offer.name} has no {device} device. Leave the device to its default.", setting="device")
    with hub("Jobs", token) as api:
        owner, repo = account(api)["name"], full_name(api, rental.repo or JOBS_REPO)
        payers = [owner, *(each["name"] for each in account(api).get("orgs") or ())]
    if rental.bill_to and rental.bill_to.lower() not in map(str.lower, payers):
        with for_setting("bill_to"):
            raise unknown("organisation", rental.bill_to, payers)
    backup.check_private(repo, token)
    return Quote(rental, offer, time_limit_s, owner, repo, bundle, requirements, token)


def _send(folder: RunFolder, agreed: Quote, job: RentedJob, jobs: int) -> dict[str, Any]:
    """Upload the run and its bundle, and return what the job's command needs to find them."""
    with tempfile.TemporaryDirectory() as scratch:
        manifest = {"job": job.model_dump(), "name": folder.path.absolute().name, "jobs": jobs}
        unneeded = agreed.bundle.warm_start if (folder / names.WARM_START_CHATS).exists() else ()
        agreed.bundle.write(archive := Path(scratch) / backup.BUNDLE, manifest, without=unneeded)
        backup.upload(folder, job.repo, job.prefix, token=agreed.token, beside={backup.BUNDLE: archive})
        with archive.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
    return {
        "repo": job.repo,
        "bundle": job.prefix + backup.BUNDLE,
        "sha256": digest,
        **asdict(agreed.packages),
    }


def _run_job(agreed: Quote, job: RentedJob, order: dict[str, Any], secret_options: dict[str, str]) -> RentedJob:
    variables = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    kept_secret = {**_secrets(agreed.rental), "HF_TOKEN": agreed.token, **secret_options}
    order = order | {"secrets": list(kept_secret)}
    variables |= {"REWARDLAB_JOB": json.dumps(order), "PYTHONUNBUFFERED": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    with hub(f"a job on {job.hardware}", agreed.token) as api:
        started = api.run_job(
            image=f"python:{sys.version_info.major}.{sys.version_info.minor}",  # for which the versions were chosen
            command=["python", "-c", inspect.getsource(bootstrap)],
            env=variables,
            secrets=kept_secret,
            flavor=job.hardware,
            timeout=job.time_limit_s,
            scheduling_timeout=SCHEDULING_LIMIT_S,
            labels={"name": f"{LABEL}-{job.label}", LABEL: job.label},
            namespace=job.namespace,
        )
    return job.model_copy(update={"id": started.id, "url": started.url})


def _new_job(folder: RunFolder, agreed: Quote) -> RentedJob:
    (log := folder / names.WORKER_LOG).touch()
    return RentedJob(
        label=secrets.token_hex(8),
        owner=agreed.owner,
        hardware=agreed.offer.name,
        usd_per_hour=agreed.offer.usd_per_hour,
        time_limit_s=agreed.time_limit_s,
        submitted_at=time.time(),
        repo=agreed.repo,
        prefix=backup.prefix_of(folder),
        log_offset=log.stat().st_size,
        working_folder=str(agreed.rental.working_folder),
        extra_files=agreed.rental.extra_files,
        secret_names=agreed.rental.secret_names,
        bill_to=agreed.rental.bill_to,
        requirements=str(agreed.rental.requirements.absolute()) if agreed.rental.requirements else None,
    )


def submit(folder: RunFolder, agreed: Quote, jobs: int = 1) -> RentedJob:
    """Send a prepared, stopped or failed run. `jobs` is how many are sent together, and share the repo's commits."""
    secret_options = as_variables(revealed(folder.config_with_secrets().get("options", {})))
    with sole_worker(folder):
        before = read_status(folder)
        if before.state == "finished" or (before.active and (before.job or before.worker)):
            raise RewardLabError(f"The run {folder.name} is {before.state}, so no job was started.")
        note_started(folder)
        list_copies(folder)
        lend_token(agreed.repo, agreed.token)
        job, asked = _new_job(folder, agreed), False
        status = Status(state="queued", stage="Sending the run", job=job)
        write_status(folder, status)
        try:
            order = _send(folder, agreed, job, jobs)
            job = job.model_copy(update={"submitted_at": time.time()})
            asked = True
            status = status.model_copy(update={"stage": f"Asking for {job.hardware}", "job": job})
            write_status(folder, status)
            job = _run_job(agreed, job, order, secret_options)
        except (RewardLabError, OSError) as error:
            if asked and isinstance(error, HubError) and error.status in (None, 502, 504):
                raise RewardLabError(
                    f"{error} It may have taken the job all the same, so {folder.name} is listed until that is known."
                ) from error
            write_status(folder, Status(state="failed", last_error=redact(describe(error)), job=job))
            raise
        write_status(folder, status.model_copy(update={"stage": f"Waiting for {job.hardware}", "job": job}))
    with contextlib.suppress(HubError), hub(job.repo, agreed.token) as api:  # else a restored run finds it by its label
        noted = {job.prefix + backup.JOB: job.model_dump_json().encode()}
        commit(api, job.repo, backup.REPO_TYPE, f"Start {folder.name}", noted)
    return job
