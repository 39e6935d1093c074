"""A leaner forward pass for peft's LoRA layers.

peft copies each input up to the adapter's float32, and each output back down. Casting the two small
matrices instead, as mixed precision does, saves those copies; the weights and their updates stay float32.
"""

import functools
from typing import Any

import torch
from peft.tuners import lora
from torch import Tensor


def _forward(layer: Any, name: str, inputs: Tensor) -> Tensor:
    rows = inputs.flatten(0, -2)
    down, up = (matrix[name].weight.to(rows.dtype) for matrix in (layer.lora_A, layer.lora_B))
    outputs = torch.addmm(layer.base_layer(rows), rows @ down.T, up.T, alpha=layer.scaling[name])
    return outputs.unflatten(0, inputs.shape[:-1])


def fuse_adapters(model: Any) -> None:
    """Variants such as DoRA, which a user's own adapter may be, are left to peft."""
    for layer in model.modules():
        if type(layer) is lora.Linear and not layer.lora_variant and not any(layer.lora_bias.values()):
            (name,) = layer.lora_A
            layer.forward = functools.partial(_forward, layer, name)
