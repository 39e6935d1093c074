"""Which devices this machine has, told without loading torch."""

import contextlib
import importlib.metadata
import os
import platform
import shutil
import subprocess

from rewardlab.processes import usable_cores
from rewardlab.recipe import DEFAULT_MODELS
from rewardlab.words import plural

_GPU_DRIVERS = ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")  # NVIDIA, WSL, and AMD, which torch also calls cuda


def has_visible_gpu() -> bool:
    has_driver = shutil.which("nvidia-smi") or any(map(os.path.exists, _GPU_DRIVERS))
    return bool(has_driver) and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1")


def why_absent(device: str) -> str | None:
    if device == "mps" and (platform.system(), platform.machine()) != ("Darwin", "arm64"):
        return "this is not a Mac with Apple silicon"
    if device != "cuda":
        return None
    if not has_visible_gpu():
        return "this machine has no GPU, or CUDA_VISIBLE_DEVICES hides it"
    if any(torch.version.endswith("+cpu") for torch in importlib.metadata.distributions(name="torch")):
        return "this torch is built without CUDA"
    return None


def likely_device(wanted: str = "auto") -> str:
    return next(device for device in ("cuda", "mps", "cpu") if not why_absent(device)) if wanted == "auto" else wanted


def device_in_brief() -> str:
    device = likely_device()
    if device == "cuda":
        with contextlib.suppress(OSError, subprocess.SubprocessError, IndexError):
            query = ["nvidia-smi", "--query-gpu=name,memory.total", "--format=csv,noheader"]
            cards = subprocess.run(query, capture_output=True, text=True, timeout=3, check=True).stdout.splitlines()
            return f"{len(cards)} × {cards[0]}" if len(cards) > 1 else cards[0]
    return {"cuda": "a GPU", "mps": "an Apple GPU", "cpu": f"a CPU with {plural(usable_cores(), 'core')}"}[device]


def default_model(device: str = "auto") -> str:
    return DEFAULT_MODELS[likely_device(device)]
