import json
import shutil
import subprocess
import sys

import pytest

from rewardlab.experiment.sweeps.folder import Sweep, prepare_sweep
from rewardlab.experiment.sweeps.grid import make_grid
from rewardlab.experiment.sweeps.ranking import rank
from rewardlab.store.logs import write_rows
from rewardlab.store.status import Status, read_status, write_status
from rewardlab.workers.launch import Launch
from rewardlab.workers.sweeps import revive_sweeps
from support import TOYS
from support.hub import TOKEN
from support.running import wait_for
from support.tiny import as_flags, tiny_settings


@pytest.fixture
def small(tiny_model):
    return tiny_settings(tiny_model, env=f"{TOYS}:Doors", steps=2, warm_start="none", eval_episodes=4)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "two runs or more"),
        (["--vary", "steps"], "NAME=A,B"),
        (["--vary", "steps=1,,2"], "NAME=A,B"),
        (["--vary", "steps=1,0"], "steps should be"),
        (["--vary", "steps=1,2", "--vary", "steps=3"], "varied twice"),
        (["--vary", "learning-rate=1e-4,0.0001"], "are the same"),
        (["--vary", "learning_rat=1,2"], "Did you mean 'learning_rate'"),
        (["--vary", "difficulty=easy,absurd"], "absurd"),
        (["--vary", "seed=1,2"], "--repeats"),
        (["--vary", "steps=1,2", "--repeats", 33], "66 runs"),
        (["--vary", "adapted_layers=1,99"], "99 layers cannot be adapted"),
        (["--vary", "warm_start=none,expert", "--env", f"{TOYS}:Echo"], "has no expert"),
        (["--resume", "nothing"], "Leave out --model"),
    ],
)
def test_a_bad_sweep_is_refused_before_any_run_is_left(cli, home, tiny_model, flags, cause):
    assert cause in cli("sweep", "--model", tiny_model, *flags).refusal
    assert not list(home.glob("*"))


def test_options_vary_under_any_of_their_spellings():
    for name in ("difficulty", "option.difficulty", "options.difficulty", "option=difficulty"):
        grid = make_grid({"seed": 5}, [f"{name}=easy,hard", "--steps=3, 4"], repeats=2)
        assert [(each.options["difficulty"], each.steps) for each in grid.configs] == [
            ("easy", 3),
            ("easy", 4),
            ("hard", 3),
            ("hard", 4),
        ]
        assert grid.seeds == [5, 6]


def test_the_winner_is_chosen_on_checkpoint_tasks_alone_and_needs_all_its_seeds(small, original_run):
    sweep = prepare_sweep(make_grid(small, ["kl=0,1,2"], repeats=2), None)
    metrics = json.loads((original_run / "before_after_metrics.json").read_text())
    for setting, (rewards, final) in enumerate([((0.1, 0.3), "improved"), ((0.4, 0.6), "worse"), ((0.9, 0.9), "")]):
        for seed, reward in enumerate(rewards):
            run = sweep.run(setting, seed)
            rows = [{"step": step, "mean_reward": value} for step, value in enumerate([5, reward, -1])]
            write_rows(run / "checkpoint_evals.csv", rows)
            (run / "before_after_metrics.json").write_text(json.dumps(metrics | {"verdict": final}))
            write_status(run, Status(state="finished"))
    write_status(sweep.run(2, 1), Status(state="stopped"))
    assert rank(sweep)["winner"] is None
    write_status(sweep.run(2, 1), Status(state="failed", last_error="Out of memory."))
    result = rank(sweep)
    assert [(row["rank"], row["varied"]["kl"]) for row in result["ranking"]] == [(1, "1"), (2, "0"), (None, "2")]
    best = result["ranking"][0]
    assert (best["mean_reward"], best["std_reward"]) == pytest.approx((0.5, 0.02**0.5))
    assert (result["winner"]["varied"], result["winner"]["verdict"]) == ({"kl": "1"}, "worse")
    assert "within the luck of training" in result["notes"][0] and "Out of memory" in result["notes"][1]


def test_a_sweep_from_elsewhere_runs_no_code_until_it_is_named(cli, small, home, tmp_path, monkeypatch):
    sweep = prepare_sweep(make_grid(small, ["kl=0,1"], repeats=1), None)
    monkeypatch.setenv("REWARDLAB_CACHE", str(tmp_path / "another machine"))
    for run in sweep.runs():
        write_status(run, Status(state="running", worker={"pid": 1, "started": 0, "machine": "gone"}))
        (run / "status.json").write_text(json.dumps(json.loads((run / "status.json").read_text()) | {"heartbeat": 0}))
    revive_sweeps(home)
    assert {read_status(run).state for run in sweep.runs()} == {"failed"}
    assert "outside code" in cli("sweep", "--resume", sweep.path.name).refusal


def test_a_sweep_from_elsewhere_sends_nothing_to_the_hosts_that_it_names(cli, small, tmp_path, monkeypatch):
    sweep = prepare_sweep(make_grid(small | {"env": "collider"}, ["kl=0,1"], repeats=1), None)
    for run in sweep.runs():
        run.update_record(config=run.record().config | {"rival": ["http://127.0.0.1:9/v1"], "report_to": ["wandb"]})
        write_status(run, Status(state="stopped"))
    monkeypatch.setenv("REWARDLAB_CACHE", str(tmp_path / "another machine"))
    begun = []
    monkeypatch.setattr(Launch, "work", lambda launch, run, *given, **named: begun.append(run.record().config))
    cli("sweep", "--resume", sweep.path.name)
    assert [(config["rival"], config["report_to"]) for config in begun] == [([], [])] * 2


@pytest.mark.long
def test_a_sweep_shares_what_is_the_same_and_survives_a_kill_and_a_stop(cli, small, home):
    flags = ["--vary", "learning_rate=1e-4,1e-2", "--vary", "temperature=1,2", "--out", str(home / "grid")]
    process = subprocess.Popen([sys.executable, "-m", "rewardlab", "sweep", *as_flags(small), *flags])
    try:
        wait_for(lambda: (home / "grid/setting-2-seed-0/pre_eval.jsonl").exists())
    finally:
        process.kill()
        process.wait()
    first, second, third, fourth = (sweep := Sweep.at(home / "grid")).runs()
    finished = (first / "post_eval.jsonl").stat().st_mtime_ns
    revive_sweeps(home)
    assert read_status(fourth).state == "queued"
    assert cli("stop", fourth.name).status == 0
    revive_sweeps(home)
    assert [read_status(run).state for run in sweep.runs()] == ["finished", "stopped", "stopped", "stopped"]

    result = cli("sweep", "--resume", "grid", "--json").json
    assert result["finished_runs"] == 4 and (first / "post_eval.jsonl").stat().st_mtime_ns == finished
    assert [run.record().untrained_from for run in sweep.runs()] == [None, None, first.name, second.name]
    assert "Evaluating: untrained" not in (third / "worker.log").read_text()
    assert cli("verify", third.name, "--env", small["env"]).status == 0
    alone = home.parent / "alone"
    cli("train", *as_flags(small | {"seed": 7, "learning_rate": 1e-2}), "--out", alone)
    assert (alone / "pre_eval.jsonl").read_text() == (third / "pre_eval.jsonl").read_text()
    assert "Its verdict on the final tasks" in cli("sweep", "--resume", "grid").out
    assert cli("compare", "grid/setting-1", "grid/setting-3", "--json").json["training_seeds"] == [1, 1]


def test_a_rented_sweep_asks_one_price_for_all_its_jobs(cli, signed_in, small, home, tmp_path):
    signed_in.schedules, flags = False, [*as_flags(small), "--on", "t4-small", "--detach"]
    other = shutil.copytree(small["model"], tmp_path / "other")
    assert "same local files" in cli("sweep", *flags, "--vary", f"model={small['model']},{other}").refusal
    assert "each of 2 jobs" in cli("sweep", *flags, "--vary", "kl=0,1").refusal and not home.exists()
    printed = cli("sweep", *flags, "--vary", "kl=0,1", "--yes", "--json")
    assert (printed.json["state"], len(signed_in.jobs)) == ("running", 2) and TOKEN not in printed.err
