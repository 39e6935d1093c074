"""Supervised fine-tuning: the warm start, and the batch that teaches a model its format."""

import itertools
import math
import random
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from torch import Tensor

from rewardlab.config import RunConfig
from rewardlab.learner.batch import TokenScores, WeightedSample
from rewardlab.learner.learner import Learner
from rewardlab.sampling.sample import Choice, Sample

TURNS_PER_UPDATE = 32
UNCONSTRAINED_TURNS = 6  # of an update's turns, which teach the format as well
NEIGHBOURS_WITH_HISTORY = 4  # turns that stay together in the shuffle, so that their history is computed once
FORMAT_BATCH_TURNS = 4


def sft_loss(tokens: TokenScores) -> dict[str, Tensor]:
    return {"loss": -tokens.logprobs}


def fine_tune(
    samples: Sequence[Sample], learner: Learner, config: RunConfig, seconds: float = math.inf
) -> Iterator[float]:
    """Maximise the likelihood of the samples' choices, yielding each update's loss. It ends within `seconds`."""
    rng = random.Random(f"{config.seed}/warm start")
    updates = config.warm_start_updates
    together = NEIGHBOURS_WITH_HISTORY if learner.spec.needs_history else 1
    runs = [samples[start : start + together] for start in range(0, len(samples), together)]
    queue: list[Sample] = []
    began = time.monotonic()
    for update in range(updates):
        time_spent = (time.monotonic() - began) / seconds if update else 0
        if time_spent >= 1:
            break
        if len(queue) < TURNS_PER_UPDATE:
            queue += itertools.chain(*rng.sample(runs, len(runs)))
        batch, queue = queue[:TURNS_PER_UPDATE], queue[TURNS_PER_UPDATE:]
        stride = math.ceil(len(batch) / UNCONSTRAINED_TURNS) if config.constraint == "auto" else 1
        batch[::stride] = [unconstrained(sample, learner.policy.chat.stop_tokens) for sample in batch[::stride]]
        sums = learner.forward_backward([WeightedSample(sample, 1.0, 1 / len(batch)) for sample in batch], sft_loss)
        warmup = max((update + 1) / max(1, updates // 10), 10 * time_spent)
        decay = 1 - max(update / updates, time_spent)
        learner.step(config.warm_start_learning_rate * min(warmup, decay))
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
