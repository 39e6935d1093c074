"""OpenEnv classes in this process."""

import json

import pytest

from rewardlab import RewardLabError, load_episodes, play_episode
from rewardlab.envs.adapters.openenv.actions import plain_schema
from rewardlab.envs.registry import env_factory, spec_of
from rewardlab.rollout.loop import first_observation, play
from rewardlab.rollout.policies.scripted import random_policy, replay_all
from support.tiny import tiny_policy


def make(name, **options):
    return env_factory(f"support.outside:{name}", options)


def episodes(make_env, policy=None, count=12):
    return [rollout.episode for rollout in play(make_env, policy or random_policy(), range(count))]


def test_a_class_trains_as_it_stands_and_with_no_notion_of_success_shows_reward_alone(cli, train):
    env = "support.outside:Corridor"
    run, metrics = train("--env", env, "--option", "max_turns=5", warm_start="explored", explore_episodes=40, steps=2)
    assert (
        metrics["comparison"]["paired"]
        and metrics["post"]["success_rate"] is None
        and "warm_start" in metrics["baselines"]
    )
    prompt = load_episodes(run / "post_eval.jsonl")[0].steps[0].prompt
    assert "way: Where to go." in prompt and "at: 0\ngoal:" in prompt and "hidden" not in prompt
    assert "Success" not in (run / "report.html").read_text()
    assert cli("verify", run.path, "--env", env, "--json").json.items() >= {"ok": True, "replayed": True}.items()


def test_options_give_instructions_fields_a_turn_limit_and_arguments():
    options = {"instructions": "Go; now.", "fields": "at, metadata.answer", "max_turns": "2", "length": "1"}
    episode = play_episode(
        lambda prompt: '{"way": "RIGHT"}', env="support.outside:Corridor", options=options | {"reset.start": "7"}
    )
    assert [step.observation_summary for step in episode.steps] == [
        {"at": at, "metadata.answer": "hidden"} for at in (8, 9)
    ]
    assert "Go; now." in episode.steps[0].prompt and "goal" not in episode.steps[0].prompt
    assert {first_observation(make("Corridor", length="1"), seed).data["goal"] for seed in range(20)} == {-1, 1}


@pytest.mark.parametrize("condition", ["won", "won==True", "reward >= 1", "reward>0.5", "done"])
def test_success_is_a_field_or_a_comparison(condition):
    played = episodes(make("Corridor", success=condition, max_turns="3"))
    assert {(episode.success, episode.total_reward) for episode in played} == {(True, 1), (False, 0)}


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"success": "wone"}, "Unknown observation field 'wone'"),
        ({"success": "print(1)"}, "a field or a comparison"),
        ({"fields": "at,gaol"}, "'gaol'"),
        ({"max_turns": "none"}, "The option max_turns should be a valid integer"),
        ({"max_trns": "3"}, "Did you mean 'max_turns'"),
        ({"choices.road": "a"}, "Unknown action field 'road'"),
    ],
)
def test_a_bad_option_is_named(options, complaint):
    with pytest.raises(RewardLabError, match=complaint):
        make("Corridor", **options)


def test_random_play_and_the_grammar_both_follow_a_pydantic_schema_and_a_refusal_is_a_violation(tiny_model):
    for policy in (random_policy(), tiny_policy(tiny_model)):
        played = episodes(make("Orders", max_turns="1"), policy)
        steps = [episode.steps[0] for episode in played if episode.error is None]
        assert len(steps) == 12 and all(step.parsed_ok for step in steps)
        assert {(step.action["kind"], *step.rule_violations) for step in steps} == {
            ("one",),
            ("two", "action_rejected"),
        }


def test_a_schema_that_holds_itself_is_refused():
    node = {"type": "object", "properties": {"next": {"$ref": "#/$defs/Node"}}}
    with pytest.raises(RewardLabError, match="refers to itself"):
        plain_schema({**node, "$defs": {"Node": node}})


def test_legal_actions_narrow_each_turns_grammar(tiny_model):
    for episode in episodes(make("Columns"), tiny_policy(tiny_model), count=4):
        assert sorted(step.action["column"] for step in episode.steps) == [3, 14, 159]
        assert "Take a column. Each is taken once." in episode.steps[0].prompt


def test_one_string_is_free_text_unless_its_choices_are_listed(tiny_model):
    said = play_episode(lambda prompt: "<think>hm</think> Hello, {you}!", env="support.outside:Chat").steps[0]
    assert said.action == {"message": "Hello, {you}!"} and "JSON" not in said.prompt
    (written,) = episodes(make("Chat", max_tokens="5"), tiny_policy(tiny_model), count=1)[0].steps
    assert written.action["message"] == written.completion.strip() and 5 <= len(written.completion) < 80
    listed = episodes(make("Chat", **{"choices.message": "1, yes"}))
    assert {episode.steps[0].action["message"] for episode in listed} == {"1", "yes"}


def test_mcp_tools_are_the_actions():
    def solve(prompt):
        code = prompt.partition("result: ")[2][:1]
        return json.dumps({"tool_name": "enter", "arguments": {"code": code}} if code else {"tool_name": "peek"})

    episode = play_episode(solve, env="support.outside:Tools", seed=3, options={"success": "result.opened"})
    assert episode.success and [step.reward for step in episode.steps] == [0, 1]
    assert "peek: Look at the code." in episode.steps[0].prompt and "status: locked" in episode.steps[0].prompt


def test_an_asynchronous_step_and_a_truth_value_as_reward():
    assert episodes(make("Asynchronous"), count=1)[0].total_reward == 1


def test_episodes_run_side_by_side_unless_they_would_disturb_each_other(capsys):
    assert [spec_of(make(name)).max_open for name in ("Corridor", "Undeclared", "SharesItsState")] == [32, 32, 1]
    together = episodes(make("Undeclared"))
    assert [next(replay_all(make("Undeclared"), [each])).episode for each in together] == together
    assert capsys.readouterr().out == ""


def test_an_endless_episode_with_long_observations_is_cut_to_fit_the_model(tiny_model):
    (episode,) = episodes(make("Endless", max_turns="12", max_characters="200"), tiny_policy(tiny_model), count=1)
    assert len(episode.steps) == 12 and episode.outcomes == {"null_rewards": 12, "cut_observations": 13}
    last = episode.steps[-1].prompt
    assert 1 < last.count("characters left out") < 12 and episode.steps[0].prompt in last and "x end" in last


def test_a_file_in_openenvs_own_layout_loads(tmp_path):
    (server := tmp_path / "my-env" / "server").mkdir(parents=True)
    (server.parent / "models.py").write_text("from support.outside import Corridor, Place, Walk")
    body = "class Mine(Corridor):\n    def step(self, action):\n        return super().step(action)\n"
    (server / "mine.py").write_text(f"from ..models import Corridor, Place, Walk\n{body}")
    assert spec_of(env_factory(f"{server / 'mine.py'}:Mine")).action_schema["properties"]["way"]["enum"] == [
        "left",
        "right",
    ]
