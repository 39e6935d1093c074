import dataclasses

import pytest
import torch

from rewardlab.algorithms.sft import sft_loss
from rewardlab.learner.batch import WeightedSample
from rewardlab.learner.learner import Learner
from rewardlab.learner.logprobs import score
from rewardlab.model.tree_hidden_states import TreeHiddenStates
from rewardlab.store.logs import read_columns
from support.running import run_apart
from support.tiny import CPU, free_request, recorded, slot_sampler, tiny_policy, written
from support.toys import Echo

HALF = dataclasses.replace(CPU, dtype=torch.float16)


def gradient(policy, samples, weight):
    learner = Learner(policy, Echo)
    learner.forward_backward([WeightedSample(sample, 1.0, weight) for sample in samples], sft_loss)
    return torch.cat([each.grad.flatten() for each in policy.loaded.trainable.values()]), learner


@pytest.mark.parametrize(("weight", "overflows"), [(1e-8, False), (100.0, True)])
def test_in_float16_a_tiny_gradient_survives_and_a_large_one_is_computed_again(tiny_model, weight, overflows):
    exact, half = tiny_policy(tiny_model), tiny_policy(tiny_model, hardware=HALF)
    samples = written(slot_sampler(exact.loaded), [free_request([5, 6, 7], 8, seed) for seed in range(3)])
    (expected, _), (found, learner) = gradient(exact, samples, weight), gradient(half, samples, weight)
    assert (found - expected).norm() < 0.03 * expected.norm()
    resumed = Learner(half, Echo)
    resumed.load(learner.save())
    assert (resumed.save()["optimiser"]["loss_scale_log2"] < 16) == overflows


def test_a_four_bit_base_trains_on_the_probabilities_that_it_sampled_with(tiny_model):
    policy = tiny_policy(tiny_model, hardware=dataclasses.replace(CPU, four_bit=True))
    stored = policy.loaded.network.layers[0].mlp.up_proj.weight
    assert stored.nbytes == 32 * 64 // 2 and isinstance(policy.loaded.hidden_states, TreeHiddenStates)
    samples = written(slot_sampler(policy.loaded), [free_request([5, 6, 7], 8, seed) for seed in range(3)])
    assert score(policy, samples)[0].tolist() == pytest.approx(recorded(samples), abs=1e-3)
    assert gradient(policy, samples, 1.0)[0].norm() > 0


@pytest.mark.long
def test_bitsandbytes_is_imported_only_for_four_bits_and_asks_the_hub_for_no_kernel(tiny_model):
    script = f"""
import kernels, os, sys
from rewardlab.model.hardware import find_hardware
from rewardlab.model.loading import NewAdapter, load_model
kernels.get_kernel = lambda *given, **named: os._exit(3)
for precision in ("float32", "4bit"):
    loaded = load_model({tiny_model!r}, find_hardware("cpu", precision), NewAdapter(4, 1, 0))
    assert ("bitsandbytes" in sys.modules) == (precision == "4bit") and sys.modules["kernels"] is kernels
assert type(loaded.network.layers[-1].mlp.up_proj).__name__ == "Linear4bit"
"""
    done = run_apart(program=("-c", script))
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("precision", ["float16", "4bit"])
@pytest.mark.long
def test_a_whole_run_in_a_cheap_precision_verifies(cli, train, precision):
    run, _ = train(precision=precision, steps=2)
    assert run.record().hardware["precision"] == precision
    assert all(norm > 0 for norm in read_columns(run / "training_log.csv")["grad_norm"])
    assert cli("verify", run.path, "--regenerate", 4).status == 0


def test_a_greedy_model_is_fine_tuned_as_at_temperature_one(tiny_model):
    samples = written(slot_sampler(tiny_policy(tiny_model).loaded), [free_request([5, 6, 7], 4)])
    found, expected = (gradient(tiny_policy(tiny_model, temperature=each), samples, 1.0)[0] for each in (0, 1))
    torch.testing.assert_close(found, expected)
