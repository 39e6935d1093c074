"""How the rows of a run's CSV logs are computed from episodes."""

import itertools
import statistics
from collections.abc import Iterable, Mapping, Sequence

from rewardlab.episode import Episode, replies
from rewardlab.stats.comparison import intervals, summarise
from rewardlab.stats.scores import REWARD, SUCCESS, mean_or_none, scores_of, worst_reward
from rewardlab.stats.tasks import Tasks
from rewardlab.store.folder import CHECKPOINT_EVALS, REWARD_COMPONENTS, TRAINING_LOG, RunFolder, RunRecord
from rewardlab.store.logs import LogRow, columns_of, read_rows, to_number

TRAINING_COLUMNS = (
    *("step", "epoch", "loss", "reward", "reward_std", "kl", "grad_norm", "learning_rate", "wall_time_s"),
    *("entropy", "equal_reward_groups", "tokens", "rollout_s", "update_s", "lost_episodes"),
    *("clip_fraction", "kl_to_start", "mean_reply_tokens", "max_reply_tokens", "cut_replies", "resampled_groups"),
    *("format_loss", "sampler_gap"),
)

TERM, MOST_TERMS = "reward/", 100  # in reward_components.csv, it goes before the name of a term

_IN_TRL = {
    name: name for name in ("epoch", "loss", "reward", "reward_std", "grad_norm", "learning_rate", "entropy")
} | {
    "kl_to_start": "kl",
    "equal_reward_groups": "frac_reward_zero_std",
    "clip_fraction": "clip_ratio/region_mean",
    "mean_reply_tokens": "completions/mean_length",
    "max_reply_tokens": "completions/max_length",
    "cut_replies": "completions/clipped_ratio",
}


def log_history(folder: RunFolder) -> list[dict[str, float]]:
    """Give training_log.csv as TRL's `TrainerState` holds its own log."""
    history = []
    for row in read_rows(folder / TRAINING_LOG):
        cells = {theirs: to_number(row.get(ours)) for ours, theirs in _IN_TRL.items()}
        history.append({name: cell for name, cell in cells.items() if cell is not None} | {"step": int(row["step"])})
    return history


def as_shares_of(folder: RunFolder, steps: int) -> dict[str, list[LogRow]]:
    """Give the logs that say how far training had come, for a run of so many steps in all."""
    return {
        name: [row | {column: int(row["step"]) / steps} for row in read_rows(folder / name)]
        for name, column in ((TRAINING_LOG, "epoch"), (CHECKPOINT_EVALS, "fraction_done"))
    }


def _played(episodes: Iterable[Episode]) -> list[Episode]:
    return [episode for episode in episodes if episode.is_scored]


def episode_cells(episodes: Sequence[Episode]) -> LogRow:
    """The cells of training_log.csv that follow from the step's episodes."""
    rewards = [episode.total_reward for episode in _played(episodes)]
    return {
        "reward": mean_or_none(rewards),
        "reward_std": statistics.pstdev(rewards) if rewards else None,
        "lost_episodes": sum(episode.error is not None for episode in episodes),
        "cut_replies": mean_or_none(step.cut for step in replies(episodes)),
    }


def terms_in(episodes: Iterable[Episode]) -> list[str]:
    """Name the terms of the reward that were not always zero."""
    return list(dict.fromkeys(name for each in episodes for step in each.steps for name in step.reward_terms))


def term_of(episode: Episode, name: str) -> float:
    return sum(step.reward_terms.get(name, 0.0) for step in episode.steps)


def logged_terms(folder: RunFolder) -> list[str]:
    return [name.removeprefix(TERM) for name in columns_of(folder / REWARD_COMPONENTS) if name.startswith(TERM)]


def components_row(
    step: int, episodes: Sequence[Episode], rate_names: Mapping[str, str], terms: Iterable[str] = ()
) -> LogRow:
    played = _played(episodes)
    columns = {TERM + name: name for name in terms if name.isprintable()}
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
        **{
            column: mean_or_none(term_of(episode, name) for episode in played) or 0.0
            for column, name in itertools.islice(columns.items(), MOST_TERMS)
        },
    }


def checkpoint_row(step: int, episodes: Sequence[Episode], record: RunRecord, baselines: Sequence[Episode]) -> LogRow:
    """Give a checkpoint's row of the log.

    A lost episode counts at the worst reward here or in the `baselines`, and so never helps a checkpoint.
    """
    rate_names = record.evaluation_rates
    scores = scores_of(episodes, rate_names, Tasks.among([episodes, baselines], seeded=False))
    others = scores_of(baselines, {})
    bounds = intervals(scores, others)
    summary = summarise(scores, [SUCCESS, *rate_names.values()], worst_reward(others))
    row = {"step": step, "episodes": summary.n, REWARD: summary.mean_reward}
    row |= {name: summary[name] for name in (SUCCESS, *rate_names.values())}
    for name in (REWARD, SUCCESS):
        row[f"{name}_ci_low"], row[f"{name}_ci_high"] = bounds.get(name) or (None, None)
    return row
