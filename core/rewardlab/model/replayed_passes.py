"""Passes over the tree in a few fixed shapes, so that a GPU replays each as one graph."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from rewardlab.model.attention import Masked, Rule
from rewardlab.model.graphs import Graphs
from rewardlab.model.tree_view import NodeStore, Stretch, gather

SHAPES = ((16, 1), (128, 1), (16, 16), (64, 16), (64, 64))  # stretches, and the tokens in each
LEAST_DEPTH = 1024
PASS_COST = 256  # reading the weights takes about as long as multiplying them by this many tokens


class FixedView:
    """One pass. Its tensors are parts of `table`, which is filled anew before each replay."""

    def __init__(self, table: Tensor, width: int, store: NodeStore) -> None:
        tokens, nodes, places, shifts, self._keys = table.split(
            [width, width, width, 1, table.shape[1] - 3 * width - 1], 1
        )
        self.tokens = tokens.reshape(1, -1)
        self.nodes = self.rows = nodes.flatten()
        self.positions = (places + shifts).reshape(1, -1)
        self._attend, self._store = Masked(places), store

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, rule: Rule) -> Tensor:
        keys = self._store.put((layer, "key"), self.nodes, key[0].transpose(0, 1))
        values = self._store.put((layer, "value"), self.nodes, value[0].transpose(0, 1))
        queries = query[0].unflatten(1, (len(self._keys), -1)).transpose(0, 1)
        attended = self._attend(queries, gather(keys, self._keys), gather(values, self._keys), rule)
        return attended.transpose(1, 2).flatten(0, 1)[None]


class ReplayedPasses:
    """`forward` passes a view through some layers, and stores the result."""

    def __init__(
        self, graphs: Graphs, store: NodeStore, device: torch.device, forward: Callable[[FixedView, range], None]
    ) -> None:
        self._graphs, self._store, self._device, self._forward = graphs, store, device, forward
        self._depth = 0
        self._tables: dict[tuple[int, int], Tensor] = {}
        self._captured: set[range] = set()
        graphs.clear()

    def run(self, stretches: Sequence[Stretch], layers: range, token_of: Callable[[int], int]) -> None:
        """A stretch may look at the nodes of those before it."""
        self._prepare(max(len(each.path) for each in stretches), layers)
        shape = count, width = min(SHAPES, key=functools.partial(_cost, stretches))
        pieces = (
            Stretch(each.path[: start + width], start, each.shift)
            for each in stretches
            for start in range(each.start, len(each.path), width)
        )
        while some := list(itertools.islice(pieces, count)):
            self._pass(shape, some, layers, token_of)

    def _prepare(self, depth: int, layers: range) -> None:
        """Capture every shape at once, so that no later step has to."""
        if depth > self._depth:
            self._depth = max(LEAST_DEPTH, 1 << (depth - 1).bit_length())
            self._graphs.clear()
            self._captured.clear()
            self._tables = {
                (count, width): torch.zeros((count, 3 * width + 1 + self._depth), dtype=torch.long, device=self._device)
                for count, width in SHAPES
            }
        if layers not in self._captured:
            for shape in SHAPES:
                self._pass(shape, [], layers, int)
            self._captured.add(layers)

    def _pass(
        self, shape: tuple[int, int], pieces: Sequence[Stretch], layers: range, token_of: Callable[[int], int]
    ) -> None:
        table, width = self._tables[shape], shape[1]
        filled = np.zeros(table.shape, np.int64)
        tokens, nodes, places, shifts, keys = np.split(filled, [width, 2 * width, 3 * width, 3 * width + 1], axis=1)
        nodes[:] = keys[:] = self._store.spare_node
        for row, piece in enumerate(pieces):
            new = piece.path[piece.start :]
            tokens[row, : len(new)] = list(map(token_of, new))
            nodes[row, : len(new)] = new
            places[row, : len(new)] = range(piece.start, len(piece.path))
            shifts[row] = piece.shift
            keys[row] = piece.path[0]  # masked, but it must be finite
            keys[row, : len(piece.path)] = piece.path
        table.copy_(torch.from_numpy(filled))
        self._graphs.run((shape, layers), lambda: self._forward(FixedView(table, width, self._store), layers))


def _cost(stretches: Sequence[Stretch], shape: tuple[int, int]) -> int:
    count, width = shape
    passes = math.ceil(sum(math.ceil(len(each) / width) for each in stretches) / count)
    return passes * (PASS_COST + count * width)
