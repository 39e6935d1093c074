"""What goes wrong only in 16 bits, and only with the large values that trained models have."""

import dataclasses
import random

import pytest
import torch

from rewardlab.learner.logprobs import logprobs_of
from rewardlab.model.attention import Masked, Rule
from rewardlab.model.tree_view import gather
from rewardlab.sampling.grammar import ListedGrammar
from rewardlab.sampling.sample import Request
from support.tiny import CPU, recorded, save_tiny_model, slot_sampler, tiny_policy, written

HALVES = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)


@HALVES
@pytest.mark.parametrize("architecture", ["qwen2.5", "qwen3", "llama", "gemma2", "gpt-oss"])
def test_a_model_with_outliers_keeps_its_cache(architecture, dtype, tmp_path):
    model = save_tiny_model(tmp_path, architecture, outliers=True)
    loaded = tiny_policy(model, hardware=dataclasses.replace(CPU, dtype=dtype)).loaded
    assert loaded.why_uncached is None


@HALVES
@pytest.mark.parametrize("rule", [Rule(1.0), Rule(1.0, softcap=1e9), Rule(1.0, sinks=torch.zeros(1))])
def test_scores_beyond_the_range_of_sixteen_bits_still_tell_keys_apart(rule, dtype):
    query = torch.tensor([256.0, 1]).view(1, 1, 1, 2)
    key, value = torch.tensor([[512.0, 0], [512, 2]]).view(1, 1, 2, 2), torch.eye(2).view(1, 1, 2, 2)
    found = Masked(torch.tensor([[1]]))(query.to(dtype), key.to(dtype), value.to(dtype), rule)
    assert found.flatten().tolist() == pytest.approx([0.119, 0.881], abs=0.02)


@HALVES
def test_a_shared_prefix_sums_its_gradients_in_float32(dtype, monkeypatch):
    """CUDA adds them one by one in the table's own precision, where a CPU may not."""
    tables, select = [], torch.Tensor.index_select
    monkeypatch.setattr(torch.Tensor, "index_select", lambda table, *rest: tables.append(table) or select(table, *rest))
    rows = torch.ones((1, 1, 1), dtype=dtype, requires_grad=True)
    gather(rows, torch.zeros((64, 64), dtype=torch.long)).sum().backward()
    assert [table.dtype for table in tables] == [torch.float32] and rows.grad.item() == 4096


def test_the_ratio_starts_at_one_where_the_head_would_round_a_few_options(tiny_model):
    policy = tiny_policy(tiny_model, hardware=dataclasses.replace(CPU, dtype=torch.bfloat16))
    head = policy.loaded.model.get_output_embeddings()
    head.register_forward_hook(lambda _, __, logits: logits + 64 - 64)  # as coarse as a trained model's large logits
    options = ListedGrammar(range(8), [[100 + n] for n in range(8)])
    requests = [Request([5, 6, n], options, 4, random.Random(n)) for n in range(8)]
    samples = written(slot_sampler(policy.loaded), requests)
    assert recorded(samples) == pytest.approx(logprobs_of(policy, samples), abs=0.04)
