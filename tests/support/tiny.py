"""Tiny language models with random weights, for testing mechanics."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from rewardlab import play_episode
from rewardlab.envs.registry import env_factory, spec_of
from rewardlab.envs.schema import list_values
from rewardlab.files import compact_json
from rewardlab.model.hardware import Hardware
from rewardlab.model.loading import NewAdapter, load_model
from rewardlab.rollout.loop import first_observation
from rewardlab.rollout.policies.model import ModelPolicy

CPU = Hardware("cpu", torch.float32, "test")
CHAT = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
_SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 3, "num_attention_heads": 4}
_ROTARY = {**_SIZES, "num_key_value_heads": 2, "head_dim": 8, "initializer_range": 0.2}
ARCHITECTURES = {
    "llama": (transformers.LlamaConfig, _ROTARY),
    "qwen": (transformers.Qwen3Config, _ROTARY),
    "gemma": (transformers.Gemma3TextConfig, {**_ROTARY, "sliding_window": 6}),
    "gpt2": (transformers.GPT2Config, {"n_embd": 32, "n_layer": 3, "n_head": 4, "initializer_range": 0.2}),
    "gemma2": (transformers.Gemma2Config, _ROTARY),  # soft-capped attention, which has no fast path
}


def _corpus():
    make_env = env_factory("collider")
    yield spec_of(make_env).instructions
    yield from map(compact_json, list_values(first_observation(make_env, 0).menu))
    yield from (step.prompt for step in play_episode(lambda prompt: "").steps)


def save_tiny_model(folder, architecture="llama", chat_template=CHAT):
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer, bpe.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    specials, alphabet = ["<|end|>", "<|start|>"], pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=480, special_tokens=specials, initial_alphabet=alphabet, show_progress=False
    )
    bpe.train_from_iterator(list(_corpus()), trainer)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=bpe, eos_token="<|end|>", pad_token="<|end|>", chat_template=chat_template
    )
    config_class, sizes = ARCHITECTURES[architecture]
    torch.manual_seed(0)
    config = config_class(vocab_size=len(tokenizer), bos_token_id=1, eos_token_id=0, pad_token_id=0, **sizes)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def tiny_policy(model, mode="turns", temperature=1.0, layers=2, hardware=CPU, **loading):
    """With an adapter that already does something, as one does after training."""
    loaded = load_model(model, hardware, NewAdapter(rank=4, layers=layers, seed=0), **loading)
    generator = torch.Generator().manual_seed(1)
    loaded.set_adapter({name: 0.1 * torch.randn(w.shape, generator=generator) for name, w in loaded.trainable.items()})
    return ModelPolicy(loaded, mode, temperature)


def tiny_settings(model, **changes):
    return {
        "model": model,
        "device": "cpu",
        "precision": "float32",
        "steps": 4,
        "tasks_per_step": 2,
        "group_size": 3,
        "updates_per_step": 2,
        "warm_start": "expert",
        "expert_episodes": 10,
        "warm_start_updates": 5,
        "eval_episodes": 8,
        "checkpoint_episodes": 4,
        "eval_every_steps": 2,
        **changes,
    }


def as_flags(settings):
    return [word for name, value in settings.items() for word in (f"--{name.replace('_', '-')}", str(value))]
