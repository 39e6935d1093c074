"""Keeping a rollout server's weights, and its log-probabilities, in step with the learner's."""

import functools
import random
import shutil
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from rewardlab.model.loading import LoadedModel
from rewardlab.rollout.policies.model import ModelPolicy
from rewardlab.sampling.distribution import TokenSampler
from rewardlab.sampling.grammar import has_few_options
from rewardlab.sampling.sample import Request, Sample

if TYPE_CHECKING:
    from rewardlab.sampling.rollout_server import RolloutServer

TRIAL_PROMPTS = ("Say hello.", "What is 12 + 30?", "Name a colour and a city.", "Write one line about the sea.")
TRIAL_TOKENS = 12
# In nats a token. Rounding to 16 bits gives a few hundredths, and 4-bit weights beside 16-bit ones a few tenths.
MOST_GAP, MOST_GAP_IN_FOUR_BITS = 0.15, 0.6


class ServerLink:
    def __init__(self, server: "RolloutServer", loaded: LoadedModel, folder: Path) -> None:
        self.server, self._loaded, self._folder = server, loaded, folder
        self.is_stale = True

    def __call__(self) -> "RolloutServer":
        """Give the server, once it has the present weights."""
        if self.is_stale:
            self.server.publish(functools.partial(self._loaded.save_adapter, with_tokenizer=False), self._folder)
            self.is_stale = False
        return self.server

    def close(self) -> None:
        self.server.withdraw()
        shutil.rmtree(self._folder, ignore_errors=True)


def trial_samples(policy: ModelPolicy) -> list[Sample]:
    """Sample a few short replies in free text, which need no task."""
    sampler = policy.sampler(TokenSampler(policy.loaded.network, (), policy.temperature), constrained=False)
    for text in TRIAL_PROMPTS:
        prompt = policy.chat.prompt([{"role": "user", "content": text}], thinking=False)
        sampler.submit(Request(prompt.tokens, None, TRIAL_TOKENS, random.Random(text)))
    samples: list[Sample] = []
    while len(samples) < len(TRIAL_PROMPTS):
        samples += [sample for _, sample in sampler.step()]
    return samples


def take_learners_logprobs(samples: Sequence[Sample], logprobs: Sequence[Sequence[float]]) -> None:
    """Put in the learner's logprobs. The server's stay beside them, unless it sampled without the constraint."""
    for sample, own in zip(samples, logprobs, strict=True):
        for at, choice in enumerate(sample.choices):
            is_comparable = choice.allowed is None or has_few_options(choice.allowed)
            sample.choices[at] = replace(
                choice, logprob=own[at], server_logprob=choice.logprob if is_comparable else None
            )


def sampler_gap(samples: Iterable[Sample]) -> float | None:
    """Give the mean distance between the server's log-probability of a sampled token and the learner's."""
    choices = (choice for sample in samples for choice in sample.choices)
    gaps = [abs(each.logprob - each.server_logprob) for each in choices if each.server_logprob is not None]
    return statistics.fmean(gaps) if gaps else None
