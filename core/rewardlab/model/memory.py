"""Fitting a pass into the device's memory."""

import functools
import gc
import logging
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch
from torch.utils.checkpoint import checkpoint

from rewardlab.model.scorers import PATH_TOKENS_PER_TOKEN, Scorer, key_value_size

Outcome = TypeVar("Outcome")

HOST_MICRO_BATCH_TOKENS = 1024  # larger passes are no faster on a CPU
FEWEST_TOKENS, MOST_TOKENS = 256, 16_384


def tokens_that_fit(free_bytes: int, model: Any, adapted_layers: int) -> int:
    """A micro-batch whose activations take about half of `free_bytes`. The cache has another quarter."""
    config = model.config.get_text_config()
    inner = getattr(config, "intermediate_size", None) or 4 * config.hidden_size
    per_layer = 16 * config.hidden_size + 4 * inner + PATH_TOKENS_PER_TOKEN * key_value_size(config)
    logits = 4 * 4 * config.vocab_size  # four copies in float32, where every token is a free choice
    per_token = max(adapted_layers, 1) * per_layer * model.dtype.itemsize + logits
    return int(min(max(free_bytes // 2 // per_token, FEWEST_TOKENS), MOST_TOKENS))


class Memory:
    """After running out: halve the micro-batch, and at the smallest one recompute activations too."""

    def __init__(self, scorer: Scorer, adapted_layers: Iterable[torch.nn.Module]) -> None:
        self._scorer, self._keeping_activations = scorer, list(adapted_layers)

    def fit(self, work: Callable[[], Outcome]) -> Outcome:
        """`work` must be safe to begin again."""
        while True:
            try:
                return work()
            except torch.OutOfMemoryError:
                if not (remedy := self._economise()):
                    raise
            logging.getLogger(__name__).warning(f"Out of memory; going on with {remedy}.")
            gc.collect()  # here the failed pass's tensors are no longer held by its traceback
            torch.cuda.empty_cache()

    def _economise(self) -> str | None:
        if self._scorer.micro_batch_tokens > FEWEST_TOKENS:
            self._scorer.micro_batch_tokens //= 2
            return f"micro-batches of {self._scorer.micro_batch_tokens} tokens"
        layers, self._keeping_activations = self._keeping_activations, []
        for layer in layers:
            layer.forward = functools.partial(checkpoint, layer.forward, use_reentrant=False)
        return "gradient checkpointing" if layers else None
