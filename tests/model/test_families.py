"""Each family's own forward pass, on one unpadded sequence at a time, is the oracle."""

import random

import pytest
import torch

from rewardlab.learner.logprobs import score
from rewardlab.model.hidden_states import Query
from rewardlab.model.tree_hidden_states import TreeHiddenStates
from rewardlab.sampling.distribution import TokenSampler
from rewardlab.sampling.samplers import new_sampler
from support.tiny import (
    ARCHITECTURES,
    SWITCH,
    free_request,
    gradients,
    plain_model,
    recorded,
    save_tiny_model,
    tiny_policy,
    written,
)

CLOSE = {"atol": 2e-4, "rtol": 2e-3}


def own_logits(plain, tokens, positions):
    """As in the model's own generation, a place up to LongRoPE's switch knows nothing of later tokens."""
    early, late = (plain(torch.tensor([each])).logits[0] for each in (tokens[:SWITCH], tokens))
    return torch.stack([(early if at < SWITCH else late)[at] for at in positions])


def branching_queries(count=8):
    rng, sequences = random.Random(0), [[5, 6, 7]]
    for _ in range(count):
        parent = rng.choice(sequences)
        sequences.append(parent[: rng.randint(1, len(parent))] + rng.choices(range(2, 400), k=rng.randint(1, 50)))
    return [Query(tokens, sorted({rng.randrange(len(tokens)), len(tokens) - 1})) for tokens in sequences]


@pytest.fixture(scope="module", params=ARCHITECTURES)
def family(request, tmp_path_factory):
    model = save_tiny_model(folder := tmp_path_factory.mktemp("family"), request.param)
    policy = tiny_policy(model, micro_batch_tokens=48)
    return request.param, policy, plain_model(policy.loaded, model, folder)


def test_sequences_that_share_their_beginnings_get_the_models_own_logits_and_gradient(family):
    name, policy, plain = family
    hidden_states, network, queries = policy.loaded.hidden_states, policy.loaded.network, branching_queries()
    assert isinstance(hidden_states, TreeHiddenStates) == (name not in ("qwen3.5", "lfm2", "bloom"))
    assert hidden_states.boundary == (name not in ("qwen3.5", "lfm2", "bloom", "gemma4"))
    expected = torch.cat([own_logits(plain, query.tokens, query.positions) for query in queries])
    with torch.no_grad():
        hidden_states.hidden([Query(query.tokens[:2], [1]) for query in queries[:5]])  # part is then cached
        torch.testing.assert_close(network.logits(hidden_states.hidden(queries)), expected, **CLOSE)
    for model, logits in ((policy.loaded.model, network.logits(hidden_states.hidden(queries))), (plain, expected)):
        model.zero_grad()
        logits.square().mean().backward()
    torch.testing.assert_close(gradients(policy.loaded.model), gradients(plain), **CLOSE)


def test_replies_are_decoded_from_a_cache_and_trained_on_with_the_models_own_log_probabilities(family):
    name, policy, plain = family
    loaded, read = policy.loaded, []
    requests = [free_request(prompt, count) for prompt, count in (([9], 40), ([5, 6, 7] * 9, 12), ([5, 6] * 20, 5))]
    with loaded.model.get_input_embeddings().register_forward_hook(lambda _, given, __: read.append(given[0].numel())):
        samples = written(new_sampler(loaded, TokenSampler(loaded.network, [], 1.0), constrained=False), requests)
    assert (sum(read) < 3 * sum(len(sample.tokens) for sample in samples)) == (name != "bloom")

    def own(sample):
        logs = own_logits(plain, sample.tokens, range(sample.prompt_length - 1, len(sample.tokens) - 1)).log_softmax(-1)
        return logs[range(len(logs)), sample.reply], -(logs.exp() * logs).sum(-1)

    expected = [torch.cat(each) for each in zip(*map(own, samples), strict=True)]
    found = score(policy, samples)[:2]
    torch.testing.assert_close(torch.tensor(recorded(samples)), expected[0], **CLOSE)
    torch.testing.assert_close(list(found), expected, **CLOSE)
    for model, (logprob, _) in ((loaded.model, found), (plain, expected)):
        model.zero_grad()
        logprob.mean().backward()
    torch.testing.assert_close(gradients(loaded.model), gradients(plain), **CLOSE)


@pytest.mark.parametrize("architecture", ["llama4", "phi-moe"])
def test_a_router_gets_no_adapter(architecture, tmp_path):
    loaded = tiny_policy(save_tiny_model(tmp_path, architecture)).loaded
    assert any("router" in name for name, _ in loaded.model.named_parameters())
    assert loaded.trainable and not any("router" in name for name in loaded.trainable)


def test_a_model_that_cannot_use_the_cache_says_so(tmp_path, caplog):
    tiny_policy(save_tiny_model(tmp_path, "bloom"))
    assert "This bloom model cannot use the cache" in caplog.text
