"""Makes a model in the shape of a GPU preset's, with random weights: enough to measure speed and memory offline.

Usage: python -m benchmarks.random_model PRESET FOLDER

Its tokenizer is the default CPU model's, filled up with made-up words to the size of the preset's.
"""

import argparse
import json
from pathlib import Path

import tokenizers
import torch
import transformers

from rewardlab.recipe import DEFAULT_MODELS

_SIZES = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads")
SHAPES = {  # the architecture, its sizes, and whether the head is the embedding
    "gpu16": ("qwen2", (1536, 8960, 28, 12, 2), True),
    "gpu24": ("qwen3", (2560, 9728, 36, 32, 8), True),
    "gpu80": ("qwen2", (3584, 18944, 28, 28, 4), False),
}
VOCABULARY = 151_936


def _tokenizer() -> transformers.PreTrainedTokenizerFast:
    real = transformers.AutoTokenizer.from_pretrained(DEFAULT_MODELS["cpu"])
    stored = json.loads(real.backend_tokenizer.to_str())
    stored["model"]["vocab"] |= {f"Ġzq{number}": number for number in range(len(real), VOCABULARY)}
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(json.dumps(stored)),
        chat_template=real.chat_template,
        **real.special_tokens_map,
    )


def save_random_model(preset: str, folder: Path) -> None:
    transformers.logging.disable_progress_bar()
    tokenizer, (architecture, sizes, is_tied) = _tokenizer(), SHAPES[preset]
    config = transformers.AutoConfig.for_model(
        architecture,
        vocab_size=VOCABULARY,
        tie_word_embeddings=is_tied,
        eos_token_id=tokenizer.eos_token_id,
        **dict(zip(_SIZES, sizes, strict=True)),
    )
    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("preset", choices=SHAPES)
    parser.add_argument("folder", type=Path)
    save_random_model(**vars(parser.parse_args()))
