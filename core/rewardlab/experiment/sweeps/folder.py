"""A sweep's folder: sweep.json, and an ordinary run for each setting and seed."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from rewardlab.errors import RewardLabError, for_setting
from rewardlab.experiment.feasibility import require_feasible
from rewardlab.experiment.preparation import fresh_path, prepare_training
from rewardlab.experiment.sweeps.grid import MAX_RUNS, Grid
from rewardlab.files import read_json, write_json
from rewardlab.store import folder as names
from rewardlab.store.folder import SWEEP, RunFolder, evidence_root, folder_with, require_empty


class SweepPlan(BaseModel):
    """sweep.json. Each run's own run.json has the rest of its settings."""

    settings: list[dict[str, str]] = Field(min_length=1, max_length=MAX_RUNS)
    training_seeds: list[int] = Field(min_length=1, max_length=MAX_RUNS)


@dataclass(frozen=True)
class Sweep:
    path: Path
    plan: SweepPlan

    @classmethod
    def at(cls, path: Path) -> "Sweep":
        try:
            return cls(path, SweepPlan.model_validate(read_json(path / SWEEP)))
        except ValidationError as error:
            raise RewardLabError(f"{path / SWEEP} is damaged.") from error

    def run(self, setting: int, seed: int) -> RunFolder:
        """Give a run's folder. Settings count from 0 here, and from 1 in names."""
        return RunFolder(self.path / f"setting-{setting + 1}-seed-{seed}")

    def runs(self) -> dict[RunFolder, dict[str, str]]:
        """Give the runs that exist, with what each varies. Every setting is tried once before any is repeated."""
        planned = {
            self.run(setting, seed): varied
            for seed in self.plan.training_seeds
            for setting, varied in enumerate(self.plan.settings)
        }
        return {run: varied for run, varied in planned.items() if (run / names.RUN).is_file()}


def sweep_of(run: RunFolder) -> Sweep | None:
    return Sweep.at(run.path.parent) if (run.path.parent / SWEEP).is_file() else None


def find_sweep(name: str) -> Sweep:
    if (path := folder_with(SWEEP, name)) is None:
        raise RewardLabError(f"No sweep named {name!r}: no {SWEEP} in such a folder, here or under {evidence_root()}.")
    return Sweep.at(path)


def prepare_sweep(grid: Grid, out: Path | None, *, here: bool = True) -> Sweep:
    """Check and claim every run now, so that the last cannot be refused hours later. If one fails, none is kept."""
    for config in grid.configs:
        require_feasible(config, here=here)
    path = out or fresh_path(evidence_root(), grid.configs[0], "-sweep")
    with for_setting("name"):
        require_empty(path)
    path.mkdir(parents=True, exist_ok=True)
    (path / names.WORKER_LOG).touch(exist_ok=False)  # of two sweeps that got this far, one fails here
    sweep = Sweep(path, SweepPlan(settings=grid.varied, training_seeds=grid.seeds))
    try:
        for seed in grid.seeds:
            for setting, recipe in enumerate(grid.recipes):
                prepare_training(recipe.with_seed(seed), sweep.run(setting, seed).path)
        write_json(path / SWEEP, sweep.plan.model_dump())
        write_json(path / names.REPEATS, {"training_seeds": grid.seeds})  # by which a folder's runs are listed
    except BaseException:
        shutil.rmtree(path)
        raise
    return sweep
