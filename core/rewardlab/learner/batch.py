"""What an algorithm hands the learner: weighted samples, and a loss on their tokens."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor

from rewardlab.sampling.sample import Sample


@dataclass(frozen=True)
class WeightedSample:
    """One turn, with its advantage."""

    sample: Sample
    advantage: float
    weight: float  # of each of its sampled tokens, in the loss of the whole batch
    episode: int = 0  # its place in the step
    ref_logprobs: Sequence[float] | None = None  # None without a KL penalty
    teaches_format: bool = False  # it is in the loss by its likelihood, and has no advantage


@dataclass(frozen=True)
class TokenScores:
    """The sampled tokens of one pass, without those that a constraint forced. Each tensor is [tokens]."""

    logprobs: Tensor  # under the present weights
    entropy: Tensor
    barrier: Tensor  # the KL from a uniform choice to the model's, among few options; elsewhere 0
    old_logprobs: Tensor  # when they were sampled
    ref_logprobs: Tensor  # under the reference model; without one, as `old_logprobs`
    advantages: Tensor
    few_options: Tensor  # 1 where so few tokens were allowed that entropy has a gradient
    teaches_format: Tensor


# Gives each token's "loss", and any other measures; those named "…loss" are weighted.
# It may be sent to other processes, so never a closure.
LossFunction = Callable[[TokenScores], dict[str, Tensor]]
