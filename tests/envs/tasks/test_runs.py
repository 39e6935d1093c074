"""Whole jobs on a file of tasks."""

import json
import re
from pathlib import Path

import pytest

from rewardlab import load_episodes
from rewardlab.envs.tasks.proof import MOST_CALLS
from rewardlab.experiment import training_run
from rewardlab.experiment.early_stopping import Pace
from rewardlab.store.folder import RunFolder
from support.tiny import as_flags, tiny_settings

PARITY = [{"question": f"Is {n} even?", "answer": ["yes", "no"][n % 2]} for n in range(60)]
BRIEF = "def brief(completion_ids, **kwargs): return [1 / len(ids) for ids in completion_ids]"


def test_a_run_stands_on_its_own_copy_and_notices_a_changed_file(cli, train, saved):
    run, metrics = train("--tasks", file := saved(PARITY), "--reward", "exact", steps=2, eval_episodes=12)
    assert {episode.steps[0].completion for episode in load_episodes(run / "pre_eval.jsonl")} <= {"yes", "no"}
    assert metrics["baselines"]["expert"]["success_rate"] == 1 and "Only 12 tasks" in (run / "worker.log").read_text()
    assert {"tasks/about.json", "tasks/rows.jsonl"} <= run.published_files().keys()
    found = cli("verify", run.path, "--regenerate", 3, "--json").json
    assert (found["ok"], found["replayed"], found["unchecked"]) == (True, True, [])

    other = saved([{"question": f"Is {n} even?", "answer": "yes"} for n in range(100, 110, 2)], "other.jsonl")
    test = cli("test", run.path, "--tasks", other, "--json").json
    assert test["post"]["n"] == 5 and RunFolder(Path(test["run"])).record().config["options"] == {
        "choices": '["no","yes"]'
    }

    saved([*PARITY[1:], {"question": "Is 0 even?", "answer": "no"}])
    assert "has changed since the run began" in cli("verify", run.path).out
    assert cli("verify", run.path, "--tasks", file).status == 1
    Path(file).unlink()
    assert cli("verify", run.path, "--json").json.items() >= {"ok": True, "replayed": True}.items()

    stored = [json.loads(line) for line in (run / "tasks/rows.jsonl").read_text().splitlines()]
    final = next(line for line in stored if line["split"] == "final")
    stored[-1] |= {"key": final["key"], "row": final["row"]}
    (run / "tasks/rows.jsonl").write_text("".join(json.dumps(line) + "\n" for line in stored))
    assert "is in final and training" in cli("verify", run.path).out


@pytest.mark.long
def test_resuming_refuses_a_changed_file_or_reward_and_verify_runs_code_only_if_it_is_named(
    cli, saved, tiny_model, home, monkeypatch
):
    task = ("--tasks", file := saved(PARITY), "--reward", reward := saved(BRIEF, "mine.py"), "--reward", "exact")
    with monkeypatch.context() as patch:
        patch.setattr(training_run, "train_step", lambda *given: (_ for _ in ()).throw(KeyboardInterrupt))
        settings = tiny_settings(tiny_model, steps=1, warm_start="none", max_tokens=6)
        assert cli("train", *task, *as_flags(settings)).status == 130
    saved(PARITY[1:])
    assert "tasks.jsonl has changed since the run began" in cli("resume", "tasks-1").err
    Path(file).unlink()
    saved(BRIEF.replace("1 /", "2 /"), "mine.py")
    assert "The environment has changed" in cli("resume", "tasks-1").err
    saved(BRIEF, "mine.py")
    assert cli("resume", "tasks-1").status == 0
    assert f"if you trust it, add --reward {reward}" in cli("verify", "tasks-1").out
    assert cli("verify", "tasks-1", "--reward", reward, "--json").json.items() >= {"ok": True, "replayed": True}.items()


@pytest.mark.long
def test_chats_serve_as_a_warm_start_less_those_on_held_out_tasks(train, saved):
    def chat(row):
        return {"messages": [{"role": "user", "content": row["question"]}, {"role": "assistant", "content": "no"}]}

    file = saved("// mine\n" + json.dumps(list(map(chat, PARITY)), indent=1), "chats.json")
    flags = ("--tasks", saved(PARITY), "--reward", "exact", "--warm-start-file", file, "--option", "choices=no")
    run, _ = train(
        *flags, warm_start="file", warm_start_updates=40, warm_start_learning_rate=0.03, steps=1, temperature=0.1
    )
    assert "kept 42 chats that are on no held-out task, with 42 replies" in (run / "worker.log").read_text()
    said = [
        {episode.steps[0].completion for episode in load_episodes(run / f"{who}_eval.jsonl")} for who in ("pre", "warm")
    ]
    assert "no" not in said[0] and said[1] == {"no"}


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (("--reward", "exact"), "5 different tasks, too few for a verdict"),
        ((), "Tasks need a reward"),
        (("--reward", "exakt"), "Unknown reward 'exakt'"),
        (("--reward", "number"), "needs numbers"),
        (("--reward", "exact", "--option", "prompt=frage"), "Unknown column 'frage'"),
        (("--reward", "exact", "--option", "promt=question"), "Did you mean 'prompt'"),
        (("--reward", "exact", "--env", "collider"), "in place of an environment"),
    ],
)
def test_a_fault_is_one_line_and_leaves_no_run(cli, saved, home, flags, complaint):
    assert complaint in cli("train", "--tasks", saved(PARITY[:5] * 20), *flags).refusal and not home.exists()


def test_every_command_that_takes_an_environment_takes_tasks(cli, saved):
    task = ("--tasks", saved(PARITY[:1]), "--reward", "exact", "--json")
    assert cli("prompt", *task).json["messages"] == [{"role": "user", "content": "Is 0 even?"}]
    assert cli("replay", *task, "--completion-file", saved("Yes.\n", "reply.txt")).json["trace"]["success"]
    assert cli("evaluate", *task, "--completion-command", "echo yes").json["summary"]["success_rate"] == 1
    assert cli("collect", *task, "--policy", "expert", "--episodes", 2).json["success_rate"] == 1
    assert cli("audit", "--tasks", saved(PARITY), *task[2:], "--episodes", 200).json["findings"] == []


@pytest.mark.long
@pytest.mark.parametrize(("steps", "final"), [(4, 40), (1, 2)])
def test_a_run_says_its_calls_and_spends_under_a_fifth_of_them_on_searches(train, saved, tmp_path, steps, final):
    log = tmp_path / "calls"
    reward = saved(f"def f(reply): return open({str(log)!r}, 'a').write('.') * len(reply)", "f.py")
    sizes = {"steps": steps, "tasks_per_step": 4, "group_size": 4, "eval_episodes": final, "max_tokens": 3}
    run, _ = train(
        "--tasks", saved([{"prompt": f"Q{n}?"} for n in range(200)]), "--reward", reward, warm_start="none", **sizes
    )
    recorded = sum(
        len(load_episodes(file)) for pattern in ("*_eval.jsonl", "*_episodes.jsonl") for file in run.path.glob(pattern)
    )
    promised = int(re.search(r"up to (\d+) calls to f", (run / "worker.log").read_text())[1])
    assert recorded < (calls := len(log.read_text())) <= promised < calls + MOST_CALLS + calls / 5
    assert calls - recorded - MOST_CALLS < calls / 5


@pytest.mark.long
def test_the_verdict_says_what_it_leaves_out_and_a_reward_sees_the_progress_of_a_timed_run(
    cli, train, saved, monkeypatch
):
    source = """
        def schedule(completions, trainer_state):
            return [None if c == "no" else trainer_state.global_step / trainer_state.max_steps for c in completions]
        def shortest(completions): return [None if c == "no" else c == min(completions) for c in completions]
    """
    monkeypatch.setattr(Pace, "spent", lambda self, now_s: 0.25)
    task = ("--tasks", saved(PARITY), "--reward", file := saved(source, "f.py"), "--option", "choices=yes,no,maybe")
    run, metrics = train(*task, warm_start="none", steps=5, minutes=10)
    trained = load_episodes(run / "train_episodes.jsonl")
    assert {e.steps[0].reward_terms["schedule"] for e in trained if e.step == 2 and not e.unscored} == {0.25}
    assert {each.advantage for each in trained if each.unscored} == {None}
    assert metrics["post"]["mean_reward"] == 1 and sum(metrics["unscored_episodes"].values()) > 0
    assert "The verdict leaves out shortest" in (run / "report.html").read_text()
    assert cli("verify", run.path, "--reward", file, "--json").json.items() >= {"ok": True, "replayed": True}.items()


@pytest.mark.long
def test_the_answers_are_imitated_with_a_reward_that_does_not_pay_them(train, saved):
    task = ("--tasks", saved(PARITY), "--reward", saved("def boxed(reply): return '[' in reply", "f.py"))
    run, _ = train(*task, warm_start="expert", expert_episodes=9, steps=1, max_tokens=4)
    assert "kept 9 episodes, with 9 replies to imitate" in (run / "worker.log").read_text()
