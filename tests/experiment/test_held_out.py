"""Held out means held out."""

import json
from pathlib import Path

import pytest

from rewardlab import load_episodes, seeds
from rewardlab.config import TaskConfig
from rewardlab.envs.registry import env_for
from rewardlab.envs.tasks.matching import TaskMatcher
from rewardlab.report.headline import title
from rewardlab.rollout.held_out import HeldOutTasks, begun
from rewardlab.stats.results import Metrics
from rewardlab.store.logs import read_rows
from support import TOYS
from support.files import tickets, write_lines, write_table

REPEATING = """
import random
from rewardlab import Env, EnvSpec, Observation, Result, Transition

class Sums(Env):
    schema = {"type": "object", "properties": {"even": {"type": "boolean"}}, "required": ["even"]}
    spec = EnvSpec("sums-v1", "Even?", schema, {"even": True}, 1,
                   expert=lambda seen: {"even": int(seen[0].text.split()[1]) % 2 == 0})

    def __init__(self, count, named="yes"):
        self.count, self.named = int(count), named == "yes"

    def reset(self, seed):
        self.n, self.right = random.Random(seed).randrange(self.count), False
        return Observation(f"Is {self.n} even?")

    def step(self, action):
        self.right = action["even"] == (self.n % 2 == 0)
        return Transition(Observation(""), grade={"right": float(self.right)}, done=True)

    def result(self):
        return Result(self.right, task=f"n{self.n}" if self.named else None)
"""


def sides(file, **options):
    tasks = env_for(TaskConfig.parse({"tasks": str(file), "reward": "exact", "options": options})).tasks
    return {split: [task.row["text"] for task in tasks.tasks(split)] for split in tasks.info.counts}


def trained_on(run):
    return {row["task"] for row in read_rows(run / "training_tasks.csv")}


@pytest.mark.parametrize("options", [{"prompt": "Team for: {text}?"}, {"instructions": "Be brief."}])
def test_a_template_or_instructions_move_no_row(tmp_path, options):
    file = write_table(tmp_path / "t.csv", tickets())
    assert sides(file, **options) == sides(file)


@pytest.mark.parametrize("variant", ["{}.", "{}!!", "“{}”", "**{}**", "{} ?", "  {}…", "({})"])
def test_prompts_that_differ_in_punctuation_are_on_one_side(tmp_path, variant):
    rows = [row | {"text": form.format(row["text"])} for row in tickets() for form in ("{}", variant)]
    numbers = [{text.split()[1] for text in side} for side in sides(write_table(tmp_path / "t.csv", rows)).values()]
    assert sum(map(len, numbers)) == 60


def test_marks_that_change_a_number_or_a_drawing_make_another_task(tmp_path):
    texts = ["3.5", "35", "3 5", "-35", "3-5", "3*5", "3/5", "3+5", "#..#.#.", "#.#..#.", "(()())", "((()))"]
    file = write_table(tmp_path / "t.csv", [{"text": f"Solve {text}", "label": "a"} for text in texts])
    tasks = env_for(TaskConfig.parse({"tasks": str(file), "reward": "exact"})).tasks
    assert len({task.key for split in tasks.info.counts for task in tasks.tasks(split)}) == len(texts)


@pytest.mark.long
def test_a_test_or_a_further_run_keeps_the_sides_even_with_other_columns_in_its_prompt(cli, train, tmp_path, home):
    task = ("--tasks", write_table(tmp_path / "t.csv", tickets(subject="Subject {}")), "--reward", "exact")
    run, _ = train(*task, steps=2, eval_episodes=12)
    answers = [(each.task, each.truth) for each in load_episodes(run / "post_eval.jsonl")]
    other = ("--option", "prompt={subject}: {text}")
    test = cli("test", run.path, *other, "--json").json
    flags = ("--steps", 1, "--eval-episodes", 12, "--out", home / "next", "--json")
    further = cli("train", "--model", run.path, *task, *other, *flags).json
    for result, folder in ((test, test["run"]), (further, home / "next")):
        played = load_episodes(f"{folder}/post_eval.jsonl")
        assert [(each.task, each.truth) for each in played] == answers and result["tasks"]["seen_in_training"] == 0
        assert all(each.steps[0].prompt.count("Subject") == 1 for each in played)
    whole = cli("test", run.path, "--tasks", task[1], *other, "--json").json
    assert whole["tasks"]["seen_in_training"] == len(trained_on(run)) > 0


@pytest.mark.long
@pytest.mark.parametrize("template", ["{}", "Which team gets this ticket?\n\n'{}'."])
def test_no_held_out_row_is_imitated_and_imitated_rows_are_recorded(cli, train, tmp_path, template):
    file = write_table(tmp_path / "t.csv", rows := tickets(200))
    chats = [{"prompt": template.format(row["text"]), "completion": row["label"]} for row in rows]
    given = {"warm_start": "file", "warm_start_file": write_lines(tmp_path / "chats.jsonl", chats)}
    run, _ = train("--tasks", file, "--reward", "exact", steps=1, eval_episodes=4, **given)
    kept = [json.loads(line) for line in (run / "warm_start_chats.jsonl").read_text().splitlines()]
    assert {chat["messages"][0]["content"] for chat in kept} == set(map(template.format, sides(file)["training"]))
    assert len(trained_on(run)) == 140
    assert cli("test", run.path, "--episodes", 40, "--json").json["tasks"]["seen_in_training"] == 0
    assert cli("test", run.path, "--tasks", file, "--json").json["tasks"]["seen_in_training"] == 140
    assert cli("verify", run.path).status == 0


@pytest.mark.long
def test_a_chat_that_was_on_no_row_counts_as_trained_on_in_a_test_that_has_its_row(cli, train, tmp_path):
    extra = [{"text": f"Parcel {n} is torn", "label": "shipping"} for n in range(6)]
    chats = write_lines(tmp_path / "c.jsonl", [{"prompt": row["text"], "completion": "shipping"} for row in extra[:4]])
    file = write_table(tmp_path / "t.csv", tickets())
    run, _ = train("--tasks", file, "--reward", "exact", steps=1, warm_start="file", warm_start_file=chats)
    chats.unlink()
    test = cli("test", run.path, "--tasks", write_table(tmp_path / "new.csv", extra), "--json").json
    assert test["tasks"]["seen_in_training"] == 4


def test_a_chat_is_on_the_longest_task_that_it_holds_with_all_its_parts():
    matcher = TaskMatcher()
    for key, parts in {"short": ["late"], "long": ["My order is late"], "two": ["Who?", "Ada wrote it first"]}.items():
        matcher.add(key, parts)
    said = ["Sort this: my order is LATE!", "late", "later", "Ada wrote it first. Who?", "Ada wrote it first. When?"]
    found = [matcher.keys([{"role": "user", "content": text}]) for text in said]
    assert found == [{"long"}, {"short"}, set(), {"two"}, set()]


@pytest.mark.long
@pytest.mark.parametrize(("named", "loss"), [("yes", "balanced"), ("no", "dapo")])
def test_training_skips_the_held_out_tasks_of_an_environment_that_repeats_them(cli, train, tmp_path, named, loss):
    (file := tmp_path / "sums.py").write_text(REPEATING)
    env = ("--env", f"{file}:Sums", "--option", "count=60", "--option", f"named={named}")
    run, metrics = train(*env, eval_episodes=40, tasks_per_step=6, expert_episodes=40, loss=loss)
    held_out = {
        each.task for name in ("post_eval", "checkpoint_episodes") for each in load_episodes(run / f"{name}.jsonl")
    }
    assert len(held_out) > 20 and trained_on(run).isdisjoint(held_out) and len(trained_on(run)) > 10
    assert metrics["tasks"]["seen_in_training"] == 0 and cli("verify", run.path, *env[:2]).status == 0


def test_many_checkpoint_episodes_leave_the_final_tasks_held_out(tmp_path):
    (file := tmp_path / "sums.py").write_text(REPEATING)
    make_env = env_for(TaskConfig.parse({"env": f"{file}:Sums", "options": {"count": 400}}))
    final = [begun(make_env, seed).episode for seed in seeds.FINAL[:200]]
    held_out = HeldOutTasks(make_env, final, seeds.CHECKPOINT[:1024])
    trained = {begun(make_env, held_out.training_seed(seed)).episode.task for seed in range(300)}
    assert len(trained) > 100 and trained.isdisjoint(each.task for each in final)


@pytest.mark.long
def test_with_too_few_other_tasks_the_heading_says_what_was_trained_on(train, tmp_path):
    (file := tmp_path / "sums.py").write_text(REPEATING)
    _, metrics = train("--env", f"{file}:Sums", "--option", "count=20", eval_episodes=30)
    assert 0 < metrics["tasks"]["seen_in_training"] < metrics["tasks"]["count"]
    metrics["verdict"] = metrics["comparison"]["verdict"] = "improved"
    assert title(Metrics.model_validate(metrics)).endswith("partly on tasks that it trained on")


def test_runs_on_unrelated_tasks_or_with_other_rewards_get_no_verdict(cli, tmp_path, home):
    def collected(name, *flags):
        assert cli("collect", *flags, "--episodes", 12, "--out", home / name).status == 0

    for name, rows in {"a": tickets(), "b": [row | {"text": f"Why {n}?"} for n, row in enumerate(tickets())]}.items():
        (tmp_path / name).mkdir()
        collected(name, "--tasks", write_table(tmp_path / name / "t.csv", rows), "--reward", "exact")
    first = ("--tasks", tmp_path / "a" / "t.csv", "--reward", "exact")
    collected("reworded", *first, "--option", "prompt=Team: {text}", "--policy", "expert")
    collected("weighted", *first, "--option", "weight.exact=5")
    collected("doors", "--env", f"{TOYS}:Doors")
    collected("easy")
    collected("hard", "--option", "difficulty=hard")
    for pair in (("a", "b"), ("a", "doors"), ("easy", "hard")):
        assert "played different tasks" in cli("compare", *pair).refusal
    assert "scored differently" in cli("compare", "a", "weighted").refusal
    assert cli("compare", "a", "reworded", "--json").json["comparison"]["paired"]
    assert not cli("compare", "a", "b", "--pair-on", "none", "--json").json["comparison"]["paired"]


@pytest.mark.parametrize("command", ["evaluate", "monitor"])
def test_lost_episodes_count_as_failures_in_a_summary(cli, tmp_path, command):
    crash = "        if seed % 5 < 2:\n            raise OSError('down')\n        self.n, self.right = 2, False"
    (file := tmp_path / "sums.py").write_text(
        REPEATING.replace("        self.n, self.right = random.Random(seed).randrange(self.count), False", crash)
    )
    (plan := tmp_path / "plan.json").write_text('[{"even": true}]')
    player = ("--policy", "expert") if command == "evaluate" else ("--action-plan-file", plan)
    printed = cli(command, "--env", f"{file}:Sums", "--option", "count=9", "--seeds", "0-19", *player)
    summary = json.loads(Path(printed.out.splitlines()[0]).read_text())["summary"]
    assert (summary["success_rate"], summary["error_count"]) == (0.6, 8)
