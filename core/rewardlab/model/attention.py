"""The attention that every model is given in place of its own.

A model's layers treat tokens one by one, and only attention asks which tokens belong together. A
`View` answers that, so one forward pass serves a padded batch, a tree of prompts and a decoding round.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

ATTENTION = "rewardlab"
QUERIES_AT_ONCE = 512  # where a mask has to be written out
LARGE_SCORE = 256  # from here, bfloat16 rounds a score by a whole unit

# What a cache holds of a token, by layer. "input" is the hidden state that enters the layer, as one head.
Part = tuple[int, Literal["key", "value", "input"]]


@dataclass(frozen=True)
class Rule:
    """How one layer attends."""

    scale: float
    window: int | None = None  # a token sees this many tokens, itself among them
    chunk: int | None = None  # or only those in its own chunk of this many
    softcap: float | None = None
    sinks: Tensor | None = None  # [heads]: a logit in each softmax that belongs to no token

    def mask(self, positions: Tensor, depth: int, dtype: torch.dtype) -> Tensor:
        """[batch, 1, queries, depth], to add to the scores of queries at `positions` [batch, queries]."""
        at, keys = positions[:, None, :, None], torch.arange(depth, device=positions.device)
        hidden = keys > at
        if self.window:
            hidden = hidden | (keys <= at - self.window)
        if self.chunk:
            hidden = hidden | (keys < at - at % self.chunk)
        return torch.zeros_like(hidden, dtype=dtype).masked_fill_(hidden, -torch.inf)


@contextlib.contextmanager
def without_cudnn() -> Iterator[None]:
    """Turn off cuDNN's attention, which recent cards prefer. It plans each new shape at length; ours seldom repeat."""
    was_enabled = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(was_enabled)


class View(Protocol):
    positions: Tensor  # [batch, tokens], as the rotary embedding gets them

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, rule: Rule) -> Tensor:
        """From [batch, heads, tokens, size] to [batch, tokens, heads, size]."""


class Masked:
    """Attention from `positions` [batch, queries] to keys that stand in order. Layers share the masks."""

    def __init__(self, positions: Tensor) -> None:
        self._positions = positions
        self._masks: dict[tuple[Any, ...], Tensor] = {}

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, rule: Rule) -> Tensor:
        """Each is [batch, heads, tokens, size].

        Query heads that share their keys become more rows of one head: CUDA's fused kernel for masked
        attention needs equal head counts, and a CPU gets larger matmuls.
        """
        batch, heads, queries, size = query.shape
        sharing = heads // key.shape[1]
        kind = (rule.window, rule.chunk, sharing, query.dtype)
        if kind not in self._masks:
            self._masks[kind] = rule.mask(self._positions.repeat(1, sharing), key.shape[2], query.dtype)
        rows = query.reshape(batch, -1, sharing * queries, size)
        if rule.softcap is not None or rule.sinks is not None:
            attended = _unfused(rows, key, value, self._masks[kind], rule)
        elif queries == 1 and key.is_cpu and key.is_contiguous():
            attended = _by_matmuls(rows, key, value, self._masks[kind], rule.scale)
        else:
            attended = scaled_dot_product_attention(rows, key, value, self._masks[kind], scale=rule.scale)
        return attended.reshape(batch, heads, queries, -1)


def _by_matmuls(rows: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float) -> Tensor:
    """Attend by plain matmuls, for a decoding round on a CPU, where the fused kernel takes three times as long."""
    flat_mask, queries = mask.expand(-1, key.shape[1], -1, -1).flatten(0, 1), rows.flatten(0, 1)
    keys = key.flatten(0, 1).transpose(1, 2)
    scores = torch.baddbmm(flat_mask, queries, keys, alpha=scale)
    if scores.dtype != torch.float32:
        # 16 bits would round large scores badly. Computed again less their maximum, those that count are small.
        largest = scores.amax(-1, keepdim=True)
        if not largest.abs().max() < LARGE_SCORE:  # as in the first layer of Qwen 2.5
            return scaled_dot_product_attention(rows, key, value, mask, scale=scale)
        scores = torch.baddbmm(flat_mask - largest, queries, keys, alpha=scale)
    return scores.softmax(-1) @ value.flatten(0, 1)


def _unfused(rows: Tensor, key: Tensor, value: Tensor, mask: Tensor, rule: Rule) -> Tensor:
    scores = rows.float() @ key.float().transpose(2, 3) * rule.scale
    if rule.softcap is not None:
        scores = (scores / rule.softcap).tanh() * rule.softcap
    scores = scores + mask
    total = scores.logsumexp(-1, keepdim=True)
    if rule.sinks is not None:
        sinks = rule.sinks.float().view(key.shape[1], -1, 1)
        total = torch.logaddexp(total, sinks.repeat_interleave(rows.shape[2] // sinks.shape[1], dim=1))
    return (scores - total).exp().to(value.dtype) @ value


def attend_causally(query: Tensor, key: Tensor, value: Tensor, rule: Rule) -> Tensor:
    """Attend within whole sequences, each [batch, heads, tokens, size]."""
    length = query.shape[2]
    if rule.softcap is None and rule.sinks is None and length <= (rule.window or rule.chunk or length):
        key, value = (each.repeat_interleave(query.shape[1] // key.shape[1], dim=1) for each in (key, value))
        return scaled_dot_product_attention(query, key, value, is_causal=True, scale=rule.scale)
    parts = []
    for start in range(0, length, QUERIES_AT_ONCE):
        end = min(start + QUERIES_AT_ONCE, length)
        attend = Masked(torch.arange(start, end, device=query.device)[None])
        parts.append(attend(query[:, :, start:end], key[:, :, :end], value[:, :, :end], rule))
    return torch.cat(parts, dim=2)


@dataclass
class PaddedView:
    """Sequences from their first token, padded on the right, where a causal model never looks."""

    positions: Tensor
    kept: dict[Part, Tensor] | None = None  # if given, gets [tokens, heads, size] of the first

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, rule: Rule) -> Tensor:
        if self.kept is not None:
            self.kept[layer, "key"], self.kept[layer, "value"] = key[0].transpose(0, 1), value[0].transpose(0, 1)
        return attend_causally(query, key, value, rule).transpose(1, 2)


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: None, *, view: View, **given: Any
) -> tuple[Tensor, None]:
    """transformers builds no mask for an attention that it does not know, so the window is read here."""
    config = module.config
    kinds = getattr(config, "layer_types", None)
    kind = kinds[module.layer_idx] if kinds else "sliding_attention"
    rule = Rule(
        scale=given.get("scaling") or query.shape[-1] ** -0.5,
        window=given.get("sliding_window", getattr(config, "sliding_window", None)) if "sliding" in kind else None,
        chunk=config.attention_chunk_size if "chunked" in kind else None,
        softcap=given.get("softcap"),
        sinks=given.get("s_aux"),
    )
    if getattr(config, "attn_temperature_tuning", False) and not module.use_rope:  # see `Network`
        steps = ((view.positions[:, None, :, None] + 1) // config.floor_scale).float()
        query = (query * (steps.log1p() * config.attn_scale + 1)).to(query.dtype)
    return view.attend(module.layer_idx, query, key, value, rule).contiguous(), None


AttentionInterface.register(ATTENTION, _attention)
