"""Comparing the final models of two runs, or of two sets of runs that differ in their training seeds."""

import re
import statistics
from collections.abc import Sequence
from pathlib import Path

from rewardlab.episode import load_episodes
from rewardlab.errors import RewardLabError
from rewardlab.files import read_json
from rewardlab.importers.pairing import compare_files
from rewardlab.labels import flag
from rewardlab.stats.comparison import as_comparison, compare, confirmed_by, summarise, value_range
from rewardlab.stats.results import FileComparison
from rewardlab.stats.scores import REWARD, scores_of, worst_reward
from rewardlab.stats.statistics import welch_difference
from rewardlab.stats.tasks import Tasks
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder, folder_with


def _one_seed() -> str:
    return (
        "This compares trained models. One training seed each cannot tell two settings apart, since luck in training "
        f"moves a result too: train each with {flag('repeats', 3)} or more, and compare those."
    )


def runs_named(name: Path) -> list[RunFolder]:
    """Find a run, the runs of a `--repeats` folder, or those of `SWEEP/setting-N`. Empty for any other name."""
    if name.is_file():
        return []
    if re.fullmatch(r"setting-\d+", name.name) and (sweep := folder_with(names.REPEATS, name.parent)):
        return [RunFolder(path) for path in sorted(sweep.glob(f"{name.name}-seed-*"))]
    if group := folder_with(names.REPEATS, name):
        return [RunFolder(group / f"seed-{int(seed)}") for seed in read_json(group / names.REPEATS)["training_seeds"]]
    return [RunFolder(path)] if (path := folder_with(names.RUN, name)) else []


def _final_file(run: RunFolder) -> Path:
    for name in (names.EVALUATIONS["post"], names.COLLECTED_EPISODES):
        if (run / name).is_file():
            return run / name
    raise RewardLabError(f"The run {run.name} is not finished: it has no {names.EVALUATIONS['post']}.")


def compare_named(first: Path, second: Path, reward_column: str | None, pair_on: Sequence[str]) -> FileComparison:
    """Compare two sides, each of which is an episode file, a run, or a folder of repeats."""
    runs = [runs_named(name) for name in (first, second)]
    files = [list(map(_final_file, side)) or [name] for side, name in zip(runs, (first, second), strict=True)]
    result = compare_files(files[0][0], files[1][0], reward_column, pair_on)
    if max(map(len, files)) > 1:
        if not all(runs) or reward_column or pair_on:
            raise RewardLabError("Repeats are compared with runs, on their own reward and tasks.")
        result = _across_seeds(runs, files, result.mismatches)
    warnings = result.warnings
    if all(runs) and min(map(len, runs)) == 1 and all(side[0].record().kind == "train" for side in runs):
        warnings = [_one_seed(), *warnings]
    return result.model_copy(update={"warnings": warnings, "training_seeds": list(map(len, runs))})


def _across_seeds(
    runs: Sequence[Sequence[RunFolder]], files: Sequence[Sequence[Path]], mismatches: list[str]
) -> FileComparison:
    """Compare two sets of runs. The verdict must hold over the draw of tasks, and over that of training seeds."""
    record, played = runs[0][0].record(), [list(map(load_episodes, side)) for side in files]
    tasks = Tasks.among([*played[0], *played[1]], seeded=record.env_seeded)
    scores = [[scores_of(episodes, record.evaluation_rates, tasks) for episodes in side] for side in played]
    before, after = ([score for run in side for score in run] for side in scores)
    found = compare(before, after, may_pair=tasks.may_pair)
    result = FileComparison(**dict(found), paired_on=["task"], left_out={}, warnings=mismatches)
    if min(map(len, runs)) == 1:
        return result
    common = set.intersection(*({s.key for s in run} for side in scores for run in side))
    worst = worst_reward(before, after)
    means = [
        [summarise([s for s in run if s.key in common] or run, worst=worst)[REWARD] for run in side] for side in scores
    ]
    counts = " and ".join(str(len(side)) for side in runs)
    how = f"and across {counts} training seeds, by Welch's t test"
    if max(map(statistics.pvariance, means)) > 0:
        possible, n = value_range([*before, *after], REWARD), min(map(len, runs))
        seeds = as_comparison(possible.clamp(welch_difference(*means), n), n, paired=False)
        result = result.model_copy(update={"comparison": confirmed_by(result.comparison, seeds, how)})
    return result.model_copy(update={"reward_by_training_seed": means})
