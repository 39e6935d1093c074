import random

import pytest
import torch
import transformers

from rewardlab.model.memory import tokens_that_fit
from rewardlab.model.scorers import PlainScorer, Query, TreeScorer
from support.tiny import save_tiny_model, tiny_policy

COLUMNS = torch.arange(0, 400, 7)


def branching_queries(count=12, seed=0):
    rng, sequences = random.Random(seed), [[5, 6, 7]]
    for _ in range(count):
        parent = rng.choice(sequences)
        sequences.append(parent[: rng.randint(1, len(parent))] + rng.choices(range(2, 400), k=rng.randint(1, 40)))
    return [Query(tokens, sorted({rng.randrange(len(tokens)), len(tokens) - 1})) for tokens in sequences]


def one_by_one(policy, model, queries, tmp_path):
    """Logits and gradients from plain transformers and peft, one unpadded sequence at a time."""
    import peft

    policy.loaded.save_adapter(tmp_path / "adapter")
    base = transformers.AutoModelForCausalLM.from_pretrained(model, attn_implementation="eager")
    plain = peft.PeftModel.from_pretrained(base, tmp_path / "adapter", is_trainable=True).eval()
    logits = torch.cat([plain(torch.tensor([q.tokens])).logits[0, list(q.positions)][:, COLUMNS] for q in queries])
    logits.square().mean().backward()
    return logits.detach(), {name: weight.grad for name, weight in plain.named_parameters() if weight.requires_grad}


@pytest.mark.parametrize(
    ("architecture", "layers", "kind"),
    [
        *((name, 2, TreeScorer) for name in ("llama", "qwen", "gemma", "gpt2")),
        ("llama", 3, TreeScorer),
        ("gemma2", 2, PlainScorer),
    ],
)
def test_packed_padded_and_single_sequences_agree(architecture, layers, kind, tmp_path):
    model = save_tiny_model(tmp_path / "model", architecture)
    policy, queries = tiny_policy(model, layers=layers, micro_batch_tokens=24), branching_queries()
    scorer, (expected, gradients) = policy.loaded.scorer, one_by_one(policy, model, queries, tmp_path)
    close = {"atol": 1e-4 if kind is TreeScorer else 2e-2, "rtol": 1e-3}  # fused attention ignores Gemma 2's cap
    assert type(scorer) is kind
    with torch.no_grad():
        scorer.logits([Query(query.tokens[:2], [0]) for query in queries[:5]], COLUMNS)  # part is then cached
        torch.testing.assert_close(scorer.logits(queries, COLUMNS), expected, **close)
    logits = scorer.logits(queries, COLUMNS)
    logits.square().mean().backward()
    torch.testing.assert_close(logits, expected, **close)
    torch.testing.assert_close({name: w.grad for name, w in policy.loaded.trainable.items()}, gradients, **close)


@torch.no_grad()
def test_a_full_cache_changes_no_result(tiny_model):
    loaded = tiny_policy(tiny_model).loaded
    cramped = TreeScorer(loaded.model.get_base_model(), 1, micro_batch_tokens=16, cache_bytes=5000)
    for seed in range(3):
        queries = branching_queries(seed=seed)
        torch.testing.assert_close(
            cramped.logits(queries, COLUMNS), loaded.scorer.logits(queries, COLUMNS), atol=1e-4, rtol=0
        )


@torch.no_grad()
def test_a_prefix_passes_the_frozen_layers_once_and_the_adapted_ones_after_each_update(tiny_model):
    loaded, seen = tiny_policy(tiny_model).loaded, {0: 0, 2: 0}
    for index in seen:
        mlp = loaded.model.get_base_model().model.layers[index].mlp
        mlp.register_forward_hook(
            lambda _, given, __, index=index: seen.update({index: seen[index] + given[0].shape[1]})
        )
    queries = [Query([50, 51, 52, 53, last], [4]) for last in (60, 61, 61)]
    before = loaded.scorer.logits(queries, COLUMNS)
    loaded.scorer.logits(queries, COLUMNS)
    assert seen == {0: 6, 2: 6}
    loaded.set_adapter({name: 2 * weight for name, weight in loaded.copy_adapter().items()})
    assert not torch.allclose(loaded.scorer.logits(queries, COLUMNS), before)
    assert seen == {0: 6, 2: 12}


def test_a_cuda_micro_batch_follows_the_free_memory():
    with torch.device("meta"):  # the shape of Qwen2.5-1.5B
        shape = {"hidden_size": 1536, "intermediate_size": 8960, "num_attention_heads": 12, "num_key_value_heads": 2}
        config = transformers.Qwen2Config(num_hidden_layers=1, **shape)
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    sizes = [tokens_that_fit(gigabytes * 2**30, model, 28) for gigabytes in (0, 12, 24, 1000)]
    assert sizes[0] == 256 and 512 < sizes[1] < 2048 and sizes[2] // 2 == sizes[1] and sizes[3] == 16_384
