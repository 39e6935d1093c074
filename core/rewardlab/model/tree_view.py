"""Attention over a tree of tokens, in which sequences that begin alike share their beginning.

A pass computes each tree node once, as one flat row of tokens. A token looks at the nodes on its own path.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rewardlab.model.attention import Masked, Part, Rule, attend_causally

ROWS_MULTIPLE = 32
KEY_COST = 8  # copying a key costs about as much as this many queries that look at it
HOST_CALL_COST, GPU_CALL_COST = 30_000, 3_000_000  # of a call to attention, in pairs of a query and a key


@dataclass(frozen=True)
class Stretch:
    """The nodes of `path` from `start` on, which a pass has to compute."""

    path: Sequence[int]
    start: int
    shift: int = 0  # of its positions

    def __len__(self) -> int:
        return len(self.path) - self.start

    @property
    def mostly_new(self) -> bool:
        """Then attention over the whole path wastes little, and needs no mask."""
        return len(self) > max(2 * self.start, ROWS_MULTIPLE)


class NodeStore:
    """[nodes, heads, size] for each part. Untouched rows cost no memory on a CPU."""

    def __init__(self, capacity: int) -> None:
        self.spare_node = capacity  # which padding writes to
        self.parts: dict[Part, Tensor] = {}

    def put(self, part: Part, nodes: Tensor, rows: Tensor) -> Tensor:
        if part not in self.parts:
            self.parts[part] = rows.new_empty((self.spare_node + 1, *rows.shape[1:]))
        return self.parts[part].index_copy_(0, nodes, rows[: len(nodes)])


def _alike(stretches: Sequence[Stretch], call_cost: int) -> Iterator[list[int]]:
    """The stretches' numbers, in batches that are cheaper to pad than to split."""

    def shape(index: int) -> tuple[bool, int, int]:
        return stretches[index].mostly_new, len(stretches[index]).bit_length() // 2, len(stretches[index].path)

    batch: list[int] = []
    width = depth = needed = 0
    for index in sorted(range(len(stretches)), key=shape):
        own_width, own_depth = len(stretches[index]) + KEY_COST, len(stretches[index].path)
        width, depth, needed = max(width, own_width), max(depth, own_depth), needed + own_width * own_depth
        wasteful = (len(batch) + 1) * width * depth > 1.25 * needed + call_cost
        if batch and (wasteful or shape(index)[0] != shape(batch[0])[0]):
            yield batch
            batch, width, depth, needed = [], own_width, own_depth, own_width * own_depth
        batch.append(index)
    yield batch


def take_rows(table: Tensor, index: Tensor) -> Tensor:
    """A row that is taken many times, as a shared prefix's are, sums their gradients in float32."""
    # Unlike indexing with brackets, index_select has a fast and deterministic gradient on a CPU.
    if table.requires_grad:
        return table.float().index_select(0, index).to(table.dtype)
    return table.index_select(0, index)


def gather(rows: Tensor, index: Tensor) -> Tensor:
    """From [rows, heads, size] to [batch, heads, tokens, size]."""
    return take_rows(rows, index.flatten()).unflatten(0, index.shape).transpose(1, 2)


class _Batch:
    """Stretches that share one call to attention. `keys` has, for each, where its path's keys are found."""

    def __init__(
        self, stretches: Sequence[Stretch], first_rows: Sequence[int], keys: Sequence[Sequence[int]], on: torch.device
    ) -> None:
        causal, depth = stretches[0].mostly_new, max(map(len, keys))
        padded = np.empty((len(keys), depth), np.int64)
        for index, path in enumerate(keys):
            padded[index, : len(path)], padded[index, len(path) :] = path, path[0]
        starts, lengths = np.array([(each.start, len(each)) for each in stretches]).T[:, :, None]
        offsets = np.arange(depth) - starts if causal else np.arange(lengths.max())[None]  # into each stretch
        nearest = offsets.clip(0, lengths - 1)  # padding repeats a token of the stretch
        self.real = (offsets == nearest).ravel()  # [stretches × width]
        self.queries = torch.as_tensor(np.array(first_rows)[:, None] + nearest, device=on)  # [stretches, width]
        self.keys = torch.as_tensor(padded, device=on)  # [stretches, depth]
        self.attend = attend_causally if causal else Masked(torch.as_tensor(starts + nearest, device=on))


class TreeView:
    """One forward pass. With no `store`, the pass holds every node that it looks at."""

    def __init__(
        self,
        stretches: Sequence[Stretch],
        store: NodeStore | None,
        device: torch.device,
        token_of: Callable[[int], int],
    ) -> None:
        batches = list(_alike(stretches, HOST_CALL_COST if device.type == "cpu" else GPU_CALL_COST))
        in_order = [stretches[index] for batch in batches for index in batch]
        nodes = [node for stretch in in_order for node in stretch.path[stretch.start :]]
        self.row_of = row_of = {node: row for row, node in enumerate(nodes)}
        self._store = store
        self._batches = [
            _Batch(
                members := [stretches[index] for index in batch],
                [row_of[each.path[each.start]] for each in members],
                [each.path if store else [row_of[node] for node in each.path] for each in members],
                device,
            )
            for batch in batches
        ]
        positions = np.concatenate([np.arange(each.start, len(each.path)) + each.shift for each in in_order])
        real = np.flatnonzero(np.concatenate([batch.real for batch in self._batches]))

        # A CPU compiles, and keeps, a kernel for each shape of matmul. Repeating the last token keeps them few.
        spare = -len(nodes) % ROWS_MULTIPLE if len(nodes) > ROWS_MULTIPLE else 0
        rows = nodes + nodes[-1:] * spare
        self.rows = torch.as_tensor(rows, device=device)
        self.nodes = self.rows[: len(nodes)]
        self.tokens = torch.as_tensor([list(map(token_of, rows))], device=device)
        self.positions = torch.as_tensor(np.pad(positions, (0, spare), mode="edge"), device=device)[None]
        self._real = torch.as_tensor(np.pad(real, (0, spare), mode="edge"), device=device)

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, rule: Rule) -> Tensor:
        precision = query.dtype
        query, key, value = (each[0].transpose(0, 1) for each in (query, key, value))
        if self._store:
            key = self._store.put((layer, "key"), self.nodes, key)
            value = self._store.put((layer, "value"), self.nodes, value)
        if query.requires_grad and query.is_cpu:  # there the kernel's backward pass is twice as slow in 16 bits
            query, key, value = query.float(), key.float(), value.float()
        parts = [
            batch.attend(gather(query, batch.queries), gather(key, batch.keys), gather(value, batch.keys), rule)
            .to(precision)
            .transpose(1, 2)
            .flatten(0, 1)
            for batch in self._batches
        ]
        return (torch.cat(parts) if len(parts) > 1 else parts[0]).index_select(0, self._real)[None]
