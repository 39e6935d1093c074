"""The device, and the precision that follows from it."""

import logging
import os
import platform
from dataclasses import dataclass
from typing import Any

import psutil
import torch

from rewardlab.config import Device, Precision
from rewardlab.errors import RewardLabError
from rewardlab.model.cpu_tuning import tune_for_cpu
from rewardlab.model.devices import has_visible_gpu
from rewardlab.model.graphs import Graphs

MAX_HOST_CACHE_BYTES = 1_500_000_000
MOST_ROWS = {"cpu": 64, "mps": 128, "cuda": 512}  # replies written together; more would be little faster
# While replies are written nothing is trained, so on CUDA they also get most of the half that is kept for activations.
ROLLOUT_CACHES = 2.7


@dataclass(frozen=True)
class Hardware:
    device: str
    dtype: torch.dtype  # of the arithmetic
    name: str
    four_bit: bool = False  # how the frozen weights are stored

    @property
    def most_rows(self) -> int:
        return MOST_ROWS[self.device]

    @property
    def default_processes(self) -> int:
        return torch.cuda.device_count() if self.device == "cuda" else 1

    def cache_bytes(self) -> int:
        """Give the size of each of the two caches. On the host it falls by halves, so like runs get like batches."""
        if self.device == "cuda":
            return torch.cuda.mem_get_info()[0] // 4
        memory = psutil.virtual_memory()
        size = min(MAX_HOST_CACHE_BYTES, memory.total // 6)
        while 3 * size > memory.available:
            size //= 2
        return size

    def slot_bytes(self, cache_bytes: int) -> int:
        """Give the most that the replies under way may take."""
        return int(ROLLOUT_CACHES * cache_bytes) if self.device == "cuda" else cache_bytes

    def new_graphs(self) -> Graphs | None:
        return Graphs() if self.device == "cuda" else None

    def describe(self) -> dict[str, Any]:
        return {
            "device": self.device,
            "name": self.name,
            "precision": "4bit" if self.four_bit else str(self.dtype).removeprefix("torch."),
            "most_rows": self.most_rows,
            "threads": torch.get_num_threads(),
            "memory_gb": round(psutil.virtual_memory().total / 2**30),
            "system": f"{platform.system()} {platform.machine()}",
        }


def _why_no_cuda() -> str | None:
    """Where the NVIDIA driver is installed, a run on the CPU is seldom what was meant."""
    if not has_visible_gpu():
        return None
    if torch.version.cuda is None:
        return "An NVIDIA driver is installed, but this torch is built without CUDA. Install a CUDA build."
    return (
        f"An NVIDIA driver is installed, but torch, built for CUDA {torch.version.cuda}, finds no device. "
        "If nvidia-smi shows an older CUDA version, update the driver or install the torch build for that version."
    )


def find_hardware(wanted: Device = "auto", precision: Precision = "auto") -> Hardware:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    device = next(name for name in present if present[name]) if wanted == "auto" else wanted
    reason = _why_no_cuda() if wanted in ("auto", "cuda") and not present["cuda"] else None
    if not present[device]:
        raise RewardLabError(f"The device {device} was asked for, but torch finds none here. {reason or ''}".strip())
    if reason:
        logging.getLogger(__name__).warning(f"Running on the CPU. {reason}")
    # Without the instructions for it, bfloat16 is several times slower than float32.
    if device == "cuda":
        if rank := int(os.environ.get("LOCAL_RANK", "0")):
            torch.cuda.set_device(rank % torch.cuda.device_count())
        name = torch.cuda.get_device_name()
        fastest = torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    elif device == "mps":
        name, fastest = "Apple GPU", torch.float32
    else:
        tune_for_cpu()
        name = f"CPU with {torch.backends.cpu.get_cpu_capability()}"
        fastest = torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
    dtype = fastest if precision in ("auto", "4bit") else getattr(torch, precision)
    return Hardware(device, dtype, name, four_bit=precision == "4bit")
