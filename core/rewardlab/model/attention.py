"""Attention over a tree of tokens, in which sequences that begin alike share their beginning.

A pass computes each tree node once, as one flat row of tokens. Only attention needs to know the
tree: a token looks at the nodes on its own path.
"""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

TREE_ATTENTION = "rewardlab_tree"
ROWS_MULTIPLE = 32


@dataclass(frozen=True)
class Stretch:
    """The nodes of `path` from `start` on, which a pass has to compute."""

    path: Sequence[int]
    start: int

    def __len__(self) -> int:
        return len(self.path) - self.start


class KeyValueStore:
    """Keys and values by layer and node. Untouched rows cost no memory on a CPU."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._layers: dict[int, Tensor] = {}

    def put(self, layer: int, nodes: Tensor, key_values: Tensor) -> Tensor:
        if layer not in self._layers:
            self._layers[layer] = key_values.new_empty((self._capacity, *key_values.shape[1:]))
        return self._layers[layer].index_copy_(0, nodes, key_values)


class TreePass:
    """The index tensors of one forward pass. With no `store`, the pass holds every node that it looks at."""

    def __init__(self, stretches: Sequence[Stretch], store: KeyValueStore | None, device: torch.device) -> None:
        nodes = [node for stretch in stretches for node in stretch.path[stretch.start :]]
        self.row_of = {node: row for row, node in enumerate(nodes)}
        # Blocks of like length, so that one long stretch does not pad all the others.
        width = min(max(map(len, stretches)), max(16, int(1.25 * statistics.median(map(len, stretches)))))
        blocks = [
            Stretch(stretch.path[: start + width], start)
            for stretch in stretches
            for start in range(stretch.start, len(stretch.path), width)
        ]
        depth = max(len(block.path) for block in blocks)
        keys = np.empty((len(blocks), depth), np.int64)
        for index, block in enumerate(blocks):
            path = block.path if store else [self.row_of[node] for node in block.path]
            keys[index, : len(path)], keys[index, len(path) :] = path, path[0]
        lengths = np.array([len(block) for block in blocks])[:, None]
        offsets = np.minimum(np.arange(width), lengths - 1)  # padding repeats a block's last token
        positions = np.array([block.start for block in blocks])[:, None] + offsets
        real = np.flatnonzero(np.arange(width) < lengths)

        # A CPU compiles, and keeps, a kernel for each shape of matmul. Repeating the last token keeps them few.
        spare = -len(nodes) % ROWS_MULTIPLE if len(nodes) > ROWS_MULTIPLE else 0
        self.rows = nodes + nodes[-1:] * spare
        real = np.pad(real, (0, spare), mode="edge")

        def tensor(values: Any) -> Tensor:
            return torch.as_tensor(values, device=device)

        self.store = store
        self.nodes = tensor(nodes)  # [tokens]
        self.positions = tensor(positions.reshape(-1)[real])  # [rows]
        self.queries = tensor(np.cumsum(lengths)[:, None] - lengths + offsets)  # [blocks, width]
        self.keys = tensor(keys)  # [blocks, depth]
        self.distance = tensor(positions[:, None, :, None] - np.arange(depth))  # [blocks, 1, width, depth]
        self.real = tensor(real)  # [rows], into blocks × width


def _gather(rows: Tensor, index: Tensor) -> Tensor:
    # Unlike indexing with brackets, this has a fast and deterministic gradient on a CPU.
    return rows.index_select(0, index.flatten()).unflatten(0, index.shape)


def tree_attention(
    module: Any,
    query: Tensor,  # [1, heads, tokens, head size], as are key and value
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    tree_pass: TreePass,
    scaling: float | None = None,
    sliding_window: int | None = None,
    **unused: Any,
) -> tuple[Tensor, None]:
    if unused.get("softcap") is not None or unused.get("s_aux") is not None:
        raise NotImplementedError("soft-capped attention and attention sinks")
    key_values = torch.stack([key[0].transpose(0, 1), value[0].transpose(0, 1)], dim=1)
    if tree_pass.store:
        key_values = tree_pass.store.put(module.layer_idx, tree_pass.nodes, key_values[: len(tree_pass.nodes)])
    precision = query.dtype
    if query.requires_grad and query.is_cpu:  # there the kernel's backward pass is twice as slow in bfloat16
        query, key_values = query.float(), key_values.float()
    keys, values = _gather(key_values, tree_pass.keys).permute(2, 0, 3, 1, 4)  # [blocks, heads, depth, size]
    visible = tree_pass.distance >= 0
    if sliding_window:
        visible &= tree_pass.distance < sliding_window
    # Query heads that share their keys become more rows of one head: CUDA's fused kernel for masked
    # attention needs equal head counts, and a CPU gets larger matmuls.
    sharing = query.shape[1] // key.shape[1]
    queries = _gather(query[0].transpose(0, 1), tree_pass.queries).unflatten(2, (-1, sharing)).transpose(1, 2)
    attended = scaled_dot_product_attention(
        queries.flatten(2, 3), keys, values, visible.repeat_interleave(sharing, dim=2), scale=scaling
    )
    by_token = attended.unflatten(2, (-1, sharing)).transpose(1, 2).flatten(2, 3).flatten(0, 1)
    return by_token.index_select(0, tree_pass.real).to(precision)[None], None


AttentionInterface.register(TREE_ATTENTION, tree_attention)
