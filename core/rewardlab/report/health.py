"""Signs in the logs that a run is going wrong, each with what to try."""

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder
from rewardlab.store.logs import read_columns
from rewardlab.words import plural

Columns = Mapping[str, Sequence[float | None]]

WINDOW = 5  # steps averaged at the start and at the end
MOSTLY_SOLVED = 0.7  # above this success rate, a sure and uniform policy is the goal, not a symptom


@dataclass(frozen=True)
class Note:
    name: str
    finding: str
    advice: str


@dataclass(frozen=True)
class _Trend:
    early: float
    late: float
    noise: float  # the standard error of their difference


def _trend(columns: Columns, name: str) -> _Trend | None:
    values = [value for value in columns.get(name, ()) if value is not None and math.isfinite(value)]
    if len(values) < WINDOW:
        return None
    early, late = values[:WINDOW], values[-WINDOW:]
    noise = math.sqrt((statistics.variance(early) + statistics.variance(late)) / WINDOW)
    return _Trend(statistics.fmean(early), statistics.fmean(late), noise)


def diagnose(columns: Columns) -> Iterator[Note]:
    """Yield a note for each sign of trouble in the `columns` of training_log.csv and reward_components.csv."""
    broken = [name for name, cells in columns.items() if any(c is not None and not math.isfinite(c) for c in cells)]
    if broken:
        yield Note(
            "not_finite",
            f"A value of {', '.join(broken)} is not finite.",
            "Lower the learning rate, and check that the environment's rewards are finite.",
        )
    reward, success = _trend(columns, "reward"), _trend(columns, "success_rate")
    solved = success is not None and success.late >= MOSTLY_SOLVED
    rose = reward is not None and reward.late - reward.early > 3 * reward.noise + 1e-9
    if rose and reward and success and not solved and success.late - success.early < 0.02:
        yield Note(
            "reward_without_success",
            f"Reward rose from {reward.early:.2f} to {reward.late:.2f}, but success stays at {success.late:.0%}.",
            "The model may be earning shaping without doing the task. Read late episodes, and run rewardlab audit.",
        )
    if (equal := _trend(columns, "equal_reward_groups")) and equal.late > 0.5:
        yield Note(
            "equal_rewards",
            f"In {equal.late:.0%} of recent groups all rewards are equal, so those groups teach nothing.",
            "The task is mostly solved: stop here, or move to a harder setting."
            if solved
            else "Try a larger group size, a higher temperature, a warm start or an easier setting.",
        )
    if (entropy := _trend(columns, "entropy")) and not solved and entropy.late < 0.2 * entropy.early:
        yield Note(
            "entropy_collapse",
            f"Entropy fell from {entropy.early:.2f} to {entropy.late:.2f}: the model has stopped exploring.",
            "Lower the learning rate, or raise exploration or the temperature.",
        )
    if (length := _trend(columns, "mean_n_steps")) and not solved and length.late < 0.5 * length.early:
        yield Note(
            "length_collapse",
            f"Episodes shrank from {length.early:.1f} to {length.late:.1f} turns: the model may be giving up.",
            "Check that quitting does not pay better than trying, with rewardlab audit.",
        )
    if (parsed := _trend(columns, "parsed_rate")) and parsed.late < max(parsed.early - 0.1, 0.5):
        yield Note(
            "parse_rate",
            f"Only {parsed.late:.0%} of recent replies parse; at the start {parsed.early:.0%} did.",
            "Replies may be running out of room. Bound the schema's strings, or lower the learning rate.",
        )
    if (truncated := _trend(columns, "cut_replies")) and truncated.late > 0.2:
        yield Note(
            "cut_replies",
            f"{truncated.late:.0%} of recent replies were truncated.",
            "If they need the room, raise max_tokens.",
        )
    if lost := sum(count for count in columns.get("lost_episodes", ()) if count and math.isfinite(count)):
        yield Note(
            "lost_episodes",
            f"Errors in the environment cost {plural(round(lost), 'episode')}.",
            f"The error field in {names.TRAIN_EPISODES} says why. If its own actions broke it, it earns the worst.",
        )


def health_notes(folder: RunFolder) -> list[Note]:
    return list(diagnose(read_columns(folder / names.TRAINING_LOG) | read_columns(folder / names.REWARD_COMPONENTS)))
