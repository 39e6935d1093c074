import random

import pytest

from rewardlab import load_episodes, save_episodes
from rewardlab.experiment.early_stopping import Pace
from rewardlab.experiment.plateau import still_improves, why_done
from rewardlab.recipe import usual_config
from rewardlab.store.logs import write_rows


def steps_taken(curve, seed):
    """Of a run whose steps and checkpoints show that curve, with the noise of 16 and 64 tasks."""
    config, pace, rng = usual_config({"steps": 200}), Pace(), random.Random(seed)
    steps, checkpoints = [], []
    while not pace.last:
        checkpoints.append(curve(len(steps)) + rng.gauss(0, 0.02))
        pace.note_checkpoint(len(steps), None if still_improves(steps, checkpoints) else "flat", config)
        steps += [curve(len(steps) + at) + rng.gauss(0, 0.06) for at in range(10)]
    return pace.last.step


@pytest.mark.parametrize(
    ("curve", "least", "most"),
    [
        (lambda step: 0.3, 40, 70),
        (lambda step: min(step / 30, 1), 50, 80),
        (lambda step: max(0, min((step - 20) / 40, 1)), 70, 130),
        (lambda step: step / 200, 200, 200),
    ],
    ids=["flat", "quick", "late", "steady"],
)
def test_a_run_goes_on_while_it_improves_and_not_long_after(curve, least, most):
    assert sum(least <= steps_taken(curve, seed) <= most for seed in range(100)) >= 90


def test_the_rate_falls_over_the_last_stretch_also_at_the_limit():
    pace, config = Pace(), usual_config({"steps": 25})
    for step in (0, 10, 20):
        assert pace.cooled(step) == 0
        pace.note_checkpoint(step, None, config)
    assert [pace.cooled(step) for step in (20, 21, 24)] == [0, 0.2, 0.8] and "its limit" in pace.last.reason


@pytest.mark.parametrize(("rewards", "reason"), [((1, 1), "it solved the checkpoint tasks"), ((1, 1.2), None)])
def test_a_run_goes_on_past_success_while_some_successes_earn_less(run, rewards, reason):
    rows = [{"step": step, "mean_reward": share, "success_rate": share} for step, share in ((0, 0), (2, 1))]
    write_rows(run / "checkpoint_evals.csv", rows)
    episode = load_episodes(run / "checkpoint_episodes.jsonl")[-1]
    played = [episode.model_copy(update={"success": True, "total_reward": reward}) for reward in rewards]
    save_episodes(played, run / "checkpoint_episodes.jsonl")
    assert why_done(run) == reason
