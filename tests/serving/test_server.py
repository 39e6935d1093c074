import json
import re
import shlex
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2
import openai
import pytest

from rewardlab.chat.calls import ChatCall, without_reasoning
from rewardlab.processes import free_port
from rewardlab.serving.engine import Engine, _Job
from rewardlab.serving.server import api_app
from rewardlab.store.folder import RunFolder
from rewardlab.workers.display import Display
from rewardlab.workers.using import load_model, trusted_prompting
from support import ROOT
from support.running import run_apart, wait_until_up
from support.servers import Server

KEY = "a-long-secret"
HELLO = [{"role": "user", "content": "1 peak"}]
FREELY = {"model": "any", "messages": HELLO, "response_format": {"type": "text"}, "temperature": 1, "max_tokens": 20}
PLACE = {"type": "object", "properties": {"city": {"enum": ["Oslo", "Rome"]}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": PLACE}}]


@pytest.fixture(scope="module")
def served(original_labelled):
    folder, over = RunFolder(original_labelled.path), threading.Event()
    engine = Engine(load_model(trusted_prompting(folder, {}, plays=False), "cpu", Display(False)))
    (working := threading.Thread(target=engine.run, args=(over,))).start()
    servers = [Server(api_app(engine, folder, key)) for key in (KEY, None)]
    yield servers
    over.set()
    working.join()
    for server in servers:
        server.stop()


@pytest.fixture
def client(served):
    return openai.OpenAI(base_url=f"{served[0].url}/v1", api_key=KEY, max_retries=0)


def said(client, **request):
    return client.chat.completions.create(**FREELY | {"seed": 1} | request).choices[0].message.content


def test_it_answers_as_it_was_trained_and_counts_its_tokens(client):
    assert [model.id for model in client.models.list()] == ["labels"] == [client.models.retrieve("labels").id]
    answer = client.chat.completions.create(model="gpt-4o", messages=HELLO, n=3)
    assert [(each.message.content, each.finish_reason) for each in answer.choices] == [("b", "stop")] * 3
    assert (answer.model, answer.usage.completion_tokens) == ("labels", 6) and answer.usage.prompt_tokens > 20


def test_a_seed_fixes_a_reply_whatever_shares_its_batch_and_zero_is_greedy(client):
    requests = [{"seed": n % 4, "temperature": n % 2} for n in range(16)]
    alone = [said(client, **each) for each in requests[:4]]
    with ThreadPoolExecutor(16) as clients:
        assert list(clients.map(lambda each: said(client, **each), requests)) == alone * 4
    assert alone[0] == alone[2] != alone[1] != alone[3]


def test_stop_and_max_tokens_end_a_reply_also_in_a_stream(client):
    whole = client.chat.completions.create(**FREELY, seed=1)
    text = whole.choices[0].message.content
    assert (whole.choices[0].finish_reason, whole.usage.completion_tokens) == ("length", 20)
    stop = re.search(r"[a-z]{3}", text[6:])[0]
    assert said(client, seed=1, stop=stop) == text[: text.index(stop)]
    for stops, expected in (([], text), (["never", stop], text[: text.index(stop)])):
        chunks = list(
            client.chat.completions.create(
                **FREELY, seed=1, stop=stops, stream=True, stream_options={"include_usage": True}
            )
        )
        pieces = [each.choices[0].delta.content or "" for each in chunks[:-1]]
        assert "".join(pieces) == expected and chunks[-1].usage.completion_tokens <= 20 and len(pieces) > 3


def test_a_schema_is_kept_to_and_a_tool_is_called(client):
    wanted = {"type": "json_schema", "json_schema": {"name": "place", "schema": PLACE}}
    assert json.loads(said(client, response_format=wanted))["city"] in ("Oslo", "Rome")
    assert said(client, response_format={"type": "json_object"}).startswith("{")
    asking = {"model": "any", "messages": HELLO, "tools": TOOLS, "tool_choice": "required"}
    first = client.chat.completions.create(**asking).choices[0]
    (call,) = first.message.tool_calls
    assert (first.finish_reason, call.function.name, list(json.loads(call.function.arguments))) == (
        "tool_calls",
        "weather",
        ["city"],
    )
    with client.chat.completions.stream(**asking) as stream:
        assert (
            stream.get_final_completion().choices[0].message.tool_calls[0].function.arguments == call.function.arguments
        )
    told = [*HELLO, first.message, {"role": "tool", "tool_call_id": call.id, "content": "rain"}]
    assert (
        client.chat.completions.create(**asking | {"messages": told, "tool_choice": "none"}).choices[0].message.content
    )


def test_the_responses_api_gives_the_same(client):
    first = client.responses.create(model="any", input="1 peak")
    with client.responses.stream(model="any", input="2 flat") as stream:
        assert (first.output_text, stream.get_final_response().output_text) == ("b", "a")
    following = client.responses.create(model="any", input="2 flat", previous_response_id=first.id)
    assert following.usage.input_tokens > first.usage.input_tokens + 10


@pytest.mark.parametrize(
    ("change", "param"),
    [
        ({"messages": []}, "messages"),
        ({"messages": [{"content": "no role"}]}, "messages"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "x"}}]}]}, "messages"),
        ({"messages": [{"role": "user", "content": "peak " * 3000}]}, "messages"),
        ({"messages": [{"role": "user", "content": "peak " * 3000}], "stream": True}, "messages"),
        ({"n": 1000}, "n"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"temperature": -1}, "temperature"),
        ({"tools": [{"type": "function"}]}, "tools"),
        ({"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "x"}}}, "tool_choice"),
        ({"response_format": {"type": "json_schema"}}, "response_format"),
    ],
)
def test_a_bad_request_gets_openais_error_and_the_next_is_answered(client, change, param):
    with pytest.raises(openai.BadRequestError) as refused:
        client.chat.completions.create(**FREELY | change)
    assert refused.value.param == param and said(client)


def test_only_the_key_or_a_local_program_gets_in(served, client, cli):
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="wrong").models.list()
    with pytest.raises(openai.NotFoundError):
        client.embeddings.create(model="any", input="x")
    url = f"{served[1].url}/v1/chat/completions"
    headers = ({}, {"origin": "http://a.example"}, {"host": "a.example"})
    assert [httpx2.post(url, json=FREELY, headers=each).status_code for each in headers] == [200, 403, 403]
    assert [httpx2.post(url, content=each).status_code for each in (b"{", b" " * 11_000_000)] == [400, 413]
    assert "needs a key" in cli("serve", "labels", "--host", "0.0.0.0").refusal


@pytest.mark.long
def test_the_readme_goes_from_a_csv_to_a_served_model(tmp_path, monkeypatch):
    """With the real model, for a few steps."""
    block = re.search(
        r"## From a CSV to a served model\n.*?```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL
    )
    train, predict, serve = (shlex.split(line, comments=True)[1:] for line in block[1].splitlines())
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("REWARDLAB_HOME")
    done = run_apart(*train, "--steps", 2, "--eval-episodes", 8, "--checkpoint-episodes", 4)
    assert done.returncode == 1 and "Verdict: inconclusive" in done.stdout, "--require does not take so short a run"
    assert (done := run_apart(*predict)).returncode == 0, done.stderr
    with (log := tmp_path / "log").open("w") as output:
        command = [sys.executable, "-m", "rewardlab", *serve, "--port", str(port := free_port())]
        server = subprocess.Popen(command, stderr=output)
    try:
        wait_until_up(f"http://127.0.0.1:{port}/v1/models", server, log)
        first = json.loads(next(tmp_path.glob("*.jsonl")).read_text().partition("\n")[0])
        client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none")
        answer = client.chat.completions.create(model="any", messages=[{"role": "user", "content": first["question"]}])
        assert answer.choices[0].message.content == first["reply"] in ("account", "billing", "bug", "shipping")
    finally:
        server.kill()
        server.wait()


@pytest.mark.parametrize(
    "reply", ["<reasoning>Hm.</reasoning>Paris", " [THINK]Hm.[/THINK] Paris", "Hi <think>.</think>x"]
)
def test_what_was_streamed_is_never_taken_back(reply):
    streamed = []
    job = _Job(ChatCall([]), None, "0", streamed.append)
    for length in range(1, len(reply) + 1):
        job.watch(reply[:length])
    assert streamed[-1] == without_reasoning(reply) and all(map(streamed[-1].startswith, streamed))
