"""Keeping a run's folder here in step with its job. Nothing depends on it: any process can take over at any time."""

import contextlib
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock
from huggingface_hub import HfApi, JobInfo, errors
from pydantic import ValidationError

from rewardlab.errors import RewardLabError, describe
from rewardlab.files import MEGABYTE
from rewardlab.hub import backup
from rewardlab.hub.client import account, hub, require_token
from rewardlab.hub.copies import SYNCED
from rewardlab.hub.pull import run_files
from rewardlab.hub.refusals import HubError, Outdated, needs_token
from rewardlab.hub.repos import Snapshot
from rewardlab.redaction import redact
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder
from rewardlab.store.status import LOCK, Status, status_as_written, write_status
from rewardlab.words import duration
from rewardlab.workers.rented import endings, relay
from rewardlab.workers.rented.order import LABEL

POLL_S = (1.0, 10.0)  # at first, and after some minutes: the Hub allows about 1,000 calls in five minutes
UNANSWERED_S = 60.0  # after which a job that the Hub does not list was never taken
LAST_WORD_S = 10.0  # a cancelled job saves its run on the way out
LARGE_BYTES = 50 * MEGABYTE  # a larger file that is here already waits for the end
_REREADS = 3
_NO_NEWS = "No news of the job"
_ENDED = ("COMPLETED", "ERROR", "CANCELED", "DELETED")


class _Over(Exception):
    """The run has ended, has another job, or is deleted."""


class Follower:
    def __init__(
        self, folder: RunFolder, token: str | None = None, on_line: Callable[[str], None] = lambda line: None
    ) -> None:
        job = status_as_written(folder).job
        assert job
        self._folder, self._job, self._token, self._on_line = folder, job, token, on_line
        self._mirrored: Status | None = None
        self._lines_shown = 0
        self._lock = filelock.FileLock(folder / LOCK)

    @property
    def is_over(self) -> bool:
        status = status_as_written(self._folder)
        return not (status.is_away and status.job and status.job.label == self._job.label)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[Status]:
        if self.is_over:
            raise _Over
        with self._lock:
            if self.is_over:
                raise _Over
            status = status_as_written(self._folder)
            self._job = status.job or self._job
            yield status

    def _update(self, **changes: Any) -> None:
        with self._writing() as status:
            if (changed := status.model_copy(update=changes)) != status:
                write_status(self._folder, changed)

    def _hub(self) -> contextlib.AbstractContextManager[HfApi]:
        return hub(f"the job of {self._folder.name}", require_token(self._token, self._job.repo))

    def _inspect(self, api: HfApi) -> JobInfo | None:
        """Ask the Hub about the job. None if it has no such job."""
        self._update()  # waits for whoever is still sending the run
        job = self._job
        try:
            if job.id:
                return api.inspect_job(job_id=job.id, namespace=job.namespace)
            for found in api.list_jobs(labels={LABEL: job.label}, namespace=job.namespace):
                if (found.labels or {}).get(LABEL) == job.label:
                    job = job.model_copy(update={"id": found.id, "url": found.url})
                    self._update(job=job)
                    self._job = job
                    return found
        except errors.HfHubHTTPError as error:
            if error.response.status_code != 404:
                raise
        if account(api)["name"] != job.owner:
            raise needs_token(f"The job of {self._folder.name} is {job.owner}'s, and this token is not.")
        return None

    def _look(self, api: HfApi) -> tuple[Snapshot | None, Status | None]:
        """The repo, and the status there if this job wrote it."""
        if snapshot := Snapshot.find(api, self._job.repo, [backup.REPO_TYPE]):
            with tempfile.TemporaryDirectory() as scratch, contextlib.suppress(ValidationError):
                there = Status.model_validate_json(snapshot.text(self._job.prefix + names.STATUS, Path(scratch)))
                if there.job and there.job.label == self._job.label and (there.worker or not there.active):
                    return snapshot, there
        return snapshot, None

    def _mirror(self, snapshot: Snapshot, *, last: bool) -> None:
        """Copy the run here. All is fetched first, so that a checkpoint never lies beside shorter logs."""
        folder, wanted = self._folder, run_files(snapshot, self._job.prefix)

        def is_due(name: str, path: str) -> bool:
            if name == names.STATUS or snapshot.holds(path, folder / name):
                return False
            here, size = (folder / name).exists(), snapshot.files[path].size
            return last or not (name == names.CHECKPOINT or (here and size > LARGE_BYTES))

        with tempfile.TemporaryDirectory() as scratch:
            fetched = {
                name: snapshot.download(path, Path(scratch)) for name, path in wanted.items() if is_due(name, path)
            }
            with self._writing():
                for name, file in fetched.items():
                    here = folder / name
                    if last or not (
                        name in relay.RELAYED and here.exists() and here.read_bytes().startswith(file.read_bytes())
                    ):
                        here.parent.mkdir(parents=True, exist_ok=True)
                        Path(shutil.move(file, here.with_name(f".{here.name}.tmp"))).replace(here)
                if last and names.CHECKPOINT not in wanted:
                    (folder / names.CHECKPOINT).unlink(missing_ok=True)

    def _read_output(self, api: HfApi, *, follow: bool) -> relay.Receiver:
        receiver, job, count = relay.Receiver(self._folder, self._job.log_offset), self._job, 0
        for line in api.fetch_job_logs(job_id=str(job.id), namespace=job.namespace, follow=follow):
            with self._writing():
                if not (text := receiver.take(line)):
                    continue
                count += 1
                if count > self._lines_shown:
                    self._lines_shown = count
                    self._on_line(text)
        return receiver

    def _why(self, info: JobInfo | None, there: Status | None, last_error: str) -> str | None:
        """Say why the job ended before its run did. None if it was simply stopped."""
        job = self._job
        if info is None:
            return "The job is no longer on the Hub." if job.id else "The Hub never took the job."
        said = redact(" ".join(str(info.status.message or "").split()))[:300].rstrip(".")
        ran_s = (info.durations and info.durations.running_secs) or 0
        known = endings.explain(job, said, began=bool(there or ran_s or last_error), ran_s=ran_s)
        if not known and info.status.stage in ("CANCELED", "DELETED"):
            return None
        cause = known or (f"The job failed: {last_error}" if last_error else "The job ended before the run did.")
        return f"{cause} (The Hub says: {said}.)" if said else cause

    def _conclude(self, api: HfApi, info: JobInfo | None, cause: str | None = None) -> None:
        snapshot, there = self._look(api)
        patience = time.monotonic() + LAST_WORD_S
        while there and there.active and info and info.status.stage == "CANCELED" and time.monotonic() < patience:
            time.sleep(POLL_S[0])
            snapshot, there = self._look(api)
        last_error = ""
        if info and not cause:
            with contextlib.suppress(HubError), self._hub():
                last_error = self._read_output(api, follow=False).last_error
        with self._writing() as here:  # throughout, or a late line of output could be written over the final files
            if snapshot and there:
                self._mirror(snapshot, last=True)
            ended = (there or here).model_dump(include={"state", "stage", "progress", "elapsed_s", "last_error"})
            if ended["state"] not in ("finished", "failed"):
                cause = cause or self._why(info, there, last_error)
                ended |= {"state": "failed" if cause else "stopped", "last_error": cause}
            if ended["last_error"]:
                kept = (self._folder / names.CHECKPOINT).exists()
                ended["last_error"] += f" Resume {'goes on from the last checkpoint' if kept else 'starts it again'}."
            self._update(**ended, time_left_s=None, sync=f"{SYNCED} {self._job.repo}" if there else None)

    def _step(self, api: HfApi) -> None:
        info, job = self._inspect(api), self._job
        waited_s = time.time() - job.submitted_at
        if info is None and not job.id and waited_s < UNANSWERED_S:
            return
        if info is None or info.status.stage in _ENDED:
            self._conclude(api, info)
        elif info.status.stage != "SCHEDULING":
            snapshot, there = self._look(api)
            if snapshot and there and there != self._mirrored:
                self._mirror(snapshot, last=False)
                self._mirrored = there
            with self._writing() as status:
                if status.state == "queued":
                    self._update(state="running", stage="Installing packages")
                if (status.sync or "").startswith(_NO_NEWS):
                    self._update(sync=None)
                if there:
                    relay.advance(self._folder, there)
        elif waited_s > endings.SCHEDULING_LIMIT_S:
            api.cancel_job(job_id=info.id, namespace=job.namespace)
            self._conclude(api, info, endings.never_scheduled(job))
        else:
            limit = duration(endings.SCHEDULING_LIMIT_S)
            self._update(stage=f"Waiting for {job.hardware} to be scheduled, for up to {limit}", sync=None)

    def _asking(self, work: Callable[[HfApi], None]) -> None:
        """Call `work` with a Hub client, and again if the job replaced its files while they were read."""
        for _ in range(_REREADS):
            with contextlib.suppress(Outdated), self._hub() as api:
                return work(api)
        return None

    def step(self) -> RewardLabError | None:
        """Look once. Trouble is shown beside the run, and returned."""
        with contextlib.suppress(_Over):
            try:
                self._asking(self._step)
            except RewardLabError as error:
                self._update(sync=redact(f"{_NO_NEWS}: {describe(error)}"))
                return error
        return None

    def _listen(self) -> None:
        while not self.is_over:
            if self._job.id and status_as_written(self._folder).state == "running":
                with contextlib.suppress(_Over, RewardLabError), self._hub() as api:
                    self._read_output(api, follow=True)
                time.sleep(POLL_S[1] / 2)
            time.sleep(POLL_S[0] / 4)

    def follow(self, on_status: Callable[[Status], None] = lambda status: None) -> None:
        """Follow until the job has ended and the run is here, through any outage."""
        threading.Thread(target=self._listen, daemon=True).start()
        began = time.monotonic()
        while not self.is_over:
            trouble = self.step()
            pause = min(POLL_S[0] + (time.monotonic() - began) / 60, POLL_S[1])
            if isinstance(trouble, HubError):
                pause = max(2 * pause, trouble.retry_after_s)
            wake_at = time.monotonic() + pause
            while time.monotonic() < wake_at and not self.is_over:
                on_status(status_as_written(self._folder))
                time.sleep(POLL_S[0] / 4)

    def _cancel(self, api: HfApi) -> None:
        if (info := self._inspect(api)) and info.status.stage not in _ENDED:
            api.cancel_job(job_id=info.id, namespace=self._job.namespace)
            info.status.stage, info.status.message = "CANCELED", None
        self._conclude(api, info)

    def stop(self) -> None:
        """Cancel the job. This raises unless the Hub has taken the order, since the job would go on billing."""
        with contextlib.suppress(_Over):
            self._asking(self._cancel)
