import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from rewardlab.envs.builtin.collider.env import Collider
from rewardlab.experiment.self_test import prove_learner
from rewardlab.learner.learner import Learner
from rewardlab.learner.logprobs import score
from rewardlab.model.hardware import find_hardware
from rewardlab.model.tree_hidden_states import TreeHiddenStates
from rewardlab.store.folder import RunFolder
from support.labels import train_labels
from support.running import run_apart
from support.tiny import (
    CACHED,
    as_flags,
    free_request,
    recorded,
    save_tiny_model,
    slot_sampler,
    tiny_policy,
    tiny_settings,
    written,
)

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(find_hardware().device == "cpu", reason="there is no GPU here")]


def scored(policy, samples):
    logprob = score(policy, samples)[0]
    logprob.mean().backward()
    gradient = torch.cat([weight.grad.flatten() for weight in policy.loaded.trainable.values()])
    return logprob.detach().cpu(), gradient.cpu()


@pytest.fixture
def samples(tiny_model):
    return [
        each for (played,) in Learner(tiny_policy(tiny_model), Collider).rollout(range(8), 1) for each in played.samples
    ]


def test_a_gpu_gives_what_the_cpu_gives(tiny_model, samples):
    on_gpu = tiny_policy(tiny_model, hardware=find_hardware(precision="float32"))
    assert type(on_gpu.loaded.hidden_states) is TreeHiddenStates
    for found, expected in zip(scored(on_gpu, samples), scored(tiny_policy(tiny_model), samples), strict=True):
        assert (found - expected).norm() < 0.005 * expected.norm()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device here")
def test_attention_needs_no_unfused_kernel(tiny_model, samples):
    policy = tiny_policy(tiny_model, hardware=find_hardware())
    with sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.FLASH_ATTENTION]):
        assert scored(policy, samples)[1].norm() > 0


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device here")
@pytest.mark.parametrize("architecture", CACHED)
def test_rounds_are_replayed_as_graphs_and_give_the_cpus_log_probabilities(architecture, tmp_path, monkeypatch):
    model, replays, replay = save_tiny_model(tmp_path, architecture), [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    loaded = tiny_policy(model, hardware=find_hardware("cuda", "float32")).loaded
    samples = written(slot_sampler(loaded), [free_request([5, 6, 7 + n], 20 + 14 * n, n) for n in range(20)])
    assert score(tiny_policy(model), samples)[0].tolist() == pytest.approx(recorded(samples), abs=2e-2)
    assert len(replays) > 200 or "moe" in architecture or architecture == "gpt-oss"  # experts may need the host


@pytest.mark.parametrize("precision", ["auto", "float16"])
def test_a_model_with_outliers_passes_the_self_test_and_replays_constrained_passes(precision, tmp_path):
    model = save_tiny_model(tmp_path, "qwen2.5", outliers=True)
    prove_learner(learner := Learner(tiny_policy(model, hardware=find_hardware(precision=precision)), Collider))
    samples = [sample for group in learner.rollout(range(4), 4) for each in group for sample in each.samples]
    gaps = score(learner.policy, samples)[0].cpu() - torch.tensor(recorded(samples))
    assert gaps.abs().mean() < 0.05


@pytest.mark.parametrize("precision", ["auto", "float16", "4bit"])
def test_a_whole_run_uses_every_gpu_and_verifies(cli, tiny_model, home, precision):
    done = run_apart(
        "train", *as_flags(tiny_settings(tiny_model, device="auto", precision=precision)), "--out", home / "gpu"
    )
    assert done.returncode == 0, done.stderr
    hardware = RunFolder(home / "gpu").record().hardware
    assert hardware["device"] != "cpu" and hardware["processes"] == max(1, torch.cuda.device_count())
    assert cli("verify", "gpu").status == 0


@pytest.mark.parametrize("precision", ["auto", "float16"])
def test_a_task_that_needs_its_prompt_is_learnt(tiny_model, home, precision):
    run = train_labels(tiny_model, device="auto", precision=precision, steps=24, out=home / "labels")
    assert run.verdict == "improved"
