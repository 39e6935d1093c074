"""How much better than its group each episode did."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from rewardlab.episode import Episode
from rewardlab.training.variants import Spread

EQUAL_WITHIN = 1e-9
GROUP_SPREAD_FLOOR = 1e-4  # as in TRL


@dataclass(frozen=True)
class Advantages:
    by_group: list[list[float | None]]  # None for an episode that was lost
    equal_groups: float | None  # the share of groups whose rewards are all equal, and so teach nothing


def group_advantages(groups: Sequence[Sequence[Episode]], spread: Spread = "batch") -> Advantages:
    """Each reward less its group's mean, over the spread.

    An episode lost to a broken environment says nothing about the policy, and is left out.
    """
    rewards = [[episode.total_reward for episode in group if episode.error is None] for group in groups]
    played = [group for group in rewards if group]
    batch_spread = statistics.pstdev(reward for group in played for reward in group) if played else 0.0

    def advantage(episode: Episode, peers: list[float]) -> float | None:
        if episode.error is not None:
            return None
        if _all_equal(peers):
            return 0.0
        scale = {"batch": batch_spread, "group": statistics.stdev(peers) + GROUP_SPREAD_FLOOR, "none": 1.0}[spread]
        return (episode.total_reward - statistics.fmean(peers)) / scale

    by_group = [[advantage(e, peers) for e in group] for group, peers in zip(groups, rewards, strict=True)]
    return Advantages(by_group, statistics.fmean(map(_all_equal, played)) if played else None)


def _all_equal(rewards: list[float]) -> bool:
    return max(rewards) - min(rewards) < EQUAL_WITHIN
