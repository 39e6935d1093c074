from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from rewardlab.stats.comparison import compare
from rewardlab.stats.scores import Score
from rewardlab.stats.statistics import paired_difference, unpaired_difference, welch_difference, wilson_interval

TRIALS = 1500


def draw(shape, effect, rng, n):
    """Rewards before and after on shared tasks, and the true difference of their means."""
    if shape == "two-valued":
        return rng.random(n) < 0.15, rng.random(n) < 0.15 + 0.2 * effect, 0.2 * effect
    if shape == "rare prize":
        before, after = (rng.normal(0, 0.05, n) + (rng.random(n) < rate) for rate in (0.1, 0.1 + 0.2 * effect))
        return before, after, 0.2 * effect
    task = rng.exponential(size=n)
    return task + rng.lognormal(size=n), task + (1 + effect) * rng.lognormal(size=n), effect * np.exp(0.5)


def simulate(shape, effect, n, paired):
    rng = np.random.RandomState(n)
    for _ in range(TRIALS):
        before, after, truth = draw(shape, effect, rng, n)
        if paired:
            yield paired_difference(before.astype(float), after.astype(float)), truth
        else:
            yield (unpaired_difference(before.astype(float), draw(shape, effect, rng, n)[1].astype(float)), truth)


@pytest.mark.long
@pytest.mark.parametrize("paired", [True, False])
@pytest.mark.parametrize("n", [20, 50, 200])
@pytest.mark.parametrize("shape", ["skewed", "two-valued", "rare prize"])
def test_false_verdicts_are_rare_and_intervals_cover(shape, n, paired):
    null, real = (list(simulate(shape, effect, n, paired)) for effect in (0, 1))
    assert np.mean([found.verdict != "inconclusive" for found, _ in null]) <= 0.06
    for trials in (null, real):
        assert np.mean([found.low <= truth <= found.high for found, truth in trials]) >= 0.93
    assert n < 200 or np.mean([found.verdict == "improved" for found, _ in real]) > 0.95


def test_without_skew_the_paired_result_is_students():
    before = np.linspace(0, 1, 21)
    after = before + 0.1 + np.linspace(-0.3, 0.3, 21)
    ours, students = paired_difference(before, after), stats.ttest_rel(after, before)
    assert (ours.low, ours.high, ours.p_value) == pytest.approx((*students.confidence_interval(), students.pvalue))


def test_rates_get_wilson_intervals_and_an_exact_paired_test():
    assert wilson_interval(8, 10) == pytest.approx((0.4902, 0.9433), abs=1e-4)
    assert paired_difference([0] * 7 + [1] * 3, [1] * 7 + [0, 1, 1]).p_value == pytest.approx(2 * 9 / 256)


def scores(rewards, keys=None):
    return [Score(key, reward) for key, reward in zip(keys or range(len(rewards)), rewards, strict=True)]


def test_a_few_alike_changes_prove_nothing_and_many_do():
    verdicts = [
        compare(scores(list(range(n))), scores([r + 0.5 for r in range(n)]))["comparison"]["verdict"] for n in (3, 10)
    ]
    assert verdicts == ["inconclusive", "improved"]
    assert compare(scores([5, 6, 7] * 4), scores([1, 3, 2] * 4))["comparison"]["verdict"] == "worse"


def test_the_median_is_the_true_one():
    assert compare(scores([1, 2, 4, 100]), scores([1, 2, 3]))["pre"]["median_reward"] == 3


def test_copies_of_an_episode_add_no_certainty():
    before, after = [0.1, 0.5, 0.2, 0.9, 0.4, 0.3], [0.3, 0.4, 0.6, 1.0, 0.2, 0.7]
    once = compare(scores(before), scores(after))["comparison"]
    tenfold = compare(*(scores(side * 10, list(range(6)) * 10) for side in (before, after)))["comparison"]
    assert (tenfold["n"], tenfold["ci_low"]) == (6, pytest.approx(once["ci_low"]))
    assert "clustered by task" in tenfold["method"]


def test_different_seeds_are_compared_unpaired_and_named_so():
    found = compare(scores([0.1, 0.5, 0.2]), scores([0.3, 0.4, 0.9], [7, 8, 9]))["comparison"]
    assert not found["paired"] and found["method"].startswith("unpaired")


def test_the_episodes_said_to_settle_it_do_so_four_times_in_five():
    rng = np.random.RandomState(0)
    changes = stats.zscore(rng.normal(size=30), ddof=1) + 0.25
    needed = compare(scores([0] * 30), scores(changes))["comparison"]["episodes_needed"]
    verdicts = [paired_difference(np.zeros(needed), rng.normal(0.25, 1, needed)).verdict for _ in range(500)]
    assert verdicts.count("improved") / 500 == pytest.approx(0.8, abs=0.06)


def test_a_model_gains_nothing_by_making_its_bad_replies_unscorable():
    before = [Score(task, task % 2 + task / 1000) for task in range(40)]
    hidden = [replace(each, reward=0, unscored=True) if each.reward < 1 else each for each in before]
    assert compare(before, hidden, may_pair=False).comparison.verdict == "inconclusive"
    better = [each if each.unscored else replace(each, reward=each.reward + 1 + each.key / 100) for each in hidden]
    found = compare(hidden, better)
    assert (found.comparison.verdict, found.comparison.n) == ("improved", 20)


@pytest.mark.parametrize("after", [[0.7, 0.95, 0.8, 0.9], [1.0, 1.0, 1.0]])
def test_welchs_test_is_scipys_and_does_not_warn_of_seeds_that_all_agree(after, recwarn):
    before = [0.96875, 0.75, 1.0]
    found = welch_difference(before, after)
    assert not recwarn
    expected = stats.ttest_ind(after, before, equal_var=False)
    assert (found.low, found.high, found.p_value) == pytest.approx((*expected.confidence_interval(), expected.pvalue))
