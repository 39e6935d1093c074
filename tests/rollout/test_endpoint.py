import asyncio
import json
import subprocess
import sys
import time
from pathlib import Path

import pytest
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse

from rewardlab import load_episodes
from rewardlab.experiment import collection
from rewardlab.processes import free_port
from rewardlab.rollout.policies import endpoint
from rewardlab.ui.feed import Feed
from rewardlab.ui.sources import Sources
from support import TOYS
from support.running import wait_until_up

KEY = "sk-test-0123456789abcdef"
DOORS = ("--env", f"{TOYS}:Doors")


@pytest.fixture
def api(host, monkeypatch):
    """A chat API that plays Doors well. `troubles` are met first, one by each request."""
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    app = FastAPI()
    app.troubles, app.times, app.busy, app.busiest, app.models = [], [], 0, 0, ["doorman"]
    app.asked, app.answer, app.owner = [], lambda asked: None, "someone"
    app.awaited = 1  # no request is answered until this many have been open at once

    @app.get("/v1/models")
    def models():
        return {"data": [{"id": name, "owned_by": app.owner} for name in app.models]}

    @app.post("/v1/chat/completions")
    async def chat(request: Request):
        asked, trouble = await request.json(), app.troubles.pop() if app.troubles else None
        app.times.append(time.monotonic())
        app.asked.append((asked, dict(request.headers)))
        if answer := app.answer(asked):
            return answer
        if request.headers["authorization"] != f"Bearer {KEY}":
            return JSONResponse({"error": "bad key"}, 401)
        if isinstance(trouble, int):
            return JSONResponse({"error": f"Not with {KEY}"}, trouble, headers={"Retry-After": "0.3"})
        app.busy += 1
        app.busiest = max(app.busiest, app.busy)
        await asyncio.sleep(trouble or 0.01)
        while app.busiest < app.awaited:
            await asyncio.sleep(0.01)
        app.busy -= 1
        move = asked["messages"][-1]["content"].partition("behind ")[2].strip(".") or "look"
        return {"choices": [{"message": {"content": f"I say {json.dumps({'move': move})}, {asked['model']}."}}]}

    app.url = host(app).url
    monkeypatch.setenv("OPENAI_BASE_URL", f"{app.url}/v1")
    return app


@pytest.mark.long
def test_an_endpoint_plays_side_by_side_and_its_episodes_seed_a_warm_start(api, cli, train, home):
    api.awaited = 4
    printed = cli(
        "collect", *DOORS, "--policy", api.url, "--episodes", 10, "--concurrency", 4, "--out", home / "api", "--json"
    )
    assert printed.json["success_rate"] == 1 and api.busiest == 4
    assert json.loads((home / "api" / "run.json").read_text())["model_id"] == "doorman"
    run, _ = train(*DOORS, "--warm-start-file", "api", warm_start="file", steps=1)
    assert "kept 10 episodes, with 20 replies" in (run / "worker.log").read_text()


def test_a_rate_limit_is_waited_out(api, cli):
    api.troubles += [429, 429]
    summary = cli("evaluate", *DOORS, "--policy", f"{api.url}/v1/", "--mode", "turns", "--seeds", 0, "--json").json[
        "summary"
    ]
    assert summary["success_rate"] == 1 and api.times[2] - api.times[0] >= 0.6


def test_a_time_out_or_a_refusal_loses_one_episode_and_the_key_is_never_stored(api, cli, home, monkeypatch):
    monkeypatch.setattr(endpoint, "RETRIES", 0)
    api.troubles += [400, 5.0]
    limits = ("--timeout", 3, "--concurrency", 1, "--episodes", 3)
    assert (
        cli("collect", *DOORS, "--policy", api.url, *limits, "--out", home / "api", "--json").json["lost_episodes"] == 2
    )
    slow, refused, sound = (episode.error for episode in load_episodes(home / "api" / "episodes.jsonl"))
    assert "timed out after 3 s" in slow and "Not with [token]" in refused and sound is None
    assert not any(KEY in path.read_text() for path in (home / "api").iterdir())


def test_a_bad_key_or_an_unnamed_model_ends_the_job_and_a_recorded_endpoint_gets_no_key(api, cli, monkeypatch):
    api.models += ["other"]
    assert "--endpoint-model. It offers: doorman, other" in cli("collect", "--policy", api.url).refusal
    monkeypatch.setenv("OPENAI_API_KEY", "wrong")
    assert "Set OPENAI_API_KEY" in cli("collect", "--policy", api.url, "--endpoint-model", "other").err
    assert "used an endpoint" in cli("resume", "collider-episodes-1").refusal


def test_a_stopped_collection_from_an_endpoint_is_not_said_to_resume(api, cli, home, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(collection, "play", interrupted)
    said = cli("collect", *DOORS, "--policy", api.url, "--out", home / "api").err
    assert "cannot be resumed" in said and "rewardlab resume" not in said
    assert "cannot be resumed" in Feed(Sources(home)).status({"run": "api"})["html"]
    assert "To go on: rewardlab resume" in cli("collect", *DOORS, "--policy", "random", "--out", home / "random").err


def refusal(status, message):
    return JSONResponse({"error": {"message": message}}, status)


def collected(cli, api, home, *flags):
    printed = cli("collect", *flags, "--policy", api.url, "--episodes", 20, "--out", home / "api", "--json")
    return printed.json if printed.status == 0 else printed.err


def test_a_request_is_made_again_without_what_the_server_refuses(api, cli, home):
    def strict(asked):
        if "max_tokens" in asked:
            return refusal(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
        return refusal(400, "System role not supported") if asked["messages"][0]["role"] == "system" else None

    api.answer = strict
    assert (
        collected(cli, api, home, *DOORS, "--max-tokens", 50).items() >= {"success_rate": 1, "lost_episodes": 0}.items()
    )
    last = api.asked[-1][0]
    assert last["max_completion_tokens"] == 50 and "The actions:" in last["messages"][0]["content"]


@pytest.mark.parametrize(("status", "complaint"), [(402, "wants payment"), (400, "times in a row")])
def test_a_failure_that_recurs_ends_the_job_early(api, cli, home, status, complaint):
    api.answer = lambda asked: refusal(status, "No.")
    assert complaint in collected(cli, api, home, *DOORS, "--concurrency", 2) and len(api.asked) <= 10


def test_a_cut_and_empty_reply_is_no_success(api, cli, home):
    api.answer = lambda asked: {"choices": [{"message": {"content": None}, "finish_reason": "length"}]}
    assert collected(cli, api, home, *DOORS)["success_rate"] == 0
    assert all(step.cut for episode in load_episodes(home / "api" / "episodes.jsonl") for step in episode.steps)


def test_nothing_meant_for_another_host_is_sent(api, cli, home, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL")
    for name in ("HF_TOKEN", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Api-Key: {KEY}\nAuthorization: Bearer {KEY}")
    assert f"OPENAI_BASE_URL={api.url}/v1" in collected(cli, api, home, *DOORS)
    assert api.asked and KEY not in str(api.asked)


def test_tools_travel_as_the_apis_own(api, cli, home):
    def call(asked):
        last = asked["messages"][-1]
        name, arguments = ("enter", {"code": int(last["content"])}) if last["role"] == "tool" else ("peek", {})
        function = {"name": name, "arguments": json.dumps(arguments)}
        return {"choices": [{"message": {"tool_calls": [{"id": "1", "type": "function", "function": function}]}}]}

    api.answer = call
    assert collected(cli, api, home, "--env", "support.outside:Tools")["mean_reward"] == 1
    asked = api.asked[-1][0]
    (sent,) = asked["messages"][-2]["tool_calls"]
    assert [tool["function"]["name"] for tool in asked["tools"]] == ["peek", "enter"]
    assert sent["function"]["arguments"] == "{}" and asked["messages"][-1]["tool_call_id"] == sent["id"]


@pytest.mark.long
def test_a_real_inference_server(cli, tiny_model, home, tmp_path):
    port = free_port()
    command = [
        Path(sys.executable).with_name("transformers"),
        "serve",
        tiny_model,
        "--host=127.0.0.1",
        f"--port={port}",
    ]
    with (
        (tmp_path / "log").open("w") as log,
        subprocess.Popen([*command, "--device=cpu"], stdout=log, stderr=log) as server,
    ):
        try:
            wait_until_up(f"http://127.0.0.1:{port}/health", server, tmp_path / "log")
            policy = ("--policy", f"http://127.0.0.1:{port}/v1", "--endpoint-model", tiny_model, "--max-tokens", 8)
            printed = cli(
                "collect", "--env", f"{TOYS}:Echo", *policy, "--episodes", 3, "--out", home / "real", "--json"
            )
        finally:
            server.kill()
    assert (printed.json["n"], printed.json["lost_episodes"]) == (3, 0)
    assert all(episode.steps[0].completion for episode in load_episodes(home / "real" / "episodes.jsonl"))


def said(**message):
    return {"choices": [{"message": message}]}


def test_its_reasoning_reaches_the_reward_and_the_record_and_a_begun_reply_is_continued(api, cli, saved, home):
    api.answer = lambda asked: said(content=" 13", reasoning_content="Six and seven.")
    chat = [{"role": "user", "content": "Add."}, {"role": "assistant", "content": "It is"}]
    reward = saved("def thought(reply): return '</think>' in reply", "f.py")
    task = (
        "--tasks",
        saved([{"prompt": chat, "answer": 13}]),
        "--reward",
        "exact",
        "--reward",
        reward,
        "--episodes",
        1,
    )
    assert cli("collect", *task, "--policy", api.url, "--out", home / "a", "--json").json["mean_reward"] == 2
    assert "Six and seven." in load_episodes(home / "a" / "episodes.jsonl")[0].steps[0].completion
    assert api.asked[-1][0].items() >= {"messages": chat, "continue_final_message": True}.items()
    api.answer = lambda asked: JSONResponse({"error": "Unknown argument"}, 400)
    assert "cannot go on with the assistant's message" in cli("collect", *task, "--policy", api.url).err


def test_vllm_is_told_to_sample_plainly_and_one_bad_call_leaves_native_tools_on(api, cli, saved):
    api.owner, answers = "vllm", [said(content="3"), JSONResponse({"error": "Failed to parse the tool call"}, 400)]
    api.answer = lambda asked: answers.pop() if answers[1:] else answers[0]
    task = ("--tasks", saved([{"question": "Q", "answer": 3}]), "--reward", "exact")
    tools = ("--tools", saved("def add(a: int): ...", "tools.py"))
    summary = cli("collect", *task, *tools, "--policy", api.url, "--episodes", 3, "--concurrency", 1, "--json").json
    assert summary["lost_episodes"] == 1 and all("tools" in asked and asked["top_k"] == -1 for asked, _ in api.asked)
