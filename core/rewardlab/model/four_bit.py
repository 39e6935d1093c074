"""A frozen base in 4 bits, through bitsandbytes, as in QLoRA (arXiv:2305.14314)."""

import contextlib
import importlib
import logging
import sys
from collections.abc import Iterator
from typing import Any

import peft
import torch
import transformers


@contextlib.contextmanager
def _hidden(module: str) -> Iterator[None]:
    """Make a module look as if it were not installed."""
    loaded = sys.modules.get(module)
    sys.modules[module] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules[module]
        if loaded:
            sys.modules[module] = loaded


@contextlib.contextmanager
def unless_in_use() -> Iterator[None]:
    """Hide bitsandbytes unless it is loaded. peft would import it for any adapter, and spend seconds on it."""
    with contextlib.nullcontext() if "bitsandbytes" in sys.modules else _hidden("bitsandbytes"):
        yield
    peft.import_utils.is_bnb_available.cache_clear()
    peft.import_utils.is_bnb_4bit_available.cache_clear()


def loading_options(device: str, dtype: torch.dtype) -> dict[str, Any]:
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
    with _hidden("kernels"):  # on some CPUs the import would ask the Hub for a kernel to run
        importlib.import_module("bitsandbytes")
    config = transformers.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True, bnb_4bit_compute_dtype=dtype
    )
    return {"quantization_config": config, "device_map": torch.cuda.current_device() if device == "cuda" else device}


def keep_trainable(model: Any) -> None:
    """On some CPUs the first pass without a gradient would repack each weight into a form that has no backward pass."""
    for module in model.modules():
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False
