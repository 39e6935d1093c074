"""Tiny language models with random weights, for testing mechanics."""

import copy
import functools
import random

import peft
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from rewardlab import play_episode
from rewardlab.algorithms.algorithm import StepState, algorithm_for
from rewardlab.algorithms.step import train_step
from rewardlab.chat.schemas.values import list_values
from rewardlab.envs.registry import env_factory, spec_of
from rewardlab.files import compact_json
from rewardlab.model.hardware import Hardware
from rewardlab.model.loading import load_model
from rewardlab.model.lora import NewAdapter
from rewardlab.recipe import usual_config
from rewardlab.rollout.loop import first_observation
from rewardlab.rollout.policies.model import ModelPolicy
from rewardlab.sampling.distribution import TokenSampler
from rewardlab.sampling.sample import Request
from rewardlab.sampling.slot_sampler import SlotSampler

CPU = Hardware("cpu", torch.float32, "test")
CHAT = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
VOCABULARY = 452
_SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 3, "num_attention_heads": 4}
_ROTARY = {**_SIZES, "num_key_value_heads": 2, "head_dim": 8, "initializer_range": 0.2}
_WINDOWED = {
    **_ROTARY,
    "sliding_window": 6,
    "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
}
_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
_LONG_ROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [2.0, 4.0, 8.0, 16.0]}
_LINEAR = {"linear_key_head_dim": 8, "linear_value_head_dim": 8, "linear_num_key_heads": 2, "linear_num_value_heads": 4}
SWITCH = 30  # where LongRoPE changes its factors
ARCHITECTURES = {
    "llama": ("llama", _ROTARY),
    "llama4": (
        "llama4_text",
        {**_ROTARY, **_EXPERTS, "intermediate_size_mlp": 64, "attention_chunk_size": 7, "no_rope_layers": [1, 0, 1]}
        | {"floor_scale": 5, "attn_scale": 0.5},
    ),
    "mistral": ("mistral", {**_ROTARY, "sliding_window": 6}),
    "qwen2.5": ("qwen2", _ROTARY),
    "qwen3": ("qwen3", _ROTARY),
    "qwen3-moe": ("qwen3_moe", {**_ROTARY, "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}),
    "qwen3.5": (
        "qwen3_5_text",
        {**_ROTARY, **_LINEAR, "layer_types": ["linear_attention", "full_attention", "linear_attention"]},
    ),
    "gemma2": ("gemma2", {**_WINDOWED, "attn_logit_softcapping": 0.3, "final_logit_softcapping": 2.0}),
    "gemma3": ("gemma3_text", _WINDOWED),
    "gemma4": (
        "gemma4_text",
        {**_WINDOWED, "num_hidden_layers": 4, "layer_types": ["sliding_attention", "full_attention"] * 2}
        | {"global_head_dim": 16, "num_kv_shared_layers": 2, "final_logit_softcapping": 3.0}
        | {"hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": VOCABULARY},
    ),
    "lfm2": ("lfm2", {**_ROTARY, "layer_types": ["conv", "full_attention", "conv"]}),
    "phi": (
        "phi3",
        {**_ROTARY, "max_position_embeddings": 2048, "original_max_position_embeddings": SWITCH}
        | {"rope_parameters": _LONG_ROPE},
    ),
    "phi-moe": ("phimoe", {**_ROTARY, **_EXPERTS}),
    "gpt-oss": ("gpt_oss", {**_WINDOWED, **_EXPERTS}),
    "granite": ("granite", {**_ROTARY, "logits_scaling": 4.0, "attention_multiplier": 0.5, "residual_multiplier": 0.7}),
    "cohere": ("cohere2", {**_WINDOWED, "logit_scale": 0.25}),
    "gpt2": ("gpt2", {"n_embd": 32, "n_layer": 3, "n_head": 4, "initializer_range": 0.2}),
    "bloom": ("bloom", {"hidden_size": 32, "n_layer": 3, "n_head": 4, "initializer_range": 0.2}),  # takes no view
}
CACHED = [name for name in ARCHITECTURES if name != "bloom"]


def _corpus():
    make_env = env_factory("collider")
    yield spec_of(make_env).instructions
    yield from map(compact_json, list_values(first_observation(make_env, 0).menu))
    yield from (step.prompt for step in play_episode(lambda prompt: "").steps)


@functools.cache
def _byte_pairs():
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer, bpe.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    specials, alphabet = ["<|end|>", "<|start|>"], pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY, special_tokens=specials, initial_alphabet=alphabet, show_progress=False
    )
    bpe.train_from_iterator(list(_corpus()), trainer)
    return bpe


def tiny_tokenizer(chat_template=CHAT):
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=_byte_pairs(), eos_token="<|end|>", pad_token="<|end|>", chat_template=chat_template
    )


@torch.no_grad()
def _add_outliers(model):
    """As in trained models: one channel far larger than the rest, and Qwen 2.5's biases in the first layer."""
    model.get_input_embeddings().weight[:, 3] += 2
    for name, weight in model.named_parameters():
        if size := {"q_proj.bias": 30, "k_proj.bias": 300}.get(name.partition("layers.0.self_attn.")[2]):
            weight += size


def save_tiny_model(folder, architecture="llama", chat_template=CHAT, outliers=False, **changes):
    tokenizer, (model_type, sizes) = tiny_tokenizer(chat_template), ARCHITECTURES[architecture]
    torch.manual_seed(0)
    tokens = {"vocab_size": len(tokenizer), "bos_token_id": 1, "eos_token_id": 0, "pad_token_id": 0}
    config = transformers.AutoConfig.for_model(model_type, **copy.deepcopy(tokens | sizes | changes))
    model = transformers.AutoModelForCausalLM.from_config(config)
    if outliers:
        _add_outliers(model)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def plain_model(loaded, model, folder):
    """The same weights in plain transformers and peft, as an oracle."""
    loaded.save_adapter(folder / "adapter")
    base = transformers.AutoModelForCausalLM.from_pretrained(model, attn_implementation="eager")
    return peft.PeftModel.from_pretrained(base, folder / "adapter", is_trainable=True).eval()


def gradients(model):
    return {name: weight.grad for name, weight in model.named_parameters() if weight.requires_grad}


def free_request(prompt, max_tokens, seed=0):
    return Request(prompt, None, max_tokens, random.Random(seed))


def written(sampler, requests):
    for request in requests:
        sampler.submit(request)
    samples = {}
    while len(samples) < len(requests):
        samples.update(sampler.step())
    return [samples[request] for request in requests]


def slot_sampler(loaded, stop_tokens=(), temperature=1.0):
    return SlotSampler(loaded, loaded.footprint, TokenSampler(loaded.network, stop_tokens, temperature))


def recorded(samples):
    return [choice.logprob for sample in samples for choice in sample.choices]


def tiny_policy(model, mode="turns", temperature=1.0, layers=2, hardware=CPU, max_tokens=None, **loading):
    """With an adapter that already does something, as one does after training."""
    loaded = load_model(model, hardware, NewAdapter(rank=4, layers=layers, seed=0), **loading)
    generator = torch.Generator().manual_seed(1)
    loaded.set_adapter({name: 0.1 * torch.randn(w.shape, generator=generator) for name, w in loaded.trainable.items()})
    return ModelPolicy(loaded, mode, temperature, max_tokens)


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


def take_steps(learner, count=1, reference=None, **settings):
    """Returns the report of the last."""
    config = usual_config(settings)
    for number in range(1, count + 1):
        report = train_step(StepState(number, (number - 1) / config.steps, reference), learner, config)
    return report


def updates_for(learner, groups, reference=None, **settings):
    """The advantages of these groups, and the updates that follow from them."""
    return algorithm_for(usual_config(settings), learner).updates(groups, StepState(1, reference=reference))
