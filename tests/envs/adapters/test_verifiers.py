import re
import signal

import pytest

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
    two_seats = OWN_ENV.replace("    parrot:", "    judge: vf.AgentConfig = vf.AgentConfig()\n    parrot:")
    with pytest.raises(RewardLabError, match=r"several agents \(judge, parrot\)"):
        env_factory("verifiers:" + saved(two_seats, "two.py"))
