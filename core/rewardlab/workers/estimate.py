"""How long a run will take, going by an earlier one like it."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from rewardlab.config import RunConfig, TaskConfig
from rewardlab.envs.contract import EnvSpec
from rewardlab.errors import RewardLabError
from rewardlab.experiment.feasibility import likely_model
from rewardlab.experiment.stages import stages_of
from rewardlab.model.devices import likely_device
from rewardlab.store.folder import RunFolder, RunRecord
from rewardlab.store.status import read_status
from rewardlab.words import plural

_IN_THE_ID = {"tasks", "eval_tasks"}  # it has a digest of their rows, wherever the files lie
_SET_THE_PACE = (*TaskConfig.model_fields.keys() - _IN_THE_ID, "mode", "max_tokens", "thinking")


@dataclass(frozen=True)
class Estimate:
    seconds: float
    basis: str


def _is_alike(config: RunConfig, spec: EnvSpec, record: RunRecord) -> bool:
    if (
        record.kind != "train"
        or record.env_id != spec.id
        or record.hardware.get("device") != likely_device(config.device)
    ):
        return False
    theirs = RunConfig.parse(record.config)
    same_model = Path(likely_model(config)).expanduser() == Path(str(record.model_id))
    return same_model and all(getattr(config, name) == getattr(theirs, name) for name in _SET_THE_PACE)


def _scaled(config: RunConfig, spec: EnvSpec, earlier: Iterable[RunFolder]) -> Estimate | None:
    for folder in earlier:
        with contextlib.suppress(RewardLabError):
            record, status = folder.record(), read_status(folder)
            if status.state == "finished" and not status.job and _is_alike(config, spec, record):
                done = RunConfig.parse(record.config | {"steps": record.steps_done, "lr_schedule": "linear"})
                work = [sum(stage.work for stage in stages_of(each, spec)) for each in (config, done)]
                hardware = f"{record.hardware.get('name')}, {plural(record.hardware.get('threads') or 1, 'thread')}"
                return Estimate(status.elapsed_s * work[0] / work[1], f"{folder.name} ({hardware})")
    return None


def estimate_time(config: RunConfig, spec: EnvSpec, earlier: Iterable[RunFolder]) -> Estimate | None:
    """Scale the time of the first finished run in `earlier` with the same model, task and kind of device."""
    found = _scaled(config, spec, earlier)
    if config.minutes and (found is None or found.seconds > 60 * config.minutes):
        return Estimate(60 * config.minutes, "the minutes that it is fitted to")
    return found
