"""Faster matmuls on a CPU, for weights that never change.

Torch's BLAS repacks a weight at every call, which slows the small batches that
decoding makes. oneDNN packs it once.
"""

import functools
from typing import Any

import torch
from torch import Tensor


def _pack(weight: Tensor) -> Tensor:
    packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight.detach().contiguous(), 256)
    return packed


def _multiply(inputs: Tensor, packed: Tensor, bias: Tensor | None = None) -> Tensor:
    outputs: Tensor = torch.ops.mkldnn._linear_pointwise.default(inputs.contiguous(), packed, bias, "none", [], "")
    return outputs


class PackedLinear(torch.nn.Linear):
    packed: Tensor

    @functools.cached_property
    def transposed(self) -> Tensor:
        return _pack(self.weight.T)

    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.requires_grad:
            outputs: Tensor = _FrozenProduct.apply(self, inputs)
            return outputs
        return _multiply(inputs, self.packed, self.bias)


class _FrozenProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, layer: PackedLinear, inputs: Tensor) -> Tensor:
        ctx.layer = layer
        return _multiply(inputs, layer.packed, layer.bias)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, Tensor]:
        return None, _multiply(gradients[0], ctx.layer.transposed)


@functools.cache
def _available(dtype: torch.dtype) -> bool:
    """These operators are torch's own but not public, so try them before relying on them."""
    try:
        weight = torch.arange(64, dtype=dtype).reshape(8, 8)
        return torch.equal(_multiply(torch.eye(8, dtype=dtype), _pack(weight)), weight.T)
    except (AttributeError, RuntimeError):
        return False


def pack_frozen_linears(model: torch.nn.Module) -> None:
    """Send the frozen linear maps under `model` through oneDNN. Call this before adding an adapter."""
    for module in model.modules():
        if type(module) is torch.nn.Linear and _available(module.weight.dtype):
            module.__class__, module.packed = PackedLinear, _pack(module.weight)
