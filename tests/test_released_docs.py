"""The examples in the last release's docs, read from its commit and run with a tiny model."""

import json
import re
import shlex
import subprocess

import pytest
from fastapi import FastAPI

from rewardlab.envs.adapters.openenv.server import openenv_app
from rewardlab.envs.registry import env_factory
from support import ROOT
from support.tiny import as_flags, tiny_settings

RELEASE = "5062756"
pytestmark = pytest.mark.long


def released(file):
    shown = subprocess.run(["git", "show", f"{RELEASE}:{file}"], cwd=ROOT, capture_output=True, text=True, check=False)
    if shown.returncode:
        pytest.skip(f"this checkout lacks the commit {RELEASE}")
    return shown.stdout


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", released(f"docs/{page}.md"), re.DOTALL)


@pytest.fixture
def follow(cli, tiny_model, tmp_path, monkeypatch):
    """Runs a page's commands, apart from those that hold one of the given words."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("REWARDLAB_HOME")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    small = tiny_settings(tiny_model, steps=1, eval_episodes=4, explore_episodes=20, warm_start_updates=1)
    del small["warm_start"]
    smaller = {"check": ["--model", "none"], "train": as_flags(small), "sweep": [*as_flags(small), "--repeats", 1]}
    smaller["collect"] = ["--episodes", 2]

    def run(page, *but, url="", lines=None):
        lines = lines or re.findall(r"^rewardlab (.*)", "".join(blocks(page, "sh")).replace("\\\n", ""), re.MULTILINE)
        chosen = [line for line in lines if not any(word in line for word in but)]
        for line in chosen:
            command, *flags = shlex.split(re.sub(r"http://localhost:\d+", url, line), comments=True)
            printed = cli(command, *flags, *smaller.get(command, ()))
            assert printed.status == 0, (line, printed.err)
        return len(chosen)

    return run


def test_tasks_rewards_and_tools(follow, tmp_path):
    assert follow("tasks") == 3
    for name, code in zip(("rewards.py", "tools.py"), blocks("tasks", "py"), strict=True):
        (tmp_path / name).write_text(code)
    rewards = "--reward rewards.py:correct --reward rewards.py:short --option weight.short=0.5 --tools tools.py"
    follow("tasks", lines=[f"check --tasks examples/tickets.csv {rewards} --option 'success=correct>=1'"])


def test_an_environment_of_ones_own(follow, tmp_path):
    (tmp_path / "guess.py").write_text(blocks("environments", "python")[0])
    assert follow("environments") == 4
    exec(blocks("environments", "py")[0], {"generate": lambda prompt: '{"action_type": "report_null"}'})
    assert json.loads((tmp_path / "episodes.jsonl").read_text())["scenario"] == "z_prime"


def test_evidence_sweeps_and_the_hub(follow, request):
    follow("", lines=["train", "train --seed 1"])
    assert follow("evidence") == 2 and follow("sweeps") == 2
    request.getfixturevalue("signed_in")
    lines = re.findall(r"^rewardlab (.*)", blocks("hub", "sh")[1].replace("my-name", "tester"), re.MULTILINE)
    assert follow("hub", lines=lines) == 3


def test_outside_environments(follow, host):
    assert follow("outside", "serve", "success=won", url=host(openenv_app(env_factory("collider", {}))).url) == 3


def test_plans(follow, host, tmp_path):
    (tmp_path / "reply.txt").write_text(plan := '[{"intent": "restore_best"}]')
    (tmp_path / "plan.json").write_text(plan)
    endpoint = FastAPI()
    endpoint.post("/v1/chat/completions")(
        lambda: {"choices": [{"message": {"content": '{"action_type": "report_null"}'}}]}
    )
    assert follow("plans", "--seeds 0-9", url=host(endpoint).url) == 5
