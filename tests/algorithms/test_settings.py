"""Each departure from the paper can be switched off, and an algorithm or a baseline can be added."""

import re

import pytest

from rewardlab import config, load_episodes
from rewardlab.algorithms import grpo
from rewardlab.algorithms.algorithm import Update
from rewardlab.algorithms.sft import sft_loss
from rewardlab.learner.batch import WeightedSample
from rewardlab.learner.learner import Learner
from support.running import run_apart
from support.tiny import as_flags, take_steps, tiny_policy, tiny_settings
from support.toys import Doors

SWITCHES = dict(re.findall(r" {2,}(\w+)=(\S+)$", grpo.__doc__, re.MULTILINE))


def test_every_listed_departure_has_a_switch():
    assert len(SWITCHES) == len(re.findall(r"^ ?\d+\. ", grpo.__doc__, re.MULTILINE)) == 11


@pytest.fixture(scope="module")
def trained(tiny_model):
    from rewardlab.envs.builtin.collider.env import Collider

    def adapter(**settings):
        learner = Learner(tiny_policy(tiny_model), Collider)
        sizes = {"steps": 2, "tasks_per_step": 2, "group_size": 4, "updates_per_step": 3, "learning_rate": 0.05}
        take_steps(learner, 2, learner.adapter(), **sizes | settings)
        return [weight.tolist() for weight in learner.adapter().values()]

    return adapter, adapter()


@pytest.mark.parametrize("name", sorted(SWITCHES.keys() - {"invalid_reward", "constraint"}))  # they have their own
def test_a_switch_changes_what_is_learnt(trained, name):
    adapter, by_default = trained
    assert adapter(**{name: SWITCHES[name]}) != by_default


@pytest.mark.long
def test_without_a_constraint_the_model_writes_freely_throughout(cli, train):
    run, metrics = train("--algorithm", "grpo", constraint="none", max_tokens=30, steps=1)
    steps = [step for episode in load_episodes(run / "train_episodes.jsonl") for step in episode.steps]
    assert all(probability is not None for step in steps for _, probability in step.tokens)
    assert (
        not all(step.parsed_ok for step in steps)
        and "no_grammar" not in metrics
        and "warm_start" in metrics["baselines"]
    )
    assert run.record().config["loss"] == "grpo" and cli("verify", run.path, "--regenerate", 2).status == 0


class ImitateTheBest:
    compares_tries = True

    def __init__(self, settings, learner):
        pass

    def groups_wanted(self, groups, rounds_done):
        return 0

    def exploration(self, step):
        return 0

    def updates(self, groups, step):
        best = [max(group, key=lambda each: each.episode.total_reward) for group in groups]
        batch = [WeightedSample(sample, 1, 1) for each in best for sample in each.samples if sample.choices]
        advantages = [[float(each is winner) for each in group] for group, winner in zip(groups, best, strict=True)]
        return advantages, [Update(batch, sft_loss, 0.01)]


def test_another_algorithm_is_a_class_and_an_entry(tiny_model, monkeypatch):
    monkeypatch.setattr(grpo, "ImitateTheBest", ImitateTheBest, raising=False)
    monkeypatch.setitem(config.ALGORITHMS, "grpo", "rewardlab.algorithms.grpo:ImitateTheBest")
    report = take_steps(Learner(tiny_policy(tiny_model), Doors), loss="grpo", tasks_per_step=2, group_size=3)
    assert sorted(each.advantage for each in report.episodes) == [0] * 4 + [1] * 2
    assert report.measures["loss"] > 0 and report.measures["kl"] is None


@pytest.mark.long
def test_another_baseline_is_a_function_and_an_entry(cli, tiny_model, home):
    entry = 'PLAYERS["twin"] = Player("Twin", "twin_eval.jsonl", "#000", "play_randomly")'
    program = f"from rewardlab.store.players import *; {entry}; from rewardlab.cli import main; main()"
    done = run_apart("train", *as_flags(tiny_settings(tiny_model, steps=1, warm_start="none")), program=("-c", program))
    assert "Twin" in done.stdout and "Twin" in (home / "collider-1" / "report.html").read_text(), done.stderr
