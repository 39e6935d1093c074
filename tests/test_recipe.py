"""The defaults of a run, and that they follow from the task alone."""

import json
import time
from dataclasses import replace

import pytest

from rewardlab.config import ALGORITHMS, RunConfig
from rewardlab.envs.registry import env_factory, spec_of
from rewardlab.experiment.traits import find_recipe
from rewardlab.recipe import USUAL, VARIANTS, Traits, recipe_for
from support import ROOT
from support.files import write_lines

WRAPPERS = ROOT / "tests" / "support" / "wrappers.py"
TEXT = {"warm_start": "none", "learning_rate": 2e-4, "updates_per_step": 2}
CHOICE = {"warm_start": "none", "learning_rate": 1e-3, "tasks_per_step": 16, "group_size": 32, "updates_per_step": 2}
FIELDS = CHOICE | {"tasks_per_step": 12, "group_size": 12, "updates_per_step": 3}
SMALLER = {"tasks_per_step": 4, "group_size": 4, "eval_episodes": 40, "checkpoint_episodes": 16}
UNEXPLORED = {"exploration": 0}
LONG_TEXT = SMALLER | UNEXPLORED | {"steps": 120}
LONG = LONG_TEXT | {"explore_episodes": 1000, "warm_start_updates": 20}
WIDER = UNEXPLORED | {"tasks_per_step": 16, "discount": 0.99, "log_barrier": 0.03}
WIDER |= {"updates_per_step": 8, "lr_schedule": "tapered"}
GENTLE = {"updates_per_step": 2, "learning_rate": 3e-4}
TINY = GENTLE | {"explore_episodes": 20_000, "tasks_per_step": 96, "checkpoint_episodes": 1024}
QUESTION = Traits("text", "one", 120)


def unusual(recipe):
    usual = {name: each.value for name, each in USUAL.items()} | {"steps": 200, "lr_schedule": "plateau"}
    found = recipe.config.model_dump(include={*USUAL, "exploration"}, exclude_none=True)
    return {name: value for name, value in found.items() if value != usual.get(name) and name in recipe.settings}


def test_the_usual_settings():
    assert {name: setting.value for name, setting in USUAL.items()} == {
        **{"loss": "maxrl", "steps": 50, "tasks_per_step": 8, "group_size": 8, "updates_per_step": 4},
        **{"learning_rate": 6e-4, "lr_schedule": "linear", "warmup_updates": 4, "entropy_bonus": 0, "kl": 0},
        **{"epsilon": 0.2, "discount": 0.97, "invalid_reward": "worst", "lora_rank": 16, "log_barrier": 0},
        **{"warm_start": "explored", "explore_episodes": 5000, "expert_episodes": 200},
        **{"warm_start_updates": 100, "warm_start_learning_rate": 1e-3},
        **{"eval_episodes": 200, "checkpoint_episodes": 64, "eval_every_steps": 10},
    }
    assert {name for name, field in RunConfig.model_fields.items() if field.is_required()} == USUAL.keys()
    assert VARIANTS.keys() <= ALGORITHMS.keys()


@pytest.mark.parametrize(
    ("traits", "given", "expected"),
    [
        (QUESTION, {}, TEXT),
        (Traits("text", "one", 5000), {}, TEXT),
        (Traits("text", "one", 5000), {"minutes": 5}, TEXT | SMALLER | {"steps": 2000, "lr_schedule": "linear"}),
        (QUESTION, {"steps": 7}, TEXT | {"steps": 7, "lr_schedule": "linear"}),
        (Traits("choice", "one", 120), {}, CHOICE),
        (Traits("tools", "history", 600), {}, TEXT | UNEXPLORED),
        (Traits("text", "history", 600), {}, TEXT | LONG_TEXT),
        (Traits("action", "one", 120), {}, FIELDS),
        (Traits("action", "history", 600), {}, UNEXPLORED),
        (Traits("action", "history", 600), {"loss": "grpo"}, {"loss": "grpo"}),
        (Traits("action", "several", 130), {}, TINY),
        (Traits("action", "several", 300), {}, WIDER | {"explore_episodes": 40_000}),
        (Traits("action", "several", 500), {}, WIDER),
        (Traits("action", "several", 500), {"steps": 7}, WIDER | {"steps": 7, "lr_schedule": "linear"}),
        (Traits("action", "several", 500), {"loss": "grpo"}, {"loss": "grpo", "tasks_per_step": 16}),
        (Traits("action", "several", 2000), {}, LONG),
        (Traits("action", "several", 2000, "cuda"), {}, UNEXPLORED | {"explore_episodes": 1000}),
        (replace(QUESTION, model_width=576), {}, TEXT),
        (replace(QUESTION, model_width=2048), {}, TEXT | {"learning_rate": 1e-4}),
        (replace(QUESTION, final_tasks=900, checkpoint_tasks=450), {}, TEXT),
        (
            replace(QUESTION, final_tasks=60, checkpoint_tasks=30),
            {},
            TEXT | {"eval_episodes": 60, "checkpoint_episodes": 30},
        ),
        (
            replace(QUESTION, final_tasks=900, checkpoint_tasks=99, final_tasks_are_given=True),
            {},
            TEXT | {"eval_episodes": 900},
        ),
    ],
)
def test_the_recipe_for_each_kind_of_task(traits, given, expected):
    assert unusual(recipe_for(traits, given)) == expected


@pytest.mark.parametrize(
    ("env", "options", "expected"),
    [
        ("collider", {}, WIDER | {"explore_episodes": 40_000}),
        ("gymnasium:Blackjack-v1", {}, TINY),
        ("gymnasium:FrozenLake-v1", {"is_slippery": "no", "random_map": 4}, WIDER),
        ("textarena:GuessTheNumber-v0", {}, TEXT | LONG_TEXT),
        ("reasoning-gym:chain_sum", {}, TEXT),
    ],
)
def test_the_recipe_of_known_tasks_comes_from_no_adapter(env, options, expected):
    assert unusual(find_recipe({"env": env, "options": options, "device": "cpu"})) == expected
    assert spec_of(env_factory(env, options)).training_defaults == {}


@pytest.mark.long
def test_one_task_gets_one_recipe_however_it_is_wrapped(host, tmp_path):
    from support import wrappers

    rows = write_lines(tmp_path / "sums.jsonl", wrappers.ROWS)
    wrapped = [
        {"tasks": str(rows), "reward": ["exact"]},
        {"tasks": str(rows), "reward": [f"{WRAPPERS}:is_right"]},
        {"env": f"{WRAPPERS}:Sums"},
        {"env": f"{WRAPPERS}:OpenSums"},
        {"env": host(wrappers.server()).url},
        {"env": f"verifiers:{WRAPPERS}:load_environment"},
    ]
    for given in ({"warm_start": "explored"}, {}):
        recipes = [find_recipe(each | given | {"device": "cpu"}) for each in wrapped]
        assert [recipe.settings for recipe in recipes] == [recipes[0].settings] * len(wrapped)
    assert unusual(recipes[0]) == TEXT


def test_a_slow_machine_gets_the_same_recipe(monkeypatch):
    given = {"env": "gymnasium:FrozenLake-v1", "options": {"random_map": 5}}
    expected = find_recipe(given).settings
    monkeypatch.setattr("rewardlab.envs.registry._inferred", {})
    monkeypatch.setattr(time, "perf_counter", iter(range(0, 10**9, 100)).__next__)
    assert find_recipe(given).settings == expected


def test_what_is_given_wins_over_the_preset_and_that_over_the_environment():
    recipe = recipe_for(QUESTION, {"kl": 0.1, "eval_episodes": 9}, "thorough", {"steps": 7, "kl": 1, "group_size": 3})
    assert [recipe.settings[name] for name in ("kl", "eval_episodes", "steps", "group_size")] == [
        (0.1, "given"),
        (9, "given"),
        (14, "the preset thorough"),
        (3, "the environment's training_defaults"),
    ]


def test_train_and_check_print_each_setting_with_its_reason_and_the_run_stores_them(cli, run):
    task = ("--tasks", ROOT / "examples" / "tickets.csv", "--reward", "exact", "--model", "none")
    checked = cli("check", *task, "--json").json["recipe"]
    assert checked["group_size"] == {
        "value": 32,
        "reason": "a prompt is computed once, so many tries at it are nearly free",
    }
    stored = json.loads((run / "run.json").read_text())["recipe"]
    assert stored["steps"] == {"value": 4, "reason": "given"} and stored["adapted_layers"]["value"] == 1
    for recipe, text in ((checked, cli("check", *task).out), (stored, (run / "worker.log").read_text())):
        lines = {line.split()[0]: line for line in text.splitlines() if line.startswith("  ")}
        assert len(recipe) > 20 and all(lines[name].endswith(each["reason"]) for name, each in recipe.items())


def test_an_environment_that_sets_every_size_gets_no_random_moves_for_want_of_a_measurement():
    assert find_recipe({"env": "stellarator"}).settings["exploration"].value == 0
