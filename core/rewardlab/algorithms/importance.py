"""From replies that were drawn with exploration to what the model does by itself."""

import math
from collections.abc import Sequence

from rewardlab.sampling.grammar import has_few_options
from rewardlab.sampling.sample import Choice, Sample


def _ratio(choice: Choice, exploration: float) -> float:
    if choice.allowed is None or not (exploration and has_few_options(choice.allowed)):
        return 1.0
    own = math.exp(choice.logprob)
    return own / ((1 - exploration) * own + exploration / len(choice.allowed))


def importance(samples: Sequence[Sample], exploration: float) -> float:
    """Give the probability of these replies under the model, over that with which they were drawn."""
    return math.prod(_ratio(choice, exploration) for sample in samples for choice in sample.choices)


def entropy(samples: Sequence[Sample], exploration: float) -> float | None:
    """Estimate the model's entropy at a choice, from the tokens that were drawn."""
    weighed = [(_ratio(choice, exploration), choice.logprob) for sample in samples for choice in sample.choices]
    total = sum(weight for weight, _ in weighed)
    return -sum(weight * logprob for weight, logprob in weighed) / total if total else None
