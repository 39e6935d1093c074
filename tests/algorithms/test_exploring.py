import dataclasses
from collections import Counter

import pytest

from rewardlab import Observation, Result, Transition, play_episode
from rewardlab.algorithms import exploring
from rewardlab.algorithms.exploring import worth_imitating
from rewardlab.envs.builtin.collider.env import Collider
from rewardlab.rollout.policies.scripted import play_scripts
from support.toys import AlwaysGold, Echo


class Markov(AlwaysGold):
    spec = dataclasses.replace(AlwaysGold.spec, needs_history=False)


class Password(Echo):
    def reset(self, seed):
        self.word, self.won = ("open", "-7")[seed % 2], False
        return Observation("The word?")

    def step(self, action):
        self.won = action["text"] == self.word
        return Transition(Observation("Heard."), grade={"right": float(self.won)}, done=True)

    def result(self):
        return Result(self.won)


def played(env, *scripts):
    seeds = [seed for seed, _ in scripts]
    return list(play_scripts(env, seeds, [[{"move": move} for move in moves.split()] for _, moves in scripts]))


def test_many_episodes_are_several_different_tries_at_each_task_and_few_are_one(monkeypatch):
    monkeypatch.setattr(exploring, "FEWEST_TASKS", 10)
    many = [rollout.episode for rollout in exploring.try_tasks(Collider, range(100, 140))]
    assert Counter(each.seed for each in many) == dict.fromkeys(range(100, 110), 4)
    assert len({each.steps[0].completion for each in many[:4]}) > 1
    assert [rollout.seed for rollout in exploring.try_tasks(Collider, range(15))] == list(range(15))


def test_of_the_tries_at_a_task_only_the_most_direct_success_is_imitated():
    tries = played(Markov, (1, "red"), (1, "look gold"), (1, "left left gold"), (2, "blue"), (3, "look gold"))
    assert worth_imitating(tries, among=exploring.best_tries) == [tries[2], tries[4]]


def test_of_many_successes_only_the_better_ones_are_imitated():
    class Hurried(AlwaysGold):
        def step(self, action):
            return dataclasses.replace(super().step(action), shaping={"time": -0.1})

    quick, slow = played(Hurried, (1, "gold"), (2, "look gold"))
    enough = [quick] * exploring.FEWEST_BETTER
    assert exploring.better_half([slow, *enough, slow]) == enough
    assert exploring.better_half([slow, *enough[1:]]) == [slow, *enough[1:]]
    assert exploring.better_half(enough) == enough and exploring.better_half([]) == []


def test_a_model_that_fails_in_free_text_has_its_own_words_tried_by_themselves():
    own = [play_episode(lambda prompt: "Is it open, or 3.5, or -7?", env=Password, seed=seed) for seed in range(4)]
    words = exploring.words_to_try(own)
    assert words == ["-7", "3.5", "Is", "it", "open", "or"]
    tried = list(exploring.try_words(Password, range(200), "text", words, seconds=600))
    assert [{each.actions[0]["text"] for each in half} for half in (tried[:100], tried[100:])] == [
        set(words),
        {"open", "-7"},
    ]


def test_no_words_are_tried_for_a_model_that_succeeds_or_where_success_is_unknown():
    for env in (Password, Echo):
        assert exploring.words_to_try([play_episode(lambda _: "open", env=env, seed=seed) for seed in range(4)]) == []


def test_random_play_ends_when_its_time_is_up_and_closes_what_it_opened():
    opened = set()

    class Slow(Markov):
        def reset(self, seed):
            opened.add(self)
            return super().reset(seed)

        def close(self):
            opened.discard(self)

    assert list(exploring.try_tasks(Slow, range(10_000), seconds=0)) == [] and not opened


@pytest.mark.long
def test_a_run_in_free_text_imitates_the_words_that_win_and_verifies(cli, train):
    env = "--env", "support.toys:ShortWord"
    run, metrics = train(*env, warm_start="explored", explore_episodes=200, steps=1)
    assert "words of its replies are tried" in (run / "worker.log").read_text()
    assert run.record().warm_start_source == "explored" and "warm_start" in metrics["baselines"]
    assert cli("verify", run.path, *env).status == 0


@pytest.mark.long
def test_a_reset_that_raises_does_not_end_the_search_for_words(train):
    run, _ = train("--env", "support.toys:FailsAtFirst", warm_start="explored", explore_episodes=200, steps=1)
    assert "words of its replies are tried" in (run / "worker.log").read_text()
