import re
import signal

import fastapi
import pytest
from mcp.server.fastmcp import FastMCP

from rewardlab import RewardLabError, play_episode, seeds
from rewardlab.chat.call_syntax import tagged_call
from rewardlab.envs.contract import AT_THE_START
from rewardlab.envs.registry import env_factory
from rewardlab.rollout.loop import first_observation, play
from rewardlab.rollout.policies.function import FunctionPolicy

pytestmark = pytest.mark.long  # each worker takes seconds to import verifiers

SOURCE = """
import verifiers as vf
from datasets import Dataset

def rows(start, count):
    asked = {n: f"Double {n}." + " Go on." * 9000 * (n == 7) for n in range(start, start + count)}
    return Dataset.from_list([{"question": question, "answer": str(2 * n)} for n, question in asked.items()])

def double(number: int) -> int:
    \"\"\"Double a number.\"\"\"
    return 2 * number

def load_environment(with_tools=False):
    parser = vf.XMLParser(["answer"])

    async def right(completion, answer, parser):
        return parser.parse_answer(completion) == answer

    rubric = vf.Rubric([right, lambda completion: len(completion)], [1, 0.1], parser=parser)
    common = dict(dataset=rows(0, 20), eval_dataset=rows(100, 8), system_prompt="Use tags.")
    common.update(parser=parser, rubric=rubric)
    return vf.ToolEnv(tools=[double], max_turns=3, **common) if with_tools else vf.SingleTurnEnv(**common)
"""


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    (file := tmp_path_factory.mktemp("verifiers") / "doubling.py").write_text(SOURCE)
    return f"verifiers:{file}"


def number_in(prompt):
    return int(prompt.rpartition("User:\nDouble ")[2].partition(".")[0])


def test_its_own_rubric_grades_and_its_eval_rows_are_the_final_ones(env):
    handler = signal.getsignal(signal.SIGTERM)
    episode = play_episode(lambda prompt: f"<answer>{2 * number_in(prompt)}</answer>", env=env)
    assert episode.success and episode.steps[0].reward_terms == {"right": 1, "<lambda>": 0.1}
    assert episode.steps[0].prompt.startswith("System:\nUse tags.") and signal.getsignal(signal.SIGTERM) is handler
    assert not play_episode(lambda prompt: "<answer>-1</answer>", env=env).success
    assert first_observation(env_factory(env), seeds.FINAL.start).text.endswith(
        tuple(f" {n}." for n in range(100, 108))
    )


def test_its_own_loop_calls_the_tools(env):
    def solve(prompt):
        doubled = prompt.partition("double returned: ")[2].split()[:1]
        return f"<answer>{doubled[0]}</answer>" if doubled else tagged_call("double", {"number": number_in(prompt)})

    episode = play_episode(solve, env=env, options={"with_tools": True})
    assert episode.success and episode.total_reward == 1.3 and "Double a number." in episode.steps[0].prompt
    stuck = play_episode(lambda prompt: tagged_call("double", {"x": 1}), env=env, options={"with_tools": True})
    assert [step.done for step in stuck.steps] == [False, False, True] and "'x'" in stuck.steps[1].prompt


def test_it_trains_without_a_prompt_that_is_too_long_and_verifies(env, cli, train):
    run, _ = train("--env", env, "--option", "with_tools=true", warm_start="none", steps=1, max_tokens=40)
    assert re.search(r"too long for the model: 1 prompt \(.*row 8\)", (run / "worker.log").read_text())
    assert cli("verify", run.path, "--env", env, "--json").json.items() >= {"ok": True, "replayed": True}.items()


def test_what_cannot_be_loaded_is_named(env):
    with pytest.raises(RewardLabError, match="Unknown option 'level'"):
        env_factory(env, {"level": 1})
    with pytest.raises(RewardLabError, match="No module named 'not_installed'"):
        env_factory("verifiers:someone/not-installed")


GROUP = """
import signal
import verifiers as vf
from datasets import Dataset

def shout(word: str) -> str:
    \"\"\"Shout it.\"\"\"
    return word.upper()

def load_environment():
    def right(completion, answer):
        signal.alarm(0), signal.signal(signal.SIGALRM, print)
        return completion[-1]["content"] == answer

    def rarest(completions):
        return [1 / completions.count(each) for each in completions]

    up, down = (Dataset.from_list([{"question": f"Say {word}.", "answer": word}]) for word in ("up", "down"))
    plain = vf.SingleTurnEnv(dataset=up, rubric=vf.Rubric([right, rarest]))
    return vf.EnvGroup([plain, vf.ToolEnv(tools=[shout], dataset=down, rubric=vf.Rubric([right], [3]))], ["up", "down"])
"""
TASK_SET = """
import verifiers.v1 as vf

class Data(vf.TaskData):
    answer: str

class Uses(vf.State):
    count: int = 0

class Maths(vf.Toolset[vf.ToolsetConfig, Uses]):
    @vf.tool
    def double(self, number: int) -> int:
        \"\"\"Double a number.\"\"\"
        self.state.count += 1
        return 2 * number

class Doubling(vf.Task[Data, Uses]):
    @classmethod
    def toolsets(cls, config):
        return [Maths(vf.ToolsetConfig())]

    @vf.reward(weight=2)
    async def right(self, trace: vf.Trace, runtime: vf.Runtime) -> float:
        echoed = await runtime.run(["echo", trace.last_reply], {})
        return float(echoed.stdout.strip() == self.data.answer)

    @vf.reward(weight=-0.5)
    async def uses(self, trace: vf.Trace) -> float:
        return trace.state.count

class Config(vf.TasksetConfig):
    size: int = 1

class Doublings(vf.Taskset[Doubling, Config]):
    def load(self):
        for n in range(self.config.size):
            data = Data(idx=n, prompt=f"Double {n}.", system_prompt="Be exact.", answer=str(2 * n))
            yield Doubling(data, self.config.task)
"""


def test_each_member_of_a_group_has_its_own_tools_and_rubric_which_sees_a_whole_group(saved):
    make_env = env_factory("verifiers:" + saved(GROUP, "group.py"))
    seed_of = {first_observation(make_env, seed).text: seed for seed in range(2)}

    def played(word, *replies, progress=AT_THE_START):
        left, seeds = iter(replies), [seed_of[f"Say {word}."]] * len(replies)
        policy = FunctionPolicy(lambda _: next(left))
        return [each.episode for each in play(make_env, policy, seeds, group_size=len(replies), progress=progress)]

    ups, (down,) = played("up", "up", "up", "no"), played("down", "down")
    assert sorted(each.total_reward for each in ups) == [1, 1.5, 1.5] and "Shout it." not in ups[0].steps[0].prompt
    assert down.total_reward == 3 and "Shout it." in down.steps[0].prompt
    evaluated = [played("up", reply, progress=None)[0] for reply in ("up", "no")]
    assert [(each.steps[0].reward_terms, each.success) for each in evaluated] == [({"right": 1}, True), ({}, False)]
    assert "rarest ranks the replies" in make_env.spec.adaptation.cautions[-1]
    assert {(each.kind, each.score) for each in make_env.spec.adaptation.trials} >= {
        ("own answer", 3),
        ("another answer", 0),
    }


def test_a_task_set_is_played_with_its_tools_and_scored_by_its_own_rewards(saved, say):
    make_env = env_factory("verifiers:" + saved(TASK_SET, "doublings.py"), {"size": "20"})
    number = int(first_observation(make_env, 0).text.removeprefix("Be exact.\n\nDouble ").rstrip("."))
    episode = say(make_env, tagged_call("maths_double", {"number": number}), str(2 * number))
    assert episode.success and episode.steps[1].reward_terms == {"right": 2, "uses": -0.5}
    assert sum(make_env.tasks.info.counts.values()) == 20 and not say(make_env, "none").success


def test_a_toolset_at_a_url_is_asked_through_mcp_and_an_episode_is_lost_without_it(saved, say, host):
    served = FastMCP("maths")

    @served.tool()
    def twice(number: int) -> str:
        """Double a number."""
        return f"It is {2 * number}."

    server = host(served.streamable_http_app())
    source = TASK_SET.replace("Maths(vf.ToolsetConfig())", f"Maths(vf.ToolsetConfig(url='{server.url}/mcp'))")
    make_env = env_factory("verifiers:" + saved(source, "served.py"), {"size": "20"})
    number = int(first_observation(make_env, 0).text.removeprefix("Be exact.\n\nDouble ").rstrip("."))
    replies = tagged_call("maths_twice", {"number": number}), str(2 * number)
    episode = say(make_env, *replies)
    assert episode.success and f"It is {2 * number}." in episode.steps[1].prompt
    assert "maths_double" not in episode.steps[0].prompt
    server.stop()
    assert "MCP server failed (ConnectError" in say(make_env, *replies).error


OWN_ENV = """
import verifiers.v1 as vf

class Data(vf.TaskData):
    words: list[str]

class Echoing(vf.Task[Data]):
    @vf.reward()
    async def echoed(self, trace: vf.Trace) -> float:
        return [each.content for each in trace.assistant_messages] == self.data.words

class Seats(vf.EnvConfig):
    parrot: vf.AgentConfig = vf.AgentConfig()

class Caller(vf.Env[Seats]):
    async def run(self, task, agents):
        async with agents.parrot.interaction(task) as talk:
            for word in task.data.words:
                if (await talk.turn(f"Say {word}")).last_reply != word:
                    break
        talk.trace.record_reward("turns", talk.trace.num_turns, 0.1)

    async def finalize(self, task, episode):
        episode.traces[0].record_reward("finished", 1, 0.01)

class Echoings(vf.Taskset[Echoing, vf.TasksetConfig]):
    def load(self):
        return [Echoing(Data(idx=n, prompt=None, words=[f"a{n}", f"b{n}"]), self.config.task) for n in range(20)]
"""


def test_a_task_sets_own_env_leads_the_conversation(saved, say):
    make_env = env_factory("verifiers:" + saved(OWN_ENV, "echoings.py"))
    first = first_observation(make_env, 0).text.removeprefix("Say ")
    episode = say(make_env, first, first.replace("a", "b"))
    assert episode.success and episode.steps[1].reward_terms == {"echoed": 1, "turns": 0.2, "finished": 0.01}
    assert say(make_env, "no").total_reward == 0.11 and sum(make_env.tasks.info.counts.values()) == 20


def test_a_seat_that_plays_several_times_sees_each_conversation_alone_and_earns_the_mean(saved, say):
    options = {"size": "20", "env.id": "best-of-n", "env.n": "2"}
    make_env = env_factory("verifiers:" + saved(TASK_SET, "doublings.py"), options)
    number = int(first_observation(make_env, 0).text.removeprefix("Be exact.\n\nDouble ").rstrip("."))
    episode = say(make_env, "no idea", tagged_call("maths_double", {"number": number}), str(2 * number))
    assert episode.steps[-1].reward_terms == {"right": 1, "uses": -0.25}
    assert f"Double {number}." in episode.steps[1].prompt and "no idea" not in episode.steps[2].prompt


def test_the_other_seats_are_played_by_their_own_endpoints(saved, say, host):
    env, requests, app = "verifiers:" + saved(TASK_SET, "doublings.py"), [], fastapi.FastAPI()

    @app.post("/v1/chat/completions")
    def user(body: dict):
        requests.append(body)
        said = "Twice nothing?" if len(body["messages"]) == 2 else "###DONE###"
        return {"choices": [{"message": {"role": "assistant", "content": said}}]}

    with pytest.raises(RewardLabError, match=r"several agents \(assistant, user\).*env.user.client.base_url=URL"):
        env_factory(env, {"env.id": "user-sim"})
    seat = {"env.user.model": "patient", "env.user.client.base_url": f"{host(app).url}/v1"}
    episode = say(env_factory(env, {"env.id": "user-sim", "env.user.sampling.temperature": "0", **seat}), "0")
    assert episode.total_reward == 2 and [step.prompt.count("Twice nothing?") for step in episode.steps] == [1]
    assert "Double 0." in requests[-1]["messages"][0]["content"] and "Double 0." not in episode.steps[0].prompt
    assert (requests[-1]["model"], requests[-1]["temperature"], requests[-1]["messages"][-1]["content"]) == (
        ("patient", 0, "0")
    )


OWN_HARNESS = """
import sys
import verifiers.v1 as vf

PROGRAM = '''
import json, sys, urllib.request

def ask(text, **more):
    body = json.dumps({"model": "any", "messages": [{"role": "user", "content": text}], **more}).encode()
    headers = {"Authorization": "Bearer " + sys.argv[2], "Content-Type": "application/json"}
    return urllib.request.urlopen(urllib.request.Request(sys.argv[1] + "/chat/completions", body, headers)).read()

notes = json.loads(ask("Take notes on: " + sys.argv[3]))["choices"][0]["message"]["content"]
ask("Answer from these notes alone: " + notes, stream=True)
'''

class Noting(vf.Harness[vf.HarnessConfig]):
    NEEDS_CONTAINER = EXECUTES_CODE = False

    async def launch(self, ctx, trace, runtime, endpoint, secret, mcp_urls, data):
        return await runtime.run_program([sys.executable, "-S", "-c", PROGRAM, endpoint, secret, data.prompt], {})

class Recalling(vf.Task[vf.TaskData]):
    @vf.reward()
    async def recalled(self, trace: vf.Trace) -> float:
        return float(trace.last_reply == self.data.prompt)

    @vf.reward(weight=0.001)
    async def length(self, trace: vf.Trace) -> float:
        return len(trace.last_reply)

class Recallings(vf.Taskset[Recalling, vf.TasksetConfig]):
    def load(self):
        return [Recalling(vf.TaskData(idx=n, prompt=f"word{n:02}"), self.config.task) for n in range(30)]
"""


def test_a_task_sets_own_harness_makes_the_calls_and_it_trains_and_verifies(saved, say, train, cli):
    make_env = env_factory(env := "verifiers:" + saved(OWN_HARNESS, "recallings.py"))
    word = first_observation(make_env, 0).text.removeprefix("Take notes on: ")
    episode = say(make_env, "it is a word", word)
    assert episode.success and episode.steps[1].reward_terms == {"recalled": 1, "length": 0.006}
    assert "notes alone: it is a word" in episode.steps[1].prompt and word not in episode.steps[1].prompt
    run, _ = train("--env", env, "--option", "max_tokens=4", warm_start="none", steps=1, eval_episodes=2)
    assert run.record().steps_done == 1 and cli("verify", run.path).status == 0


def test_a_harness_may_call_the_responses_api_and_its_crash_is_named(saved, say):
    source = (
        OWN_HARNESS.replace('"messages": [{"role": "user", "content": text}]', '"input": text')
        .replace("/chat/completions", "/responses")
        .replace('["choices"][0]["message"]["content"]', '["output"][0]["content"][0]["text"]; assert notes != "none"')
    )
    make_env = env_factory("verifiers:" + saved(source, "responding.py"))
    word = first_observation(make_env, 0).text.removeprefix("Take notes on: ")
    episode = say(make_env, "it is a word", word)
    assert episode.success and "notes alone: it is a word" in episode.steps[1].prompt
    assert "exited 1: AssertionError" in say(make_env, "none").error


@pytest.mark.parametrize(
    ("source", "options"),
    [
        (TASK_SET.replace("    @classmethod", "    NEEDS_CONTAINER = True\n\n    @classmethod"), []),
        (OWN_HARNESS.replace("NEEDS_CONTAINER = EXECUTES_CODE", "NEEDS_CONTAINER"), []),
        (TASK_SET, ["--option", "env.agent.harness.id=bash"]),
    ],
    ids=["a task in a container", "a harness that runs code", "a shell"],
)
def test_the_models_code_runs_in_docker_or_not_at_all(source, options, saved, cli, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent")
    assert "no Docker" in cli("check", "--env", "verifiers:" + saved(source, "boxed.py"), *options).refusal
