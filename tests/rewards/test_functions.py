import pytest

from rewardlab import RewardLabError
from rewardlab.stats.comparison import summarise
from rewardlab.stats.scores import scores_of
from rewardlab.store.logs import read_rows
from rewardlab.user_code.pool import close_pools

TASK = [{"question": "Say?", "answer": 7, "level": 2}]
CHAT = [{"prompt": [{"role": "user", "content": "Say?"}], "answer": "7"}]


@pytest.mark.parametrize(
    ("source", "reward"),
    [
        ("def f(x): return len(x)", 3),
        ("def f(reply, /, answer): return reply.strip() == str(answer)", 1),
        ("def f(prompt, completion, ground_truth): return len(prompt) + ground_truth", 11),
        ("def f(level, solution_str, extra_info=None): return {'score': level}", 2),
        ("async def f(response, row): return __import__('numpy').float32(row['level'])", 2),
        ("def f(reply): return None", 0),
        ("def f(completions, **kwargs): return [len(c[0]['content']) for c in completions]", 3),
        ("def f(**kwargs): return __import__('numpy').array(kwargs['level'])", 2),
        ("class f:\n def __call__(self, completions, level): return level", 2),
        ("f = [lambda reply: 1, lambda completions: [4]]", 5),
        ("def f(completion, answer): return len(completion[-1]['content'])", 3),
        ("def f(*args, **kwargs): return kwargs['level']", 2),
        ("def f(solution_str, ground_truth, level=5): return level", 5),
        ("import multiprocessing\ndef f(reply):\n with multiprocessing.Pool(1) as p: return p.apply(len, [reply])", 3),
        ("def f(sample, item): return sample['output_json'] + item['level']", 9),
        ("def f(data_sources, solution_strs, ground_truths, extra_infos): return ground_truths", 7),
        ("def f(data_source, solution_str, ground_truth, extra_info): return len(extra_info) + ground_truth", 7),
        ("def f(most=5):\n def inner(completions): return [most]\n return inner", 5),
        ("import asyncio\ndef f(reply): return asyncio.run(asyncio.sleep(0, 4))", 4),
        ("import signal\nasync def f(reply): return signal.signal(signal.SIGALRM, print) and 0 or 6", 6),
        ("class ORM: ...\nclass f(ORM):\n def __call__(self, completions, messages): return [len(messages[0])]", 2),
    ],
)
def test_a_function_gets_what_its_signature_asks_for(saved, make, say, source, reward):
    make_env = make(saved(TASK), f"{saved(source, 'mine.py')}:f")
    episode = say(make_env, " 7\n")
    assert (episode.total_reward, episode.error, episode.success) == (reward, None, None)


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("def g(reply): ...", "Unknown function 'f'. Choose from: g"),
        ("def f(completions, solutions): ...", "f takes 'solutions', which is no column.*question, answer"),
        ("def f(): ...", "takes no arguments"),
        ("def f(reply): return 'good'", "should give a number or None"),
        ("def f(completions): return 1.0", "should return a list"),
        ("def f(reply): return 1 / 0", "f fails on a reply such as.*ZeroDivisionError"),
        ("def f(reply:", "Cannot load the reward.*SyntaxError"),
        ("import sys; sys.exit(3)", "Cannot load the reward.*SystemExit"),
        ("f = 3", "is no function"),
        ("import os; os._exit(3)", "Cannot load .*mine.py:f: it crashed"),
        ("def f(most): return lambda completions: [most]", r"f makes a reward.*my_reward = f\(…\)"),
        (
            "def f(completions, answer): return [a in c for c, a in zip(completions, answer)]",
            "TypeError: 'in <string>'",
        ),
    ],
)
def test_a_bad_reward_is_named(saved, make, sums, source, complaint):
    with pytest.raises(RewardLabError, match=complaint):
        make(saved(sums), f"{saved(source, 'mine.py')}:f")


def test_terms_are_named_and_weighted_and_success_is_a_right_answer_or_as_said(saved, make, say):
    tasks, brief = saved([{"question": "Say?", "answer": 7}]), saved("def Brief(reply): return 1 / len(reply)", "b.py")
    episode = say(make(tasks, "number", brief, options={"weight.brief": "-2"}), "So 7")
    assert episode.steps[0].reward_terms == {"number": 1, "Brief": -0.5} and episode.success
    strict = make(tasks, brief, options={"success": "Brief>0.5"})
    assert [say(strict, reply).success for reply in ("8", "88")] == [True, False]
    for options in ({"success": "short"}, {"weight.short": "1"}):
        with pytest.raises(RewardLabError, match="Unknown reward 'short'"):
            make(tasks, brief, options=options)


def test_a_reward_that_raises_on_one_reply_loses_that_episode(saved, make, say, sums):
    make_env = make(saved(sums), saved("def whole(reply): return int(reply)", "mine.py"))
    assert say(make_env, "5").total_reward == 5 and "the reward whole raised ValueError" in say(make_env, "no").error


def test_a_reward_that_is_random_is_seeded_or_pointed_out(saved, make, say, sums):
    def made(body):
        return make(
            saved(sums), saved(f"import random\ndef f(completions): return [{body} for c in completions]", "f.py")
        )

    seeded = made("random.random()")
    assert seeded.spec.seeded and say(seeded, "a") == say(seeded, "a") and not seeded.spec.adaptation.ranking_rewards
    noisy = made("random.SystemRandom().random()").spec
    assert noisy.seeded and not noisy.is_repeatable


NOW_AND_THEN = """
import os
def f(reply):
    with open({calls!r}, "a") as file:
        file.write(".")
    return len(reply) + {bonus}
"""


def test_a_reward_that_is_noisy_only_now_and_then_passes_its_replay_and_a_changed_one_does_not(
    cli, saved, sums, tmp_path, home
):
    def reward(bonus):
        return saved(NOW_AND_THEN.format(calls=str(tmp_path / "calls"), bonus=bonus), "f.py")

    file = reward("(os.path.getsize(file.name) % 37 == 0)")
    collected = cli("collect", "--tasks", saved(sums), "--reward", file, "--episodes", 50, "--out", home / "a")
    assert collected.status == 0 and "different rewards" not in collected.err
    found = cli("verify", home / "a", "--reward", file, "--json").json
    assert found["ok"] and "came out differently" in found["unchecked"][0]
    close_pools()
    found = cli("verify", home / "a", "--reward", reward("0.5"), "--json").json
    assert not found["ok"] and "on replay" in found["problems"][0]


@pytest.mark.long
def test_a_function_reads_the_log_so_far_under_trls_names(saved, sums, train):
    source = """
    def f(completions, trainer_state):
        last = trainer_state.log_history[-1] if trainer_state.log_history else {"reward": 1, "step": 0}
        return [last["reward"] * 2 + last["step"]] * len(completions)
    """
    run, metrics = train("--tasks", saved(sums), "--reward", saved(source, "f.py"), warm_start="none", steps=3)
    assert [row["reward"] for row in read_rows(run / "training_log.csv")] == ["2", "5", "12"]
    assert metrics["pre"]["mean_reward"] == metrics["post"]["mean_reward"] == 2


@pytest.mark.parametrize(
    ("body", "in_a_group"),
    [
        ("[len(c) == min(map(len, completions)) for c in completions]", [0, 1, 0]),
        ("[completions.count(c) / len(completions) for c in completions]", [2 / 3, 1 / 3, 2 / 3]),
        ("[len(c) / (max(map(len, completions)) - min(map(len, completions))) for c in completions]", [2, 1, 2]),
    ],
    ids=["shortest", "vote", "fails alone"],
)
def test_a_term_that_ranks_sees_its_group_in_training_and_is_in_no_evaluation(
    saved, make, say, group, body, in_a_group
):
    make_env = make(saved(TASK), "number", saved(f"def ranking(completions): return {body}", "f.py"))
    terms = [each.steps[0].reward_terms.get("ranking", 0) for each in group(make_env, "88", "7", "88")]
    assert terms == pytest.approx(in_a_group) and say(make_env, "7").steps[0].reward_terms == {"number": 1}
    assert "the verdict leaves it out" in make_env.spec.adaptation.cautions[-1]


@pytest.mark.parametrize(
    ("body", "reward"),
    [
        ("[c.strip() == '7' for c in completions]", 1),
        ("[a in c for c, a in zip(completions, answer)]", 1),
        ("[bool(re.search('7', c)) for c in completions]", 1),
        ("[isinstance(c, list) + isinstance(p, list) for c, p in zip(completions, prompts)]", 2),
        ("[bool(re.search('7', c[0]['content'])) for c in completions]", 1),
    ],
)
def test_chats_stay_chats_unless_the_function_reads_text(saved, make, say, body, reward):
    source = f"import re\ndef f(prompts, completions, answer):\n try: return {body}\n except Exception: return [0]"
    assert say(make(saved(CHAT), saved(source, "f.py")), "7").total_reward == reward


def test_the_form_can_be_named(saved, make, say):
    file = saved("def f(completions): return [isinstance(c, str) for c in completions]", "f.py")
    assert say(make(saved(CHAT), file, options={"completions": "text"}), "7").total_reward == 1


@pytest.mark.parametrize(
    ("source", "terms"),
    [
        (
            """
            import functools
            from os.path import join as joined_reward

            def scaled_reward(completions, by, **kwargs): return [by] * len(completions)
            def get_length_reward(most=50): return lambda completions, **kwargs: [most]
            def make_reward(least):
                def inner(completions, **kwargs): return [least]
                return inner

            class Base:
                def __call__(self, completions, **kwargs): raise NotImplementedError
            class Child(Base):
                def __call__(self, completions, **kwargs): return [4]

            doubled, long_enough = functools.partial(scaled_reward, by=2), make_reward(3)
            again = long_enough
            """,
            {"Child": 4, "doubled": 2, "long_enough": 3},
        ),
        (
            """
            def format_reward(predict_str): return 0.5
            def compute_score(solution_str, ground_truth): return format_reward(solution_str) + ground_truth
            """,
            {"compute_score": 7.5},
        ),
    ],
    ids=["made", "verl"],
)
def test_a_whole_file_gives_its_rewards_and_not_what_makes_them(saved, make, say, source, terms):
    assert say(make(saved(TASK), saved(source, "f.py")), "7").steps[0].reward_terms == terms


def test_ground_truth_is_verls_and_a_cell_that_a_row_lacks_is_none(saved, make, say):
    rows = [{"prompt": "Reach 9.", "target": 1, "reward_model": {"ground_truth": {"goal": 9}}}]
    file = saved("def f(solution_str, ground_truth): return ground_truth['goal']", "f.py")
    assert say(make(saved(rows), file), "9").total_reward == 9
    sparse = [{"question": f"Q{n}?"} | ({"hint": "h"} if n == 150 else {}) for n in range(200)]
    file = saved("def f(completions, **kwargs): return [1 + len(h or '') for h in kwargs['hint']]", "g.py")
    assert say(make(saved(sparse), file), "a").total_reward in (1, 2)


def test_stand_in_ids_tell_words_apart(saved, make, say):
    make_env = make(saved(TASK), saved("def f(completion_ids): return [len(set(i)) for i in completion_ids]", "f.py"))
    assert say(make_env, "cat dog cat pig").total_reward == 3


def test_no_score_is_not_a_zero(saved, make, group):
    make_env = make(saved(TASK), saved("def f(reply): return {'a': None, 'b': float('nan')}.get(reply, -1)", "f.py"))
    played = group(make_env, "a", "b", "c")
    assert [(each.unscored, each.error) for each in played] == [(True, None), (True, None), (False, None)]
    assert summarise(scores_of(played, {})).mean_reward == -1


def test_the_proof_shows_what_a_function_gives_the_rows_own_answers(cli, saved, sums):
    source = "def boxed(reply, answer): return reply == f'[{answer}]'\ndef whole(reply): return 1 / (len(reply) < 30)"
    task = ("--tasks", saved(sums), "--reward", (file := saved(source, "f.py")) + ":boxed", "--reward", f"{file}:whole")
    found = cli("check", *task, "--reward", "number", "--model", "none", "--json").json
    scores = {(each["reward"], each["kind"], each["score"]) for each in found["rewards"]}
    assert {("boxed", "own answer", 0), ("number", "own answer", 1), ("number", "another answer", 0)} <= scores
    warnings = " ".join(each["message"] for each in found["findings"])
    assert "boxed gives the rows' own answers 0" in warnings and "whole raised ZeroDivisionError" in warnings
    assert "calls to boxed and whole each" in found["calls"]
