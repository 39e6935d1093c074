"""Credit for each turn from a critic, which is a linear model of the return that is fitted anew to each step's turns.

With its episode's advantage alone, a turn is blamed for all that went wrong later. A small reward, such as for a
detail of the last action, is then lost among the large ones.
"""

import itertools
import statistics
from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr

from rewardlab.algorithms.advantages import EQUAL_WITHIN, Turns, is_plain
from rewardlab.learner.learner import Trajectory

LONGEST_PHRASE = 3  # tokens. A prompt's features are the phrases in it
RIDGE = 3.0
GAE_LAMBDA = 0.5  # 1 would trust the critic with nothing but a baseline
LEAST_SCALE = 0.1  # of the largest return, so that advantages that are mere noise stay small


def fitted_values(prompts: Sequence[tuple[int, ...]], returns: Sequence[float]) -> list[float]:
    """Fit the returns to the prompts by ridge regression, and give what it predicts of each."""
    columns: dict[tuple[int, ...], int] = {}
    phrases = {
        prompt: sorted(
            {
                columns.setdefault(prompt[start : start + size], len(columns))
                for size in range(1, LONGEST_PHRASE + 1)
                for start in range(len(prompt) - size + 1)
            }
        )
        for prompt in dict.fromkeys(prompts)
    }
    filled = list(itertools.chain.from_iterable(phrases[prompt] for prompt in prompts))
    starts = np.cumsum([0, *(len(phrases[prompt]) for prompt in prompts)])
    features = sparse.csr_array((np.ones(len(filled)), filled, starts))
    mean = statistics.fmean(returns)
    weights = lsqr(features, np.array(returns) - mean, damp=RIDGE**0.5)[0]
    return (features @ weights + mean).tolist()


def _discounted_sums(values: Sequence[float], discount: float) -> list[float]:
    return list(itertools.accumulate(reversed(values), lambda later, value: value + discount * later))[::-1]


def critic_advantages(trajectories: Sequence[Trajectory], discount: float) -> dict[int, Turns]:
    """Give each turn's generalised advantage (arXiv:1506.02438) over their std, by the index of its trajectory."""
    plain = {index: each for index, each in enumerate(trajectories) if is_plain(each)}
    rewards = {index: [step.reward for step in each.episode.steps] for index, each in plain.items()}
    returns = [value for each in rewards.values() for value in _discounted_sums(each, discount)]
    if not returns or max(returns) - min(returns) < EQUAL_WITHIN:
        return {}
    values = iter(fitted_values([sample.prompt for each in plain.values() for sample in each.samples], returns))
    advantages = {}
    for index, earned in rewards.items():
        own = [*itertools.islice(values, len(earned)), 0.0]
        surprises = [reward + discount * own[at + 1] - own[at] for at, reward in enumerate(earned)]
        advantages[index] = _discounted_sums(surprises, discount * GAE_LAMBDA)
    std = statistics.pstdev(itertools.chain(*advantages.values()))
    scale = max(std, LEAST_SCALE * max(map(abs, returns)))
    return {
        index: [(sample, each / scale) for sample, each in zip(plain[index].samples, found, strict=True)]
        for index, found in advantages.items()
    }
