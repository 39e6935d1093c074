"""Imitating good episodes before GRPO, so that its groups hold some successes to learn from."""

import heapq
import itertools
import math
import random
import time
from collections.abc import Iterable, Iterator, Sequence

from rewardlab.config import RunConfig
from rewardlab.rollout.record import Rollout
from rewardlab.sampling.sample import Sample
from rewardlab.training.experience import Experience
from rewardlab.training.loss import imitation_loss
from rewardlab.training.optimiser import Optimiser
from rewardlab.training.replicas import Replicas

TURNS_PER_UPDATE = 32
NEIGHBOURS_WITH_HISTORY = 4  # turns that stay together in the shuffle, so that their history is computed once
MAX_IMITATED_EPISODES = 2000


def worth_imitating(rollouts: Iterable[Rollout]) -> list[Rollout]:
    """The successful episodes; with no notion of success, those that beat the mean reward."""
    best: list[tuple[float, int, Rollout]] = []
    total, count = 0.0, 0
    for rollout in rollouts:
        episode = rollout.episode
        if episode.error is None:
            total, count = total + episode.total_reward, count + 1
            if episode.success is not False:
                push = heapq.heappush if len(best) < MAX_IMITATED_EPISODES else heapq.heappushpop
                push(best, (episode.total_reward, count, rollout))
    in_order = sorted(best, key=lambda entry: entry[1])
    return [rollout for reward, _, rollout in in_order if rollout.episode.success or reward > total / count]


def imitate(
    samples: Sequence[Sample], replicas: Replicas, config: RunConfig, seconds: float = math.inf
) -> Iterator[float]:
    """Maximise the likelihood of the samples' choices, yielding each update's loss. It ends within `seconds`."""
    optimiser, rng = Optimiser(replicas), random.Random(f"{config.seed}/warm start")
    updates = config.warm_start_updates
    together = NEIGHBOURS_WITH_HISTORY if replicas.spec.needs_history else 1
    runs = [samples[start : start + together] for start in range(0, len(samples), together)]
    queue: list[Sample] = []
    began = time.monotonic()
    for update in range(updates):
        if (spent := (time.monotonic() - began) / seconds if update else 0) >= 1:
            return
        if len(queue) < TURNS_PER_UPDATE:
            queue += itertools.chain(*rng.sample(runs, len(runs)))
        batch, queue = queue[:TURNS_PER_UPDATE], queue[TURNS_PER_UPDATE:]
        sums = optimiser.backward([Experience(sample, 1.0, 1 / len(batch)) for sample in batch], imitation_loss)
        rise, fall = max((update + 1) / max(1, updates // 10), 10 * spent), 1 - max(update / updates, spent)
        optimiser.step(config.warm_start_learning_rate * min(rise, fall))
        yield sums["loss"]
