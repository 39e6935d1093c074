"""Loading a model with a new or a saved adapter."""

import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from huggingface_hub import try_to_load_from_cache
from transformers.pytorch_utils import Conv1D

from rewardlab.errors import RewardLabError, describe
from rewardlab.model.hardware import Hardware
from rewardlab.model.lora import fuse_adapters
from rewardlab.model.memory import HOST_MICRO_BATCH_TOKENS, Memory, tokens_that_fit
from rewardlab.model.onednn import pack_frozen_linears
from rewardlab.model.scorers import Scorer, best_scorer, decoder_layers


@dataclass(frozen=True)
class NewAdapter:
    rank: int
    layers: int | None  # how many top layers; None: by hardware
    seed: int


@dataclass(frozen=True)
class LoadedModel:
    model: Any  # wrapped by peft if it has an adapter
    tokenizer: Any
    scorer: Scorer
    memory: Memory
    hardware: Hardware
    adapted_layers: int
    context_length: int

    @property
    def trainable(self) -> dict[str, torch.nn.Parameter]:
        return {name: weight for name, weight in self.model.named_parameters() if weight.requires_grad}

    @property
    def stop_tokens(self) -> list[int]:
        """Those that end a reply in free text, the tokenizer's own first."""
        named = self.model.generation_config.eos_token_id
        found = [self.tokenizer.eos_token_id, *(named if isinstance(named, list) else [named])]
        return [token for token in found if token is not None]

    def copy_adapter(self) -> dict[str, torch.Tensor]:
        return {name: weight.detach().to("cpu", copy=True) for name, weight in self.trainable.items()}

    def set_adapter(self, weights: dict[str, torch.Tensor]) -> None:
        for name, weight in self.trainable.items():
            weight.data.copy_(weights[name])
        self.scorer.weights_changed()

    def save_adapter(self, folder: Path) -> None:
        self.model.save_pretrained(folder, save_embedding_layers=False)
        (folder / "README.md").unlink(missing_ok=True)  # peft's blank card
        self.tokenizer.save_pretrained(folder)


def load_model(
    name: str,
    hardware: Hardware,
    adapter: NewAdapter | Path | None = None,
    *,
    revision: str | None = None,
    micro_batch_tokens: int | None = None,
) -> LoadedModel:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        tokenizer, base = _pretrained(name, revision, hardware.dtype)
    except (OSError, ValueError) as error:
        raise RewardLabError(f"Cannot load {name} as a language model ({describe(error)}).") from error
    base.requires_grad_(False)
    if hardware.device == "cpu":
        pack_frozen_linears(decoder_layers(base)[1])
    model = base
    if isinstance(adapter, NewAdapter):
        model = _with_new_adapter(base, adapter, hardware)
    elif adapter is not None:
        if not (adapter / "adapter_model.safetensors").is_file():
            raise RewardLabError(f"{adapter} holds no adapter_model.safetensors.")
        model = peft.PeftModel.from_pretrained(base, adapter)
    fuse_adapters(model)
    model.to(hardware.device).eval()  # no dropout: training must see the distribution that was sampled

    layers = decoder_layers(base)[1]
    training = [any(weight.requires_grad for weight in layer.parameters()) for layer in layers]
    frozen = training.index(True) if any(training) else 0
    if micro_batch_tokens is None and hardware.device == "cuda":
        micro_batch_tokens = tokens_that_fit(hardware.free_bytes(), base, sum(training))
    scorer = best_scorer(base, frozen, micro_batch_tokens or HOST_MICRO_BATCH_TOKENS, hardware.cache_bytes())
    memory = Memory(scorer, layers[frozen:] if any(training) else [])
    context_length = getattr(base.config.get_text_config(), "max_position_embeddings", None) or 2**20
    return LoadedModel(model, tokenizer, scorer, memory, hardware, sum(training), context_length)


def _pretrained(name: str, revision: str | None, dtype: torch.dtype) -> tuple[Any, Any]:
    """A pinned revision that is cached whole needs no network, and without one asking takes minutes."""

    def load(cached: bool) -> tuple[Any, Any]:
        source = {"revision": revision, "trust_remote_code": False, "local_files_only": cached}
        # transformers looks for an adapter with settings of their own.
        weights = {"dtype": dtype, "use_safetensors": True, "adapter_kwargs": {"local_files_only": cached}}
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, **source)
        return tokenizer, transformers.AutoModelForCausalLM.from_pretrained(name, **weights, **source)

    # The tokenizer is fetched before the weights, so it is whole wherever they are.
    if revision and isinstance(try_to_load_from_cache(name, "tokenizer_config.json", revision=revision), str):
        with contextlib.suppress(OSError, ValueError):
            return load(cached=True)
    return load(cached=False)


def _with_new_adapter(base: Any, adapter: NewAdapter, hardware: Hardware) -> Any:
    """LoRA on every linear map of the top layers. peft keeps its weights in float32."""
    prefix, layers = decoder_layers(base)
    count = min(adapter.layers or hardware.default_adapted_layers(len(layers)), len(layers))
    targets = {
        f"{prefix}.{index}.{name}": module
        for index in range(len(layers) - count, len(layers))
        for name, module in layers[index].named_modules()
        if isinstance(module, torch.nn.Linear | Conv1D)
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
