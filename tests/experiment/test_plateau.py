import random
from statistics import fmean

import pytest

from rewardlab import load_episodes, save_episodes
from rewardlab.algorithms.algorithm import StepState
from rewardlab.experiment.early_stopping import Pace
from rewardlab.experiment.plateau import still_improves, why_done
from rewardlab.recipe import usual_config
from rewardlab.store.logs import write_rows

SOLVED = "it solved the checkpoint tasks"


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


def episodes_of(run, rewards):
    """A reward of 1 or more is a success."""
    episode = load_episodes(run / "checkpoint_episodes.jsonl")[-1]
    return [episode.model_copy(update={"success": reward >= 1, "total_reward": reward}) for reward in rewards]


def check_in(run, rewards):
    last = {"mean_reward": fmean(rewards), "success_rate": fmean(reward >= 1 for reward in rewards)}
    write_rows(run / "checkpoint_evals.csv", [{"step": 0, "mean_reward": 0, "success_rate": 0}, {"step": 2, **last}])
    save_episodes(episodes_of(run, rewards), run / "checkpoint_episodes.jsonl")


@pytest.mark.parametrize(
    ("rewards", "reason"),
    [([1, 1], SOLVED), ([1, 1.2], None), ([1, *[1.2] * 63], SOLVED), ([0, *[1] * 49], SOLVED), ([0, *[1] * 48], None)],
)
def test_a_run_goes_on_past_success_while_its_successes_could_earn_much_more(run, rewards, reason):
    check_in(run, rewards)
    assert why_done(run) == reason


@pytest.mark.parametrize(
    ("sampled", "greedy", "reason"),
    [
        ([0, *[1] * 9], [1] * 10, f"{SOLVED} when decoded greedily"),
        ([0, *[1] * 9], [0, *[1] * 9], None),
        ([0, *[1] * 9], [1, 1.2] * 5, None),
        ([0, *[1] * 8], None, None),
        ([1] * 10, None, SOLVED),
    ],
)
def test_a_model_that_nearly_solves_the_tasks_by_sampling_is_tried_greedily(run, sampled, greedy, reason):
    check_in(run, sampled)
    assert why_done(run, lambda: episodes_of(run, greedy) if greedy else pytest.fail("It was played")) == reason


def tapers(run, successes):
    """After each step, given its episodes' successes."""
    pace, episode = Pace(), load_episodes(run / "checkpoint_episodes.jsonl")[-1]
    for step, each in enumerate(successes, start=1):
        pace.note_step(step, [episode.model_copy(update={"success": success}) for success in each], 0, 0)
        pace = Pace.model_validate(pace.model_dump())  # as a resumed run finds it
        yield pace.taper


def test_the_taper_follows_failures_down_to_a_floor_and_up_again(run):
    found = list(tapers(run, [[False, True], *[[True, True]] * 5, [False, False]]))
    assert found == pytest.approx([1, 0.75, 0.75**2, 0.75**3, 0.75**4, 0.3, 0.75**6 + 0.5])


@pytest.mark.parametrize("success", [None, True, False])
def test_nothing_tapers_unless_failures_fall(run, success):
    assert list(tapers(run, [[success]] * 3)) == [1, 1, 1]


@pytest.mark.parametrize(("schedule", "left"), [("tapered", 0.2), ("plateau", 0.5), ("linear", 0.9), ("constant", 1)])
def test_only_a_tapered_schedule_heeds_the_taper(schedule, left):
    step = StepState(5, progress=0.1, cooled=0.5, taper=0.4)
    assert step.decay(usual_config({"lr_schedule": schedule})) == pytest.approx(left)
