import dataclasses

import pytest

from rewardlab.algorithms.advantages import turn_advantages
from rewardlab.algorithms.critic import critic_advantages, fitted_values
from rewardlab.learner.learner import Learner, Trajectory
from rewardlab.rollout.policies.scripted import play_scripts
from rewardlab.sampling.sample import Choice, Sample
from support.tiny import tiny_policy, updates_for
from support.toys import MOVES, Doors

CLOSED, SEEN, DISCOUNT = 100, 101, 0.97


class GoldDoor(Doors):
    spec = dataclasses.replace(Doors.spec, needs_history=False)

    def hide(self, seed):
        return "gold"


def group(*scripts):
    """A prompt is one token, and a reply another."""
    rollouts = play_scripts(GoldDoor, [0] * len(scripts), [[{"move": m} for m in each.split()] for each in scripts])
    return [
        Trajectory(
            rollout.episode,
            [
                Sample([SEEN if seen.data else CLOSED, MOVES.index(action["move"])], 1, [Choice(1, None)])
                for seen, action in zip(rollout.observations, rollout.actions, strict=False)
            ],
            rollout.actions,
        )
        for rollout in rollouts
    ]


def credits(played, advantages, std=1.0):
    found = map(turn_advantages(played, advantages, std, DISCOUNT).get, range(len(played)))
    return [turns and {MOVES[sample.reply[0]]: credit for sample, credit in turns} for turns in found]


def test_a_turn_is_compared_with_those_that_met_the_same_prompt():
    right, wrong, blind = credits(group("look gold", "look red", "red"), [0, 0, 0], std=0.5)
    assert right == pytest.approx({"look": 4 / 3 * DISCOUNT, "gold": 1})
    assert wrong == pytest.approx({"look": -2 / 3 * DISCOUNT, "red": -1})
    assert blind == pytest.approx({"red": -2 / 3 * DISCOUNT})


def test_a_wasted_turn_earns_less_than_the_one_after_it_and_counts_once():
    played = group("left left left gold", "red")
    assert len(turn_advantages(played, [1, -1], 1.0, DISCOUNT)[0]) == 2
    found = credits(played, [1, -1])[0]
    assert found["gold"] - found["left"] == pytest.approx(1 - DISCOUNT**3)


def test_a_turn_with_none_to_compare_keeps_the_advantage_of_its_episode():
    assert credits(group("look gold", "red"), [7, -7])[0]["gold"] == 7


def test_a_lone_winner_keeps_its_credit_where_its_only_peers_are_its_own_turns():
    assert credits(group("look left gold", "red", "red"), [2, -1, -1])[0]["gold"] > 2


def test_where_all_win_the_shorter_way_is_still_preferred(tiny_model):
    learner, groups = Learner(tiny_policy(tiny_model), GoldDoor), [group("gold", "left gold")]
    _, (update,) = updates_for(learner, groups, updates_per_step=1, credit="turn")
    assert {MOVES[each.sample.reply[0]]: each.advantage > 0 for each in update.batch} == {"gold": True, "left": False}


def test_an_episode_that_was_lost_or_fell_back_is_judged_as_a_whole():
    played = group("look gold", "look red", "look red", "look gold")
    played[0].episode.steps[0] = played[0].episode.steps[0].model_copy(update={"parsed_ok": False})
    played[1] = dataclasses.replace(played[1], episode=played[1].episode.model_copy(update={"error": "broke"}))
    found = credits(played, [1, -1, -1, 1])
    assert found[:2] == [None, None] and found[3]["gold"] == 1.5


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"credit": "turn"}, [-2, -1 - DISCOUNT, 1 + DISCOUNT, 2]),
        ({"credit": "turn", "discount": 0.5}, [-2, -1.5, 1.5, 2]),
        ({}, [-1, -1, 1, 1]),
    ],
)
def test_credit_by_turn_and_its_discount_are_settings(tiny_model, settings, expected):
    learner, groups = Learner(tiny_policy(tiny_model), GoldDoor), [group("look gold", "look red")]
    _, (update,) = updates_for(learner, groups, updates_per_step=1, **settings)
    assert sorted(each.advantage for each in update.batch) == pytest.approx(expected)


def test_the_critic_does_not_blame_a_turn_for_what_went_wrong_after_it():
    played = group(*["look gold"] * 30, *["look red"] * 10, *["red"] * 40)
    (look, wrong) = (advantage for _, advantage in critic_advantages(played, DISCOUNT)[30])
    (_, right), (_, blind) = critic_advantages(played, DISCOUNT)[0][1], critic_advantages(played, DISCOUNT)[40][0]
    assert wrong < blind < 0 < right and abs(look) < 0.1 * abs(wrong)


def test_the_critic_carries_what_it_learns_of_a_phrase_to_other_prompts():
    prompts = [(number, SEEN if number % 2 else CLOSED) for number in range(40)]
    values = fitted_values(prompts, [1.0 if number % 2 and number != 1 else 0.0 for number in range(40)])
    assert values[1] > 0.5 and max(values[::2]) < 0.1


def test_where_all_returns_are_equal_the_critic_teaches_nothing():
    assert critic_advantages(group("red", "red"), DISCOUNT) == {}
