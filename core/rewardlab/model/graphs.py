"""Replaying a pass as one CUDA graph, in place of thousands of small launches."""

import logging
import warnings
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import torch

from rewardlab.errors import describe

Output = TypeVar("Output")


class Graphs:
    """A graph holds the addresses of its tensors, so `clear` must follow any that moves."""

    def __init__(self) -> None:
        # By shape: the graph, its output, and the work, which keeps alive the tensors that the graph reads.
        self._captured: dict[Hashable, tuple[torch.cuda.CUDAGraph, Any, Callable[[], Any]]] = {}
        self._pool: Any = None  # passes never overlap, so their graphs share their memory
        self._stream = torch.cuda.Stream()  # cuBLAS keeps a workspace for each, which another's graphs could free
        self._possible = True

    def clear(self) -> None:
        self._captured, self._pool = {}, None

    def run(self, shape: Hashable, work: Callable[[], Output]) -> Output:
        """The first pass of a shape runs as usual, which warms its kernels up. Capturing then runs nothing."""
        if shape in self._captured:
            graph, output, _ = self._captured[shape]
            graph.replay()
            return output
        if not self._possible:
            return work()
        result, waited = _watched(work)
        self._possible = not waited  # as with experts that are picked on the host
        if self._possible:
            self._capture(shape, work)
        return result

    def _capture(self, shape: Hashable, work: Callable[[], Any]) -> None:
        graph, usual_stream = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
        try:
            # Other threads, such as NCCL's watchdog, may go on using the device.
            with torch.cuda.graph(graph, pool=self._pool, stream=self._stream, capture_error_mode="thread_local"):
                output = work()
        except RuntimeError as error:
            torch.cuda.set_stream(usual_stream)  # torch leaves the thread on the capture's stream
            self._possible = False
            logging.getLogger(__name__).warning(f"Decoding without CUDA graphs ({describe(error)}).")
        else:
            self._captured[shape], self._pool = (graph, output, work), graph.pool()


def _watched(work: Callable[[], Output]) -> tuple[Output, bool]:
    """Give the result, and whether the host waited for the device on the way, which no graph can hold."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            result = work()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return result, any("called a synchronizing" in str(warning.message) for warning in caught)
