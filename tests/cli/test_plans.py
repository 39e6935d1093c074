import json
import re
import shlex
import sys
from pathlib import Path

import psutil
import pytest

from rewardlab.processes import is_alive

MOVES = [
    {"intent": "run", "parameter": name, "direction": "increase", "magnitude": "medium"}
    for name in ("triangularity_scale", "rotational_transform")
]
PLAN = [*MOVES, {"intent": "submit"}]
COLLIDER_PLAN = (
    '[{"action_type": "collect", "channel": "dimuon", "luminosity": "large"}, {"action_type": "report_null"}]'
)


@pytest.fixture
def plan_file(tmp_path):
    (path := tmp_path / "my plan.txt").write_text(
        f"<think>[1]</think>Here:\r\n```json\r\n{json.dumps(PLAN)}\r\n```", "utf-8-sig"
    )
    return path


def written(printed):
    return json.loads(Path(printed.out.splitlines()[0]).read_text())


def python(code):
    return shlex.join([sys.executable, "-c", code])


@pytest.mark.long
@pytest.mark.parametrize(
    ("env", "budget", "action"), [("stellarator", 6, "restore_best"), ("collider", 8, "report_null")]
)
def test_prompt_holds_the_task_the_actions_and_the_observation(cli, tmp_path, env, budget, action):
    found = cli("prompt", "--env", env, "--seed", 1).json
    assert list(found) == [
        *(
            "created_at_utc",
            "seed",
            "messages",
            "prompt",
            "target_spec",
            "budget_remaining",
            "diagnostics_text",
            "observation",
        )
    ]
    assert (
        found["budget_remaining"] == budget
        and found["diagnostics_text"] in found["prompt"]
        and action in found["prompt"]
    )
    assert (
        written(cli("prompt", "--env", env, "--seed", 1, "--output-file", tmp_path / "a" / "p.json"))["prompt"]
        == found["prompt"]
    )


@pytest.mark.long
def test_replay_writes_the_published_trace_and_never_overwrites(cli, plan_file, home):
    found = written(cli("replay", "--completion-file", plan_file))
    assert list(found)[:6] == ["created_at_utc", "seed", "source", "parsed_action_count", "actions", "trace"]
    assert (found["parsed_action_count"], found["actions"]) == (3, PLAN)
    assert found["trace"].keys() >= {
        *("seed", "total_reward", "final_score", "final_feasibility", "constraints_satisfied"),
        *("evaluation_failed", "final_evaluation_fidelity", "steps"),
    }
    step = found["trace"]["steps"][0]
    assert step.keys() >= {
        "step",
        "action_label",
        "reward",
        "p1_score",
        "p1_feasibility",
        "constraints_satisfied",
        "evaluation_fidelity",
    }
    intent, total, *terms = step["reward_breakdown"].values()
    assert (intent, total, step["action_monitor"]) == (
        "run",
        pytest.approx(sum(terms)),
        {"clamped": False, "no_op": False},
    )
    for _ in range(3):
        cli("replay", "--action-plan-file", plan_file)
    assert (
        sum(bool(re.fullmatch(r"llm_rollout_\d{8}T\d{6}Z\.json", p.name)) for p in (home / "llm_rollout").iterdir())
        == 4
    )


@pytest.mark.long
def test_monitor_sums_up_and_prints_every_step(cli, plan_file):
    found = written(printed := cli("monitor", "--completion-file", plan_file))
    assert list(found)[:7] == [
        "created_at_utc",
        "source",
        "parsed_action_count",
        "actions",
        "seeds",
        "summary",
        "episodes",
    ]
    assert list(found["summary"])[:12] == [
        *("episode_count", "feasible_episode_count", "submitted_episode_count", "evaluation_failed_episode_count"),
        *("feasible_rate", "submitted_rate", "evaluation_failed_rate", "mean_total_reward", "mean_final_score"),
        *("mean_final_feasibility", "reward_final_score_correlation", "reward_feasible_correlation"),
    ]
    assert found["summary"]["mean_total_reward"] == round(
        sum(each["total_reward"] for each in found["episodes"]) / 3, 4
    )
    assert (found["seeds"], found["summary"]["submitted_rate"]) == ([0, 1, 2], 1)
    assert (
        len(
            re.findall(
                r"action=.* reward=.* fidelity=.* feasible=.* score=.* feasibility=.* clamped=.* no_op=", printed.out
            )
        )
        == 9
    )
    alone = cli("monitor", "--completion-file", plan_file, "--seeds", "0", "--json").json["summary"]
    assert alone["reward_final_score_correlation"] is None


def test_evaluate_pipes_the_prompt_and_keeps_the_other_seeds_when_one_fails(cli):
    command = python(
        "import os, sys; seed = os.environ['FUSION_LAB_SEED']; assert seed == os.environ['REWARDLAB_SEED']\n"
        "if seed == '5': print('quota spent', file=sys.stderr); sys.exit(3)\n"
        f"print('No idea.' if seed == '6' else str(len(sys.stdin.read())) + {COLLIDER_PLAN!r})"
    )
    printed = cli("evaluate", "--env", "collider", "--seeds", "4-6", "--label", "mine", "--completion-command", command)
    found = written(printed)
    good, failed, planless = found["episodes"]
    assert list(found) == ["created_at_utc", "label", "completion_command", "seeds", "summary", "episodes"]
    assert list(good)[:7] == ["seed", "messages", "prompt", "completion", "parsed_action_count", "actions", "trace"]
    assert good["completion"].startswith(str(len(good["prompt"]))) and good["parsed_action_count"] == 2
    assert (failed["trace"]["steps"], planless["parsed_action_count"], planless["trace"]["steps"][0]["parsed_ok"]) == (
        [],
        0,
        False,
    )
    assert (found["summary"]["episode_count"], found["summary"]["error_count"], printed.status) == (2, 1, 1)
    assert (
        "exit status 3 on seed 5. Its standard error: quota spent" in printed.err
        and "seed 6: Found no plan" in printed.err
    )


def test_a_command_that_prints_no_text_has_given_no_plan(cli):
    printed = cli("evaluate", "--env", "collider", "--seeds", "0", "--completion-command", r"printf '\001\002\003'")
    assert "seed 0: Found no plan" in printed.err


def test_a_command_that_hangs_is_ended_with_its_children(cli, tmp_path):
    command = f"sleep 300 & echo $! > {shlex.quote(str(tmp_path / 'pid'))}; wait"
    printed = cli("evaluate", "--env", "collider", "--seeds", "0", "--timeout", 2, "--completion-command", command)
    pid = int((tmp_path / "pid").read_text())
    assert "timed out after 2 s on seed 0" in printed.err
    assert not (psutil.pid_exists(pid) and is_alive(psutil.Process(pid)))


@pytest.mark.long
def test_evaluate_takes_a_policy_in_place_of_a_command(cli, run, tiny_model):
    assert cli("evaluate", "--policy", "expert", "--json").json["summary"]["feasible_rate"] == 1
    for policy in ("random", tiny_model, run.name):
        episodes = cli("evaluate", "--env", "collider", "--policy", policy, "--json").json["episodes"]
        assert [len(each["trace"]["steps"]) for each in episodes] == [each["parsed_action_count"] for each in episodes]


def test_bad_input_names_its_cause_and_writes_nothing(cli, plan_file, tmp_path, home):
    (prose := tmp_path / "prose.txt").write_text("I would raise the triangularity.")
    for arguments, cause in [
        (["replay", "--completion-file", prose], "no JSON array"),
        (["replay", "--env", "collider", "--completion-file", plan_file], "holds a valid action"),
        (["replay", "--completion-file", tmp_path / "gone.txt"], "gone.txt: No such file"),
        (["replay"], "--completion-file"),
        (["monitor", "--completion-file", plan_file, "--seeds", "1,x"], "'x'"),
        (["monitor", "--completion-file", plan_file, "--seeds", ""], "empty"),
        (["monitor", "--completion-file", plan_file, "--seeds", "0-99999999"], "limit of 10,000"),
        (["evaluate"], "--completion-command"),
        (["prompt", "--seed", "-1"], "--seed"),
    ]:
        assert cause in cli(*arguments).refusal
    assert not home.exists()
