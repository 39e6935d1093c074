"""A run at a glance, for lists."""

import contextlib
import itertools
from typing import Any

from rewardlab.episode import iter_episodes
from rewardlab.errors import RewardLabError
from rewardlab.report import headline
from rewardlab.stats.comparison import intervals, summarise
from rewardlab.stats.metrics import read_metrics
from rewardlab.stats.results import CollectionSummary, Metrics
from rewardlab.stats.scores import scores_of
from rewardlab.stats.tasks import Tasks
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder, RunRecord
from rewardlab.store.status import read_status

SEARCHED_FOR_HIDDEN_STATE = 2000  # episodes of a collection, which may be too large to hold


def _figures(metrics: Metrics, record: RunRecord) -> dict[str, float | None]:
    """Give the listed figures. GRPO's gain is in reward: over the warm start, or else over the untrained model."""
    own = metrics.comparison if record.warm_start_source == "none" else metrics.post_against.get("warm_start")
    return {
        "success_before": metrics.pre.success_rate,
        "success_after": metrics.post.success_rate,
        "reward_before": metrics.pre.mean_reward,
        "reward_after": metrics.post.mean_reward,
        "grpo_gain": own.mean_difference if own else None,
    }


def overview(folder: RunFolder) -> dict[str, Any]:
    """Give a run's row for a list. A damaged run is still listed, with whatever can be read."""
    status = read_status(folder)
    row: dict[str, Any] = {"name": folder.name, "path": str(folder.path), "state": status.state}
    row |= {
        "progress": status.progress,
        "on": status.job.hardware if status.job else None,
        **dict.fromkeys(["kind", "env", "model", "created_at_utc", "example", "verdict", "headline"]),
        "elapsed_s": status.elapsed_s,
        **dict.fromkeys(["success_before", "success_after", "reward_before", "reward_after", "grpo_gain", "episodes"]),
    }
    with contextlib.suppress(RewardLabError):
        record = folder.record()
        row.update(kind=record.kind, env=record.env_id, model=record.model_id or record.config.get("policy"))
        row.update(created_at_utc=record.created_at_utc, example=record.example)
        if record.kind == "collect" and status.state == "finished":
            row["episodes"] = len(record.seed_range("collected"))
        metrics = read_metrics(folder)
        row.update(verdict=metrics.verdict, headline=headline.title(metrics))
        row.update(_figures(metrics, record))
    return row


def collection_summary(folder: RunFolder) -> CollectionSummary:
    record, path = folder.record(), folder / names.COLLECTED_EPISODES
    tasks = Tasks.among([list(itertools.islice(iter_episodes(path), SEARCHED_FOR_HIDDEN_STATE))], seeded=False)
    scores = scores_of(iter_episodes(path), record.evaluation_rates, tasks)
    summary = summarise(scores)
    unscored = sum(score.unscored for score in scores)
    counts = {"lost_episodes": len(record.seed_range("collected")) - summary.n - unscored}
    if unscored:
        counts["unscored_episodes"] = unscored
    return CollectionSummary(**dict(summary), **counts, intervals=intervals(scores))
