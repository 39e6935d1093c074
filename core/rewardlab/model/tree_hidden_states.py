"""Scoring that computes each distinct prefix once."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from rewardlab.model.attention import Part
from rewardlab.model.graphs import Graphs
from rewardlab.model.hidden_states import HiddenStates, Prefill, Query, runs, split_at_switch
from rewardlab.model.network import LayerCall, Network
from rewardlab.model.prefix_tree import Path, PrefixTree
from rewardlab.model.replayed_passes import FixedView, ReplayedPasses
from rewardlab.model.tree_view import NodeStore, Stretch, TreeView, take_rows

# A pass copies the keys on each of its paths. This bounds their total, per token of the micro-batch.
PATH_TOKENS_PER_TOKEN = 16
KEPT_SHARE = 0.15  # of the cache, which may carry over from one batch of episodes to the next


class TreeHiddenStates(HiddenStates):
    """Tokens are nodes of one tree, of at most `capacity`.

    What the `boundary` frozen layers make of a node is kept across turns, episodes and updates. What
    the adapted layers above make of it is kept until the weights change.
    """

    def __init__(
        self, network: Network, micro_batch_tokens: int, boundary: int, capacity: int, graphs: Graphs | None = None
    ) -> None:
        super().__init__(network, micro_batch_tokens)
        self.boundary, self._graphs = boundary, graphs
        self._lower, self._upper = range(boundary), range(boundary, len(network.layers))
        self._allocate(capacity)

    def _allocate(self, capacity: int) -> None:
        self._tree, self._store = PrefixTree(capacity), NodeStore(capacity)
        self._replayed = self._graphs and ReplayedPasses(self._graphs, self._store, self.network.device, self._keep)

    def forget(self) -> None:
        self._tree = PrefixTree(self._tree.capacity)

    def make_room(self) -> None:
        self._tree.shrink(int(KEPT_SHARE * self._tree.capacity))

    def weights_changed(self) -> None:
        self._tree.upper_done.clear()
        if not self.boundary:
            self.forget()

    def micro_batches(self, queries: Sequence[Query]) -> Iterator[slice]:
        """Group queries into passes. Turns of one history are never split: the last alone would need as much."""
        start, total, one_history = 0, 0.0, True
        for index, query in enumerate(queries):
            previous = queries[index - 1].tokens if index else ()
            shared = _common_length(previous, query.tokens)
            continues = shared == len(previous)
            cost = max(len(query.tokens) - shared, 0 if continues else len(query.tokens) / PATH_TOKENS_PER_TOKEN)
            one_history &= continues
            if not one_history and total + cost > self.micro_batch_tokens:
                yield slice(start, index)
                start, total, cost, one_history = index, 0.0, len(query.tokens), True
            total += cost
        if queries:
            yield slice(start, len(queries))

    def tokens_in(self, queries: Sequence[Query]) -> int:
        return sum(_new_tokens([query.tokens for query in queries]))

    def fitting(self, sequences: Sequence[Sequence[int]]) -> int:
        count = len(sequences)
        if sum(map(len, sequences)) > self._tree.capacity:
            while count > 1 and sum(_new_tokens(sorted(map(tuple, sequences[:count])))) > self._tree.capacity:
                count = count * 3 // 4
        return count

    def hidden(self, queries: Sequence[Query], *, decoding: bool = False) -> Tensor:
        queries = split_at_switch(queries, self.network.switch)
        found = []
        fill = self._replay if decoding and self._graphs else self._fill
        for part, paths in self._in_parts([query.tokens for query in queries], scanning=not decoding):
            wanted = [each.path[at] for each, query in zip(paths, queries[part], strict=True) for at in query.positions]
            paths = _leaves(paths)
            fill(paths, self._lower, self._tree.lower_done)
            if torch.is_grad_enabled():
                view = self._view(_unseen(paths, set()), None)
                found.append(self._rows(self._forward(view, self._upper), [view.row_of[node] for node in wanted]))
            else:
                fill(paths, self._upper, self._tree.upper_done)
                found.append(self._rows(self._store.parts[self._upper.stop, "input"], wanted)[:, 0])
        return torch.cat(found)

    def prefill(self, sequences: Sequence[Sequence[int]]) -> Iterator[Prefill]:
        for _, whole in self._in_parts(sequences, scanning=False):
            paths = [Stretch(each.path[:-1], 0, each.shift) for each in whole]
            self._fill(paths, self._lower, self._tree.lower_done)
            self._fill(paths, self._upper, self._tree.upper_done)
            for each in paths:
                nodes = torch.tensor(each.path, device=self.network.device)
                yield Prefill({part: rows.index_select(0, nodes) for part, rows in self._store.parts.items()})

    def remember(self, tokens: Sequence[int], parts: dict[Part, Tensor]) -> None:
        ((_, paths),) = self._in_parts([tokens], scanning=False)
        for stretch in _unseen(paths, self._tree.lower_done):
            new = stretch.path[stretch.start :]
            nodes = torch.tensor(new, device=self.network.device)
            for (layer, kind), rows in parts.items():
                if layer < self.boundary or kind == "input":
                    self._store.put((layer, kind), nodes, rows[stretch.start :])
            self._tree.lower_done.update(new)

    def _rows(self, table: Tensor, wanted: Sequence[int]) -> Tensor:
        return take_rows(table, torch.tensor(wanted, device=table.device))

    def _in_parts(self, sequences: Sequence[Sequence[int]], scanning: bool) -> Iterator[tuple[slice, list[Stretch]]]:
        """As many sequences at a time as the tree can hold, each as a stretch from its first node."""
        if (longest := max(map(len, sequences))) > self._tree.capacity:
            self._allocate(2 * longest)
        shifts = [self.network.shift(len(tokens)) for tokens in sequences]
        for part in runs([len(tokens) for tokens in sequences], self._tree.capacity):
            rooted = [(-1 - shift, tokens) for shift, tokens in zip(shifts[part], sequences[part], strict=True)]
            paths: list[Path] = self._tree.paths(rooted, scanning=scanning)
            yield part, [Stretch(path, 0, shift) for path, shift in zip(paths, shifts[part], strict=True)]

    @torch.no_grad()
    def _fill(self, paths: Sequence[Stretch], layers: range, done: set[int]) -> None:
        """Pass the nodes that are not `done` through `layers`, and store what comes out."""
        stretches = [
            Stretch(stretch.path[: start + self.micro_batch_tokens], start, stretch.shift)
            for stretch in (_unseen(paths, done) if layers else ())
            for start in range(stretch.start, len(stretch.path), self.micro_batch_tokens)
        ]
        costs = [max(len(stretch), len(stretch.path) / PATH_TOKENS_PER_TOKEN) for stretch in stretches]
        for part in runs(costs, self.micro_batch_tokens):
            view = self._view(stretches[part], self._store)
            self._keep(view, layers)
            done.update(view.row_of)

    @torch.no_grad()
    def _replay(self, paths: Sequence[Stretch], layers: range, done: set[int]) -> None:
        """Do as `_fill` does, with graphs."""
        if self._replayed and layers and (stretches := _unseen(paths, done)):
            self._replayed.run(stretches, layers, self._tree.token)
            done.update(node for each in stretches for node in each.path[each.start :])

    def _view(self, stretches: Sequence[Stretch], store: NodeStore | None) -> TreeView:
        return TreeView(stretches, store, self.network.device, self._tree.token)

    def _keep(self, view: TreeView | FixedView, layers: range) -> None:
        self._store.put((layers.stop, "input"), view.nodes, self._forward(view, layers)[:, None])

    def _forward(self, view: TreeView | FixedView, layers: range) -> Tensor:
        """Run the model's own forward pass, with every layer outside `layers` skipped."""
        outputs: list[Tensor] = []

        def skip(layer: Any, hidden: Tensor, *args: Any, **kwargs: Any) -> Tensor:
            return hidden

        def recall(*args: Any, **kwargs: Any) -> Tensor:
            return self._store.parts[layers.start, "input"].index_select(0, view.rows).transpose(0, 1)

        def keep(layer: Any, hidden: Tensor, *args: Any, **kwargs: Any) -> Tensor:
            outputs.append(hidden)
            return hidden

        edges: dict[int, LayerCall] = {layers.start - 1: recall, layers.stop: keep}
        idle = {index: edges.get(index, skip) for index in range(len(self.network.layers)) if index not in layers}
        with self.network.calling(idle):
            outputs.append(self.network.hidden(view.tokens, view))
        return outputs[0][0]


def _common_length(first: Sequence[int], second: Sequence[int]) -> int:
    pairs = zip(first, second, strict=False)
    return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))


def _new_tokens(sequences: Sequence[Sequence[int]]) -> Iterator[int]:
    """Count the tokens of each sequence that follow what it shares with the one before."""
    return (len(each) - _common_length(before, each) for before, each in itertools.pairwise([(), *sequences]))


def _leaves(paths: Sequence[Stretch]) -> list[Stretch]:
    """Drop the paths that the next one continues, so that a history is attended to in one piece."""
    following = [*(each.path for each in paths[1:]), ()]
    pairs = zip(paths, following, strict=True)
    return [each for each, after in pairs if after[len(each) - 1 : len(each)] != each.path[-1:]]


def _unseen(paths: Sequence[Stretch], done: set[int]) -> list[Stretch]:
    """The ends of `paths` that are not `done`, with each node in one stretch only."""
    taken: set[int] = set()
    stretches = []
    for whole in paths:
        path, start = whole.path, len(whole)
        while start and path[start - 1] not in done and path[start - 1] not in taken:
            start -= 1
        if start < len(path):
            stretches.append(Stretch(path, start, whole.shift))
            taken.update(path[start:])
    return stretches
