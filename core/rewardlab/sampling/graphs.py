"""Replaying a decoding round as one CUDA graph, in place of a thousand small launches."""

import logging
import warnings
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

from rewardlab.errors import describe


class Graphs:
    """A graph holds the addresses of its tensors, so `clear` must follow any that moves."""

    def __init__(self) -> None:
        self._captured: dict[Hashable, tuple[torch.cuda.CUDAGraph, Tensor]] = {}
        self._pool: Any = None  # rounds never overlap, so their graphs share their memory
        self._possible = True

    def clear(self) -> None:
        self._captured, self._pool = {}, None

    def run(self, shape: Hashable, work: Callable[[], Tensor]) -> Tensor:
        """The first round of a shape runs as usual, which warms its kernels up. Capturing then runs nothing."""
        if shape in self._captured:
            graph, output = self._captured[shape]
            graph.replay()
            return output
        if not self._possible:
            return work()
        result, waited = _watched(work)
        self._possible = not waited  # as with experts that are picked on the host
        if self._possible:
            self._capture(shape, work)
        return result

    def _capture(self, shape: Hashable, work: Callable[[], Tensor]) -> None:
        graph = torch.cuda.CUDAGraph()
        try:
            # Other threads, such as NCCL's watchdog, may go on using the device.
            with torch.cuda.graph(graph, pool=self._pool, capture_error_mode="thread_local"):
                output = work()
        except RuntimeError as error:
            self._possible = False
            logging.getLogger(__name__).warning(f"Decoding without CUDA graphs ({describe(error)}).")
        else:
            self._captured[shape], self._pool = (graph, output), graph.pool()


def _watched(work: Callable[[], Tensor]) -> tuple[Tensor, bool]:
    """The result, and whether the host waited for the device on the way, which no graph can hold."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            result = work()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return result, any("called a synchronizing" in str(warning.message) for warning in caught)
