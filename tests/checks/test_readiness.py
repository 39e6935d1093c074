import dataclasses

import pytest

from rewardlab.checks.readiness import check_environment
from rewardlab.envs.registry import env_factory
from rewardlab.rollout.loop import play
from support import TOYS
from support.tiny import tiny_policy
from support.toys import Doors, Unseeded


def found(make_env):
    return {(each["check"], each["severity"]) for each in check_environment(make_env)["findings"]}


def test_a_sound_environment_has_no_findings(cli):
    assert cli("check", "--model", "none", "--env", "collider", "--json").json["findings"] == []


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Corridor", set()),
        ("IgnoresSeed", {("seed", "warning")}),
        ("OneTask", {("seed", "warning")}),
        ("SharesItsState", {("sessions", "warning")}),
        ("Endless", {("reward", "error"), ("ending", "warning"), ("observation", "warning"), ("success", "warning")}),
    ],
)
def test_each_habit_of_an_openenv_environment_is_named(name, expected):
    findings = found(env_factory(f"support.outside:{name}"))
    assert {each for each in findings if each[1] != "info"} == expected


def test_a_false_promise_of_seeds_is_an_error():
    class Promises(Unseeded):
        spec = Doors.spec

    assert found(Promises) == {("seed", "error")}


def test_a_schema_that_is_wrong_or_too_wide_is_named():
    def with_schema(field):
        schema = {"type": "object", "properties": {"move": field}}
        return type("Changed", (Doors,), {"spec": dataclasses.replace(Doors.spec, action_schema=schema)})

    assert found(with_schema({"type": "word"})) == {("schema", "error")}
    assert {("schema", "warning"), ("actions", "warning"), ("reward", "warning")} <= found(
        with_schema({"type": "integer"})
    )


def test_the_command_says_how_to_mend_and_fails_only_on_an_error(cli):
    printed = cli("check", "--model", "none", "--env", f"{TOYS}:Brittle")
    assert printed.status == 0 and "the line dropped" in printed.out and "low reward, not an error" in printed.out
    printed = cli("check", "--model", "none", "--env", "support.outside:Endless", "--json")
    assert printed.status == 1 and list(printed.json["findings"][0]) == ["check", "message", "severity"]


def test_new_writes_an_environment_that_passes_and_overwrites_nothing(cli, tmp_path):
    env = cli("new", tmp_path / "my café-env", "--json").json["env"]
    assert env.endswith("my café-env.py:MyCaféEnv")
    assert (
        cli("check", "--model", "none", "--env", env, "--json").json["findings"] == []
        and cli("audit", "--env", env).status == 0
    )
    assert "already exists" in cli("new", tmp_path / "my café-env.py").refusal
    assert "begin with a letter" in cli("new", tmp_path / "2048").refusal
    named_like_an_import = cli("new", tmp_path / "result", "--json").json["env"]
    assert cli("check", "--env", named_like_an_import, "--model", "none", "--json").json["ok"]


def test_most_episodes_breaking_is_an_error():
    class Breaks(Doors):
        def step(self, action):
            return super().step(action) if action["move"] == "left" else 1 / 0

    assert ("errors", "error") in found(Breaks)


def test_the_first_prompt_is_the_one_that_the_model_gets(cli, tiny_model):
    printed = cli("check", "--env", f"{TOYS}:Doors", "--model", tiny_model)
    assert (
        next(play(Doors, tiny_policy(tiny_model), [0])).steps[0].prompt in printed.out and "Warning" not in printed.out
    )


def test_no_goal_and_no_signal_are_warned_of(cli, tiny_model, tmp_path):
    (file := tmp_path / "bare.csv").write_text("text,label\n" + "".join(f"{n} {n},{n}\n" for n in range(1000, 1200)))
    flags = ("--tasks", file, "--reward", "exact", "--option", "max_tokens=2", "--json")

    def warnings(*more):
        return [each["check"] for each in cli("check", *flags, *more).json["findings"] if each["severity"] == "warning"]

    assert warnings("--model", tiny_model) == ["goal", "signal"]
    assert warnings("--model", "none", "--option", "instructions=Say the number once.") == []
