"""From a step's rewards to the advantage of each episode, and of each turn."""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Sequence

from rewardlab.algorithms.importance import importance
from rewardlab.config import RunConfig
from rewardlab.learner.learner import Group, Trajectory
from rewardlab.sampling.sample import Sample

EQUAL_WITHIN = 1e-9
GROUP_STD_FLOOR = 1e-4  # as in TRL
LEAST_RATIO = 1e-12
OWN_RATIO = 0.5  # from here, an episode is one that the model might well have played without exploring

Rewards = list[list[float | None]]  # by group and episode; None for one that is unscored, or was lost to an outage
Turns = list[tuple[Sample, float]]  # of one episode, each with its return or its advantage


def rewards_of(groups: Sequence[Group], config: RunConfig) -> Rewards:
    """Give each episode the reward that it is trained on. An outage says nothing about the policy."""
    seen = [each.episode.total_reward for group in groups for each in group if each.episode.is_scored]
    worst = min(seen, default=0.0)
    if seen and _all_equal(seen):  # then the worst is the best, and would cost nothing
        worst -= max(abs(worst), 1.0)

    def reward(trajectory: Trajectory) -> float | None:
        if config.invalid_reward == "worst" and (trajectory.broke_env or trajectory.episode.is_unearned):
            return worst
        return trajectory.episode.total_reward if trajectory.episode.is_scored else None

    return [list(map(reward, group)) for group in groups]


def _all_equal(rewards: Sequence[float]) -> bool:
    return max(rewards) - min(rewards) < EQUAL_WITHIN


def group_scales(
    rewards: Rewards, ratios: Sequence[Sequence[float]], scale_rewards: str | None, decay: float = 1
) -> list[float]:
    """Give what each group's advantages are divided by. `decay` falls from 1 to 0 with the learning rate."""
    scored = [[reward for reward in group if reward is not None] for group in rewards]
    seen = list(itertools.chain(*scored))
    if not seen or _all_equal(seen):
        return [max([1.0, *map(abs, seen)])] * len(rewards)
    match scale_rewards:
        case "mean":
            means = (_mean_scale(*group, max(seen) - min(seen)) for group in zip(rewards, ratios, strict=True))
            return [mean**decay * statistics.pstdev(seen) ** (1 - decay) for mean in means]
        case "group":
            return [(statistics.stdev(peers) if len(peers) > 1 else 0) + GROUP_STD_FLOOR for peers in scored]
        case "batch":
            return [statistics.pstdev(seen)] * len(rewards)
    return [1.0] * len(rewards)


def _mean_scale(rewards: Sequence[float | None], ratios: Sequence[float], spread: float) -> float:
    """Give the group's mean reward, counted from the worst that the model earned without exploring.

    It is no less than where one episode is better by the step's whole `spread`, so that small noise stays small.
    """
    peers = [(reward, ratio) for reward, ratio in zip(rewards, ratios, strict=True) if reward is not None]
    worst = min((reward for reward, ratio in peers if ratio >= OWN_RATIO), default=min(peers, default=[0])[0])
    gains = [max(reward - worst, 0) for reward, _ in peers]
    return max(statistics.fmean(gains), spread / len(gains)) if any(gains) else spread


def group_advantages(rewards: Sequence[float | None], scale: float, ratios: Sequence[float]) -> list[float | None]:
    """Take each reward less the group's mean. `ratios` say how much likelier each episode is without exploration."""
    peers = [(reward, ratio) for reward, ratio in zip(rewards, ratios, strict=True) if reward is not None]
    if not peers or _all_equal([reward for reward, _ in peers]):
        return [None if reward is None else 0.0 for reward in rewards]
    mean = statistics.fmean([reward for reward, _ in peers], [ratio + LEAST_RATIO for _, ratio in peers])
    return [
        None if reward is None else _tapered((reward - mean) / scale, ratio)
        for reward, ratio in zip(rewards, ratios, strict=True)
    ]


def _tapered(advantage: float, ratio: float) -> float:
    """An explored success counts in full, since the model may never find it unaided.

    An explored failure counts only as far as the model would have made it (TOPR, arXiv:2503.14286).
    """
    return advantage if advantage > 0 else advantage * min(ratio, 1)


def shared_advantage(trajectory: Trajectory, advantage: float, config: RunConfig) -> Turns:
    """Give every turn its episode's advantage, but never credit an invalid reply with what the fallback earned."""
    invalid = {step.step for step in trajectory.episode.steps if not step.parsed_ok}
    turns = []
    for index, sample in enumerate(trajectory.samples[: len(trajectory.episode.steps) + 1]):
        is_capped = config.invalid_reward == "worst" and index in invalid
        turns.append((sample, min(advantage, 0.0) if is_capped else advantage))
    return turns


def is_plain(trajectory: Trajectory) -> bool:
    """Say whether its rewards are simply what its replies earned, one by one."""
    steps = trajectory.episode.steps
    is_whole = len(steps) == len(trajectory.samples) and trajectory.episode.is_scored
    return is_whole and all(step.parsed_ok for step in steps)


def turn_advantages(
    group: Group, advantages: Sequence[float | None], scale: float, discount: float, exploration: float = 0
) -> dict[int, Turns]:
    """Add to each turn how its return compares with those of its group's turns on the same prompt.

    An episode that is not plain is not in the result.
    """
    returns = {}
    for index, trajectory in enumerate(group):
        if is_plain(trajectory):
            returns[index] = _returns(trajectory, discount)
    by_prompt: dict[tuple[int, ...], list[float]] = defaultdict(list)
    for sample, earned in itertools.chain(*returns.values()):
        by_prompt[sample.prompt].append(earned)
    means = {prompt: statistics.fmean(peers) for prompt, peers in by_prompt.items()}

    def of_the_turn(sample: Sample, earned: float) -> float:
        return _tapered((earned - means[sample.prompt]) / scale, importance([sample], exploration))

    return {
        index: [(sample, (advantages[index] or 0) + of_the_turn(sample, earned)) for sample, earned in turns]
        for index, turns in returns.items()
    }


def _returns(trajectory: Trajectory, discount: float) -> Turns:
    """Sum what followed each turn. A reply that is given again to the same prompt counts the first time only."""
    rewards = [step.reward for step in reversed(trajectory.episode.steps)]
    returns = list(itertools.accumulate(rewards, lambda later, reward: reward + discount * later))
    first: dict[tuple[int, ...], tuple[Sample, float]] = {}
    for sample, earned in zip(trajectory.samples, reversed(returns), strict=True):
        first.setdefault(tuple(sample.tokens), (sample, earned))
    return list(first.values())
