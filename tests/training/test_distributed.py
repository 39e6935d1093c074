import subprocess
import sys

import psutil
import pytest
import safetensors.torch
import torch

from rewardlab import load_episodes
from rewardlab.processes import free_port, is_alive
from rewardlab.store.folder import RunFolder
from rewardlab.store.logs import read_columns
from rewardlab.store.status import read_status
from support.running import run_apart, wait_for
from support.tiny import as_flags, tiny_settings


def test_two_processes_under_a_launcher_make_one_processs_updates_and_write_one_log(run, tiny_model, home):
    port = free_port()
    # With --multi_gpu accelerate starts the processes itself; which device they use is our own setting.
    launcher = ("-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes=2", f"--main_process_port={port}")
    flags = as_flags(tiny_settings(tiny_model))
    done = run_apart("-m", "rewardlab", "train", *flags, program=launcher, CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Verdict:") == 1 and {path.name for path in home.iterdir()} == {"tiny", "collider-1"}

    shared = RunFolder(home / "collider-1")
    assert shared.record().hardware["processes"] == 2
    alone, together = (read_columns(each / "training_log.csv") for each in (run, shared))
    for name in ("step", "reward", "loss", "grad_norm", "entropy"):
        assert together[name] == pytest.approx(alone[name], abs=1e-4)
    assert load_episodes(shared / "post_eval.jsonl") == load_episodes(run / "post_eval.jsonl")
    adapters = (safetensors.torch.load_file(each / "adapter" / "adapter_model.safetensors") for each in (run, shared))
    torch.testing.assert_close(*adapters, atol=1e-4, rtol=0)


def test_a_run_starts_its_own_processes_and_fails_in_plain_words_if_one_dies(tiny_model, home):
    flags = as_flags(tiny_settings(tiny_model, steps=1000, processes=2, warm_start="none"))
    run = RunFolder(home / "two")
    command = [sys.executable, "-m", "rewardlab", "train", *flags, "--out", run.path]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as leader:
        try:
            wait_for((run / "training_log.csv").exists)
            (follower,) = psutil.Process(leader.pid).children()
            follower.kill()
            complaint = leader.communicate(timeout=30)[1]
        finally:
            leader.kill()
    assert "Error: Another training process has gone" in complaint and "Traceback" not in complaint
    assert read_status(run).state == "failed" and not is_alive(follower)
