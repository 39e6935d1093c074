import json
import subprocess
import sys
import time

import psutil
import pytest
import safetensors.torch
import torch

from rewardlab import load_episodes
from rewardlab.learner.process_group import tensor_backend
from rewardlab.processes import free_port, is_alive
from rewardlab.store.folder import RunFolder
from rewardlab.store.logs import read_columns
from rewardlab.store.status import read_status
from support import ROOT
from support.rollout_server import StandInVllm
from support.running import run_apart, wait_for
from support.tiny import as_flags, save_tiny_model, tiny_settings


def torchrun():
    return (
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    )


def assert_same_training(alone, together):
    logs = [read_columns(each / "training_log.csv") for each in (alone, together)]
    for name in ("step", "reward", "loss", "grad_norm", "entropy"):
        assert logs[1][name] == pytest.approx(logs[0][name], abs=1e-4, rel=1e-4)
    assert load_episodes(together / "post_eval.jsonl") == load_episodes(alone / "post_eval.jsonl")
    adapters = (
        safetensors.torch.load_file(each / "adapter" / "adapter_model.safetensors") for each in (alone, together)
    )
    torch.testing.assert_close(*adapters, atol=1e-4, rtol=0)


@pytest.mark.long
def test_two_processes_under_torchrun_make_one_processs_updates_and_write_one_log(run, tiny_model, home):
    done = run_apart("-m", "rewardlab", "train", *as_flags(tiny_settings(tiny_model)), program=torchrun())
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Verdict:") == 1 and {path.name for path in home.iterdir()} == {"tiny", "collider-1"}
    shared = RunFolder(home / "collider-1")
    assert shared.record().hardware["processes"] == 2
    assert_same_training(run, shared)


@pytest.mark.long
def test_two_shards_match_one_processs_gradient_and_each_holds_about_half_the_weights(tmp_path):
    model = save_tiny_model(tmp_path, "qwen2.5", num_hidden_layers=6, intermediate_size=512)
    done = run_apart(ROOT / "tests" / "support" / "sharded_gradient.py", model, program=torchrun())
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert found["error"] < 1e-4 and all(0.5 <= share < 0.56 for share in found["shares"])


@pytest.mark.long
def test_a_sharded_run_samples_on_the_server_and_learns_as_one_process_does(cli, host, run, tiny_model, home):
    flags = as_flags(tiny_settings(tiny_model, processes=2, sharding="fsdp"))
    assert "Add --rollout-server" in cli("train", *flags, "--out", home / "refused").err
    url = host(StandInVllm(tiny_model).app).url
    done = run_apart("train", *flags, "--rollout-server", url, "--out", home / "sharded")
    assert done.returncode == 0, done.stderr
    sharded = RunFolder(home / "sharded")
    assert sharded.record().hardware["sharded"]
    assert_same_training(run, sharded)
    assert cli("verify", "sharded", "--regenerate", 4).status == 0


def followers_of(launcher):
    def is_second(process):
        return is_alive(process) and process.environ().get("RANK") == "1"

    return list(filter(is_second, psutil.Process(launcher.pid).children()))


@pytest.mark.long
@pytest.mark.parametrize("fate", ["dies before it joins", "dies", "dies under torchrun"])
def test_a_dead_process_fails_the_run_within_a_minute(fate, tiny_model, home):
    run, has_launcher = RunFolder(home / "two"), "torchrun" in fate
    flags = as_flags(tiny_settings(tiny_model, steps=10_000, warm_start="none", processes=1 if has_launcher else 2))
    command = [sys.executable, *(torchrun() if has_launcher else ()), "-m", "rewardlab", "train", *flags]
    leader = subprocess.Popen([*command, "--out", run.path], stderr=subprocess.PIPE, text=True)
    try:
        (follower,) = wait_for(lambda: followers_of(leader))
        if fate != "dies before it joins":
            wait_for((run / "training_log.csv").exists)
        follower.kill()
        complaint = leader.communicate(timeout=60)[1]
    finally:
        leader.kill()
    status = read_status(run)
    assert status.state == "failed" and status.last_error.startswith("Another training process has gone")
    assert has_launcher or "Traceback" not in complaint


@pytest.mark.long
@pytest.mark.parametrize(("comes", "state"), [("alone", "stopped"), ("before", "failed"), ("after", "failed")])
def test_sigterm_stops_a_run_unless_it_answers_a_death(comes, state, tiny_model, home):
    """A launcher's may come before the first process sees the death, or while that winds up."""
    run, flags = RunFolder(home / "two"), tiny_settings(tiny_model, steps=10_000, warm_start="none", processes=2)
    leader = subprocess.Popen([sys.executable, "-m", "rewardlab", "train", *as_flags(flags), "--out", run.path])
    try:
        wait_for((run / "training_log.csv").exists)
        (follower,) = followers_of(leader)
        if comes != "after":
            leader.terminate()
            time.sleep(0.1)
        if comes != "alone":
            follower.kill()
        deadline = time.monotonic() + 60
        while comes == "after" and leader.poll() is None and time.monotonic() < deadline:
            leader.terminate()
            time.sleep(0.001)
        leader.wait(60)
    finally:
        leader.kill()
    assert read_status(run).state == state


@pytest.mark.long
def test_a_checkpoint_resumes_on_another_number_of_processes(stop_at, run, tiny_model, home):
    stop_at(3, "train", *as_flags(tiny_settings(tiny_model)), "--out", home / "a")
    done = run_apart("resume", "a", "--processes", 2)
    assert done.returncode == 0, done.stderr
    resumed = RunFolder(home / "a")
    assert resumed.record().hardware["processes"] == 2
    assert_same_training(run, resumed)


@pytest.mark.parametrize(
    ("cards", "expected"), [(["a", "b"], "nccl"), (["a", "a"], "gloo"), (["a", None], "gloo"), ([None, None], "gloo")]
)
def test_gradients_go_over_nccl_where_each_process_has_its_own_gpu(monkeypatch, cards, expected):
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: True)
    assert tensor_backend(cards) == expected
