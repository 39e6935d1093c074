"""Going on with a run. Everything is checked first, so that a refusal leaves its folder as it was."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from rewardlab.checks.env_drift import require_no_env_drift, require_unchanged
from rewardlab.config import MACHINE_SETTINGS, CollectConfig, RunConfig
from rewardlab.envs.registry import EnvFactory, env_for, with_named
from rewardlab.errors import RewardLabError
from rewardlab.experiment.continuing import draft_extension, extended_config
from rewardlab.experiment.feasibility import require_feasible
from rewardlab.hub import outbox
from rewardlab.hub.copies import COPIES, repos_with_a_copy
from rewardlab.store import folder as names
from rewardlab.store.changes import Change, begin_change, end_change
from rewardlab.store.folder import RunFolder, RunRecord
from rewardlab.store.run_tasks import env_of, stored_tasks, tasks_of
from rewardlab.store.status import read_status, sole_worker
from rewardlab.workers.control import check_resumable, require_trust
from rewardlab.workers.trust import note_started, trusted_among, without_foreign_destinations


@dataclass(frozen=True)
class Resumption:
    """What is to change in a run before it goes on."""

    folder: RunFolder
    found: tuple[RunRecord, str]  # its record and state, when it was checked
    config: dict[str, Any]  # with its code and tasks where they now are
    extension: tuple[RunConfig, EnvFactory] | None = None

    def _applied(self) -> Change:
        folder, (record, _) = self.folder, self.found
        with sole_worker(folder):
            if (folder.record(), read_status(folder).state) != self.found:
                raise RewardLabError(f"Another command has just resumed {folder.name}, so this one did nothing.")
            change = begin_change(folder.path)
            try:
                for name in (names.WORKER_LOG, COPIES):
                    change.remember(name)
                if self.extension:
                    draft_extension(folder, change, *self.extension)
                else:
                    change.remember(names.STATUS)
                    if self.config != folder.config_with_secrets():
                        folder.write_record(record.model_copy(update={"config": self.config}), change.draft(names.RUN))
                change.apply()
            except BaseException:
                end_change(folder.path)
                raise
        note_started(folder)
        return change

    def apply(self) -> None:
        self._applied()
        end_change(self.folder.path)

    @contextlib.contextmanager
    def applied_unless_refused(self, repo: str) -> Iterator[None]:
        """Apply it, to send the run to a job. If the Hub refuses, the run and its copy in `repo` are as they were."""
        folder, had_a_copy = self.folder, repo in repos_with_a_copy(self.folder)
        change = self._applied()
        try:
            yield
        except (RewardLabError, OSError):
            if not read_status(folder).active:
                was_sent = repo in repos_with_a_copy(folder)
                with sole_worker(folder):
                    change.undo()
                if was_sent:
                    outbox.put_back(folder, repo, had_a_copy=had_a_copy)
            raise
        finally:
            end_change(folder.path)


def _from_its_file(folder: RunFolder, settings: RunConfig | CollectConfig) -> EnvFactory:
    """The environment with all the rows of the run's file, and not only those of its own copy."""
    tasks = tasks_of(make_env := env_for(settings))
    if not tasks or tasks.info.digest != stored_tasks(folder).info.digest:
        raise RewardLabError(f"{settings.tasks or settings.eval_tasks} has changed since the run began. Put it back.")
    return make_env


def plan_resumption(folder: RunFolder, named: Mapping[str, Any], steps: int | None, *, here: bool) -> Resumption:
    """Check that a run can resume, or continue to `steps` in all. `named` says where its code and tasks now are."""
    record, state = folder.record(), read_status(folder).state
    found = (record, state)
    config = without_foreign_destinations(folder, with_named(folder.config_with_secrets(), named))
    config |= {name: named[name] for name in MACHINE_SETTINGS if name in named}
    if config.get("rollout_server") == "none":
        config["rollout_server"] = None
    named = {name: value for name, value in named.items() if name not in MACHINE_SETTINGS}
    trusted = trusted_among(named)
    is_extended_already = state != "finished" and record.extended_at and steps == config.get("steps")
    settings: RunConfig | CollectConfig
    if steps and not is_extended_already:
        settings = extended_config(folder, config, steps)
        require_trust(folder, *trusted, config=config)
    else:
        check_resumable(folder, *trusted, config=config)
        settings = (CollectConfig if record.kind == "collect" else RunConfig).parse(config)
    require_feasible(
        settings.model_copy(update={"model": None if record.model_revision else record.model_id}), here=here
    )
    if state == "finished":
        assert isinstance(settings, RunConfig)
        make_env = _from_its_file(folder, settings) if settings.tasks else env_of(folder, config)
        require_no_env_drift(folder, make_env)
        return Resumption(folder, found, settings.model_dump(mode="json"), (settings, make_env))
    if named.keys() & {"tasks", "eval_tasks"}:
        _from_its_file(folder, settings)
    if here or named:
        make_env = env_of(folder, config)
        if named or (folder / names.CHECKPOINT).exists() or record.kind == "collect":
            require_unchanged(folder, make_env, config)
    return Resumption(folder, found, config)
