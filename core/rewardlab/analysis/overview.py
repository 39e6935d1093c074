"""A run at a glance, for lists."""

import contextlib
import itertools
from typing import Any

from rewardlab.analysis import headline
from rewardlab.analysis.comparison import intervals, summarise
from rewardlab.analysis.scores import scores_of
from rewardlab.analysis.tasks import Tasks
from rewardlab.episode import iter_episodes
from rewardlab.errors import RewardLabError
from rewardlab.files import read_json
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder
from rewardlab.store.status import read_status

SEARCHED_FOR_HIDDEN_STATE = 2000  # episodes of a collection, which may be too large to hold


def overview(folder: RunFolder) -> dict[str, Any]:
    """A damaged run is still listed, with whatever can be read."""
    status = read_status(folder)
    row: dict[str, Any] = {"name": folder.name, "path": str(folder.path), "state": status.state}
    row |= {
        "progress": status.progress,
        "on": status.job.hardware if status.job else None,
        **dict.fromkeys(["kind", "env", "model", "created_at_utc", "example", "verdict", "headline"]),
    }
    with contextlib.suppress(RewardLabError, KeyError, TypeError, AttributeError):
        record = folder.record()
        row.update(kind=record.kind, env=record.env_id, model=record.model_id or record.config.get("policy"))
        row.update(created_at_utc=record.created_at_utc, example=record.example)
        metrics = read_json(folder / names.METRICS)
        row.update(verdict=str(metrics["comparison"]["verdict"]), headline=headline.title(metrics))
    return row


def collection_summary(folder: RunFolder) -> dict[str, Any]:
    record, path = folder.record(), folder / names.COLLECTED_EPISODES
    tasks = Tasks.among([list(itertools.islice(iter_episodes(path), SEARCHED_FOR_HIDDEN_STATE))], seeded=False)
    scores = scores_of(iter_episodes(path), record.evaluation_rates, tasks)
    summary = summarise(scores)
    lost = len(record.seed_range("collected")) - summary["n"]
    return {**summary, "lost_episodes": lost, "intervals": intervals(scores)}
