"""The spread of one experiment over several training seeds."""

import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rewardlab.errors import RewardLabError
from rewardlab.files import read_json, write_atomically, write_json
from rewardlab.report import headline, wording
from rewardlab.report.templating import render
from rewardlab.stats.bounds import ValueRange
from rewardlab.stats.metrics import compute_metrics, load_evaluations
from rewardlab.stats.results import Comparison, Fields, Metrics, RunVerdict, Summary
from rewardlab.stats.scores import REWARD, SUCCESS
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder


class SeedResult(Fields, frozen=True):
    run: str | None = None  # its name, in a sweep
    seed: int
    pre: Summary
    post: Summary
    comparison: Comparison
    verdict: RunVerdict
    headline: str

    @classmethod
    def of(cls, metrics: Metrics, **named: Any) -> "SeedResult":
        own = {name: metrics[name] for name in ("pre", "post", "comparison", "verdict")}
        return cls(**named, **own, headline=headline.title(metrics))


class Spread(Fields, frozen=True):
    """repeats.json, once the runs are done."""

    training_seeds: list[int]
    unfinished_seeds: list[int]
    runs: list[SeedResult]
    mean_difference: float
    std_difference: float
    min_difference: float
    max_difference: float
    ci_low: float
    ci_high: float
    verdict: RunVerdict


def shared_verdict(runs: Sequence[SeedResult]) -> RunVerdict:
    if (verdicts := {run.verdict for run in runs}) == {"improved", "suspect"}:
        return "suspect"
    return verdicts.pop() if len(verdicts) == 1 else "inconclusive"


def _possible_changes(runs: Sequence[SeedResult], rewards: Sequence[float], changes: Sequence[float]) -> ValueRange:
    """Give the range of a run's change: from the untrained model's reward down to the worst, or up to the best."""
    possible, starts = ValueRange.given(rewards), [run.pre[REWARD] for run in runs if run.pre[REWARD] is not None]
    low, high = possible.low - max(starts), possible.high - min(starts)
    return ValueRange(min(low, *changes), max(high, *changes), possible.scale)


def _spread(group: Path) -> Spread:
    """Sum up the runs of a folder of repeats. Every planned seed is accounted for, so a bad one cannot drop out."""
    planned, runs = read_json(group / names.REPEATS).get("training_seeds", []), []
    rewards: list[float] = []
    for seed in planned:
        folder = RunFolder(group / f"seed-{int(seed)}")
        if (folder / names.METRICS).exists():
            evaluations = load_evaluations(folder)
            runs.append(SeedResult.of(compute_metrics(folder, evaluations), seed=seed))
            rewards += [episode.total_reward for who in ("pre", "post") for episode in evaluations[who]]
    changes = [change for run in runs if (change := run.comparison.mean_difference) is not None]
    if not changes or (bounds := _possible_changes(runs, rewards, changes).mean_interval(changes)) is None:
        raise RewardLabError(f"{group} has fewer than two finished runs, so there is no spread to report.")
    return Spread(
        training_seeds=planned,
        unfinished_seeds=[seed for seed in planned if seed not in {run.seed for run in runs}],
        runs=runs,
        mean_difference=statistics.fmean(changes),
        std_difference=statistics.stdev(changes),
        min_difference=min(changes),
        max_difference=max(changes),
        ci_low=bounds[0],
        ci_high=bounds[1],
        verdict=shared_verdict(runs) if len(runs) == len(planned) else "inconclusive",
    )


def spread_sentence(spread: Spread) -> str:
    low, high = (wording.amount(REWARD, end, "+") for end in (spread.min_difference, spread.max_difference))
    mean = wording.with_interval(REWARD, spread.mean_difference, (spread.ci_low, spread.ci_high), "+")
    improved = sum(run.verdict == "improved" for run in spread.runs)
    unfinished = f" Unfinished seeds: {spread.unfinished_seeds}." if spread.unfinished_seeds else ""
    return (
        f"{improved} of {len(spread.training_seeds)} training seeds improved. The change in reward runs from {low} to "
        f"{high}, with a standard deviation of {spread.std_difference:.3f}; the mean, with its 95% interval across "
        f"training seeds, is {mean}.{unfinished}"
    )


def spread_table(runs: Sequence[SeedResult]) -> list[list[str]]:
    rows = [["Training seed", "Reward before", "Reward after", "Success after", "Change (95% interval)", "Verdict"]]
    for run in runs:
        rewards = [wording.amount(REWARD, side.mean_reward) for side in (run.pre, run.post)]
        success = wording.amount(SUCCESS, run.post.success_rate)
        rows.append([str(run.seed), *rewards, success, wording.difference(run.comparison), run.headline])
    return rows


def write_repeats_report(group: Path) -> Spread:
    spread = _spread(group)
    write_json(group / names.REPEATS, spread.to_dict())
    view = {"name": group.name, "verdict": spread.verdict, "sentence": spread_sentence(spread), "caveats": []}
    write_atomically(group / names.REPORT, render(__package__, "repeats.html", **view, table=spread_table(spread.runs)))
    return spread
