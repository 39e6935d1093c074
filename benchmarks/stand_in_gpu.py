"""A CPU that takes the code paths of CUDA, so that the host's work can be counted and the graphs tested without one."""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from rewardlab.model.hardware import Hardware


class Operations(TorchDispatchMode):
    """Notes each of torch's operations but for views, which launch nothing."""

    def __init__(self, *, keeps: bool = False) -> None:
        super().__init__()
        self.count, self._keeps = 0, keeps
        self.kept: list[tuple[Any, Any, Any, Any]] = []

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operation(*args, **kwargs or {})
        if not operation.is_view:
            self.count += 1
            if self._keeps:
                self.kept.append((operation, args, kwargs or {}, result))
        return result


class RecordedGraphs:
    """Like a CUDA graph, a replay runs no Python of the pass: only its operations, on the same tensors."""

    def __init__(self, counts: Counter[str]) -> None:
        self._counts = counts
        self._captured: dict[Hashable, tuple[Operations, Any, Callable[[], Any]]] = {}

    def clear(self) -> None:
        self._captured = {}

    def run(self, shape: Hashable, work: Callable[[], Any]) -> Any:
        with _disable_current_modes():
            if shape in self._captured:
                self._counts["replays"] += 1
                for operation, args, kwargs, result in self._captured[shape][0].kept:
                    again = operation(*args, **kwargs)
                    for old, new in zip(tree_leaves(result), tree_leaves(again), strict=True):
                        if not isinstance(old, torch.Tensor):
                            raise RuntimeError(f"{operation} waits for the device, which no graph can hold")
                        old.copy_(new)
            else:
                self._counts["captures"] += 1
                with Operations(keeps=True) as recorded:
                    output = work()
                self._captured[shape] = recorded, output, work
        return self._captured[shape][1]


@dataclass(frozen=True)
class StandInGpu(Hardware):
    device: str = "cpu"
    dtype: torch.dtype = torch.float32
    name: str = "a stand-in for a GPU"
    free_bytes: int = 2**30
    counts: Counter[str] = field(default_factory=Counter)

    @property
    def _real(self) -> Hardware:
        return Hardware("cuda", self.dtype, self.name)

    @property
    def most_rows(self) -> int:
        return self._real.most_rows

    def cache_bytes(self) -> int:
        return self.free_bytes // 4

    def slot_bytes(self, cache_bytes: int) -> int:
        return self._real.slot_bytes(cache_bytes)

    def new_graphs(self) -> Any:
        return RecordedGraphs(self.counts)
