import json

import pytest

from rewardlab.store.folder import list_runs
from support import ROOT, TOYS
from support.tiny import as_flags, tiny_settings
from support.toys import DOORS


def edit_lines(path, change):
    records = [json.loads(line) for line in path.read_text().splitlines()]
    change(records)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def edit_json(path, change):
    change(data := json.loads(path.read_text()))
    path.write_text(json.dumps(data))


def add_reward(episode):
    """A forgery that keeps every sum right."""
    step = episode["steps"][-1]
    step["reward"] += 1
    step["reward_terms"]["mass"] = step["reward_terms"].get("mass", 0) + 1
    for name in ("total_reward", "cumulative_reward", "terminal_reward"):
        episode[name] += 1


def replace(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def edit_cell(path, row, column):
    cells = [line.split(",") for line in path.read_text().splitlines()]
    cells[row][cells[0].index(column)] = "0.77"
    path.write_text("".join(",".join(line) + "\n" for line in cells))


def test_an_honest_run_verifies(cli, run):
    found = cli("verify", run.name, "--regenerate", 4, "--json").json
    assert (found["ok"], found["replayed"], found["unchecked"]) == (True, True, [])
    assert "4 episodes played again by the saved adapter" in found["checked"]


POST, METRICS = "post_eval.jsonl", "before_after_metrics.json"
FORGERIES = {
    "post_eval.jsonl, line 3 (seed 1000002): total_reward": lambda run: edit_lines(
        run / POST, lambda e: e[2].update(total_reward=5)
    ),
    "line 2 (seed 1000001): steps[0].reward": lambda run: edit_lines(
        run / POST, lambda e: e[1]["steps"][0].update(reward=5)
    ),
    "the episode of seed 1000004 is missing": lambda run: edit_lines(run / "pre_eval.jsonl", lambda e: e.pop(4)),
    "seed 1000000 comes more than once": lambda run: edit_lines(run / POST, lambda e: e.append(e[0])),
    "on replay, success": lambda run: edit_lines(run / POST, lambda e: e[0].update(success=not e[0]["success"])),
    "it is marked as lost, but plays": lambda run: edit_lines(run / POST, lambda e: e[0].update(error="oops")),
    "marked as lost": lambda run: edit_lines(run / POST, lambda e: e[0].update(error="oops", steps=[], total_reward=0)),
    "not what the reply says": lambda run: edit_lines(run / POST, lambda e: e[0]["steps"][0].update(completion="?")),
    "post_eval.jsonl, line 1, is not an episode": lambda run: replace(run / POST, "{", ""),
    f"{METRICS}: post.success_rate": lambda run: edit_json(
        run / METRICS, lambda m: m["post"].update(success_rate=0.99)
    ),
    f"{METRICS}: comparison.verdict": lambda run: edit_json(
        run / METRICS, lambda m: m["comparison"].update(verdict="great")
    ),
    f"{METRICS}: intervals.expert": lambda run: (run / "expert_eval.jsonl").unlink(),
    "training_log.csv, step 2: reward": lambda run: edit_cell(run / "training_log.csv", 2, "reward"),
    "checkpoint_evals.csv, step 0: success_rate": lambda run: edit_cell(
        run / "checkpoint_evals.csv", 1, "success_rate"
    ),
    "training seed 1000003 overlaps the final": lambda run: replace(
        run / "training_tasks.csv", ",20000000,", ",1000003,"
    ),
    "training seeds overlap": lambda run: edit_json(
        run / "run.json", lambda r: r["seeds"]["training"].update(first=1_000_000)
    ),
}


@pytest.mark.parametrize("place", FORGERIES)
def test_a_forgery_is_named_by_its_place(cli, run, place):
    FORGERIES[place](run)
    printed = cli("verify", run.path)
    assert printed.status == 1 and place in printed.out


def test_a_forged_reward_is_caught_even_after_the_report_is_rebuilt(cli, run):
    edit_lines(run / POST, lambda episodes: add_reward(episodes[0]))
    cli("report", run.path)
    (problem,) = cli("verify", run.path, "--json").json["problems"]
    assert "post_eval.jsonl, line 1 (seed 1000000): on replay, total_reward" in problem


@pytest.mark.long
def test_only_regenerating_shows_that_the_model_did_not_play_the_episodes(cli, run):
    (run / POST).write_bytes((run / "expert_eval.jsonl").read_bytes())
    cli("report", run.path)
    assert cli("verify", run.path).status == 0
    assert (
        "played again by the adapter" in (printed := cli("verify", run.path, "--regenerate", 2)).out
        and printed.status == 1
    )


def test_outside_code_runs_only_if_the_user_names_it(cli, tmp_path, home):
    (source := tmp_path / "mine.py").write_text(TOYS.read_text())
    cli("collect", "--env", f"{source}:Doors", "--episodes", 5, "--out", home / "mine")
    assert "replayed and recomputed" in cli("verify", "mine", "--env", f"{source}:Doors").out
    (trap := tmp_path / "trap.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    edit_json(home / "mine" / "run.json", lambda record: record["config"].update(env=f"{trap}:Doors"))
    printed = cli("verify", "mine")
    assert printed.status == 0 and "recomputed, not replayed" in printed.out and not (tmp_path / "ran").exists()


@pytest.mark.long
def test_an_environment_that_ignores_seeds_is_paired_by_task_and_not_replayed(cli, tiny_model, home):
    env = ["--env", f"{TOYS}:Unseeded"]
    metrics = cli("train", *env, *as_flags(tiny_settings(tiny_model, steps=1)), "--out", home / "a", "--json").json
    assert metrics["comparison"]["n"] <= len(DOORS) < metrics["post"]["n"]
    assert "recomputed, not replayed: the environment ignores seeds" in cli("verify", "a", *env).out


def test_the_examples_are_small_improved_and_labelled():
    examples = [folder for folder in list_runs(ROOT / "evidence") if folder.name.startswith("example-")]
    assert [folder.record().example for folder in examples] == [True] * 3
    for folder in examples:
        assert sum(path.stat().st_size for path in folder.path.rglob("*")) < 3_000_000
        assert json.loads((folder / METRICS).read_text())["comparison"]["verdict"] == "improved"


@pytest.mark.parametrize("name", ["example-collider", "example-tickets"])
def test_an_example_verifies(cli, name):
    assert cli("verify", ROOT / "evidence" / name, "--json").json.items() >= {"ok": True, "replayed": True}.items()
