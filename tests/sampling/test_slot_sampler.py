import dataclasses
import random

import pytest
import torch

from rewardlab import RewardLabError
from rewardlab.sampling.distribution import TokenSampler
from rewardlab.sampling.grammar import Grammars
from rewardlab.sampling.sample import Request
from rewardlab.sampling.scoring_sampler import ScoringSampler
from support.tiny import CACHED, VOCABULARY, free_request, recorded, save_tiny_model, slot_sampler, tiny_policy, written

STOPS = list(range(0, VOCABULARY, 40))
SCHEMA = {
    "type": "object",
    "properties": {"move": {"enum": ["left", "right"]}, "note": {"type": "string", "maxLength": 20}},
    "required": ["move", "note"],
}


def mixed_requests(loaded, count=14):
    grammar, rng = Grammars(loaded.tokenizer, VOCABULARY)[SCHEMA], random.Random(0)
    prompts = [rng.choices(range(2, 400), k=rng.randint(1, 40)) for _ in range(count // 2)]
    return [
        Request(prompts[n // 2], grammar if n % 3 == 0 else None, rng.randint(1, 90), random.Random(n))
        for n in range(count)
    ]


def rows_of_each_round(sampler):
    sizes, run = [], sampler.decoder.run
    sampler.decoder.run = lambda given, allowed: sizes.append(len(given)) or run(given, allowed)
    return sizes


@pytest.mark.long
@pytest.mark.parametrize("architecture", ["llama", "qwen3.5", "phi"])
def test_a_reply_is_the_same_whatever_shares_its_batch_and_however_little_memory_there_is(architecture, tmp_path):
    loaded = tiny_policy(save_tiny_model(tmp_path, architecture)).loaded
    expected = written(ScoringSampler(loaded, TokenSampler(loaded.network, STOPS, 0.8)), mixed_requests(loaded))
    assert {sample.stop for sample in expected} == {"end", "length"}
    most_rows = []
    for cache_bytes in (10**9, 100_000):
        sampler = slot_sampler(dataclasses.replace(loaded, cache_bytes=cache_bytes), STOPS, 0.8)
        sizes, samples = rows_of_each_round(sampler), written(sampler, mixed_requests(loaded))
        assert [(each.tokens, each.stop) for each in samples] == [(each.tokens, each.stop) for each in expected]
        assert recorded(samples) == pytest.approx(recorded(expected), abs=2e-4)
        most_rows.append(max(sizes))
    assert most_rows[0] > 10 > most_rows[1] > 1


def test_a_finished_reply_gives_its_row_to_a_waiting_one(tiny_model):
    sampler = slot_sampler(dataclasses.replace(tiny_policy(tiny_model).loaded, cache_bytes=40_000))
    sizes = rows_of_each_round(sampler)
    written(sampler, [free_request([5, 6], count) for count in (20, 5, 5, 5, 5)])
    assert sizes == [2] * 20


def test_running_out_of_memory_halves_the_batch_and_changes_no_reply(tiny_model, caplog):
    loaded, passes = tiny_policy(tiny_model).loaded, []
    expected = written(slot_sampler(loaded, STOPS), mixed_requests(loaded))

    def run_out(*given):
        passes.append(1)
        if len(passes) == 6:
            raise torch.OutOfMemoryError("CUDA out of memory")

    loaded.network.layers[1].mlp.register_forward_hook(run_out)
    samples = written(slot_sampler(loaded, STOPS), mixed_requests(loaded))
    assert [sample.tokens for sample in samples] == [sample.tokens for sample in expected]
    assert caplog.messages == ["Out of memory; going on with 8 replies at once."]


def test_weights_that_are_not_finite_are_refused_in_plain_words(tiny_model):
    loaded = tiny_policy(tiny_model).loaded
    loaded.set_adapter({name: torch.nan * weight for name, weight in loaded.copy_adapter().items()})
    with pytest.raises(RewardLabError, match="not finite"):
        written(slot_sampler(loaded), [free_request([5, 6], 3)])


@pytest.mark.parametrize("architecture", CACHED)
@torch.no_grad()
def test_a_round_is_one_graph_that_reads_nothing_back_to_the_host(architecture, tmp_path, monkeypatch):
    monkeypatch.setattr("rewardlab.model.loading.pack_frozen_linears", lambda model: None)  # as on a GPU
    loaded = tiny_policy(save_tiny_model(tmp_path, architecture)).loaded
    twins, graphs = [slot_sampler(loaded), slot_sampler(loaded)], []
    for sampler in twins:
        for request in mixed_requests(loaded, count=4):
            sampler.submit(request)
        sampler.step()
    torch.compiler.reset()
    compiled = torch.compile(twins[0].decoder.round, fullgraph=True, backend=lambda g, _: graphs.append(g) or g)
    results = []
    for sampler, run in zip(twins, (compiled, twins[1].decoder.round), strict=True):
        with sampler.decoder.slots.decoding(4):
            results.append(torch.stack([run(4, True, sampler.decoder.pick)[0] for _ in range(2)]))
    torch.testing.assert_close(*results)
    (graph,) = graphs
    assert results[0].shape == (2, 4, 3)
    assert not any(read in graph.code for read in (".item(", ".tolist(", ".cpu(", "nonzero", "_local_scalar"))
