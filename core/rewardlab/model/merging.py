"""A trained model that needs neither peft nor Reward Lab."""

from typing import Any

import torch
import transformers

from rewardlab.errors import RewardLabError, describe
from rewardlab.model.lora import NewAdapter, with_new_adapter
from rewardlab.model.source import ModelSource


def merged(source: ModelSource, shape: NewAdapter, weights: dict[str, Any]) -> tuple[Any, Any]:
    """Give the model and its tokenizer. It is in float32, since 16 bits would round a small adapter's change away."""
    transformers.logging.disable_progress_bar()
    found = {"revision": source.revision, "trust_remote_code": False}
    try:
        base = transformers.AutoModelForCausalLM.from_pretrained(
            source.name, dtype="float32", use_safetensors=True, **found
        )
        tokenizer = transformers.AutoTokenizer.from_pretrained(source.name, **found)
    except (OSError, ValueError) as error:
        raise RewardLabError(f"Cannot load {source.name} as a language model ({describe(error)}).") from error
    adapted = with_new_adapter(base, shape, shape.layers or 0)
    if adapted.load_state_dict({k: torch.from_numpy(v) for k, v in weights.items()}, strict=False).unexpected_keys:
        raise RewardLabError(f"The adapter does not fit {source.name}.")
    return adapted.merge_and_unload(), tokenizer
