import pytest
from fastapi import FastAPI
from openai import OpenAI

import rewardlab
from rewardlab.rollout.loop import play
from rewardlab.rollout.policies.scripted import ScriptedPolicy
from rewardlab.store.logs import read_columns
from support import ROOT, TOYS
from support.labels import QUICK, label_rows

AGENTS = TOYS.with_name("their_agents.py")


@pytest.fixture
def services(host, monkeypatch):
    """The service that an agent was written for, and a judge. Each counts its requests."""

    def service(variable):
        app = FastAPI()
        app.asked = []
        answer = {"choices": [{"message": {"role": "assistant", "content": "0.25"}}]}
        app.post("/v1/{path:path}")(lambda path: app.asked.append(path) or answer)
        monkeypatch.setenv(variable, f"{host(app).url}/v1")
        return app

    monkeypatch.setenv("OPENAI_API_KEY", "sk-test-0123456789abcdef")
    return service("OPENAI_BASE_URL"), service("JUDGE_URL")


@pytest.fixture
def agent(make, saved):
    return lambda name, *rewards: make(saved(label_rows(40)), *rewards, agent=f"{AGENTS}:{name}")


def test_each_call_is_a_turn_with_its_own_messages_and_tools(agent, say, services):
    episode = say(agent("loop"), '<tool_call>{"name": "label_of", "arguments": {"word": "peak"}}</tool_call>', "Done.")
    first, second = episode.steps
    assert "Look it up." in first.prompt and "label_of" in first.prompt and first.action["tool_name"] == "label_of"
    assert "Tool:\nb" in second.prompt and (episode.reply, episode.total_reward) == ("b", episode.answer == "b")
    assert services[0].asked == []


def test_a_number_is_the_reward_and_calls_from_tasks_and_threads_reach_the_policy(agent, say, services):
    answer = say(agent("threaded"), "x").answer
    assert say(agent("threaded"), answer).total_reward == 1
    episode = say(agent("scored"), answer, answer)
    assert (episode.total_reward, episode.success, len(episode.steps), services[0].asked) == (0.5, None, 2, [])


def test_a_judges_calls_go_where_they_were_sent(agent, say, services, saved):
    reward = saved(
        """
        from openai import OpenAI
        def judge(reply):
            return float(OpenAI().chat.completions.create(model="m", messages=[]).choices[0].message.content)
        """,
        "judge.py",
    )
    assert say(agent("judged"), "x").total_reward == 0.25 and services[0].asked == [] != services[1].asked
    episode = say(agent("threaded", reward), "x")
    assert (episode.total_reward, len(episode.steps)) == (0.25, 1) and services[0].asked


@pytest.mark.long
def test_an_agent_that_raises_hangs_or_crashes_loses_only_its_own_episode(agent, monkeypatch):
    make_env, replies = agent("moody"), ["a", "raise", "sleep", "b", "spin", "crash", "chatter", "a"]
    monkeypatch.setenv("REWARDLAB_STEP_TIMEOUT", "4")
    policy = ScriptedPolicy(lambda turn: {"text": replies[turn.index]})
    episodes = [each.episode for each in play(make_env, policy, range(len(replies)))]
    causes = [None, "raised KeyError", "timed out", None, "timed out", "crashed", None, None]
    assert [cause and cause in each.error for each, cause in zip(episodes, causes, strict=True)] == [
        c and True for c in causes
    ]
    assert [each.reply for each in episodes if not each.error] == ["a", "b", "", "a"] and len(episodes[6].steps) == 10


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([f"{AGENTS}:silent", "--reward", "exact"], "returned without calling the model"),
        ([f"{AGENTS}:threaded"], "needs a reward"),
        ([f"{AGENTS}:lop", "--reward", "exact"], "Unknown function 'lop'"),
    ],
)
def test_an_agent_that_cannot_be_trained_is_refused(cli, saved, flags, cause):
    assert cause in cli("train", "--tasks", saved(label_rows(40)), "--agent", *flags).refusal


@pytest.mark.long
def test_a_plain_loop_learns_stops_resumes_verifies_and_predicts(cli, stop_at, saved, tiny_model, home, services):
    task = ["--tasks", saved(label_rows(200)), "--reward", "exact", "--agent", f"{AGENTS}:loop"]
    sizes = ["--steps", 30, "--eval-every-steps", 10, "--learning-rate", 5e-3, "--format-weight", 0]
    stop_at(12, "train", *task, "--model", tiny_model, *sizes, "--group-size", 4, "--out", home / "a")
    metrics = cli("resume", "a", "--json").json
    assert (metrics["verdict"], services[0].asked) == ("improved", []) and metrics["post"]["success_rate"] >= 0.9
    run = rewardlab.load("a")
    for step in run.episodes("training")[0].steps:
        assert "".join(text for text, _ in step.tokens).startswith(step.completion[:1])
    assert read_columns(run.path / "training_log.csv")["step"] == list(range(1, 31))
    assert cli("verify", "a", *task[2:], "--json").json.items() >= {"ok": True, "replayed": True}.items()
    assert run.predict(["1 peak", "2 flat"], progress=False) == ["b", "a"]


@pytest.mark.long
def test_an_agent_of_the_agents_sdk_trains_as_it_stands(tiny_model, services):
    sizes = {"steps": 2, "tasks_per_step": 2, "group_size": 4, "options": {"max_turns": 3, "max_tokens": 60}}
    run = rewardlab.train(
        label_rows(40), agent=f"{AGENTS}:with_the_sdk", reward="exact", model=tiny_model, **sizes, **QUICK
    )
    first, second, *_ = run.episodes()[0].steps
    assert first.action["tool_name"] == "label_of" and "Look it up." in first.prompt
    assert f"label_of returned: {'ab'[first.action['arguments']['is_peak']]}" in second.prompt
    assert (run.metrics["lost_episodes"]["post"], services[0].asked) == (0, []) and run.verify(progress=False).ok


def test_a_function_from_a_notebook_may_use_a_client_that_it_made_before(services):
    client = OpenAI()

    def agent(prompt):
        return len(client.chat.completions.create(model="m", messages=[{"role": "user", "content": prompt}]).choices)

    run = rewardlab.collect(label_rows(40), agent=agent, policy="random", episodes=3, progress=False)
    assert (run.metrics["mean_reward"], services[0].asked) == (1, [])


def test_random_play_gives_the_example_agent_the_json_that_it_asks_for(cli, home):
    agent = ["--tasks", ROOT / "examples/deliveries.csv", "--agent", f"{ROOT}/examples/agent.py:help_desk"]
    cli("collect", *agent, "--reward", "exact", "--policy", "random", "--episodes", 40, "--out", home / "a")
    episodes = rewardlab.load(home / "a").episodes()
    assert {each.error for each in episodes} == {None} and 0 < sum(each.success for each in episodes) < 20
