"""A user's rewards and tools run in workers, where an accident costs one episode."""

import os
import sqlite3
import subprocess
import sys
import threading

import psutil
import pytest

import rewardlab
from rewardlab import RewardLabError, load_episodes
from rewardlab.chat.call_syntax import tagged_call
from rewardlab.processes import is_alive
from rewardlab.rollout.loop import play
from rewardlab.rollout.policies.scripted import ScriptedPolicy
from rewardlab.rollout.policy import Reply
from rewardlab.user_code import pool, watchdog
from rewardlab.user_code.pool import close_pools
from rewardlab.user_code.watchdog import time_limit
from support.running import wait_for

TASK = [{"question": "Say?", "answer": 7}]
ACCIDENTS = """
    import asyncio, ctypes, os, sys

    def accident(reply):
        if reply == "exit": sys.exit(0)
        if reply == "interrupt": raise KeyboardInterrupt
        if reply == "crash": ctypes.string_at(0)
        while reply == "hang": pass
        return len(reply)

    def plain(reply): return accident(reply)
    def batched(completions): return list(map(accident, completions))
    def ranking(completions): return [accident(c) / len(completions) * 2 for c in completions]
    async def awaited(reply):
        await asyncio.sleep(0.01)
        return await asyncio.sleep(999) if reply == "sleep" else accident(reply)
"""
CAUSES = {
    "exit": "called sys.exit(0)",
    "interrupt": "KeyboardInterrupt",
    "crash": "crashed",
    "hang": "timed out",
    "sleep": "timed out",
}


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setenv(watchdog.VARIABLE, "2")
    monkeypatch.setattr(watchdog, "LEAST_LOADING_S", 120)


@pytest.mark.parametrize(
    ("function", "accidents"),
    [
        ("plain", ["exit", "interrupt", "crash", "hang"]),
        ("batched", ["exit", "crash"]),
        ("ranking", ["hang"]),
        ("awaited", ["exit", "crash", "sleep"]),
        pytest.param("awaited", ["hang"], marks=pytest.mark.long),
    ],
)
def test_an_accident_costs_its_own_episode(saved, make, group, impatient, function, accidents):
    make_env = make(saved(TASK), f"{saved(ACCIDENTS, 'f.py')}:{function}")
    first, *lost, last = group(make_env, "ab", *accidents, "abc")
    assert [(each.total_reward, each.error) for each in (first, last)] == [(2, None), (3, None)]
    assert [CAUSES[accident] in each.error for accident, each in zip(accidents, lost, strict=True)] == [True] * len(
        lost
    )


def test_a_reply_that_hung_is_not_waited_for_again(saved, make, say, impatient, tmp_path):
    source = f"""
        def f(reply):
            if reply == "hang": print("x", file=open({str(tmp_path / "met")!r}, "a"))
            while reply == "hang": pass
            return 1
    """
    make_env = make(saved(TASK), saved(source, "f.py"))
    assert all("timed out" in say(make_env, "hang").error for _ in range(2)) and (tmp_path / "met").read_text() == "x\n"


@pytest.mark.long
def test_the_trial_and_the_import_have_a_time_limit(saved, make, impatient, monkeypatch):
    with pytest.raises(RewardLabError, match=r"f fails on a reply such as.*timed out after 2 s"):
        make(saved(TASK), saved("def f(reply):\n while True: pass", "f.py"))
    monkeypatch.setattr(watchdog, "loading_limit", lambda: 2)
    with pytest.raises(RewardLabError, match=r"Cannot load .*g\.py: it timed out"):
        make(saved(TASK), saved("while True: pass", "g.py"))


def test_slow_calls_overlap_and_decoding_goes_on_meanwhile(saved, make, tmp_path):
    """Each call ends only once the last episode has its reply, and another call is under way."""
    source = f"""
        import pathlib, time
        def f(reply):
            (folder := pathlib.Path({str(tmp_path)!r})).joinpath(reply).touch()
            while reply.startswith("r") and not all((folder / name).exists() for name in ("last", "r0", "r1")):
                time.sleep(0.01)
            return 1
    """

    class OneAtATime:
        mode, capacity = "turns", 1

        def stream(self):
            return self

        def ask(self, turn):
            self.index = turn.index

        def advance(self):
            if self.index == 3:
                (tmp_path / "last").touch()
            return [(self.index, Reply("", f"r{self.index}"))]

    played = play(make(saved(TASK), saved(source, "f.py")), OneAtATime(), range(4))
    assert [each.episode.total_reward for each in played] == [1] * 4


def test_async_calls_overlap_in_one_worker(saved, make, group):
    source = """
        import asyncio, os
        three = asyncio.Barrier(3)
        async def f(reply):
            if reply.startswith("r"): await three.wait()
            return os.getpid()
    """
    (pid,) = {each.total_reward for each in group(make(saved(TASK), saved(source, "f.py")), "r0", "r1", "r2")}
    assert pid not in (0, os.getpid())


def test_an_episode_goes_on_when_anothers_tool_takes_their_worker_down(saved, make, impatient):
    source = """
        import os
        class Counter:
            def reset(self): self.count = 0
            def add(self, step: int):
                if step < 0: os._exit(1)
                self.count += step
            def get_reward(self): return self.count
    """
    scripts = [[1, 2, 4], [8, -1], [16, 32, 64]]

    def choose(turn):
        steps = scripts[turn.index][len(turn.completions) :]
        return (
            {"tool_name": "add", "arguments": {"step": steps[0]}}
            if steps
            else {"tool_name": "reply", "arguments": {"text": "."}}
        )

    make_env = make(saved(TASK), tools=saved(source, "tools.py"))
    first, lost, last = (each.episode for each in play(make_env, ScriptedPolicy(choose), [0] * 3, group_size=3))
    assert (first.total_reward, last.total_reward) == (7, 112) and "the tool add crashed" in lost.error


def test_a_tool_that_hangs_costs_its_episode(saved, make, say, impatient):
    make_env = make(saved(TASK), tools=saved("def spin(n: int):\n while n: pass", "tools.py"))
    assert "the tool spin timed out" in say(make_env, tagged_call("spin", {"n": 1})).error
    assert say(make_env, tagged_call("spin", {"n": 0}), "7").success


def test_a_new_worker_gets_the_code_that_the_run_began_with_and_an_old_one_ends_properly(saved, make, say, tmp_path):
    source = f"""
        import os
        log = open({str(tmp_path / "log")!r}, "a")
        def f(reply): return os._exit(1) if reply == "x" else log.write("ab")
    """
    make_env = make(saved(TASK), saved(source, "f.py"))
    saved("def f(reply): return 5", "f.py")
    assert say(make_env, "x").error and say(make_env, "y").total_reward == 2
    close_pools()
    assert (tmp_path / "log").read_text() == "ab"


def test_a_function_that_cannot_be_pickled_runs_in_the_callers_process():
    database, lock = sqlite3.connect(":memory:", check_same_thread=False), threading.Lock()

    def looked_up(reply):
        with lock:
            return database.execute("select 3").fetchone()[0]

    assert rewardlab.collect(TASK, reward=looked_up, episodes=3, progress=False).metrics["mean_reward"] == 3


def test_a_hung_worker_ends_with_its_parent(saved, tmp_path):
    reward = saved(
        f"import os\ndef f(reply):\n print(os.getpid(), file=open({str(tmp_path / 'pid')!r}, 'w'))\n while True: pass",
        "f.py",
    )
    command = [sys.executable, "-m", "rewardlab", "collect", "--tasks", saved(TASK), "--reward", reward]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as parent:
        worker = psutil.Process(int(wait_for(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())))
        parent.kill()
    wait_for(lambda: not is_alive(worker), 20)


def test_a_run_goes_on_past_replies_that_crash_its_reward_and_learns_to_avoid_them(cli, train, saved):
    reward = saved("import os\ndef f(reply): return os._exit(1) if reply == 'boom' else len(reply)", "f.py")
    task = ("--tasks", saved([{"question": f"Q{n}?"} for n in range(30)]), "--reward", reward)
    sizes = {"steps": 1, "tasks_per_step": 1, "group_size": 6, "eval_episodes": 2, "checkpoint_episodes": 2}
    run, _ = train(*task, "--option", "choices=boom,a,bb,ccc,dddd", warm_start="none", **sizes)
    lost = [each for each in load_episodes(run / "train_episodes.jsonl") if each.error]
    assert lost and all(each.advantage < 0 for each in lost) and cli("verify", run.path, "--reward", reward).status == 0


def test_code_that_keeps_something_between_calls_stays_in_one_worker(saved, make, group, monkeypatch):
    monkeypatch.setattr(pool, "PATIENCE_S", 0.01)
    source = "import time\nseen = set()\ndef f(reply): return seen.add(reply) or time.sleep(0.1) or len(seen)"
    rewards = [each.total_reward for each in group(make(saved(TASK), saved(source, "f.py")), *"abcdefghijklmnopqrst")]
    assert rewards == [rewards[0] + count for count in range(20)]


@pytest.mark.parametrize("seconds", ["nan", "-1", "soon"])
def test_a_time_limit_that_is_no_time_is_refused(monkeypatch, seconds):
    monkeypatch.setenv("REWARDLAB_STEP_TIMEOUT", seconds)
    with pytest.raises(RewardLabError, match="REWARDLAB_STEP_TIMEOUT"):
        time_limit()
