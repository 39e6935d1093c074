"""Whether a run has stopped improving. It reads training and checkpoint tasks, and never final ones."""

import math
import statistics
from collections.abc import Callable, Sequence

from rewardlab.episode import Episode, iter_episodes
from rewardlab.stats.scores import REWARD, SUCCESS
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder
from rewardlab.store.logs import read_columns

SOLVED = 0.98  # of the checkpoint tasks
NEARLY_SOLVED = 0.9  # by sampling. Below this, a greedy model's success comes and goes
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


def _are_solved(episodes: Sequence[Episode], least_gain: float) -> bool:
    """Say whether nearly all are successes, and these could earn no more than `least_gain` by being like the best."""
    rewards = [each.total_reward for each in episodes if each.success]
    has_enough = len(rewards) / len(episodes) >= SOLVED
    return has_enough and max(rewards) - statistics.mean(rewards) <= least_gain


def why_done(folder: RunFolder, play_greedily: Callable[[], Sequence[Episode]] | None = None) -> str | None:
    """`play_greedily` plays the checkpoint tasks. A model that a log barrier keeps varied solves them only so."""
    trained, checked = (read_columns(folder / name) for name in (names.TRAINING_LOG, names.CHECKPOINT_EVALS))
    steps, checkpoints = (
        [cell for cell in cells if cell is not None] for cells in (trained.get("reward", ()), checked[REWARD])
    )
    first, last = (checked[SUCCESS][at] or 0 for at in (0, -1))
    if first < SOLVED and last >= NEARLY_SOLVED:
        played = list(iter_episodes(folder / names.CHECKPOINT_EPISODES))
        least_gain = LEAST_GAIN * (max(checkpoints) - min(checkpoints))
        if _are_solved([each for each in played if each.step == played[-1].step], least_gain):
            return "it solved the checkpoint tasks"
        if play_greedily and steps and _are_solved(play_greedily(), least_gain):
            return "it solved the checkpoint tasks when decoded greedily"
    return None if still_improves(steps, checkpoints) else "it had stopped improving"
