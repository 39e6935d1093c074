"""Which token sequences are cached, and which of them to drop when the cache is full."""

from collections import OrderedDict
from collections.abc import Sequence

Path = list[int]  # a sequence's nodes, first to last


class PrefixTree:
    """Each distinct prefix is one node. A node's number is its row in the cache, so it stays below `capacity`."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.lower_done: set[int] = set()  # the nodes that have passed the frozen layers
        self.upper_done: set[int] = set()  # and the adapted ones
        self._nodes: dict[tuple[int, int], int] = {}  # (parent, token) -> node; roots are negative
        self._edges: list[tuple[int, int]] = []  # the other way round
        self._children: list[int] = []  # how many each node has
        self._free: list[int] = []
        self._ends: OrderedDict[int, None] = OrderedDict()  # every leaf, the most recently used last

    def __len__(self) -> int:
        return len(self._nodes)

    def token(self, node: int) -> int:
        return self._edges[node][1]

    def paths(self, sequences: Sequence[tuple[int, Sequence[int]]], *, scanning: bool) -> list[Path]:
        """The nodes of each (root, tokens), added where new. Together they must fit.

        Decoding extends what it used last, so the oldest nodes make way. An update is `scanning`: it needs
        what it has not yet seen, so the newest go, and a cache a little too small misses only a little.
        """
        paths = [self._known(root, tokens) for root, tokens in sequences]
        in_use = {path[-1] for path in paths if path}
        for path, (root, tokens) in zip(paths, sequences, strict=True):
            node = path[-1] if path else root
            self._ends.pop(node, None)
            for token in tokens[len(path) :]:
                if (node, token) not in self._nodes:
                    if len(self._nodes) == self.capacity:
                        self._drop_leaf(in_use | {node}, newest=scanning)
                    self._add(node, token)
                path.append(node := self._nodes[node, token])
            in_use.add(node)
        for path in paths:
            self._ends[path[-1]] = None
        return paths

    def shrink(self, size: int) -> None:
        """Keep the `size` most recently used nodes."""
        while len(self._nodes) > size:
            self._drop_leaf(set(), newest=False)

    def _known(self, node: int, tokens: Sequence[int]) -> Path:
        path, nodes = [], self._nodes
        for token in tokens:
            if (node := nodes.get((node, token), -1)) < 0:
                break
            path.append(node)
        return path

    def _add(self, parent: int, token: int) -> None:
        if not self._free:
            self._free.append(len(self._edges))
            self._edges.append((parent, token))
            self._children.append(0)
        node = self._nodes[parent, token] = self._free.pop()
        self._edges[node] = (parent, token)
        if parent >= 0:
            self._children[parent] += 1

    def _drop_leaf(self, in_use: set[int], newest: bool) -> None:
        node, _ = self._ends.popitem(last=newest)
        while self._children[node] or node in in_use:  # `paths` puts those in use back
            node, _ = self._ends.popitem(last=newest)
        parent, _ = edge = self._edges[node]
        del self._nodes[edge]
        self.lower_done.discard(node)
        self.upper_done.discard(node)
        self._free.append(node)
        if parent >= 0:
            self._children[parent] -= 1
            if not self._children[parent] and parent not in self._ends:
                self._ends[parent] = None
                self._ends.move_to_end(parent, last=newest)
