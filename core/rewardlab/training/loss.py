"""What each sampled token adds to the loss."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

CLIP_LOW = 0.8
# Among more tokens than this, as in free text, an entropy bonus soon turns the model's words to noise.
MAX_OPTIONS_FOR_BONUS = 2000


@dataclass(frozen=True)
class Choices:
    """The tokens of one pass that the grammar left open. Each tensor is [choices]."""

    log_probability: Tensor  # under today's weights
    entropy: Tensor
    when_sampled: Tensor  # the log-probability at that time
    advantage: Tensor
    options: Tensor  # how many tokens were allowed

    @property
    def kl(self) -> Tensor:
        """An unbiased, non-negative estimate of KL(sampling policy ‖ present policy)."""
        log_ratio = self.log_probability - self.when_sampled
        return log_ratio.expm1() - log_ratio


Objective = Callable[[Choices], Tensor]  # it may be sent to other processes, so never a closure


def imitation_loss(choices: Choices) -> Tensor:
    return -choices.log_probability


@dataclass(frozen=True)
class ClippedLoss:
    clip_high: float
    entropy_bonus: float

    def __call__(self, choices: Choices) -> Tensor:
        ratio = (choices.log_probability - choices.when_sampled).exp()
        gain = torch.minimum(ratio * choices.advantage, ratio.clamp(CLIP_LOW, self.clip_high) * choices.advantage)
        return -gain - self.entropy_bonus * choices.entropy * (choices.options <= MAX_OPTIONS_FOR_BONUS)
