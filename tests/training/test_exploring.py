import dataclasses
from collections import Counter

from rewardlab import Observation, Result, Transition, play_episode
from rewardlab.envs.collider.env import Collider
from rewardlab.rollout.loop import play
from rewardlab.rollout.policies.scripted import expert_policy, play_scripts
from rewardlab.training import exploring
from rewardlab.training.demonstrations import demonstrations, without_grammar
from rewardlab.training.warm_start import worth_imitating
from support.tiny import tiny_policy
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


def test_a_success_that_missed_part_of_the_grade_gets_the_best_last_turn_within_the_budget():
    best = next(play(Collider, expert_policy(Collider().spec), [0]))
    *search, claim = best.actions
    (sloppy,) = play_scripts(Collider, [0], [[*search, claim | {"spin": (claim["spin"] + 1) % 3}]])
    assert sloppy.episode.success and not sloppy.episode.outcomes["correct_spin"]
    mended = exploring.with_better_endings(Collider, [best, sloppy, sloppy], budget=30)
    assert [each.episode.outcomes["correct_spin"] for each in mended] == [True, True, False]


def test_without_the_grammar_every_token_is_taught_and_so_is_the_end_of_the_turn(tiny_model):
    policy = tiny_policy(tiny_model)
    (held,) = demonstrations(played(Markov, (1, "gold"))[0], policy)
    free = without_grammar(held, policy.chat.stop_tokens)
    assert free.reply == policy.chat.reply_tokens('{"move":"gold"}')
    assert [free.tokens[choice.index] for choice in free.choices if choice.allowed is None] == free.reply


def test_a_model_that_fails_in_free_text_has_its_own_words_tried_by_themselves():
    own = [play_episode(lambda prompt: "Is it open, or 3.5, or -7?", env=Password, seed=seed) for seed in range(4)]
    words = exploring.words_to_try(own)
    assert words == ["-7", "3.5", "Is", "it", "open", "or"]
    tried = list(exploring.try_words(Password, range(200), "text", words))
    assert [{each.actions[0]["text"] for each in half} for half in (tried[:100], tried[100:])] == [
        set(words),
        {"open", "-7"},
    ]


def test_no_words_are_tried_for_a_model_that_succeeds_or_where_success_is_unknown():
    for env in (Password, Echo):
        assert exploring.words_to_try([play_episode(lambda _: "open", env=env, seed=seed) for seed in range(4)]) == []
