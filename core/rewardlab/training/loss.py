"""The GRPO objective for each sampled token."""

import torch
from torch import Tensor

# The upper bound is wider, so that an unlikely good action can still rise (DAPO, arXiv:2503.14476).
CLIP_LOW, CLIP_HIGH = 0.8, 1.28


def clipped_loss(log_probability: Tensor, when_sampled: Tensor, advantage: Tensor) -> Tensor:
    ratio = (log_probability - when_sampled).exp()
    return -torch.minimum(ratio * advantage, ratio.clamp(CLIP_LOW, CLIP_HIGH) * advantage)


def kl_estimate(log_probability: Tensor, when_sampled: Tensor) -> Tensor:
    """An unbiased, non-negative estimate of KL(sampling policy ‖ present policy)."""
    log_ratio = log_probability - when_sampled
    return log_ratio.expm1() - log_ratio
