"""OpenEnv classes in this process."""

import json
import random

import pytest

from rewardlab import RewardLabError, load_episodes, play_episode
from rewardlab.envs.registry import env_factory, spec_of
from rewardlab.rollout.loop import first_observation, play
from rewardlab.rollout.policies.scripted import random_policy, replay_all
from support.tiny import tiny_policy


def make(name, **options):
    return env_factory(f"support.outside:{name}", options)


def episodes(make_env, policy=None, count=12):
    return [rollout.episode for rollout in play(make_env, policy or random_policy(), range(count))]


@pytest.mark.long
def test_a_class_trains_as_it_stands_and_its_field_won_is_its_success(cli, train):
    env = "support.outside:Corridor"
    run, metrics = train("--env", env, "--option", "max_turns=5", warm_start="explored", explore_episodes=40, steps=2)
    assert (
        metrics["comparison"]["paired"]
        and metrics["baselines"]["random"]["success_rate"] == metrics["baselines"]["random"]["mean_reward"] > 0
        and "warm_start" in metrics["baselines"]
    )
    prompt = load_episodes(run / "post_eval.jsonl")[0].steps[0].prompt
    assert "way: Where to go." in prompt and "at: 0\ngoal:" in prompt and "hidden" not in prompt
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
    for policy in (random_policy(), tiny_policy(tiny_model, temperature=5)):
        played = episodes(make("Orders", max_turns="1"), policy)
        steps = [episode.steps[0] for episode in played if episode.error is None]
        assert len(steps) == 12 and all(step.parsed_ok for step in steps)
        assert {(step.action["kind"], *step.rule_violations) for step in steps} == {
            ("one",),
            ("two", "action_rejected"),
        }


def test_legal_actions_narrow_each_turns_grammar(tiny_model):
    for episode in episodes(make("Columns"), tiny_policy(tiny_model), count=4):
        assert sorted(step.action["column"] for step in episode.steps) == [3, 14, 159]
        assert "Take a column. Each is taken once." in episode.steps[0].prompt


def test_one_string_is_free_text_unless_its_choices_are_listed(tiny_model):
    said = play_episode(lambda prompt: "<think>hm</think> Hello, {you}!", env="support.outside:Chat").steps[0]
    assert said.action == {"message": "<think>hm</think> Hello, {you}!"} and "JSON" not in said.prompt
    (written,) = episodes(make("Chat", max_tokens="5"), tiny_policy(tiny_model), count=1)[0].steps
    assert written.action["message"] == written.completion and 5 <= len(written.completion) < 80
    listed = episodes(make("Chat", **{"choices.message": "1, yes"}))
    assert {episode.steps[0].action["message"] for episode in listed} == {"1", "yes"}


def test_mcp_tools_are_the_actions():
    def solve(prompt):
        code = prompt.partition("peek returned: ")[2][:1]
        return json.dumps({"tool_name": "enter", "arguments": {"code": code}} if code else {"tool_name": "peek"})

    episode = play_episode(solve, env="support.outside:Tools", seed=3, options={"success": "result.opened"})
    assert episode.success and [step.reward for step in episode.steps] == [0, 1]
    assert (
        'Look at the code. {"tool_name": "peek"' in episode.steps[0].prompt
        and "status: locked" in episode.steps[0].prompt
    )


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


def test_a_package_whose_init_imports_the_file_and_the_file_a_sibling_loads_and_loads_again_once_edited(tmp_path):
    (server := tmp_path / "parity" / "server").mkdir(parents=True)
    (server / "__init__.py").write_text("from .mine import Mine")
    (server / "rules.py").write_text("from support.outside import Corridor")
    for name in ("Mine", "Ours"):
        (server / "mine.py").write_text(f"from .rules import Corridor\nclass {name}(Corridor): ...\nMine = {name}")
        assert spec_of(env_factory(f"{server / 'mine.py'}:{name}")).id.startswith(name)


def test_every_task_of_a_deck_is_played_and_a_count_of_episodes_is_no_deck():
    assert len({episode.task for episode in episodes(make("Deck"), count=30)}) == 30
    assert (
        len({episode.steps[0].observation_summary["text"] for episode in episodes(make("FaceDownDeck"), count=30)})
        == 30
    )
    spec = spec_of(make("CountsEpisodes"))
    assert spec.seeded and not spec.adaptation.remarks and not spec.adaptation.cautions


def test_a_secret_that_the_seed_does_not_fix_is_noticed(monkeypatch):
    secrets = iter(random.Random(0).sample(range(10**9, 10**10), 10_000))
    with monkeypatch.context() as patch:  # out of reach, since a lucky guess would give it away in another way
        patch.setattr(random.SystemRandom, "randrange", lambda self, stop: next(secrets))
        spec = spec_of(make("Secret"))
    assert not spec.seeded and "does not fix its secret" in spec.adaptation.cautions[0]
    assert spec_of(make("Secret", seeded="yes")).seeded and spec_of(make("Tools")).seeded


@pytest.mark.parametrize("name", ["Either", "Dataclasses"])
def test_a_union_or_a_dataclass_is_an_action(name, tiny_model):
    for policy in (random_policy(), tiny_policy(tiny_model, temperature=10)):
        assert {(each.total_reward, each.error) for each in episodes(make(name), policy)} == {(0, None), (1, None)}


def test_the_model_fills_fields_that_have_defaults_and_an_unparsed_reply_earns_nothing(tiny_model):
    for episode in episodes(make("Shop"), tiny_policy(tiny_model), count=3):
        assert list(json.loads(episode.steps[0].completion)) == ["item", "count", "tags"]
    assert play_episode(lambda prompt: '{"count": 2}', env="support.outside:Shop").total_reward == 1
    silent = play_episode(lambda prompt: "Apples.", env="support.outside:Shop")
    assert silent.total_reward == next(replay_all(make("Shop"), [silent])).episode.total_reward == 0


@pytest.mark.parametrize("name", ["Corridor", "Undeclared"])
def test_a_reset_option_that_would_be_dropped_is_refused(name):
    with pytest.raises(RewardLabError, match=r"reset\.level would do nothing"):
        make(name, **{"reset.level": "3"})


def test_a_menu_and_success_in_the_state_are_used_and_said():
    played = episodes(make_env := make("Picky"), count=20)
    assert {step.action["number"] for episode in played for step in episode.steps} == {1, 2, 4}
    assert {(episode.success, episode.total_reward == 8) for episode in played} == {(True, True), (False, False)}
    assert spec_of(make_env).adaptation.remarks == (
        "Success is read from state.solved.",
        "A turn's actions are limited to those in legal_moves.",
    )


def test_a_transcript_is_shown_once():
    guesses = iter(["[11]", "[12]", "[13]"])
    last = play_episode(lambda prompt: next(guesses), env="support.outside:Arena", max_steps=3).steps[-1].prompt
    assert [last.count(text) for text in ("Guess the number", "[GAME] [11]", "[GAME] [12]")] == [1, 1, 1]


def test_an_mcp_tools_error_is_a_short_message():
    episode = play_episode(
        lambda prompt: '{"tool_name": "enter", "arguments": {"code": 7}}', env="support.outside:Tools", max_steps=2
    )
    told = episode.steps[1].prompt.rpartition("enter returned: ")[2]
    assert told.startswith("Error: ") and "Traceback" not in told and len(told) < 340
