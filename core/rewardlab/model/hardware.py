"""The device, and the precision and defaults that follow from it."""

import os
import platform
from dataclasses import dataclass
from typing import Any

import psutil
import torch

from rewardlab.config import Device, Precision
from rewardlab.errors import RewardLabError
from rewardlab.processes import usable_cores

# On CUDA: Apache-2.0, ungated, good at JSON, with no reasoning block, and it fits 16 GB in any precision.
DEFAULT_MODELS = {
    "cpu": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "mps": "HuggingFaceTB/SmolLM2-360M-Instruct",
    "cuda": "Qwen/Qwen2.5-1.5B-Instruct",
}
MAX_HOST_CACHE_BYTES = 1_500_000_000


@dataclass(frozen=True)
class Hardware:
    device: str
    dtype: torch.dtype
    name: str

    @property
    def default_model(self) -> str:
        return DEFAULT_MODELS[self.device]

    def default_adapted_layers(self, layers: int) -> int:
        return layers if self.device == "cuda" else max(1, layers // 3)

    @property
    def default_processes(self) -> int:
        return torch.cuda.device_count() if self.device == "cuda" else 1

    def free_bytes(self) -> int:
        """On CUDA."""
        return torch.cuda.mem_get_info()[0]

    def cache_bytes(self) -> int:
        if self.device == "cuda":
            return self.free_bytes() // 4
        return min(MAX_HOST_CACHE_BYTES, psutil.virtual_memory().total // 6)

    def describe(self) -> dict[str, Any]:
        return {
            "device": self.device,
            "name": self.name,
            "precision": str(self.dtype).removeprefix("torch."),
            "threads": torch.get_num_threads(),
            "memory_gb": round(psutil.virtual_memory().total / 2**30),
            "system": f"{platform.system()} {platform.machine()}",
        }


def find_hardware(wanted: Device = "auto", precision: Precision = "auto") -> Hardware:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    device = next(name for name in present if present[name]) if wanted == "auto" else wanted
    if not present[device]:
        raise RewardLabError(f"The device {device} was asked for, but torch finds none here.")
    # Without the instructions for it, bfloat16 is several times slower than float32.
    if device == "cuda":
        if rank := int(os.environ.get("LOCAL_RANK", "0")):
            torch.cuda.set_device(rank % torch.cuda.device_count())
        name, native = torch.cuda.get_device_name(), torch.cuda.is_bf16_supported(including_emulation=False)
    elif device == "mps":
        name, native = "Apple GPU", False
    else:
        torch.set_num_threads(min(torch.get_num_threads(), usable_cores()))
        name, native = f"CPU with {torch.backends.cpu.get_cpu_capability()}", torch.cpu._is_avx512_bf16_supported()
    halved = native if precision == "auto" else precision == "bfloat16"
    return Hardware(device, torch.bfloat16 if halved else torch.float32, name)
