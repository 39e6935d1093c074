"""Choosing the fastest way to run a model that gives what its own forward pass gives."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rewardlab.errors import describe
from rewardlab.model.graphs import Graphs
from rewardlab.model.hidden_states import HiddenStates, Query, is_recurrent
from rewardlab.model.network import Network, OwnForward
from rewardlab.model.reference import reference_attention
from rewardlab.model.slots import Footprint, Slots
from rewardlab.model.tree_hidden_states import TreeHiddenStates

_STEM = list(range(5, 17))
_TRIAL = [Query([*_STEM, 20, 21, 22], [3, 13, 14]), Query([*_STEM[:7], 30, 31], [7, 8])]
_TRIAL_TOKENS = 256


@dataclass(frozen=True)
class Engine:
    hidden_states: HiddenStates
    footprint: Footprint | None  # None: the model cannot decode from slots
    why_uncached: str | None = None


@dataclass(frozen=True)
class TreeSettings:
    frozen_layers: int
    cache_bytes: int
    graphs: Graphs | None = None


@torch.no_grad()
def best_engine(model: Any, tokenizer_size: int, tree: TreeSettings | None) -> Engine:
    """Take the first candidate that matches the model's own logits. With no `tree`, every pass is a padded batch."""
    own = HiddenStates(OwnForward(model, tokenizer_size), _TRIAL_TOKENS)
    with reference_attention(model):
        expected = torch.cat([own.network.logits(own.hidden([query])) for query in _TRIAL])
    network = Network(model, tokenizer_size)
    undo = network.take_over()
    reason = ""
    for make_hidden_states in _candidates(network, tree):
        try:
            footprint = Footprint.measure(HiddenStates(network, _TRIAL_TOKENS))
            hidden_states = make_hidden_states(footprint)
            error = _error(hidden_states, footprint, expected)
            if error < (1e-3 if network.dtype == torch.float32 else 1e-1):
                return Engine(hidden_states, footprint)
            reason = f"its logits differ by {error:.2%}"
        except Exception as failure:  # any architecture may refuse, in its own way
            reason = describe(failure)
    undo()
    return Engine(own, None, f"This {model.config.model_type} model cannot use the cache ({reason})")


def _candidates(network: Network, tree: TreeSettings | None) -> list[Callable[[Footprint], HiddenStates]]:
    """A state cannot branch, so it rules out the tree. Layers that borrow a lower one's keys rule out a boundary."""

    def padded(footprint: Footprint) -> HiddenStates:
        return HiddenStates(network, _TRIAL_TOKENS)

    if tree is None or is_recurrent(network):
        return [padded]

    def branching(boundary: int, footprint: Footprint) -> HiddenStates:
        node_bytes = footprint.token_bytes + 2 * network.config.hidden_size * network.dtype.itemsize
        return TreeHiddenStates(network, _TRIAL_TOKENS, boundary, max(1, tree.cache_bytes // node_bytes), tree.graphs)

    return [*(functools.partial(branching, each) for each in dict.fromkeys([tree.frozen_layers, 0])), padded]


def _error(hidden_states: HiddenStates, footprint: Footprint, expected: Tensor) -> float:
    """Measure the error of scoring and of a decoding round, relative to the std of the logits."""
    slots = Slots(hidden_states, footprint)
    slots.resize(len(_TRIAL), 16)
    slots.load(0, [query.tokens for query in _TRIAL])
    with slots.decoding(len(_TRIAL)):
        decoded = slots.read(len(_TRIAL))
    known = slice(hidden_states.network.vocabulary)
    found = hidden_states.network.logits(torch.cat([hidden_states.hidden(_TRIAL), decoded]))[:, known].float()
    expected = torch.cat([expected, expected[[2, 4]]])[:, known].float()  # the round reads each query's last token
    hidden_states.forget()
    return float((found - expected).std(-1).mean() / expected.std(-1).mean())
