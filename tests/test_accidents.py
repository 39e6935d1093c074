"""Environments and machines that misbehave."""

import csv
import dataclasses
import json
import os
import resource
import sys
import threading
from pathlib import Path

import pytest

from rewardlab import Observation, RewardLabError, files, play_episode
from rewardlab.errors import describe
from rewardlab.importers import curve
from rewardlab.store import logs
from rewardlab.store.folder import RunFolder
from rewardlab.store.status import Worker, read_status
from rewardlab.user_code import watchdog
from support import TOYS
from support.running import run_apart
from support.toys import Doors

MISHAP = """
import sys
from support.toys import Doors

class Mishap(Doors):
    def step(self, action):
        {}
        return super().step(action)
"""


@pytest.fixture
def mishap(tmp_path):
    def write(line):
        (tmp_path / "mishap.py").write_text(MISHAP.format(line))
        return f"{tmp_path / 'mishap.py'}:Mishap"

    return write


def test_an_exit_is_a_failure_that_can_be_resumed_from_anywhere(cli, mishap, home, tmp_path, monkeypatch):
    env = mishap("sys.exit()")
    for command in ("check", "audit", "collect"):
        printed = cli(command, "--env", env)
        assert printed.status == 2 and "called sys.exit(None) in step 1" in printed.err
    assert read_status(RunFolder(home / "mishap-episodes-1")).state == "failed"
    mishap("pass")
    monkeypatch.chdir(tmp_path)
    assert "began on doors" in cli("resume", "mishap-episodes-1", "--env", f"{TOYS}:Echo").refusal
    assert cli("resume", "mishap-episodes-1", "--env", "./mishap.py:Mishap").status == 0


@pytest.mark.parametrize("threads", [1, 4])
def test_a_step_that_never_returns_is_named(threads, monkeypatch):
    over = threading.Event()

    class Hangs(Doors):
        spec = dataclasses.replace(Doors.spec, threads=threads)

        def step(self, action):
            over.wait()

    monkeypatch.setenv(watchdog.VARIABLE, "1")
    with pytest.raises(RewardLabError, match=r"timed out: step 1 \(.*left.*\) of seed 7 did not return in 1 s"):
        play_episode(lambda prompt: '{"move": "left"}', env=Hangs, seed=7)
    over.set()


def test_a_huge_observation_is_refused_at_once():
    class Huge(Doors):
        def reset(self, seed):
            return Observation("x" * 5_000_000)

    with pytest.raises(RewardLabError, match="5,000,000 characters; the limit is 1,000,000"):
        play_episode(str, env=Huge)


def test_what_an_environment_prints_stays_out_of_json(cli, mishap, tmp_path):
    (plan := tmp_path / "plan.json").write_text('[{"move": "left"}]')
    printed = cli("replay", "--env", mishap("print('hello')"), "--action-plan-file", plan, "--json")
    assert printed.json["parsed_action_count"] == 1 and "hello" in printed.err


def test_a_name_or_a_text_is_no_formula_in_a_spreadsheet(tmp_path):
    for _ in range(2):
        logs.append_rows(log := tmp_path / "log.csv", [{"=1+1": -0.5, "task": "@SUM(A1)", "id": "-3"}])
    assert list(csv.reader(log.read_text().splitlines()))[:2] == [["'=1+1", "task", "id"], ["-0.5", "'@SUM(A1)", "-3"]]
    assert logs.read_rows(log) == [{"=1+1": "-0.5", "task": "@SUM(A1)", "id": "-3"}] * 2


@pytest.mark.parametrize(
    "write",
    [lambda path: files.write_atomically(path, "x" * 2**22), lambda path: logs.append_rows(path, [{"a": "x" * 2**22}])],
)
def test_a_write_that_fails_names_its_file(tmp_path, write):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**21, before[1]))
    try:
        with pytest.raises(OSError, match="too large") as failure:
            write(tmp_path / "mine.csv")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert describe(failure.value).endswith("mine.csv")


def test_on_windows_a_file_is_replaced_once_its_reader_lets_go(tmp_path, monkeypatch):
    refusals, replace = [PermissionError()] * 3, Path.replace

    def held_open(draft, path):
        if refusals:
            raise refusals.pop()
        return replace(draft, path)

    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.setattr(Path, "replace", held_open)
    files.write_json(tmp_path / "status.json", {"state": "running"})
    assert files.read_json(tmp_path / "status.json") == {"state": "running"}


@pytest.mark.parametrize("comment", ["# run 1\n", "\n// run 1\n\n", "/* run 1 */\n", "# a\n# b\n# c\n"])
@pytest.mark.parametrize("whole", [False, True])
def test_a_comment_above_a_json_log_is_skipped(tmp_path, comment, whole):
    rows = [{"step": 1, "reward": 0.5}, {"step": 2, "reward": 1.5}]
    (log := tmp_path / "log.json").write_text(
        comment + (json.dumps(rows, indent=1) if whole else "\n".join(map(json.dumps, rows)))
    )
    assert curve.inspect_log(log).items() >= {"points": 2, "mean_reward": 1}.items()


@pytest.mark.parametrize(
    ("tail", "is_quick"), [("3,nan,1\n1,,1\n", True), ("total,5,5\n", False), ("3,0,5,7\n", False)]
)
def test_a_large_table_gives_what_the_careful_reader_gives(tmp_path, monkeypatch, tail, is_quick):
    (log := tmp_path / "log.csv").write_text(
        "step,reward,loss\n" + "".join(f"{n},{n % 7 / 4},1\n" for n in range(300)) + tail
    )
    careful = curve.inspect_log(log)
    monkeypatch.setattr(curve, "LARGE_BYTES", 0)
    monkeypatch.setattr(curve, "HEAD_BYTES", 500)
    assert (curve._large_curve(log, None, None) is not None) == is_quick
    quick = curve.inspect_log(log)
    assert quick | {"warnings": len(quick["warnings"])} == careful | {"warnings": len(careful["warnings"])}


def test_a_worker_on_a_mac_stays_local_when_the_network_renames_the_host(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    worker = Worker.of(os.getpid())
    monkeypatch.setattr("socket.gethostname", lambda: "another-network")
    assert worker.process().pid == os.getpid()


def test_output_is_utf_8_where_the_system_would_use_cp1252(tmp_path):
    (file := tmp_path / "tasks.csv").write_text("question,answer\n左?,右\n", encoding="utf-8")
    done = run_apart("prompt", "--tasks", file, "--reward", "exact", PYTHONIOENCODING="cp1252")
    assert json.loads(done.stdout)["messages"][0]["content"] == "左?"
