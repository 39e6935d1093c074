"""LongRoPE, whose factors change for a whole sequence once it outgrows a certain length.

transformers picks them by the longest sequence in a pass, so a sequence's logits would depend on its
neighbours. Here both sets lie in one table, and a long sequence's positions are shifted into the second.
"""

from typing import Any

import torch
from torch import Tensor


def switching_length(config: Any) -> int | None:
    """The most tokens that still get the short factors."""
    rope = getattr(config, "rope_parameters", None) or {}
    return int(rope["original_max_position_embeddings"]) if rope.get("rope_type") == "longrope" else None


class TwoTables(torch.nn.Module):
    def __init__(self, rotary: torch.nn.Module, switch: int, context: int, like: Tensor) -> None:
        super().__init__()
        short, long = (rotary(like, torch.arange(end, device=like.device)[None]) for end in (switch, context))
        self._cos, self._sin = (torch.cat([first[0], second[0]]) for first, second in zip(short, long, strict=True))

    def forward(self, hidden: Tensor, position_ids: Tensor) -> tuple[Tensor, Tensor]:
        return self._cos[position_ids], self._sin[position_ids]
