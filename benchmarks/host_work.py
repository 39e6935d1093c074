"""Counts the work that the host does for a GPU, which is what limits a fast card. It needs no GPU.

Usage: python -m benchmarks.host_work

The model has the depth of Qwen2.5-1.5B, a real tokenizer, and narrow layers with random weights.
"""

import dataclasses
import random
import tempfile

import torch
import transformers

from benchmarks.stand_in_gpu import Operations, StandInGpu
from rewardlab.algorithms.sft import sft_loss
from rewardlab.cli.terminal import print_table
from rewardlab.envs.registry import env_factory
from rewardlab.learner.batch import WeightedSample
from rewardlab.learner.learner import Learner
from rewardlab.model.loading import LoadedModel, load_model
from rewardlab.model.lora import NewAdapter
from rewardlab.recipe import DEFAULT_MODELS
from rewardlab.rollout.policies.model import ModelPolicy
from rewardlab.sampling.distribution import TokenSampler
from rewardlab.sampling.sample import Request
from rewardlab.sampling.slot_sampler import BYTES_PER_LOGIT, SlotSampler

TASKS, GROUP_SIZE, STEPS = 16, 8, 3
# gpu24: what a 24 GB card has free beside Qwen3-4B and its adapter, and what a token and a row of logits take of it.
FREE_BYTES, TOKEN_BYTES, LOGIT_BYTES = 15e9, 36 * 2 * 8 * 128 * 2, BYTES_PER_LOGIT * 151_936
REPLIES, PROMPT_TOKENS, MOST_TOKENS = 128, 100, 1024


def narrow_model(hardware: StandInGpu, layers: int, vocabulary: int | None = None) -> LoadedModel:
    tokenizer = transformers.AutoTokenizer.from_pretrained(DEFAULT_MODELS["cpu"])
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_key_value_heads": 1}
    config = transformers.Qwen2Config(num_hidden_layers=layers, vocab_size=vocabulary or len(tokenizer), **sizes)
    with tempfile.TemporaryDirectory() as folder:
        torch.manual_seed(0)
        transformers.Qwen2ForCausalLM(config).save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        return load_model(folder, hardware, NewAdapter(16, layers, 0))


def collider_steps() -> list[list[str]]:
    hardware = StandInGpu()
    learner = Learner(ModelPolicy(narrow_model(hardware, 28)), env_factory("collider"))
    rows = [["Step", "Eager operations", "Rounds", "Choices in the longest episode", "Captures"]]
    for step in range(STEPS):
        hardware.counts.clear()
        with Operations() as eager:
            played = [
                each for group in learner.rollout(range(step * TASKS, (step + 1) * TASKS), GROUP_SIZE) for each in group
            ]
        choices = max(sum(len(sample.choices) for sample in each.samples) for each in played)
        rows.append(
            [
                f"{n:,}"
                for n in (step + 1, eager.count, hardware.counts["replays"], choices, hardware.counts["captures"])
            ]
        )
        learner.forward_backward([WeightedSample(played[0].samples[0], 1.0, 1.0)], sft_loss)
        learner.step(1e-4)
    return rows


def long_replies(caches: float | None = None) -> int:
    """Count the rounds, in memory that holds as many tokens as gpu24's. `caches` is another share of it."""
    hardware = StandInGpu()
    loaded = narrow_model(hardware, 1, vocabulary=128)
    assert loaded.footprint
    scale = (loaded.footprint.token_bytes + BYTES_PER_LOGIT * 128 / MOST_TOKENS) / (
        TOKEN_BYTES + LOGIT_BYTES / MOST_TOKENS
    )
    cache_bytes = int(scale * FREE_BYTES / 4)
    if caches:
        cache_bytes = int(caches * cache_bytes**2 / hardware.slot_bytes(cache_bytes))
    pick = TokenSampler(loaded.network, [], 1.0)
    sampler, rng = (
        SlotSampler(dataclasses.replace(loaded, cache_bytes=cache_bytes), loaded.footprint, pick),
        random.Random(0),
    )
    for _ in range(REPLIES):  # about a quarter reach the limit
        prompt = rng.choices(range(128), k=PROMPT_TOKENS)
        sampler.submit(Request(prompt, None, min(rng.randint(1, 4 * MOST_TOKENS // 3), MOST_TOKENS), rng))
    rounds = finished = 0
    while finished < REPLIES:
        rounds, finished = rounds + 1, finished + len(sampler.step())
    return rounds


def main() -> None:
    transformers.logging.disable_progress_bar()
    print_table(collider_steps())
    print(f"Rounds for {REPLIES} replies of up to {MOST_TOKENS:,} tokens in gpu24's memory: {long_replies():,}")
    print(f"The same with a quarter of the free memory: {long_replies(caches=1):,}")


if __name__ == "__main__":
    main()
