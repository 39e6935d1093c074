"""The whole verdict, with its choice of decoding and its checks, on models whose true skill is known."""

import numpy as np
import pytest

from rewardlab import Episode
from rewardlab.experiment.evaluation import best_decoding
from rewardlab.experiment.preparation import new_record
from rewardlab.stats.metrics import compute_metrics
from rewardlab.store.folder import RunFolder

pytestmark = pytest.mark.long

TRIALS, FINAL, CHECKPOINT = 200, range(200), range(200, 232)


def model(rng, right):
    """`right` is its chance of the right one of two answers, on each task. It has no effect on the holdout reward."""

    def plays(seeds, temperature):
        for seed in seeds:
            won = float(rng.random() < right[seed] if temperature else right[seed] > 0.5)
            rewards = dict.fromkeys(["total_reward", "cumulative_reward", "terminal_reward"], won)
            yield Episode(seed=seed, task=str(seed), steps=[], outcomes={"holdout/style": rng.normal()}, **rewards)

    return plays


def share_improved(tmp_path, train, fixed=None):
    (folder := RunFolder(tmp_path)).write_record(new_record(kind="train", config={}, env_id="x"))
    rng, verdicts = np.random.default_rng(0), []
    for _ in range(TRIALS):
        right = rng.beta(5, 3, CHECKPOINT.stop)
        sides = {"pre": model(rng, right), "post": model(rng, train(right))}
        chosen = {who: fixed or best_decoding(plays, CHECKPOINT, 1.0).temperature for who, plays in sides.items()}
        played = {who: list(plays(FINAL, chosen[who])) for who, plays in sides.items()}
        played |= {"greedy": list(sides["pre"](FINAL, 0))} if chosen["pre"] else {}
        verdicts.append(compute_metrics(folder, played).verdict)
    return verdicts.count("improved") / TRIALS


@pytest.mark.parametrize("fixed", [None, 1.0])
def test_sharpening_is_almost_never_improved(tmp_path, fixed):
    assert share_improved(tmp_path, lambda right: right**8 / (right**8 + (1 - right) ** 8), fixed) <= 0.025


def test_the_checks_seldom_take_a_real_gain_away(tmp_path):
    assert share_improved(tmp_path, lambda right: np.minimum(right + 0.3, 1)) >= 0.9
