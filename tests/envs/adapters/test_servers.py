"""Real OpenEnv servers on loopback, through the real client."""

import contextlib
import subprocess
import sys
import threading
import time

import pytest
from fastapi import FastAPI, Response
from openenv.core.env_server import CallToolAction, CallToolObservation, create_fastapi_app
from openenv.core.generic_client import GenericEnvClient

from rewardlab import load_episodes
from rewardlab.config import TaskConfig
from rewardlab.envs import probing
from rewardlab.envs.adapters.openenv.server import openenv_app
from rewardlab.envs.registry import env_factory, env_for, spec_of
from rewardlab.learner.optimiser import Optimiser
from rewardlab.rollout.loop import play
from rewardlab.rollout.policies.scripted import ScriptedPolicy, expert_policy, random_policy
from rewardlab.store.logs import read_columns
from support import ROOT, outside
from support.running import wait_for
from support.servers import Server


@pytest.fixture
def served(host):
    outside.Corridor.open_now.clear()
    return lambda env, sessions=None: host(create_fastapi_app(env, outside.Walk, outside.Place, sessions))


def episodes(make_env, policy=None, seeds=range(8)):
    return [rollout.episode for rollout in play(make_env, policy or random_policy(), seeds)]


@pytest.mark.parametrize("sessions", [1, 3])
def test_a_server_gives_the_classs_episodes_on_as_many_sessions_as_it_allows_and_all_are_closed(served, sessions):
    make_env = env_factory(served(outside.Corridor, sessions).url.removeprefix("http://") + "/")
    wait_for(lambda: not outside.Corridor.open_now)
    outside.Corridor.most_open = 0
    remote = episodes(make_env)
    assert spec_of(make_env).max_open == sessions <= outside.Corridor.most_open
    wait_for(lambda: not outside.Corridor.open_now, seconds=5)
    assert remote == episodes(env_factory("support.outside:Corridor"))


@pytest.mark.long
def test_a_run_on_a_server_that_ignores_seeds_says_so_and_outlives_a_restart_during_an_update(
    served, train, cli, monkeypatch
):
    server, update, restarts = served(outside.IgnoresSeed, 4), Optimiser.step, []

    def update_during_a_restart(*given):
        if not restarts:
            server.stop()
            restarts.append(threading.Timer(1, server.start))
            restarts[0].start()
        return update(*given)

    monkeypatch.setattr(Optimiser, "step", update_during_a_restart)
    run, _ = train("--env", server.url, "--option", "max_turns=4", warm_start="none", steps=2)
    assert restarts and read_columns(run / "training_log.csv")["lost_episodes"] == [0, 0]
    assert "ignores seeds" in (run / "report.html").read_text()
    assert "recomputed, not replayed" in cli("verify", run.path).out
    assert (
        "ignores seeds" in cli("train", "--env", server.url, "--warm-start-file", run / "train_episodes.jsonl").refusal
    )


def dropping_once(server):
    """Walks to the right, and has the server restart before the second turn."""

    def choose(turn):
        if (turn.index, len(turn.completions)) == (0, 1):
            server.stop()
            server.start()
        return {"way": "right"}

    return ScriptedPolicy(choose)


def test_an_episode_that_loses_its_connection_is_replayed_to_where_it_was(served):
    server = served(outside.Corridor, 4)
    make_env = env_factory(server.url, {"max_turns": 4, "reset.start": -5})
    undisturbed = episodes(make_env, ScriptedPolicy(lambda turn: {"way": "right"}), range(4))
    assert episodes(make_env, dropping_once(server), range(4)) == undisturbed


def test_one_that_cannot_be_replayed_is_lost_and_never_goes_on_in_a_fresh_session(served):
    server = served(outside.IgnoresSeed, 2)
    played = episodes(env_factory(server.url, {"max_turns": 3, "reset.start": -9}), dropping_once(server), range(4))
    first, *others = (episode.error for episode in played)  # which of those shared the drop depends on their pace
    assert first == "Dropped: the connection to the server dropped" and others.count(None) >= 2


def test_a_pause_longer_than_the_ping_time_out_keeps_the_session(served, monkeypatch):
    monkeypatch.setattr(Server, "ping_timeout_s", 3)
    make_env = env_factory(served(outside.IgnoresSeed).url, {"max_turns": 1})
    (episode,) = episodes(make_env, ScriptedPolicy(lambda turn: time.sleep(4) or {"way": "left"}), [0])
    assert episode.error is None


def test_a_step_past_its_time_limit_loses_that_episode_alone(served):
    played = episodes(env_factory(served(outside.Stalls).url, {"timeout": 3, "max_turns": 2}), seeds=[777, 1])
    assert "no answer within 3 s" in played[0].error and played[1].error is None


def test_a_server_that_someone_else_holds_is_named(served, cli):
    url = served(outside.Corridor).url
    with GenericEnvClient(url).sync() as other:
        other.reset()
        assert "no session to spare" in cli("check", "--env", url, "--option", "wait=0").refusal


def test_a_sleeping_server_is_waited_for_and_one_that_stays_asleep_is_named(host, cli):
    app, naps = create_fastapi_app(outside.Corridor, outside.Walk, outside.Place), [200, 503, 502]

    @app.middleware("http")
    async def doze(request, answer):
        return Response("<html>Starting…</html>", naps.pop()) if naps else await answer(request)

    url = host(app).url
    assert "still asleep" in cli("check", "--env", url, "--option", "wait=0").refusal
    assert cli("check", "--env", url, "--model", "none", "--json").json["ok"] and not naps


def test_an_address_that_is_no_openenv_server_is_named(host, cli, home):
    server = host(FastAPI())
    assert "is not an OpenEnv server" in cli("train", "--env", server.url).refusal
    server.stop()
    assert "No server answers" in cli("train", "--env", server.url).refusal
    refusal = cli("train", "--env", server.url.replace("//", "//me:secret@")).refusal
    assert "no password" in refusal and "secret" not in refusal and not home.exists()


def test_an_mcp_server(host):
    make_env = env_factory(host(create_fastapi_app(outside.Tools, CallToolAction, CallToolObservation)).url)
    remote = episodes(make_env, seeds=range(8))
    assert {episode.total_reward for episode in remote} == {0, 1}
    assert remote == episodes(env_factory("support.outside:Tools"), seeds=range(8))


def test_ours_served_give_the_real_client_the_same_episodes(host):
    make_env = env_factory("collider", {"difficulty": "medium"})
    url = host(openenv_app(make_env)).url
    for rollout in play(make_env, expert_policy(spec_of(make_env)), range(3)):
        with GenericEnvClient(url).sync() as client:
            assert client.reset(seed=rollout.seed).observation["text"] == rollout.observations[0].text
            with pytest.raises(RuntimeError, match="VALIDATION_ERROR"):
                client.step({"action_type": "fly"})
            answers = [client.step(step.action) for step in rollout.steps]
            with pytest.raises(RuntimeError, match="reset first"):
                client.step(rollout.steps[0].action)
        expected = [(each.observation.data, each.reward, each.done) for each in rollout.transitions]
        assert [(each.observation["data"], each.reward, each.done) for each in answers] == expected
        assert answers[-1].observation["success"] is rollout.episode.success and "truth" not in str(answers)


@pytest.mark.long
def test_the_serve_command_needs_no_option_on_our_own_side(cli, home):
    with contextlib.closing(serving("--port", "0")) as said:
        url = next(said).split()[-1]
        assert "Choose another --port" in cli("serve", "--port", url.rpartition(":")[2]).refusal
        for name, env in (("far", url), ("near", "collider")):
            cli("collect", "--env", env, "--episodes", 20, "--out", home / name)
    far, near = (
        [
            (e.success, [(s.prompt, s.action, s.reward) for s in e.steps])
            for e in load_episodes(home / name / "episodes.jsonl")
        ]
        for name in ("far", "near")
    )
    assert far == near


def serving(*flags):
    with subprocess.Popen(
        [sys.executable, "-m", "rewardlab", "serve", *flags], stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            yield from server.stderr
        finally:
            server.kill()


def test_an_action_that_a_validator_refuses_with_its_own_exception_costs_only_the_turn(host):
    url = host(create_fastapi_app(outside.Picky, outside.Even, outside.Moves, 4)).url
    (episode,) = episodes(
        env_factory(url), ScriptedPolicy(lambda turn: {"number": [2, 1, 4][len(turn.completions)]}), [0]
    )
    assert [(step.reward, step.rule_violations) for step in episode.steps] == [
        (2, []),
        (0, ["action_rejected"]),
        (6, []),
    ]
    assert episode.success


def test_a_servers_deck_its_hidden_secret_and_a_dropped_reset_option_are_noticed(host, monkeypatch):
    def surveyed(env, **options):
        return env_factory(host(create_fastapi_app(env, outside.Number, outside.Told, 4)).url, options)

    make_env = surveyed(outside.Deck, **{"reset.level": "3"})
    assert len({episode.task for episode in episodes(make_env)}) == 8
    assert "reset options change nothing" in spec_of(make_env).adaptation.cautions[0]
    monkeypatch.setattr(probing, "BUDGET_S", 30)  # it stops at the first hit
    assert not spec_of(surveyed(outside.Secret)).seeded


def test_a_task_file_can_be_served(host):
    make_env = env_for(TaskConfig(tasks=str(ROOT / "examples" / "tickets.csv"), reward=["exact"]))
    policy = ScriptedPolicy(lambda turn: {"text": "bug"})
    served = episodes(env_factory(host(openenv_app(make_env)).url), policy, range(20))
    assert [each.success for each in served] == [each.success for each in episodes(make_env, policy, range(20))]
    assert {each.success for each in served} == {True, False}
