import json
import re
import shlex
from pathlib import Path

import pytest

from rewardlab import load_episodes, seeds
from rewardlab.experiment import preparation, training_run
from rewardlab.recipe import DEFAULT_MODELS
from rewardlab.stats import log_rows
from rewardlab.stats.metrics import selected_step
from rewardlab.store.logs import read_rows
from rewardlab.store.status import read_status
from support import TOYS
from support.tiny import CHAT, save_tiny_model
from support.toys import HOSTILE

FIGURES = [
    f"{name}.png"
    for name in (
        "training_curve",
        "reward_components",
        "checkpoint_progression",
        "before_after_summary",
        "reward_distribution",
    )
]
HEADERS = {
    "training_log.csv": "step,epoch,loss,reward,reward_std,kl,grad_norm,learning_rate,wall_time_s,",
    "reward_components.csv": "step,n,mean_cumulative,mean_terminal,mean_step_shaping,discovered_rate,"
    "mass_correct_rate,channel_correct_rate,spin_correct_rate,parsed_rate,mean_n_steps,",
    "checkpoint_evals.csv": "step,fraction_done,episodes,mean_reward,success_rate,mass_acc,channel_acc,",
}


def test_a_run_writes_every_published_file(run):
    for name, header in HEADERS.items():
        assert (run / name).read_text().startswith(header)
    assert [row["step"] for row in read_rows(run / "checkpoint_evals.csv")] == ["0", "2", "4"]
    assert all((run / name).read_bytes().startswith(b"\x89PNG") for name in FIGURES)
    assert (run / "adapter" / "adapter_model.safetensors").stat().st_size > 1000
    assert json.loads((run / "status.json").read_text())["state"] == "finished"
    record = json.loads((run / "run.json").read_text())
    assert (record["format_version"], record["env_id"], record["warm_start_source"]) == (1, "collider-v1", "expert")
    assert record["hardware"]["device"] == "cpu" and "torch" in record["packages"]
    trained = load_episodes(run / "train_episodes.jsonl")
    assert [(each.step, each.group) for each in trained[:7]] == [(1, 0)] * 3 + [(1, 1)] * 3 + [(2, 0)]
    assert "".join(text for text, _ in trained[0].steps[0].tokens) == trained[0].steps[0].completion


def test_every_player_meets_the_same_held_out_seeds(run):
    metrics = json.loads((run / "before_after_metrics.json").read_text())
    assert list(metrics["pre"])[:6] == ["n", "mean_reward", "median_reward", "success_rate", "mass_acc", "channel_acc"]
    assert list(metrics["delta"]) == list(metrics["post"])[1:]
    assert list(metrics["comparison"])[:8] == [
        "paired",
        "n",
        "mean_difference",
        "ci_low",
        "ci_high",
        "p_value",
        "verdict",
        "method",
    ]
    greedy = {"greedy"} if metrics["decoding"]["pre"] else set()
    players = {"random", "constant", "warm_start", "expert", *greedy}
    assert metrics["baselines"].keys() == metrics["post_against"].keys() == players
    for name in ("pre", "post", "warm", "random", "constant", "expert"):
        assert [episode.seed for episode in load_episodes(run / f"{name}_eval.jsonl")] == list(seeds.FINAL[:8])


@pytest.mark.long
def test_the_adapter_is_that_of_the_selected_checkpoint_not_the_last(cli, train, monkeypatch):
    row = log_rows.checkpoint_row
    monkeypatch.setattr(log_rows, "checkpoint_row", lambda *given: row(*given) | {"mean_reward_ci_low": None})
    run, metrics = train(steps=6, eval_every_steps=1, learning_rate=0.05, checkpoint_episodes=12)
    rewards = [float(row["mean_reward"]) for row in read_rows(run / "checkpoint_evals.csv")]
    assert rewards[metrics["selected_step"]] == max(rewards[1:]) > rewards[-1]
    same = ("--seed", seeds.CHECKPOINT[0], "--episodes", 12, "--precision", "float32")
    again = cli("collect", "--policy", run.path, *same, "--json").json
    assert again["mean_reward"] == pytest.approx(max(rewards[1:]))


@pytest.mark.parametrize(("last", "rules", "selected"), [(0.75, 2, 30), (0.6, 2, 20), (0.75, 1, 10)])
def test_an_earlier_checkpoint_is_kept_only_where_the_later_ones_are_clearly_worse(run, last, rules, selected):
    rows = ["step,mean_reward,mean_reward_ci_low", "0,2,1.9", "10,0.9,0.7", "20,0.8,0.6", f"30,{last},0.5"]
    (run / "checkpoint_evals.csv").write_text("\n".join(rows) + "\n")
    run.write_record(run.record().model_copy(update={"rules": rules}))
    assert selected_step(run) == selected


@pytest.mark.long
def test_report_rebuilds_what_was_derived_and_its_command_repeats_the_run(cli, run, home, tiny_model, monkeypatch):
    derived = [*FIGURES, "sample_trajectories.md", "report.html", "before_after_metrics.json"]
    before = {name: (run / name).read_bytes() for name in derived}
    for name in derived:
        (run / name).unlink()
    assert "This is one training seed" in cli("report", run.name).out
    assert before == {name: (run / name).read_bytes() for name in derived}
    page = (run / "report.html").read_text()
    assert page.count('src="data:image/png') == 4 and not re.search(r"https?://", page)
    parts = ('<figure class="rl-players"', "Mean reward changed", "<img", "Set-up", "rewardlab train")
    places = [page.index(part) for part in parts]
    assert places == sorted(places)
    monkeypatch.chdir(Path(tiny_model).parent)  # a report names the model's folder, and not its path
    cli(*shlex.split(re.search(r"rewardlab (train .*)</pre>", page)[1]), "--out", home / "again")
    assert (home / "again" / "post_eval.jsonl").read_bytes() == (run / "post_eval.jsonl").read_bytes()


def test_the_samples_include_the_seed_that_got_worse_most(run):
    pre, post = (load_episodes(run / f"{name}_eval.jsonl") for name in ("pre", "post"))
    _, worst = min(
        (after.total_reward - before.total_reward, before.seed) for before, after in zip(pre, post, strict=True)
    )
    samples = (run / "sample_trajectories.md").read_text()
    assert (
        re.search(rf"## Most worsened.*: seed {worst}", samples)
        and "## Typical" in samples
        and "## Most improved" in samples
    )


@pytest.mark.long
def test_an_environments_text_stays_text_in_the_report(train):
    run, _ = train("--env", f"{TOYS}:Hostile", steps=1)
    samples = (run / "sample_trajectories.md").read_text()
    assert HOSTILE in (run / "post_eval.jsonl").read_text().replace('\\"', '"')
    assert r"\<img" in samples and not re.search(r"(?<!\\)(<img|\[link|```)", samples)
    assert "<img src=x" not in (run / "report.html").read_text()


@pytest.mark.long
def test_a_warm_start_can_come_from_a_collection_but_not_from_held_out_seeds(cli, train, run, home):
    cli("collect", "--policy", "expert", "--episodes", 6, "--out", home / "lessons")
    new, _ = train("--warm-start-file", "lessons", warm_start="file", steps=1)
    assert new.record().warm_start_source == "file"
    assert {row["seed"] for row in read_rows(new / "training_tasks.csv") if row["stage"] == "warm_start"} <= set(
        "012345"
    )
    assert "held out" in cli("train", "--warm-start-file", run / "expert_eval.jsonl").refusal


@pytest.mark.long
def test_a_large_training_file_keeps_only_checkpoint_steps_and_curves_are_drawn_on_the_way(cli, train, monkeypatch):
    drawn_at = []
    monkeypatch.setattr(training_run, "THIN_AFTER_BYTES", 1)
    monkeypatch.setattr(training_run, "REDRAW_S", 0)
    monkeypatch.setattr(training_run, "draw_curves", lambda run: drawn_at.append(read_status(run).state))
    run, _ = train()
    assert {episode.step for episode in load_episodes(run / "train_episodes.jsonl")} == {1, 2, 4}
    assert drawn_at == ["running", "running"]
    assert "training_log.csv: 1 rows, whose episodes were not kept" in cli("verify", run.path).out


@pytest.mark.long
def test_exploration_that_finds_nothing_leaves_a_run_without_a_warm_start(train):
    run, metrics = train(warm_start="explored", explore_episodes=2, steps=1)
    assert run.record().warm_start_source == "none" and "warm_start" not in metrics["baselines"]


@pytest.mark.long
def test_episodes_lost_to_the_environment_are_counted(train):
    sampled = {"eval_episodes": 30, "eval_temperature": 1}
    run, metrics = train("--env", f"{TOYS}:Brittle", steps=1, group_size=16, warm_start="none", **sampled)
    assert metrics["lost_episodes"]["pre"] == 30 - metrics["pre"]["n"] > 0
    assert "lost to errors" in (run / "report.html").read_text()


@pytest.mark.parametrize("mode", ["turns", "plan"])
@pytest.mark.long
def test_the_stellarator_trains_in_both_modes(cli, train, mode):
    sizes = {
        "steps": 1,
        "tasks_per_step": 1,
        "group_size": 2,
        "eval_episodes": 2,
        "checkpoint_episodes": 2,
        "expert_episodes": 2,
    }
    run, metrics = train("--env", "stellarator", mode=mode, **sizes)
    assert "feasible_rate" in metrics["post"] and "mass_acc" not in metrics["post"]
    first, *later = load_episodes(run / "post_eval.jsonl")[0].steps
    assert first.completion[0] == {"turns": "{", "plan": "["}[mode] and all(
        bool(s.completion) == (mode == "turns") for s in later
    )
    assert cli("verify", run.path, "--regenerate", 1).status == 0


@pytest.mark.long
def test_cut_replies_are_counted_logged_and_named_in_the_report(cli, train):
    run, metrics = train("--env", f"{TOYS}:Echo", "--max-tokens", 7, warm_start="none", steps=2, kl=0.1)
    cut = sum(episode.steps[0].cut for episode in load_episodes(run / "post_eval.jsonl"))
    assert metrics["cut_replies"]["post"] == {"cut": cut, "replies": 8} and cut > 4
    assert f"{cut} of 8 (trained)" in (run / "report.html").read_text()
    first, second = read_rows(run / "training_log.csv")
    assert first["max_reply_tokens"] == "7" and float(first["cut_replies"]) > 0.5 and float(second["kl_to_start"]) > 0
    assert cli("verify", run.path, "--env", f"{TOYS}:Echo", "--regenerate", 8).status == 0
    (run / "post_eval.jsonl").write_text((run / "post_eval.jsonl").read_text().replace(',"cut":true', "", 1))
    assert "cut_replies.post.cut" in cli("verify", run.path).out


@pytest.mark.long
def test_a_run_whose_template_prints_the_date_plays_the_same_on_a_later_day(cli, train, tmp_path, monkeypatch):
    model = save_tiny_model(tmp_path / "dated", chat_template="{{ strftime_now('%Y-%m-%d') }}" + CHAT)
    with monkeypatch.context() as patch:
        stamp = preparation.new_record
        long_ago = {"created_at_utc": "2020-02-29T12:00:00+00:00"}
        patch.setattr(preparation, "new_record", lambda **fields: stamp(**fields).model_copy(update=long_ago))
        run, _ = train("--model", model, warm_start="none", steps=1)
    assert load_episodes(run / "post_eval.jsonl")[0].steps[0].prompt.startswith("2020-02-29")
    assert cli("verify", run.path, "--regenerate", 2).status == 0


def test_the_real_model_trains_in_free_text_and_verifies(cli, train):
    sizes = {"steps": 1, "tasks_per_step": 1, "eval_episodes": 2, "checkpoint_episodes": 2, "max_tokens": 6}
    run, _ = train(
        "--model", DEFAULT_MODELS["cpu"], "--env", f"{TOYS}:Echo", warm_start="none", precision="auto", **sizes
    )
    assert float(read_rows(run / "training_log.csv")[0]["grad_norm"]) > 0
    assert cli("verify", run.path, "--env", f"{TOYS}:Echo", "--regenerate", 2).status == 0


@pytest.mark.long
def test_the_real_model_trains_and_its_adapter_plays_the_same_again(cli, train):
    sizes = {"steps": 1, "tasks_per_step": 1, "eval_episodes": 3, "checkpoint_episodes": 2, "warm_start_updates": 3}
    run, _ = train(
        "--model", DEFAULT_MODELS["cpu"], warm_start="explored", explore_episodes=400, precision="auto", **sizes
    )
    assert re.fullmatch("[0-9a-f]{40}", run.record().model_revision) and run.record().config["adapted_layers"] == 10
    assert float(read_rows(run / "training_log.csv")[0]["grad_norm"]) > 0
    assert (run / "pre_eval.jsonl").read_text() != (run / "post_eval.jsonl").read_text()
    assert cli("verify", run.path, "--regenerate", 3).status == 0
