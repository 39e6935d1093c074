"""Where an adapter goes, and a leaner forward pass for peft's LoRA layers."""

import functools
from dataclasses import dataclass
from typing import Any

import peft
import torch
from peft.tuners import lora
from torch import Tensor
from transformers.pytorch_utils import Conv1D

from rewardlab.model.network import decoder_layers


@dataclass(frozen=True)
class NewAdapter:
    rank: int
    layers: int | None  # how many top layers; None: by hardware
    seed: int


def _is_router(name: str, module: torch.nn.Module) -> bool:
    """A router picks a token's experts. It may be a linear layer by descent, and yet return something else."""
    return bool({"router", "gate"} & set(name.split("."))) or "Router" in type(module).__name__


def with_new_adapter(base: Any, adapter: NewAdapter, top_layers: int) -> Any:
    """LoRA on every linear map of the top layers. peft keeps its weights in float32."""
    prefix, layers = decoder_layers(base)
    targets = {
        f"{prefix}.{index}.{name}": module
        for index in range(len(layers))[-top_layers:]
        for name, module in layers[index].named_modules()
        if isinstance(module, torch.nn.Linear | Conv1D) and not _is_router(name, module)
    }
    torch.manual_seed(adapter.seed)
    config = peft.LoraConfig(
        task_type="CAUSAL_LM",
        r=adapter.rank,
        lora_alpha=2 * adapter.rank,
        target_modules=list(targets),
        fan_in_fan_out=any(isinstance(module, Conv1D) for module in targets.values()),
    )
    return peft.get_peft_model(base, config)


class LeanLinear(lora.Linear):
    """peft copies each input up to the adapter's float32, and each output back down.

    Casting the two small matrices instead, as mixed precision does, saves those copies; the weights and
    their updates stay float32.
    """

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.flatten(0, -2)
        down, up = self.cast(rows.dtype) if torch.is_grad_enabled() else self.for_sampling
        return self.base_layer(rows).addmm_(rows @ down, up).unflatten(0, inputs.shape[:-1])

    def cast(self, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        (name,) = self.lora_A
        return self.lora_A[name].weight.to(dtype).T, (self.lora_B[name].weight * self.scaling[name]).to(dtype).T

    @functools.cached_property
    def for_sampling(self) -> tuple[Tensor, Tensor]:
        down, up = self.cast(self.base_layer.weight.dtype)
        return down.clone(memory_format=torch.contiguous_format), up.contiguous()


def make_lean(model: Any) -> None:
    """Make plain LoRA layers `LeanLinear`. Variants such as DoRA are left to peft, as is a 4-bit base."""
    for layer in model.modules():
        if type(layer) is lora.Linear and not layer.lora_variant and not any(layer.lora_bias.values()):
            layer.__class__ = LeanLinear


@torch.no_grad()
def renew_cast_weights(model: Any) -> None:
    """Refresh the copies that sampling uses. In place, since a CUDA graph holds their addresses."""
    for layer in model.modules():
        if isinstance(layer, LeanLinear) and "for_sampling" in vars(layer):
            for kept, new in zip(layer.for_sampling, layer.cast(layer.for_sampling[0].dtype), strict=True):
                kept.copy_(new)
