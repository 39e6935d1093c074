"""The model's own attention in float32, which ours is checked against as a model loads.

The fused attention of transformers leaves out Gemma 2's soft cap, and its eager one overflows 16 bits in Qwen 2.5.
"""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import eager_mask

_NAME = "rewardlab_reference"


def _in_float32(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **given: Any
) -> tuple[Tensor, None]:
    eager = sys.modules[type(module).__module__].eager_attention_forward
    if attention_mask is not None:  # float16's lowest number would not outweigh a large score
        attention_mask = attention_mask.float().masked_fill(attention_mask < 0, torch.finfo(torch.float32).min)
    attended, _ = eager(module, query.float(), key.float(), value.float(), attention_mask, **given)
    return attended.to(query.dtype), None


AttentionInterface.register(_NAME, _in_float32)
AttentionMaskInterface.register(_NAME, eager_mask)


@contextlib.contextmanager
def reference_attention(model: Any) -> Iterator[None]:
    usual = model.config._attn_implementation
    has_function = hasattr(sys.modules[type(model.get_decoder()).__module__], "eager_attention_forward")
    model.set_attn_implementation(_NAME if has_function else "eager")
    try:
        yield
    finally:
        model.set_attn_implementation(usual)
