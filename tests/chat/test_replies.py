import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rewardlab import play_episode
from rewardlab.chat.replies import ReplyReader
from rewardlab.chat.tool_actions import described_tool, read_tool_action
from rewardlab.envs.builtin.stellarator.env import SPEC
from rewardlab.envs.contract import Adaptation
from rewardlab.envs.registry import env_factory, spec_of
from support.toys import Doors, Echo

RUN = {"intent": "run", "parameter": "elongation", "direction": "increase", "magnitude": "small"}
SUBMIT = {"intent": "submit"}
PLAN = json.dumps([RUN, SUBMIT])
DECOY = json.dumps([{"intent": "restore_best"}])
READER = ReplyReader(SPEC)


@pytest.mark.parametrize(
    "text",
    [
        PLAN,
        f"Here's my plan: {PLAN} I hope it's right.",
        f"```json\n{json.dumps([RUN, SUBMIT], indent=2)}\n```",
        f"<think>Perhaps {DECOY}?</think>\n{PLAN}",
        f"Perhaps {DECOY}?</think>{PLAN}",
        f'See [1], the range [3.2, 3.8), a {{brace and [{{"note": "]"}}], then {PLAN}',
        f'An open [bracket and a stray " quote {PLAN}',
        f'{{"plan": {PLAN}}}',
        PLAN.upper(),
        "\ufeff" + json.dumps([RUN, SUBMIT], indent=1).replace("\n", "\r\n"),
        PLAN.replace(', "magnitude": "small"', ', "reason": "it is [too] low"'),
        PLAN.replace("}]", "},]"),
        PLAN.replace("}, {", "}, // then\n{"),
        PLAN.replace('"', "'"),
        PLAN.replace('"intent"', "“intent”"),
    ],
)
def test_a_plan_is_found_as_models_write_it(text):
    assert READER.plan(text).actions == [RUN, SUBMIT]


@pytest.mark.parametrize(
    "text", ["", "[]", "[1, 2]", f"<think>{PLAN}", PLAN[:-1], '[{"intent": "run"}]', "[" * 500_000]
)
def test_text_without_a_plan_gives_none(text):
    assert READER.plan(text) is None


def test_invalid_items_are_dropped_and_reported():
    plan = READER.plan(json.dumps([{"intent": "fly"}, RUN, float("nan"), SUBMIT, RUN]))
    assert plan.actions == [RUN, SUBMIT]
    assert [note.split()[1] for note in plan.dropped] == ["1", "3", "5"]


def test_a_plan_over_budget_keeps_its_final_action_last():
    assert READER.plan(json.dumps([RUN] * 9 + [SUBMIT])).actions == [RUN] * 5 + [SUBMIT]
    assert READER.plan(json.dumps([RUN] * 9)).actions == [RUN] * 6


def test_an_action_is_mended_only_where_its_meaning_is_plain():
    reader = ReplyReader(spec_of(env_factory("collider")))
    claim = '{"Action_Type": "Claim", "channel": "four lepton", "spin": "2", "mass_gev": %s}'
    assert reader.action(claim % '"125.5"') == {
        "action_type": "claim",
        "channel": "four_lepton",
        "spin": 2,
        "mass_gev": 125.5,
    }
    assert [reader.action(claim % mass) for mass in ("NaN", "1e999", '"heavy"', "-5", "true")] == [None] * 5


@given(st.text(alphabet='[]{}",:\\ \n01abc', max_size=60))
def test_no_text_breaks_the_reader_and_none_after_a_plan_changes_it(noise):
    assert READER.plan(noise) is None
    assert READER.plan(PLAN + noise).actions == [RUN, SUBMIT]
    assert READER.plan(f"{noise}\n{PLAN}").actions == [RUN, SUBMIT]


@pytest.mark.parametrize(
    "reply",
    ["<think>3 and 4.</think><answer>7</answer>", 'Send {"text": "hi"} now.', '{"text": "hi"}', "    return a\n"],
)
def test_free_text_reaches_the_environment_as_it_was_written(reply):
    assert list(play_episode(lambda prompt: reply, env=Echo).steps[0].action.values()) == [reply]


def test_of_several_actions_the_last_outside_the_reasoning_counts():
    reply = 'Not {"move": "look"} but {"move": "left"}. <think>Or {"move": "right"}</think> {"sure": true}'
    assert play_episode(lambda prompt: reply, env=Doors).steps[0].action == {"move": "left"}


def test_a_number_too_large_for_a_float_stays_text_in_a_call():
    tool = described_tool("t", None, {"properties": {"a": {"type": "number"}}})
    action = read_tool_action(Adaptation((tool,)), '{"tool_name": "t", "arguments": {"a": 1e999}}')
    assert action["arguments"] == {"a": "1e999"}
