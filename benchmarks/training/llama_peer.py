"""llama.cpp's batched benchmark, which feeds random tokens and samples nothing."""

import json
import subprocess
from pathlib import Path

import gguf
import torch
import transformers

from benchmarks.training import workload
from benchmarks.training.workload import Setup

PROGRAM = "llama-batched-bench"


def write_model(setup: Setup, kind: str, path: Path) -> None:
    """A Llama's weights as F16 or BF16. It is for timing only: the heads are not reordered for llama.cpp's rotary."""
    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForCausalLM.from_pretrained(setup.model, dtype=torch.float32)
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        stored = gguf.GGMLQuantizationType[kind if weight.dim() == 2 else "F32"]
        data = gguf.quants.quantize(weight.detach().numpy(), stored)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight", ".bias")), data, raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def decoding(setup: Setup, path: Path, flash_attention: str) -> float:
    """Tokens a second after the prompts are read."""
    rows, prompt, reply = workload.DECODED_TOGETHER, workload.PROMPT_TOKENS, workload.DECODED_TOKENS
    options = {"-m": path, "-c": rows * 256, "-npl": rows, "-npp": prompt, "-ntg": reply, "-fa": flash_attention}
    options |= {"-t": torch.get_num_threads(), "-ngl": 999 * (setup.device == "cuda"), "--output-format": "jsonl"}
    command = [PROGRAM, *(str(word) for pair in options.items() for word in pair)]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return float(json.loads(next(line for line in printed.splitlines() if line.startswith("{")))["speed_tg"])
