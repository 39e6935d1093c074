"""Fitting a pass into the device's memory."""

import contextlib
import gc
import logging
import math
import re
from collections.abc import Callable, Iterator
from typing import TypeVar

import torch

from rewardlab.model.engine import Engine
from rewardlab.model.hidden_states import HiddenStates
from rewardlab.model.tree_hidden_states import PATH_TOKENS_PER_TOKEN

Outcome = TypeVar("Outcome")

HOST_TOKENS = 1024  # larger passes are no faster on a CPU
FEWEST_TOKENS, MOST_TOKENS = 256, 16_384
GROW_BACK_AFTER = 20  # updates that had room. It doubles each time that memory runs out
# Only CUDA's allocator has an exception of its own for it; its driver and cuBLAS have none.
_OUT_OF_MEMORY = re.compile("out of memory|_ALLOC_FAILED|Invalid buffer size|can't allocate memory|not enough memory")


def tokens_that_fit(cache_bytes: int, engine: Engine, adapted_layers: int) -> int:
    """A micro-batch whose activations take about twice the room of a cache on CUDA, and half of it elsewhere."""
    network = engine.hidden_states.network
    room, most = (2 * cache_bytes, MOST_TOKENS) if network.device.type == "cuda" else (cache_bytes // 2, HOST_TOKENS)
    inner = getattr(network.config, "intermediate_size", None) or 4 * network.config.hidden_size
    per_layer = (16 * network.config.hidden_size + 4 * inner) * network.dtype.itemsize
    logits = 0
    if engine.footprint:
        per_layer += PATH_TOKENS_PER_TOKEN * engine.footprint.token_bytes // len(network.layers)
    else:
        logits = 4 * 4 * network.vocabulary  # the model's own pass keeps them all
    return int(min(max(room // (max(adapted_layers, 1) * per_layer + logits), FEWEST_TOKENS), most))


def retrying(work: Callable[[], Outcome], economise: Callable[[], str | None]) -> Outcome:
    """Do `work`, which must be safe to begin again, for as long as `economise` finds a remedy and names it."""
    while True:
        try:
            return work()
        except RuntimeError as error:
            ran_out = isinstance(error, torch.OutOfMemoryError) or _OUT_OF_MEMORY.search(str(error))
            if not (ran_out and (remedy := economise())):
                raise
        logging.getLogger(__name__).warning(f"Out of memory; going on with {remedy}.")
        gc.collect()  # here the failed pass's tensors are no longer held by its traceback
        if torch.accelerator.is_available():
            torch.accelerator.empty_cache()


class Memory:
    """After running out, a pass is halved, or recomputes its activations if it cannot be split. Later it grows back."""

    def __init__(self, hidden_states: HiddenStates, adapted_layers: range, *, is_sharded: bool = False) -> None:
        self._hidden_states, self._adapted_layers, self._is_sharded = hidden_states, adapted_layers, is_sharded
        self._usual_tokens = hidden_states.micro_batch_tokens
        # A pass of more tokens than this is recomputed. Only on CUDA does the micro-batch follow the memory.
        self._recomputed_over = self._usual_tokens if hidden_states.network.device.type == "cuda" else math.inf
        if is_sharded:
            self._recomputed_over = 0
        self._failed_tokens = 0  # of the pass with a gradient that is under way, or has just failed
        self._updates_with_room = 0
        self._patience = GROW_BACK_AFTER / 2

    def fit(self, work: Callable[[], Outcome]) -> Outcome:
        """Do `work`, and retry if memory runs out. A sharded model's processes move together, so none retries alone."""
        return work() if self._is_sharded else retrying(work, self.economise)

    def fit_update(self, work: Callable[[], Outcome]) -> Outcome:
        outcome = self.fit(work)
        self._updates_with_room += 1
        if self._updates_with_room >= self._patience and self._hidden_states.micro_batch_tokens < self._usual_tokens:
            self._hidden_states.micro_batch_tokens = min(2 * self._hidden_states.micro_batch_tokens, self._usual_tokens)
            self._recomputed_over = self._hidden_states.micro_batch_tokens
            self._updates_with_room = 0
        return outcome

    @contextlib.contextmanager
    def pass_of(self, tokens: int) -> Iterator[None]:
        """Wrap a forward and its backward pass, with gradient checkpointing if it has too many tokens."""
        network = self._hidden_states.network
        self._failed_tokens = tokens
        network.recomputed = self._adapted_layers if tokens > self._recomputed_over else range(0)
        try:
            yield
        finally:
            network.recomputed = range(0)
        self._failed_tokens = 0

    def economise(self) -> str | None:
        limit, failed = self._hidden_states.micro_batch_tokens, self._failed_tokens
        self._failed_tokens = self._updates_with_room = 0
        if limit < failed <= self._recomputed_over:
            self._recomputed_over = limit
            return f"gradient checkpointing for sequences of over {limit} tokens"
        if failed <= limit and limit > FEWEST_TOKENS:
            self._hidden_states.micro_batch_tokens //= 2
            self._recomputed_over = min(self._recomputed_over, limit // 2)
            self._patience *= 2
            return f"micro-batches of {limit // 2} tokens"
        if 0 < failed <= self._recomputed_over:
            self._recomputed_over = 0
            return "gradient checkpointing"
        return None
