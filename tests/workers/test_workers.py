import errno
import multiprocessing
import random
import signal

import pytest

from rewardlab import RewardLabError
from rewardlab.config import CollectConfig
from rewardlab.experiment import training_run
from rewardlab.experiment.preparation import prepare_collection, prepare_training
from rewardlab.experiment.traits import find_recipe
from rewardlab.processes import is_alive
from rewardlab.store import logs
from rewardlab.store.checkpoint import Checkpoint
from rewardlab.store.folder import RunFolder
from rewardlab.store.status import last_lines, read_status
from rewardlab.workers.control import start_worker, stop_worker
from rewardlab.workers.progress import Progress
from support import TOYS
from support.hub import TOKEN
from support.jobs import work, work_until_killed
from support.running import wait_for
from support.tiny import as_flags, tiny_settings

TIMES = ("wall_time_s", "rollout_s", "update_s")


def evidence(folder):
    log = [{k: v for k, v in row.items() if k not in TIMES} for row in logs.read_rows(folder / "training_log.csv")]
    same = (
        "reward_components.csv",
        "checkpoint_evals.csv",
        "training_tasks.csv",
        "train_episodes.jsonl",
        "post_eval.jsonl",
    )
    return log, [(folder / name).read_bytes() for name in (*same, "adapter/adapter_model.safetensors")]


@pytest.fixture
def collecting():
    started = []

    def start(**settings):
        start_worker(folder := prepare_collection(CollectConfig(**settings), None))
        started.append(folder)
        return folder

    yield start
    for folder in started:
        if read_status(folder).active:
            stop_worker(folder)


@pytest.mark.long
def test_stop_leaves_no_child(cli, collecting, tmp_path, monkeypatch):
    monkeypatch.setenv("REWARDLAB_CACHE", str(tmp_path))
    folder = collecting(env="stellarator", episodes=1000)
    worker = read_status(folder).worker.process()
    family = [worker, *wait_for(worker.children)]
    assert cli("stop", folder.name).status == 0
    assert read_status(folder).state == "stopped" and not any(map(is_alive, family))
    assert "not running" in cli("stop", folder.name).refusal


@pytest.mark.long
def test_a_second_job_waits_and_a_killed_worker_shows_as_failed_at_once(collecting):
    first = collecting(episodes=1_000_000)
    wait_for(lambda: read_status(first).state == "running")
    second = collecting(episodes=3)
    wait_for(lambda: read_status(second).stage == f"Waiting for {first.name}")
    (worker := read_status(first).worker.process()).kill()
    wait_for(lambda: not is_alive(worker))
    assert read_status(first).state == "failed"
    wait_for(lambda: read_status(second).state == "finished")


@pytest.mark.long
def test_a_run_killed_at_twenty_moments_equals_an_unbroken_one(tiny_model, home):
    forking = multiprocessing.get_context("forkserver")
    forking.set_forkserver_preload(
        ["rewardlab.experiment.training_run", "transformers.models.llama.modeling_llama", "support.jobs"]
    )
    config = find_recipe(tiny_settings(tiny_model, steps=30, eval_every_steps=2, tasks_per_step=1, learning_rate=0.01))
    whole, broken, rng = (
        prepare_training(config, home / "whole"),
        prepare_training(config, home / "broken"),
        random.Random(0),
    )
    for moment in range(20):
        (worker := forking.Process(target=work_until_killed, args=(broken.path, moment % 2, rng.randrange(16)))).start()
        worker.join()
        assert (worker.exitcode, read_status(broken).state) == (-signal.SIGKILL, "failed"), moment
    assert Checkpoint.load(broken).place.step >= 10
    for folder in (broken, whole):
        (worker := forking.Process(target=work, args=(folder.path,))).start()
        worker.join()
    assert evidence(broken) == evidence(whole)


@pytest.mark.long
def test_a_free_text_run_with_a_kl_penalty_resumes_as_if_unbroken(cli, tiny_model, home, monkeypatch):
    flags = as_flags(tiny_settings(tiny_model, env=f"{TOYS}:Echo", warm_start="none", kl=0.5, loss="dapo"))
    step = training_run.train_step
    with monkeypatch.context() as patch:
        patch.setattr(training_run, "train_step", lambda state, *rest: 1 / (4 - state.number) and step(state, *rest))
        assert "division by zero" in cli("train", *flags, "--out", home / "broken").err
    assert cli("resume", "broken", "--env", f"{TOYS}:Echo").status == 0
    assert cli("train", *flags, "--out", home / "whole").status == 0
    assert evidence(RunFolder(home / "broken")) == evidence(RunFolder(home / "whole"))


@pytest.mark.long
def test_a_full_disk_ends_with_advice_and_the_run_resumes(cli, tiny_model, original_run, home, monkeypatch):
    append = logs.append_episodes

    def fill_up(path, episodes):
        if episodes[0].step == 3:
            raise OSError(errno.ENOSPC, "No space left on device")
        append(path, episodes)

    with monkeypatch.context() as patch:
        patch.setattr(logs, "append_episodes", fill_up)
        printed = cli("train", *as_flags(tiny_settings(tiny_model)), "--out", home / "a")
    assert printed.status == 2 and printed.err.endswith(
        "Error: The disk is full. Free some space, then resume the run.\n"
    )
    assert cli("resume", "a").status == 0
    assert evidence(RunFolder(home / "a")) == evidence(original_run)


def test_running_out_of_memory_says_what_to_change_and_no_token_is_logged(run):
    with pytest.raises(RewardLabError, match="Lower micro_batch_tokens"), Progress(run).reporting():
        raise RuntimeError(f"CUDA out of memory, with {TOKEN}")
    assert read_status(run).state == "failed" and "CUDA out of memory, with [token]" in last_lines(run)
