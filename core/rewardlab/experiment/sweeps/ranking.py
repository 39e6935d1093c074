"""Which setting of a sweep is best. The final tasks are read for the winner alone, after it is chosen."""

import statistics
from collections.abc import Iterator, Sequence
from typing import Any

from rewardlab.config import TaskConfig
from rewardlab.experiment.sweeps.folder import Sweep
from rewardlab.experiment.sweeps.grid import OPTION, in_words
from rewardlab.labels import flag
from rewardlab.report import wording
from rewardlab.report.repeats import SeedResult, shared_verdict
from rewardlab.stats.metrics import read_metrics, selected_step
from rewardlab.stats.scores import REWARD, SUCCESS, mean_or_none
from rewardlab.stats.statistics import welch_difference
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder
from rewardlab.store.logs import read_rows, to_number
from rewardlab.store.status import read_status

Ranked = dict[str, Any]


def _run_row(run: RunFolder, seed: int) -> Ranked:
    """Describe one run. A finished one counts at the checkpoint whose adapter it kept."""
    status = read_status(run)
    state = status.state if (run / names.RUN).is_file() else "deleted"
    row: Ranked = {
        "run": run.name,
        "seed": seed,
        "state": state,
        "error": status.last_error if state == "failed" else None,
    }
    step = selected_step(run) if state == "finished" else None
    logged = read_rows(run / names.CHECKPOINT_EVALS) if step else []
    kept = next((each for each in logged if to_number(each.get("step")) == step), {})
    return row | {"selected_step": step, **{name: to_number(kept.get(name)) for name in (REWARD, SUCCESS)}}


def _rewards(setting: Ranked) -> list[float]:
    return [run[REWARD] for run in setting["runs"] if run[REWARD] is not None]


def _setting_row(sweep: Sweep, setting: int) -> Ranked:
    runs = [_run_row(sweep.run(setting, seed), seed) for seed in sweep.plan.training_seeds]
    rewards = _rewards({"runs": runs})
    return {
        "setting": setting + 1,
        "varied": sweep.plan.settings[setting],
        "complete": len(rewards) == len(runs),
        REWARD: mean_or_none(rewards),
        "std_reward": statistics.stdev(rewards) if len(rewards) > 1 else None,
        "min_reward": min(rewards, default=None),
        "max_reward": max(rewards, default=None),
        SUCCESS: mean_or_none(run[SUCCESS] for run in runs),
        "runs": runs,
    }


def _winner(sweep: Sweep, best: Ranked) -> Ranked:
    """Describe the winning setting. As for repeats, the verdict is that of its runs if they all agree."""
    folders = {seed: sweep.run(best["setting"] - 1, seed) for seed in sweep.plan.training_seeds}
    runs = [SeedResult.of(read_metrics(run), run=run.name, seed=seed) for seed, run in folders.items()]
    verdict = shared_verdict(runs)
    doubted = (run.headline for run in runs if run.verdict == verdict != run.headline)
    chosen = {"setting": best["setting"], "varied": best["varied"]}
    return chosen | {"verdict": verdict, "headline": next(doubted, verdict), "runs": runs}


def _lead(best: Ranked, second: Ranked) -> str:
    ours, theirs = _rewards(best), _rewards(second)
    gap = wording.amount(REWARD, best[REWARD] - second[REWARD])
    lead = f"It leads {in_words(second['varied'])} by {gap}"
    if best[REWARD] == second[REWARD]:
        return f"It ties with {in_words(second['varied'])}, and comes first only because it was listed first."
    if len(ours) < 2:
        return f"{lead}, but with one training seed each that may be luck. Use {flag('repeats', 3)} or more to tell."
    if not (statistics.pvariance(ours) or statistics.pvariance(theirs)):
        return f"{lead}, with every seed."
    found = welch_difference(theirs, ours)
    low, high = (wording.amount(REWARD, end, "+") for end in (found.low, found.high))
    beyond = "more than" if found.verdict == "improved" else "within"
    return f"{lead}, which is {beyond} the luck of training (95% interval over seeds {low} to {high})."


def _notes(ranking: Sequence[Ranked], has_winner: bool) -> Iterator[str]:
    complete = [row for row in ranking if row["complete"]]
    if has_winner and len(complete) > 1:
        yield _lead(*complete[:2])
    tasks_differ = (*TaskConfig.model_fields, "checkpoint_episodes")
    if changing := [name for name in ranking[0]["varied"] if name in tasks_differ or name.startswith(OPTION)]:
        listed = " and ".join(name.removeprefix(OPTION) for name in changing)
        yield f"Varying {listed} can change the tasks or their rewards, so a setting may lead by being easier."
    for run in (run for row in ranking for run in row["runs"] if run["state"] in ("failed", "deleted")):
        why = f"failed: {run['error']}" if run["state"] == "failed" else "was deleted."
        yield f"{run['run']} {why} Its setting cannot win."


def rank(sweep: Sweep) -> Ranked:
    """Rank the settings by checkpoint reward.

    There is no winner until every run has had its turn, and a setting wins only with all its seeds.
    """
    rows = [_setting_row(sweep, setting) for setting in range(len(sweep.plan.settings))]
    rows.sort(key=lambda row: (not row["complete"], row[REWARD] is None, -(row[REWARD] or 0)))
    states = [run["state"] for row in rows for run in row["runs"]]
    state = "running" if {"running", "queued"} & set(states) else "stopped" if "stopped" in states else "finished"
    winner = _winner(sweep, rows[0]) if state == "finished" and rows[0]["complete"] else None
    return {
        "sweep": str(sweep.path),
        "state": "failed" if state == "finished" and not winner else state,
        "training_seeds": sweep.plan.training_seeds,
        "finished_runs": states.count("finished"),
        "planned_runs": len(states),
        "ranking": [{"rank": place if row["complete"] else None, **row} for place, row in enumerate(rows, start=1)],
        "winner": winner,
        "notes": list(_notes(rows, winner is not None)),
    }


def ranking_table(result: Ranked) -> list[list[str]]:
    table = [["Rank", "Setting", "Checkpoint reward", "Spread over seeds", "Success", "Seeds done"]]
    for row in result["ranking"]:
        mean, std, low, high = (wording.amount(REWARD, row[f"{each}_reward"]) for each in ("mean", "std", "min", "max"))
        spread = "–" if row["std_reward"] is None else f"± {std} ({low} to {high})"
        success, done = wording.amount(SUCCESS, row[SUCCESS]), f"{len(_rewards(row))} of {len(row['runs'])}"
        table.append([str(row["rank"] or "–"), in_words(row["varied"]), mean, spread, success, done])
    return table


def outcome_sentence(result: Ranked) -> str:
    if winner := result["winner"]:
        return (
            f"Best on the checkpoint tasks: {in_words(winner['varied'])}. "
            f"Its verdict on the final tasks: {winner['headline']}."
        )
    done = f"{result['finished_runs']} of {result['planned_runs']} runs have finished"
    if result["state"] == "failed":
        return f"There is no winner: {done}, and no setting has all its seeds."
    return f"The sweep is {result['state']}: {done}. The winner is named when all have had their turn."
