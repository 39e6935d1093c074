"""before_after_metrics.json, computed from a run's files and nothing else."""

from collections.abc import Mapping
from typing import Any

from rewardlab.analysis.comparison import REWARD, compare, intervals, scores_of, summarise
from rewardlab.episode import Episode, load_episodes, replies
from rewardlab.errors import RewardLabError
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder
from rewardlab.store.logs import read_rows, to_number

Evaluations = Mapping[str, list[Episode]]


def load_evaluations(folder: RunFolder) -> Evaluations:
    found = {who: load_episodes(folder / name) for who, name in names.EVALUATIONS.items() if (folder / name).exists()}
    for who in ("pre", "post"):
        if who not in found:
            raise RewardLabError(f"{folder.path} has no {names.EVALUATIONS[who]}: it is not a finished training run.")
    return found


def selected_step(folder: RunFolder) -> int | None:
    """The trained checkpoint with the best mean reward on the checkpoint seeds; of equals, the latest."""
    rows = [
        (to_number(row.get(REWARD)), to_number(row.get("step"))) for row in read_rows(folder / names.CHECKPOINT_EVALS)
    ]
    trained = [(reward, step) for reward, step in rows if reward is not None and step]
    return int(max(trained)[1]) if trained else None


def _cut(episodes: list[Episode]) -> dict[str, int]:
    written = replies(episodes)
    return {"cut": sum(step.cut for step in written), "replies": len(written)}


def compute_metrics(folder: RunFolder, evaluations: Evaluations) -> dict[str, Any]:
    record = folder.record()
    scores = {who: scores_of(episodes, record.evaluation_rates) for who, episodes in evaluations.items()}
    metrics = compare(scores["pre"], scores["post"], may_pair=record.env_seeded)
    others = [who for who in scores if who not in ("pre", "post")]
    against = {who: compare(scores[who], scores["post"], may_pair=record.env_seeded) for who in others}
    trained_on = {row.get("task") for row in read_rows(folder / names.TRAINING_TASKS)}
    return metrics | {
        "intervals": {who: intervals(scores[who]) for who in scores},
        "baselines": {who: summarise(scores[who]) for who in others},
        "post_against": {who: against[who]["comparison"] for who in others},
        "selected_step": selected_step(folder),
        "final_tasks_seen_in_training": sum(episode.task in trained_on for episode in evaluations["post"]),
        "lost_episodes": {who: len(evaluations[who]) - len(scores[who]) for who in scores},
        "cut_replies": {who: _cut(episodes) for who, episodes in evaluations.items() if _cut(episodes)["cut"]},
    }


def summaries(metrics: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Every player's summary, in the order of a report."""
    found = {"pre": metrics["pre"], "post": metrics["post"], **metrics.get("baselines", {})}
    return {who: found[who] for who in names.PLAYERS if who in found}
