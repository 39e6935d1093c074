"""Loading a model with a new or a saved adapter."""

import contextlib
import functools
import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import peft
import torch
import transformers
from huggingface_hub import try_to_load_from_cache

from rewardlab.errors import RewardLabError, describe
from rewardlab.model import four_bit
from rewardlab.model.engine import TreeSettings, best_engine
from rewardlab.model.hardware import Hardware
from rewardlab.model.hidden_states import HiddenStates
from rewardlab.model.lora import NewAdapter, make_lean, renew_cast_weights, with_new_adapter
from rewardlab.model.memory import Memory, tokens_that_fit
from rewardlab.model.network import Network, decoder_layers
from rewardlab.model.onednn import pack_frozen_linears
from rewardlab.model.slots import Footprint
from rewardlab.recipe import default_adapted_layers

if TYPE_CHECKING:
    from torch.distributed.device_mesh import DeviceMesh

Weights = dict[str, torch.Tensor]


@dataclass(frozen=True)
class LoadedModel:
    model: Any  # wrapped by peft if it has an adapter
    tokenizer: Any
    hardware: Hardware
    hidden_states: HiddenStates
    footprint: Footprint | None  # None: it cannot decode from slots
    memory: Memory
    cache_bytes: int  # for the slots
    adapted_layers: int
    why_uncached: str | None = None
    is_sharded: bool = False
    idle_decoders: list[Any] = field(default_factory=list)  # kept for their graphs, from one step to the next

    @property
    def network(self) -> Network:
        return self.hidden_states.network

    @functools.cached_property
    def trainable(self) -> dict[str, torch.nn.Parameter]:
        return {name: weight for name, weight in self.model.named_parameters() if weight.requires_grad}

    def weights_changed(self) -> None:
        renew_cast_weights(self.model)
        self.hidden_states.weights_changed()

    def copy_adapter(self) -> Weights:
        return {name: weight.detach().to("cpu", copy=True) for name, weight in self.trainable.items()}

    def set_adapter(self, weights: Weights) -> None:
        for name, weight in self.trainable.items():
            weight.data.copy_(weights[name])
        self.weights_changed()

    def save_adapter(self, folder: Path, *, with_tokenizer: bool = True) -> None:
        self.model.save_pretrained(folder, save_embedding_layers=False)
        (folder / "README.md").unlink(missing_ok=True)  # peft's blank card
        if with_tokenizer:
            self.tokenizer.save_pretrained(folder)


def load_model(
    name: str,
    hardware: Hardware,
    adapter: NewAdapter | Path | None = None,
    *,
    revision: str | None = None,
    micro_batch_tokens: int | None = None,
    mesh: "DeviceMesh | None" = None,
) -> LoadedModel:
    """Load a model and its adapter. Each process of a `mesh` calls this, and keeps its share of the layers."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        tokenizer, base = _pretrained(name, revision, hardware)
    except (OSError, ValueError) as error:
        raise RewardLabError(f"Cannot load {name} as a language model ({describe(error)}).") from error
    base.requires_grad_(False)
    four_bit.keep_trainable(base)
    layers = decoder_layers(base)[1]
    if hardware.device == "cpu" and mesh is None:
        pack_frozen_linears(torch.nn.ModuleList([layers, base.get_output_embeddings()]))
    with four_bit.unless_in_use():
        model = _adapted(base, adapter, default_adapted_layers(hardware.device, len(layers)))
    make_lean(model)
    if mesh is not None:
        from rewardlab.model.sharding import ShardedHiddenStates, shard_layers  # FSDP takes a second to import

        shard_layers(layers, mesh)
    model.to(hardware.device).eval()  # no dropout: training must see the distribution that was sampled

    # A saved adapter is split where it was trained, so that it rounds as it did then.
    adapted = [any("lora_" in name for name, _ in layer.named_parameters()) for layer in layers]
    frozen = adapted.index(True) if any(adapted) else 0
    cache_bytes = hardware.cache_bytes()
    tree = TreeSettings(frozen, cache_bytes, hardware.new_graphs()) if mesh is None else None
    engine = best_engine(base, len(tokenizer), tree)
    if engine.why_uncached:
        logging.getLogger(__name__).warning(f"{engine.why_uncached}, so long replies will be slow.")
    hidden_states = engine.hidden_states
    hidden_states.micro_batch_tokens = micro_batch_tokens or tokens_that_fit(cache_bytes, engine, sum(adapted))
    if mesh is not None:
        hidden_states = ShardedHiddenStates(hidden_states.network, hidden_states.micro_batch_tokens, mesh)
    return LoadedModel(
        model,
        tokenizer,
        hardware,
        hidden_states,
        engine.footprint,
        Memory(hidden_states, range(frozen, len(layers)), is_sharded=mesh is not None),
        cache_bytes,
        sum(adapted),
        engine.why_uncached,
        is_sharded=mesh is not None,
    )


def _adapted(base: Any, adapter: NewAdapter | Path | None, default_layers: int) -> Any:
    if adapter is None:
        return base
    if isinstance(adapter, NewAdapter):
        return with_new_adapter(base, adapter, adapter.layers or default_layers)
    if not (adapter / "adapter_model.safetensors").is_file():
        raise RewardLabError(f"{adapter} holds no adapter_model.safetensors.")
    return peft.PeftModel.from_pretrained(base, adapter)


def _pretrained(name: str, revision: str | None, hardware: Hardware) -> tuple[Any, Any]:
    """A pinned revision that is cached whole needs no network, and without one asking takes minutes."""
    # Left to itself on CUDA, transformers fetches kernels from the Hub, which are remote code.
    options = {"dtype": hardware.dtype, "use_safetensors": True, "use_kernels": False}
    if hardware.four_bit:
        options |= four_bit.loading_options(hardware.device, hardware.dtype)

    def load(cached: bool) -> tuple[Any, Any]:
        source = {"revision": revision, "trust_remote_code": False, "local_files_only": cached}
        # transformers looks for an adapter with settings of their own.
        weights = {**options, "adapter_kwargs": {"local_files_only": cached}}
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, **source)
        return tokenizer, transformers.AutoModelForCausalLM.from_pretrained(name, **weights, **source)

    # The tokenizer is fetched before the weights, so it is whole wherever they are.
    if revision and isinstance(try_to_load_from_cache(name, "tokenizer_config.json", revision=revision), str):
        with contextlib.suppress(OSError, ValueError):
            return load(cached=True)
    return load(cached=False)
