from statistics import pstdev

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rewardlab import Episode
from rewardlab.algorithms.advantages import group_advantages, group_scales, rewards_of
from rewardlab.learner.learner import Trajectory
from rewardlab.recipe import usual_config


def episode(reward, error=None):
    return Episode(seed=0, total_reward=reward, cumulative_reward=reward, terminal_reward=0, steps=[], error=error)


def rewards(*groups, **settings):
    return rewards_of([[Trajectory(each, [], []) for each in group] for group in groups], usual_config(settings))


def advantages(groups, scale="mean", ratios=None, decay=1):
    ratios = ratios or [[1] * len(group) for group in groups]
    return list(map(group_advantages, groups, group_scales(groups, ratios, scale, decay), ratios))


def test_advantages_compare_within_a_group_and_leave_out_what_was_lost():
    earned = rewards([episode(0), episode(2), episode(99, "lost")], [episode(5), episode(5)], [episode(0, "lost")])
    std = pstdev([0, 2, 5, 5])
    assert advantages(earned, "batch") == [[-1 / std, 1 / std, None], [0, 0], [None]]


def test_a_win_by_the_fallback_counts_as_the_worst_in_its_group():
    unearned = episode(1).model_copy(update={"won_by_fallback": True})
    assert rewards([episode(0), episode(1), unearned]) == [[0, 1, 0]]
    assert rewards([episode(0), episode(1), unearned], invalid_reward="earned") == [[0, 1, 1]]


def test_with_successes_and_failures_alone_the_advantage_is_maxrls():
    assert advantages([[1, 0, 0, 0], [1, 1, 1, 0]]) == [[3, -1, -1, -1], pytest.approx([1 / 3] * 3 + [-1])]


GROUPS = st.lists(st.lists(st.integers(-20, 20).map(float), min_size=2, max_size=8), min_size=1, max_size=4)


@given(GROUPS, st.floats(-100, 100), st.floats(0.01, 100), st.floats(0, 1))
def test_advantages_are_bounded_keep_the_order_and_ignore_the_rewards_units(groups, offset, factor, decay):
    found = advantages(groups, decay=decay)
    moved = advantages([[offset + factor * reward for reward in group] for group in groups], decay=decay)
    for group, own, other in zip(groups, found, moved, strict=True):
        assert own == pytest.approx(other, abs=1e-6) and sum(own) == pytest.approx(0, abs=1e-6)
        assert sorted(own) == [each for _, each in sorted(zip(group, own, strict=True))] and max(map(abs, own)) <= 8


def test_noise_in_a_group_that_failed_stays_small_beside_a_real_success():
    noisy, won = advantages([[-1, -1, -1, -0.999], [-1, -1, -1, 1]])
    assert max(noisy) < 0.001 * max(won)


def test_a_rare_gain_weighs_as_much_above_partial_credit_as_above_nothing():
    partial, bare = advantages([[2 / 3] * 7 + [1], [2 / 3] * 7 + [1]])[0], advantages([[0] * 7 + [1]])[0]
    assert partial == pytest.approx(bare)


def test_in_the_end_every_task_weighs_the_same_so_that_the_mean_reward_is_what_is_optimised():
    groups = [[1, 0, 0, 0], [1, 1, 1, 0]]
    assert advantages(groups, decay=0) == advantages(groups, "batch")


def test_an_explored_success_counts_in_full_and_an_explored_failure_hardly_at_all():
    (stuck,) = advantages([[0, 0, 0, 1]], ratios=[[1, 1, 1, 1e-6]])
    (solved,) = advantages([[1, 1, 1, 0]], ratios=[[1, 1, 1, 1e-6]])
    assert stuck[3] == pytest.approx(4, rel=1e-4) and max(map(abs, solved)) < 1e-5
