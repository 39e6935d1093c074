"""Hidden states at chosen places in many sequences, and the plain way to get them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from rewardlab.model.attention import PaddedView, Part
from rewardlab.model.network import Network


@dataclass(frozen=True)
class Query:
    """Asks for the hidden states at each of `positions`, the last of which ends `tokens`."""

    tokens: Sequence[int]
    positions: Sequence[int]


@dataclass(frozen=True)
class Prefill:
    """What the model remembers of a sequence."""

    parts: dict[Part, Tensor]  # [tokens, heads, size]
    recurrent: Any = None  # transformers' cache, where some layers keep a state in place of keys


def runs(costs: Sequence[float], limit: float) -> Iterator[slice]:
    """Cut a list into runs that cost at most `limit`, unless one item does so alone."""
    start, total = 0, 0.0
    for index, cost in enumerate(costs):
        if index > start and total + cost > limit:
            yield slice(start, index)
            start, total = index, 0.0
        total += cost
    if costs:
        yield slice(start, len(costs))


def split_at_switch(queries: Sequence[Query], switch: int | None) -> list[Query]:
    """A token was chosen under the rotary factors of the length so far, so early ones get a query of their own."""
    split = []
    for query in queries:
        early = [at for at in query.positions if switch and at < switch < len(query.tokens)]
        if early:
            split.append(Query(query.tokens[: early[-1] + 1], early))
        split.append(Query(query.tokens, query.positions[len(early) :]))
    return split


def is_recurrent(network: Network) -> bool:
    """Whether some layers carry a state along the sequence, as convolutions and linear attention do."""
    return any(hasattr(layer, "conv_states") for layer in DynamicCache(config=network.model.config).layers)


class HiddenStates:
    """Computes whole sequences in padded batches, and keeps nothing between calls."""

    boundary = 0  # how many frozen layers' results are kept from one update to the next

    def __init__(self, network: Network, micro_batch_tokens: int) -> None:
        self.network, self.micro_batch_tokens = network, micro_batch_tokens

    def micro_batches(self, queries: Sequence[Query]) -> Iterator[slice]:
        """Neighbouring queries that fit in one pass with a gradient."""
        start = longest = 0
        for index, query in enumerate(queries):
            longest = max(longest, len(query.tokens))
            if index > start and (index + 1 - start) * longest > self.micro_batch_tokens:
                yield slice(start, index)
                start, longest = index, len(query.tokens)
        if queries:
            yield slice(start, len(queries))

    def tokens_in(self, queries: Sequence[Query]) -> int:
        """Count the tokens that one pass over these computes."""
        return len(queries) * max(len(query.tokens) for query in queries)

    def fitting(self, sequences: Sequence[Sequence[int]]) -> int:
        """Count how many of the first sequences can be cached together."""
        return len(sequences)

    def hidden(self, queries: Sequence[Query], *, decoding: bool = False) -> Tensor:
        """Give the hidden states as [all positions, size], with a gradient if torch is recording one."""
        queries = split_at_switch(queries, self.network.switch)
        return torch.cat([self._one_pass(queries[part]) for part in self.micro_batches(queries)])

    def _one_pass(self, queries: Sequence[Query]) -> Tensor:
        network = self.network
        tokens = torch.nn.utils.rnn.pad_sequence([torch.tensor(query.tokens) for query in queries], True)
        shifts = torch.tensor([[network.shift(len(query.tokens))] for query in queries])
        view = PaddedView((torch.arange(tokens.shape[1]) + shifts).to(network.device))
        with network.calling({}):
            hidden = network.hidden(tokens.to(network.device), view)
        wanted = [row * tokens.shape[1] + at for row, query in enumerate(queries) for at in query.positions]
        return hidden.flatten(0, 1).index_select(0, torch.tensor(wanted, device=network.device))

    def prefill(self, sequences: Sequence[Sequence[int]]) -> Iterator[Prefill]:
        """Prefill all but each sequence's last token, which the first decoding round reads. Each has two or more."""
        network = self.network
        for tokens in sequences:
            parts: dict[Part, Tensor] = {}
            positions = torch.arange(len(tokens) - 1, device=network.device) + network.shift(len(tokens))
            recurrent = DynamicCache(config=network.model.config) if is_recurrent(network) else None
            inputs = torch.tensor([tokens[:-1]], device=network.device)
            with network.calling({}):
                network.hidden(inputs, PaddedView(positions[None], parts), recurrent)
            yield Prefill(parts, recurrent)

    def remember(self, tokens: Sequence[int], parts: dict[Part, Tensor]) -> None:
        """Take over what decoding has computed."""

    def weights_changed(self) -> None:
        """Drop the results that the adapter had a part in."""

    def forget(self) -> None:
        """Drop every cached result."""

    def make_room(self) -> None:
        """Call between batches of episodes, so that memory follows one batch and not the whole run."""
