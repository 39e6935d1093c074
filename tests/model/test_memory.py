import pytest
import torch

from rewardlab.algorithms.sft import sft_loss
from rewardlab.learner.batch import WeightedSample
from rewardlab.learner.learner import Learner
from rewardlab.model import memory
from rewardlab.sampling.sample import Choice, Sample
from support.tiny import tiny_policy
from support.toys import Echo


def batch_of(*lengths):
    samples = (Sample([n + 2] * length, 1, [Choice(length - 1, None)]) for n, length in enumerate(lengths))
    return [WeightedSample(each, 1.0, 1.0) for each in samples]


@pytest.fixture
def cramped(tiny_model):
    """A learner that runs out of memory where a pass keeps the activations of more than `room` tokens."""
    learner = Learner(tiny_policy(tiny_model, micro_batch_tokens=1024), Echo)
    network = learner.policy.loaded.network
    learner.room, learner.passes = 1024, []

    def watch(module, given, output):
        learner.passes.append((given[0].shape[1], bool(network.recomputed)))
        if given[0].shape[1] > learner.room and not network.recomputed:
            raise torch.OutOfMemoryError("CUDA out of memory")

    network.layers[-1].mlp.register_forward_hook(watch)
    return learner


def test_one_long_sequence_is_recomputed_and_costs_the_others_nothing(cramped):
    cramped.forward_backward(batch_of(1500, 400, 400), sft_loss)
    cramped.passes.clear()
    cramped.forward_backward(batch_of(1500, 400, 400), sft_loss)
    assert set(cramped.passes) == {(1504, True), (800, False)}


def test_a_halved_micro_batch_grows_back_once_there_is_room(cramped, monkeypatch):
    hidden_states, cramped.room = cramped.policy.loaded.hidden_states, 600
    cramped.forward_backward(batch_of(400, 400), sft_loss)
    assert hidden_states.micro_batch_tokens == 512
    for _ in range(memory.GROW_BACK_AFTER):
        cramped.forward_backward(batch_of(2), sft_loss)
    assert hidden_states.micro_batch_tokens == 1024


@pytest.mark.parametrize(
    "said", ["CUDA error: out of memory", "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"]
)
def test_the_drivers_and_cublass_own_words_for_it_are_taken_for_a_lack_of_memory(said):
    failures = [RuntimeError(said)]

    def work():
        if failures:
            raise failures.pop()
        return "done"

    assert memory.retrying(work, lambda: "less") == "done"
