"""Whether a run has stopped improving. It reads training and checkpoint tasks, and never final ones."""

import math
import statistics
from collections.abc import Sequence

from rewardlab.episode import iter_episodes
from rewardlab.stats.scores import REWARD, SUCCESS
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder
from rewardlab.store.logs import read_columns

SOLVED = 0.98  # of the checkpoint tasks
FEWEST_CHECKPOINTS = 3  # after the first. A model often stays flat for a while before it climbs
WINDOWS, SHORTEST_WINDOW = 5, 12  # the latest steps are a fifth of all, or so many
LEAST_GAIN = 0.02  # of the range that the reward has covered


def still_improves(steps: Sequence[float], checkpoints: Sequence[float]) -> bool:
    """Given the mean reward of each step and each checkpoint.

    Either may show it: the latest checkpoint is the best, or the latest steps earned a standard error more
    than as many before. The checkpoint tasks are few, but the same each time; the steps' are many, but always others.
    """
    window = max(len(steps) // WINDOWS, min(SHORTEST_WINDOW, len(steps) // 2))
    if len(checkpoints) <= FEWEST_CHECKPOINTS or window < 2:
        return True
    if checkpoints[-1] > max(checkpoints[:-1]) + LEAST_GAIN * (max(checkpoints) - min(checkpoints)):
        return True
    late, before = steps[-window:], steps[-2 * window : -window]
    error = math.sqrt((statistics.variance(late) + statistics.variance(before)) / window)
    return statistics.fmean(late) - statistics.fmean(before) > max(error, LEAST_GAIN * (max(steps) - min(steps)))


def _successes_differ(folder: RunFolder) -> bool:
    """Say whether some successes of the latest checkpoint earned less than others, so that more is to be learnt."""
    episodes = list(iter_episodes(folder / names.CHECKPOINT_EPISODES))
    rewards = [each.total_reward for each in episodes if each.step == episodes[-1].step and each.success]
    return not math.isclose(min(rewards, default=0), max(rewards, default=0), abs_tol=1e-9)


def why_done(folder: RunFolder) -> str | None:
    trained, checked = (read_columns(folder / name) for name in (names.TRAINING_LOG, names.CHECKPOINT_EVALS))
    steps, checkpoints = (
        [cell for cell in cells if cell is not None] for cells in (trained.get("reward", ()), checked[REWARD])
    )
    first, last = (checked[SUCCESS][at] or 0 for at in (0, -1))
    if first < SOLVED <= last and not _successes_differ(folder):
        return "it solved the checkpoint tasks"
    return None if still_improves(steps, checkpoints) else "it had stopped improving"
