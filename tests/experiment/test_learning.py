"""The default recipe teaches a tiny model tasks that no constant reply and no fixed plan can win."""

import dataclasses
import random

import pytest

import rewardlab
from rewardlab import Observation
from rewardlab.store.logs import read_columns
from support.toys import Doors

pytestmark = pytest.mark.long


class Hinted(Doors):
    """The first turn must ask, and the second name the door that it was told."""

    spec = dataclasses.replace(
        Doors.spec,
        instructions="",
        action_schema={
            "type": "object",
            "properties": {"move": {"enum": ["look", "red", "gold"]}},
            "required": ["move"],
        },
        fallback_action={"move": "look"},
        max_turns=2,
        needs_history=False,
        expert=None,
    )

    def hide(self, seed):
        return random.Random(seed).choice(["red", "gold"])

    def observe(self):
        return Observation(self.prize if self.looked else "?")

    def step(self, action):
        return super().step(action if self.looked else {"move": "look" if action["move"] == "look" else "quit"})


def test_two_labels_that_need_the_prompt_and_the_run_ends_when_they_are_learnt(tiny_model):
    rng = random.Random(0)
    rows = [
        {"prompt": f"{n} {(word := rng.choice(['peak', 'flat']))}", "answer": "ab"[word == "peak"]} for n in range(400)
    ]
    run = rewardlab.train(rows, reward="exact", model=tiny_model, progress=False)
    assert run.metrics["post"]["success_rate"] >= 0.9 > 0.65 > run.metrics["baselines"]["constant"]["success_rate"]
    log = read_columns(run.path / "training_log.csv")
    assert len(log["step"]) < 200 and log["epoch"][-1] == 1 and run.verify(progress=False).ok
    assert log["learning_rate"][-11:] == pytest.approx([1e-3, *(1e-4 * left for left in range(10, 0, -1))])


def test_two_turns_that_need_the_observation(tiny_model):
    run = rewardlab.train(env=Hinted, model=tiny_model, warm_start="none", progress=False)
    assert run.metrics["post"]["success_rate"] >= 0.9 > 0.65 > run.metrics["baselines"]["constant"]["success_rate"]


def test_a_tapered_rate_falls_with_the_failures_and_the_run_ends_once_greedy_play_wins(tiny_model):
    as_in_a_short_game = {"credit": "critic", "log_barrier": 0.03, "exploration": 0, "lr_schedule": "tapered"}
    sizes = {"steps": 200, "tasks_per_step": 8, "checkpoint_episodes": 256, "learning_rate": 5e-3}
    run = rewardlab.train(
        env=Hinted, model=tiny_model, warm_start="none", progress=False, **as_in_a_short_game, **sizes
    )
    assert run.metrics["post"]["success_rate"] == 1 and run.verify(progress=False).ok
    assert "when decoded greedily" in (run.path / "worker.log").read_text()
    rates = read_columns(run.path / "training_log.csv")["learning_rate"]
    assert rates[-10:] == pytest.approx([0.3 * 5e-4 * left for left in range(10, 0, -1)])
