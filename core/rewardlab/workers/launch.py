"""Where a job is done: in this process, in a worker that outlives it, or on rented hardware."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rewardlab.config import as_names
from rewardlab.envs.registry import with_named
from rewardlab.errors import RewardLabError
from rewardlab.hub.sync import checked_sync_repo, sync_repo
from rewardlab.hub.transport import time_limits
from rewardlab.labels import flag, surface
from rewardlab.store.folder import RunFolder
from rewardlab.store.status import Status, read_status
from rewardlab.user_code.objects import is_object
from rewardlab.words import duration
from rewardlab.workers.control import delete_run, prepare_again, start_worker
from rewardlab.workers.display import Bar, Display
from rewardlab.workers.job import do_job
from rewardlab.workers.progress import Progress
from rewardlab.workers.rented.follow import Follower
from rewardlab.workers.rented.order import Quote, Rental, is_local, quote, submit
from rewardlab.workers.resuming import plan_resumption
from rewardlab.workers.trust import code_names, trusted_among


@dataclass(frozen=True)
class Launch:
    """Where and how a job is done. The fields are the flags of the same names."""

    on: str | None = None
    time_limit: str | None = None
    send: Sequence[str] = ()
    requirements: str | Path | None = None
    secret: Sequence[str] = ()
    bill_to: str | None = None
    sync: str | None = None
    yes: bool | str = False  # or the very terms that were agreed to
    token: str | None = field(default=None, repr=False)  # for renting
    detach: bool = False
    display: Display = field(default_factory=Display)

    @property
    def device(self) -> str | None:
        """The device of the rented hardware. None for a job on this machine."""
        if is_local(self.on):
            return None
        return "cpu" if str(self.on).strip().lower().startswith("cpu") else "cuda"

    def rental(self, hardware: str | None = None, gpu_memory_gb: int | None = None) -> Rental | None:
        """Give what to rent, or None if the job stays here. `hardware` is for where `on` is not given."""
        if not is_local(hardware := self.on or hardware):
            packages = Path(self.requirements) if self.requirements else None
            files = tuple(map(str, [self.send] if isinstance(self.send, str | Path) else self.send))
            return Rental(
                str(hardware),
                self.time_limit,
                sync_repo(self.sync),
                files,
                packages,
                needs_gpu_memory_gb=gpu_memory_gb,
                secret_names=tuple(as_names(self.secret)),
                bill_to=self.bill_to,
            )
        for name in ("time_limit", "send", "requirements", "secret", "bill_to"):
            if getattr(self, name):
                raise RewardLabError(f"{flag(name)} is for a job. Add {flag('on')}, with its hardware.")
        return None

    def sync_target(self) -> str | None:
        if self.detach and self.sync:
            raise RewardLabError("A run that is detached on this machine takes its sync repo from REWARDLAB_SYNC.")
        return None if self.detach else checked_sync_repo(self.sync, self.display.say)

    def start(
        self,
        config: Mapping[str, Any],
        prepare: Callable[[], Iterable[RunFolder]],
        jobs: int = 1,
        gpu_memory_gb: int | None = None,
    ) -> list[RunFolder]:
        """Do the runs that `prepare` claims, up to the first that is interrupted."""
        rental = self.rental(gpu_memory_gb=gpu_memory_gb)
        self.require_named_code(config, rental)
        if rental:
            folders = self.send_jobs(config, rental, prepare, jobs)
            self.follow(folders)
            return folders
        sync_to, folders = self.sync_target(), []
        with time_limits():
            prepared = prepare()
        for folder in prepared:
            folders.append(folder)
            if not self._do_here(folder, sync_to):
                break
        return folders

    def resume(self, folder: RunFolder, named: Mapping[str, Any], steps: int | None) -> None:
        """Go on with a run, or follow its job. `named` says where its code and tasks now are."""
        status = read_status(folder)
        if status.job and (status.is_away or status.state == "finished") and not (steps or self.on):
            return self.follow([folder])
        rental = self.rental(status.job.hardware if status.job else None)
        with time_limits():
            resumption = plan_resumption(folder, named, steps, here=rental is None)
        self.require_named_code(resumption.config, rental)
        if rental is None:
            sync_to = self.sync_target()
            resumption.apply()
            self._do_here(folder, sync_to)
            return None
        agreed = self._agreed(resumption.config, rental.resuming(folder), 1)
        with time_limits(), resumption.applied_unless_refused(agreed.repo):
            self.display.say(f"Sent {folder.path} to {submit(folder, agreed).url}")
        return self.follow([folder])

    def again(self, earlier: RunFolder, named: Mapping[str, Any]) -> RunFolder:
        """Begin a new run with an earlier one's settings and, unless `on` is given, its hardware."""
        config, job = with_named(earlier.config_with_secrets(), named), read_status(earlier).job
        prepare = functools.partial(prepare_again, earlier, config, trusted_among(named))
        if rental := self.rental(job.hardware if job else None):
            self.require_named_code(config, rental)
            folders = self.send_jobs(config, rental.resuming(earlier), lambda: [prepare()], 1)
            self.follow(folders)
            return folders[0]
        return self.start(config, lambda: [prepare()])[0]

    def send_jobs(
        self, config: Mapping[str, Any], rental: Rental, prepare: Callable[[], Iterable[RunFolder]], jobs: int
    ) -> list[RunFolder]:
        """Price the jobs, ask, and only then make their folders and send them."""
        agreed, folders = self._agreed(config, rental, jobs), []
        with time_limits():
            for folder in prepare():
                try:
                    self.display.say(f"Sent {folder.path} to {submit(folder, agreed, jobs).url}")
                except RewardLabError:
                    if jobs == 1 and not read_status(folder).active:  # nothing has run, and its name is wanted again
                        delete_run(folder)
                    raise
                folders.append(folder)
        return folders

    def work(self, folder: RunFolder, sync_to: str | None, *, queue: bool = False) -> None:
        with self.display.bar() as bar:
            progress = Progress(folder, lambda status: _show(bar, status), self.display.say)
            do_job(folder, progress, queue=queue, sync_to=sync_to)

    def follow(self, folders: Sequence[RunFolder]) -> None:
        """Follow rented jobs until their runs are here, unless detached or interrupted."""
        if self.detach:
            return
        if any(read_status(folder).is_away for folder in folders):
            self.display.say("You may close this: the job goes on, and `rewardlab runs` brings the run home.")
        for folder in folders:
            try:
                self._follow(folder)
            except KeyboardInterrupt:
                self.display.say(f"The job goes on, and is billed. To end it: {_command('stop', folder)}")
                return
            if (status := read_status(folder)).state != "finished":
                raise RewardLabError(status.last_error or f"The job was stopped. {_how_to_go_on(folder)}")

    def _agreed(self, config: Mapping[str, Any], rental: Rental, jobs: int) -> Quote:
        priced = quote(config, rental, self.token)
        self.display.agree(priced.terms(jobs), self.yes, priced.most(jobs))
        return priced

    def _follow(self, folder: RunFolder) -> None:
        told: set[str] = set()
        with self.display.bar() as bar:

            def show(status: Status) -> None:
                _show(bar, status)
                for news in (status.stage if status.state == "queued" else "", status.sync or ""):
                    if news and news not in told and not news.startswith(("Synced", "Not synced")):
                        told.add(news)
                        self.display.say(news)

            Follower(folder, on_line=self.display.say).follow(show)

    def _do_here(self, folder: RunFolder, sync_to: str | None) -> bool:
        """Do the run in this process, or detach it. Return False if it was interrupted."""
        if self.detach:
            start_worker(folder)
            return True
        self.display.say(f"Writing to {folder.path}")
        try:
            self.work(folder, sync_to)
        except KeyboardInterrupt:
            self.display.say(f"Stopped. {_how_to_go_on(folder)}")
            return False
        return True

    def require_named_code(self, config: Mapping[str, Any], rental: Rental | None) -> None:
        objects = list(filter(is_object, code_names(config)))
        if objects and (rental or self.detach or (config.get("processes") or 1) > 1):
            raise RewardLabError(
                f"{objects[0]} exists only in this process, and the run would be done in others. "
                "Put it in a file, and name it as file.py:name."
            )


def _show(bar: Bar, status: Status) -> None:
    left = f", about {duration(status.time_left_s)} left" if status.time_left_s else ""
    bar(status.stage + left, status.progress)


def _how_to_go_on(folder: RunFolder) -> str:
    if folder.record().used_endpoint:
        return "Its episodes so far are kept. A collection from an endpoint cannot be resumed."
    return f"To go on: {_command('resume', folder)}"


def _command(name: str, folder: RunFolder) -> str:
    return f"run.{name}()" if surface() == "python" else f"rewardlab {name} {folder.path}"
