import contextlib
import types
import weakref

import pytest
import torch
from benchmarks.stand_in_gpu import Operations, StandInGpu

from rewardlab.learner.learner import Learner
from rewardlab.learner.logprobs import score
from rewardlab.model import attention
from rewardlab.model.graphs import Graphs
from support.tiny import free_request, recorded, save_tiny_model, slot_sampler, tiny_policy, written
from support.toys import Doors


def doubled(loaded):
    loaded.set_adapter({name: 2 * weight for name, weight in loaded.copy_adapter().items()})


@pytest.mark.parametrize(("architecture", "layers"), [("llama", 3), ("llama", 1), ("gemma2", 3), ("phi", 3)])
def test_replayed_passes_play_the_same_episodes_and_follow_new_weights_with_no_new_capture(
    architecture, layers, tmp_path
):
    model, gpu = save_tiny_model(tmp_path, architecture), StandInGpu()
    learners = [Learner(tiny_policy(model, layers=layers, **given), Doors) for given in ({"hardware": gpu}, {})]
    for step in range(2):
        gpu.counts.clear()
        found, expected = (
            [sample for group in learner.rollout(range(2), 4) for each in group for sample in each.samples]
            for learner in learners
        )
        assert [each.tokens for each in found] == [each.tokens for each in expected]
        assert recorded(found) == pytest.approx(recorded(expected), abs=2e-4)
        assert gpu.counts["replays"] and bool(gpu.counts["captures"]) == (step == 0)
        for learner in learners:
            doubled(learner.policy.loaded)


def test_free_text_keeps_its_graphs_from_step_to_step_and_samples_from_the_new_weights(tiny_model):
    gpu = StandInGpu()
    policy = tiny_policy(tiny_model, hardware=gpu)
    for step in range(2):
        gpu.counts.clear()
        samples = written(slot_sampler(policy.loaded), [free_request([5, 6, 7 + n], 4 + n, n) for n in range(20)])
        assert recorded(samples) == pytest.approx(score(policy, samples)[0].tolist(), abs=2e-4)
        assert bool(gpu.counts["captures"]) == (step == 0)
        doubled(policy.loaded)


def test_a_cache_that_took_the_updates_memory_is_freed_at_once(tiny_model):
    loaded = tiny_policy(tiny_model, hardware=StandInGpu(free_bytes=2**21)).loaded
    written(sampler := slot_sampler(loaded), [free_request([5, 6], 3, n) for n in range(16)])
    assert sampler.decoder.slots.nbytes > loaded.cache_bytes
    slots = weakref.ref(sampler.decoder.slots)
    del sampler
    assert slots() is None


def test_the_hosts_work_in_a_rollout_does_not_grow_with_the_layers(tmp_path):
    counts = []
    for layers in (2, 8):
        model = save_tiny_model(tmp_path / str(layers), num_hidden_layers=layers)
        learner = Learner(tiny_policy(model, layers=layers, hardware=StandInGpu()), Doors)
        learner.rollout([0], 1)
        with Operations() as eager:
            played = learner.rollout([1], 1)[0][0]
        counts.append(eager.count / sum(len(sample.choices) for sample in played.samples))
    assert counts[1] < 1.2 * counts[0]


def test_after_a_failed_capture_the_stream_is_put_back_and_no_other_is_tried(monkeypatch, caplog):
    cuda = types.SimpleNamespace(stream="usual", captures=[])

    @contextlib.contextmanager
    def failing(graph, stream, **settings):
        cuda.stream = stream
        cuda.captures.append(stream)
        raise RuntimeError("operation not permitted when stream is capturing")
        yield

    stand_ins = {"Stream": object, "CUDAGraph": object, "graph": failing, "set_sync_debug_mode": str}
    stand_ins |= {"current_stream": lambda: cuda.stream, "set_stream": lambda stream: setattr(cuda, "stream", stream)}
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    graphs, others = Graphs(), Graphs()
    assert [graphs.run(shape, lambda: 7) for shape in "aab"] == [7] * 3 and others.run("a", lambda: 8) == 8
    assert cuda.stream == "usual" and len(set(cuda.captures)) == len(cuda.captures) == 2


def test_cudnns_attention_is_off_in_every_pass_and_on_again_afterwards(tiny_model, monkeypatch):
    policy, seen, fused = tiny_policy(tiny_model), [], attention.scaled_dot_product_attention

    def watched(*given, **named):
        seen.append(torch.backends.cuda.cudnn_sdp_enabled())
        return fused(*given, **named)

    monkeypatch.setattr(attention, "scaled_dot_product_attention", watched)
    samples = written(slot_sampler(policy.loaded), [free_request([5, 6, 7], 4)])
    policy.loaded.network.recomputed = range(1, 3)
    score(policy, samples)[0].sum().backward()
    assert len(seen) > 4 and not any(seen) and torch.backends.cuda.cudnn_sdp_enabled()
