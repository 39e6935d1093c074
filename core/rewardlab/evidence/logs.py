"""The rows of a run's CSV logs: how each is computed from episodes, written and read."""

import csv
import io
import statistics
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rewardlab.episode import Episode, episode_line
from rewardlab.evidence.comparison import REWARD, SUCCESS, intervals, mean_or_none, scores_of, summarise
from rewardlab.files import read_text

Row = dict[str, Any]

TRAINING_COLUMNS = (
    *("step", "epoch", "loss", "reward", "reward_std", "kl", "grad_norm", "learning_rate", "wall_time_s"),
    *("entropy", "equal_reward_groups", "tokens", "rollout_s", "update_s", "lost_episodes"),
)


def _played(episodes: Iterable[Episode]) -> list[Episode]:
    return [episode for episode in episodes if episode.error is None]


def reward_cells(episodes: Sequence[Episode]) -> Row:
    """The cells of training_log.csv that follow from the step's episodes."""
    rewards = [episode.total_reward for episode in _played(episodes)]
    return {
        "reward": mean_or_none(rewards),
        "reward_std": statistics.pstdev(rewards) if rewards else None,
        "lost_episodes": len(episodes) - len(rewards),
    }


def components_row(step: int, episodes: Sequence[Episode], rate_names: Mapping[str, str]) -> Row:
    played = _played(episodes)
    return {
        "step": step,
        "n": len(played),
        "mean_cumulative": mean_or_none(episode.cumulative_reward for episode in played),
        "mean_terminal": mean_or_none(episode.terminal_reward for episode in played),
        "mean_step_shaping": mean_or_none(episode.total_reward - episode.terminal_reward for episode in played),
        **{name: mean_or_none(e.outcomes.get(key) for e in played) for key, name in rate_names.items()},
        "parsed_rate": mean_or_none(turn.parsed_ok for episode in played for turn in episode.steps),
        "mean_n_steps": mean_or_none(len(episode.steps) for episode in played),
        SUCCESS: mean_or_none(episode.success for episode in played),
    }


def checkpoint_row(step: int, steps: int, episodes: Sequence[Episode], rate_names: Mapping[str, str]) -> Row:
    scores = scores_of(episodes, rate_names)
    summary, bounds = summarise(scores, [SUCCESS, *rate_names.values()]), intervals(scores)
    row = {"step": step, "fraction_done": step / steps, "episodes": summary["n"], REWARD: summary[REWARD]}
    row |= {name: summary[name] for name in (SUCCESS, *rate_names.values())}
    for name in (REWARD, SUCCESS):
        row[f"{name}_ci_low"], row[f"{name}_ci_high"] = bounds.get(name) or (None, None)
    return row


def append_rows(path: Path, rows: Sequence[Row]) -> None:
    """Add whole lines in one write, after a header if the file is new."""
    if not rows:
        return
    with path.open("a", encoding="utf-8", newline="") as file:
        text = io.StringIO()
        writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
        if file.tell() == 0:
            writer.writeheader()
        writer.writerows({k: f"{v:.8g}" if isinstance(v, float) else v for k, v in row.items()} for row in rows)
        file.write(text.getvalue())


def append_episodes(path: Path, episodes: Iterable[Episode]) -> None:
    with path.open("a", encoding="utf-8", errors="replace", newline="") as file:
        file.write("".join(map(episode_line, episodes)))


def read_rows(path: Path) -> list[dict[str, str]]:
    """The whole lines of one of our logs, as text; none if the file is not there yet."""
    if not path.exists():
        return []
    return list(csv.DictReader(read_text(path).split("\n")[:-1], restval=""))


def to_number(cell: str | None) -> float | None:
    try:
        return float(cell or "")
    except ValueError:
        return None


def read_columns(path: Path) -> dict[str, list[float | None]]:
    rows = read_rows(path)
    return {name: [to_number(row[name]) for row in rows] for name in (rows[0] if rows else ()) if name}
