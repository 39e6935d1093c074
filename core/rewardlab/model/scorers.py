"""Next-token logits at chosen places in many sequences: a fast way, and a plain one that always works."""

import functools
import itertools
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from rewardlab.errors import RewardLabError, describe
from rewardlab.model.attention import TREE_ATTENTION, KeyValueStore, Stretch, TreePass

# A pass copies the keys on each of its paths. This bounds their total, per token of the micro-batch.
PATH_TOKENS_PER_TOKEN = 16
FEW_COLUMNS = 4096  # up to here, copying rows out of the output head beats running all of it
KEPT_SHARE = 0.15  # of the cache, which may carry over from one batch of episodes to the next


@dataclass(frozen=True)
class Query:
    """Asks for the logits that follow each of `positions`, the last of which ends `tokens`."""

    tokens: Sequence[int]
    positions: Sequence[int]


class Scorer(Protocol):
    micro_batch_tokens: int

    def logits(self, queries: Sequence[Query], columns: Tensor) -> Tensor:
        """[all positions, columns], in float32; with a gradient if torch is recording one."""

    def micro_batches(self, queries: Sequence[Query]) -> Iterator[slice]:
        """Neighbouring queries that fit in one pass with a gradient."""

    def weights_changed(self) -> None: ...

    def forget(self) -> None:
        """Drop every cached result."""

    def make_room(self) -> None:
        """Call between batches of episodes, so that memory follows one batch and not the whole run."""


def _runs(costs: Sequence[float], limit: float) -> Iterator[slice]:
    """Cut a list into runs that cost at most `limit`, unless one item does so alone."""
    start, total = 0, 0.0
    for index, cost in enumerate(costs):
        if index > start and total + cost > limit:
            yield slice(start, index)
            start, total = index, 0.0
        total += cost
    if costs:
        yield slice(start, len(costs))


class PlainScorer:
    """The model's own forward pass on a padded batch."""

    def __init__(self, model: Any, micro_batch_tokens: int) -> None:
        self._model, self.micro_batch_tokens = model, micro_batch_tokens

    def micro_batches(self, queries: Sequence[Query]) -> Iterator[slice]:
        return _runs([len(query.tokens) for query in queries], self.micro_batch_tokens)

    def logits(self, queries: Sequence[Query], columns: Tensor) -> Tensor:
        rows = []
        for part in self.micro_batches(queries):
            # Padding goes on the right, where a causal model never looks.
            tokens = torch.nn.utils.rnn.pad_sequence([torch.tensor(q.tokens) for q in queries[part]], True)
            logits = self._model(input_ids=tokens.to(self._model.device), use_cache=False).logits
            rows += [logits[row, list(q.positions)][:, columns] for row, q in enumerate(queries[part])]
        return torch.cat(rows).float()

    def weights_changed(self) -> None:
        """Nothing is cached."""

    def forget(self) -> None:
        """Nothing is cached."""

    def make_room(self) -> None:
        """Nothing is cached."""


def decoder_layers(model: Any) -> tuple[str, torch.nn.ModuleList]:
    """The name and the list of the model's stacked layers."""
    count = model.config.get_text_config().num_hidden_layers
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.ModuleList) and len(module) == count:
            return name, module
    raise RewardLabError(f"Cannot find the layers of a {model.config.model_type} model.")


def key_value_size(config: Any) -> int:
    """How many numbers a token's key and value hold, in one layer."""
    heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    return int(2 * heads * (getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads))


class TreeScorer:
    """Computes each distinct prefix once.

    Tokens are nodes of one tree. What the frozen lower layers make of a node is kept until the
    cache is full, across turns, episodes and updates. What the adapted upper layers make of it is
    kept until the weights change.
    """

    def __init__(self, model: Any, frozen_layers: int, micro_batch_tokens: int, cache_bytes: int) -> None:
        self._model, self.micro_batch_tokens = model, micro_batch_tokens
        self._layers = decoder_layers(model)[1]
        self._lower, self._upper = range(frozen_layers), range(frozen_layers, len(self._layers))
        config = model.config.get_text_config()
        numbers = len(self._layers) * key_value_size(config) + 2 * config.hidden_size
        self._reserve(max(1, cache_bytes // (numbers * model.dtype.itemsize)))

    def _reserve(self, capacity: int) -> None:
        self._capacity = capacity
        self._store = KeyValueStore(capacity)
        shape = (2, capacity, self._model.config.get_text_config().hidden_size)
        self._lower_output, self._upper_output = torch.empty(shape, dtype=self._model.dtype, device=self._model.device)
        self.forget()

    def forget(self) -> None:
        self._children: dict[tuple[int, int], int] = {}  # (parent node, token) -> node
        self._tokens: list[int] = []
        self._lower_done: set[int] = set()
        self._upper_done: set[int] = set()

    def make_room(self) -> None:
        if len(self._tokens) > KEPT_SHARE * self._capacity:
            self.forget()

    def weights_changed(self) -> None:
        self._upper_done = set()

    def micro_batches(self, queries: Sequence[Query]) -> Iterator[slice]:
        """Turns of one history are never split: the last alone would need as much."""
        start, total, one_history = 0, 0.0, True
        for index, query in enumerate(queries):
            previous = queries[index - 1].tokens if index else ()
            shared = _common_length(previous, query.tokens)
            cost = max(len(query.tokens) - shared, len(query.tokens) / PATH_TOKENS_PER_TOKEN)
            one_history &= shared == len(previous)
            if not one_history and total + cost > self.micro_batch_tokens:
                yield slice(start, index)
                start, total, cost, one_history = index, 0.0, len(query.tokens), True
            total += cost
        if queries:
            yield slice(start, len(queries))

    def logits(self, queries: Sequence[Query], columns: Tensor) -> Tensor:
        if (longest := max(len(query.tokens) for query in queries)) > self._capacity:
            self._reserve(2 * longest)
        parts = _runs([len(query.tokens) for query in queries], self._capacity)
        hidden = torch.cat([self._hidden(queries[part]) for part in parts])
        head = self._model.get_output_embeddings()
        if len(columns) > FEW_COLUMNS:
            logits: Tensor = head(hidden).index_select(1, columns).float()
            return logits
        bias = None if head.bias is None else head.bias[columns].float()
        return torch.nn.functional.linear(hidden.float(), head.weight[columns].float(), bias)

    def _hidden(self, queries: Sequence[Query]) -> Tensor:
        paths = self._paths(queries)
        wanted = [path[at] for path, query in zip(paths, queries, strict=True) for at in query.positions]
        with torch.no_grad():
            if self._lower:
                self._fill(paths, self._lower, self._lower_done, self._lower_output)
        if torch.is_grad_enabled():
            tree_pass = TreePass(_new_stretches(_leaves(paths), set()), None, self._model.device)
            return self._forward(tree_pass, self._upper)[[tree_pass.row_of[node] for node in wanted]]
        self._fill(paths, self._upper, self._upper_done, self._upper_output)
        return self._upper_output[wanted]

    def _paths(self, queries: Sequence[Query]) -> list[list[int]]:
        """Each query's nodes, added to the tree where new. A full tree is emptied first."""
        paths = []
        for query in queries:
            node, path = -1, []
            for token in query.tokens:
                node = self._children.setdefault((node, token), len(self._tokens))
                if node == len(self._tokens):
                    self._tokens.append(token)
                path.append(node)
            paths.append(path)
        if len(self._tokens) > self._capacity:
            self.forget()
            return self._paths(queries)
        return paths

    def _fill(self, paths: list[list[int]], layers: range, done: set[int], output: Tensor) -> None:
        stretches = [
            Stretch(stretch.path[: start + self.micro_batch_tokens], start)
            for stretch in _new_stretches(paths, done)
            for start in range(stretch.start, len(stretch.path), self.micro_batch_tokens)
        ]
        costs = [max(len(stretch), len(stretch.path) / PATH_TOKENS_PER_TOKEN) for stretch in stretches]
        for part in _runs(costs, self.micro_batch_tokens):
            tree_pass = TreePass(stretches[part], self._store, self._model.device)
            output[tree_pass.nodes] = self._forward(tree_pass, layers).to(output.dtype)
            done.update(tree_pass.row_of)

    def _forward(self, tree_pass: TreePass, layers: range) -> Tensor:
        """Run the model's own forward pass, with every layer outside `layers` stepping aside."""
        lower_output: list[Tensor] = []

        def aside(index: int, hidden: Tensor, *args: Any, **kwargs: Any) -> Tensor:
            if index == layers.start - 1:
                return self._lower_output[tree_pass.rows][None]
            if index == layers.stop:
                lower_output.append(hidden)
            return hidden

        idle = {index: layer.forward for index, layer in enumerate(self._layers) if index not in layers}
        for index in idle:
            self._layers[index].forward = functools.partial(aside, index)
        try:
            tokens = torch.tensor([[self._tokens[node] for node in tree_pass.rows]], device=self._model.device)
            final = self._model.base_model(
                input_ids=tokens, position_ids=tree_pass.positions[None], use_cache=False, tree_pass=tree_pass
            ).last_hidden_state
        finally:
            for index, forward in idle.items():
                self._layers[index].forward = forward
        hidden: Tensor = lower_output[0] if lower_output else final
        return hidden[0, : len(tree_pass.nodes)]


def _common_length(first: Sequence[int], second: Sequence[int]) -> int:
    pairs = zip(first, second, strict=False)
    return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))


def _leaves(paths: Sequence[Sequence[int]]) -> list[Sequence[int]]:
    """Without the paths that the next one continues, so that a history is attended to in one piece."""
    pairs = itertools.zip_longest(paths, paths[1:], fillvalue=())
    return [path for path, following in pairs if following[len(path) - 1 : len(path)] != path[-1:]]


def _new_stretches(paths: Sequence[Sequence[int]], done: set[int]) -> list[Stretch]:
    """The ends of `paths` that are not `done`, with each node in one stretch only."""
    taken: set[int] = set()
    stretches = []
    for path in paths:
        start = len(path)
        while start and path[start - 1] not in done and path[start - 1] not in taken:
            start -= 1
        if start < len(path):
            stretches.append(Stretch(path, start))
            taken.update(path[start:])
    return stretches


def best_scorer(model: Any, frozen_layers: int, micro_batch_tokens: int, cache_bytes: int) -> Scorer:
    """The tree scorer, if on this model it gives what the model's own forward pass gives."""
    plain = PlainScorer(model, micro_batch_tokens)
    trunk = list(range(5, 17))
    queries = [Query([*trunk, 20, 21, 22], [3, 14]), Query([*trunk[:7], 30, 31], [8])]
    columns = torch.arange(32, device=model.device)
    own_attention = model.config._attn_implementation
    with torch.no_grad():
        expected = plain.logits(queries, columns)
        try:
            model.set_attn_implementation(TREE_ATTENTION)
            tree = TreeScorer(model, frozen_layers, micro_batch_tokens, cache_bytes)
            error = (tree.logits(queries, columns) - expected).abs().max() / expected.abs().max()
            if error < (1e-4 if model.dtype == torch.float32 else 5e-2):
                return tree
            reason = f"its logits differ by {error:.2%}"
        except Exception as failure:  # any architecture may refuse, in its own way
            reason = describe(failure)
    model.set_attn_implementation(own_attention)
    logging.getLogger(__name__).warning(
        f"Prefix sharing does not suit this {model.config.model_type} model ({reason}); using plain batches."
    )
    return plain
