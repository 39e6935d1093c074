"""Supervised fine-tuning: as a run's algorithm, as a warm start or a rival, and to teach a model its format."""

import itertools
import math
import random
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from torch import Tensor

from rewardlab.algorithms.algorithm import Advantages, StepState, Update
from rewardlab.algorithms.demonstrations import expert_demonstrations
from rewardlab.config import RunConfig
from rewardlab.errors import RewardLabError
from rewardlab.learner.batch import TokenScores, WeightedSample
from rewardlab.learner.learner import Group, Learner
from rewardlab.sampling.sample import Choice, Sample

TURNS_PER_UPDATE = 32
UNCONSTRAINED_TURNS = 6  # of an update's turns, which teach the format as well
NEIGHBOURS_WITH_HISTORY = 4  # turns that stay together in the shuffle, so that their history is computed once
FORMAT_BATCH_TURNS = 4


def sft_loss(tokens: TokenScores) -> dict[str, Tensor]:
    return {"loss": -tokens.logprobs}


class SFT:
    """Imitates the answer, or the expert, on each task of a step. The model's own tries are only for the log."""

    compares_tries = False

    def __init__(self, config: RunConfig, learner: Learner) -> None:
        self._config = config
        self._learner = learner

    def groups_wanted(self, groups: Sequence[Group], rounds_done: int) -> int:
        return 0

    def exploration(self, step: StepState) -> float:
        return 0.0

    def updates(self, groups: Sequence[Group], step: StepState) -> tuple[Advantages, list[Update]]:
        config, learner = self._config, self._learner
        samples = expert_demonstrations(learner.make_env, [group[0].episode.seed for group in groups], learner.policy)
        count = min(config.updates_per_step, len(samples))
        updates = [
            Update(_batch(samples[at::count], learner, config), sft_loss, step.learning_rate(config, at + 1))
            for at in range(count)
        ]
        if not updates and step.number == 1:
            raise RewardLabError("No answer can be imitated: each is longer than max_tokens, or breaks the constraint.")
        return [[None] * len(group) for group in groups], updates


def _batch(samples: Sequence[Sample], learner: Learner, config: RunConfig) -> list[WeightedSample]:
    batch = list(samples)
    stride = math.ceil(len(batch) / UNCONSTRAINED_TURNS) if config.constraint == "auto" else 1
    batch[::stride] = [unconstrained(sample, learner.policy.chat.stop_tokens) for sample in batch[::stride]]
    return [WeightedSample(sample, 1.0, 1 / len(batch)) for sample in batch]


def fine_tune(
    samples: Sequence[Sample], learner: Learner, config: RunConfig, seconds: float = math.inf
) -> Iterator[float]:
    """Maximise the likelihood of the samples' choices, yielding each update's loss. It works for `seconds` at most."""
    rng = random.Random(f"{config.seed}/warm start")
    updates = config.warm_start_updates
    together = NEIGHBOURS_WITH_HISTORY if learner.spec.needs_history else 1
    runs = [samples[start : start + together] for start in range(0, len(samples), together)]
    queue: list[Sample] = []
    spent_s = 0.0
    for update in range(updates):
        if (time_spent := spent_s / seconds) >= 1:
            break
        began = time.monotonic()
        if len(queue) < TURNS_PER_UPDATE:
            queue += itertools.chain(*rng.sample(runs, len(runs)))
        batch, queue = queue[:TURNS_PER_UPDATE], queue[TURNS_PER_UPDATE:]
        sums = learner.forward_backward(_batch(batch, learner, config), sft_loss)
        warmup = max((update + 1) / max(1, updates // 10), 10 * time_spent)
        decay = 1 - max(update / updates, time_spent)
        learner.step(config.warm_start_learning_rate * min(warmup, decay))
        spent_s += time.monotonic() - began
        yield sums["loss"]


def unconstrained(sample: Sample, stop_tokens: Sequence[int]) -> Sample:
    """Give the same reply with every token of its answer a choice among all, and with the end of the turn."""
    if not sample.is_constrained:
        return sample
    ending = [] if sample.tokens[-1] in stop_tokens or sample.stop == "length" else stop_tokens[:1]
    tokens = [*sample.tokens, *ending]
    choices = [Choice(index, None) for index in range(sample.answer_start, len(tokens))]
    return replace(sample, tokens=tokens, choices=choices)


def format_batch(
    samples: Sequence[Sample], stop_tokens: Sequence[int], rng: random.Random, weight: float = 1.0
) -> list[WeightedSample]:
    """Weighted, their log-probabilities add up to that of keeping to the constraint without being made to.

    That chance is a reply's probability without the constraint, over its probability with it. Raising it favours the
    likelier of the allowed tokens, for as long as the model puts any weight outside them.
    """
    distinct = list({tuple(sample.tokens): sample for sample in samples if sample.is_constrained}.values())
    chosen = rng.sample(distinct, min(len(distinct), FORMAT_BATCH_TURNS))
    batch = []
    for sample in chosen:
        answer = replace(sample, choices=[each for each in sample.choices if each.index >= sample.answer_start])
        batch.append(WeightedSample(unconstrained(sample, stop_tokens), 0, weight / len(chosen), teaches_format=True))
        batch.append(WeightedSample(answer, 0, -weight / len(chosen), teaches_format=True))
    return batch
