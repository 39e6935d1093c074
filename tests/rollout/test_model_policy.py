import dataclasses
import json
import math
from collections import Counter

import pytest
import torch

from rewardlab.envs.collider.env import Collider
from rewardlab.model.hardware import find_hardware
from rewardlab.rollout.loop import play
from support.tiny import save_tiny_model, tiny_policy
from support.toys import Doors

OPEN_FIELDS = {
    "move": {"const": "quit"},
    "size": {"type": "number"},
    "count": {"type": "integer"},
    "note": {"type": "string"},
}


class OpenEnded(Doors):
    schema = {"type": "object", "properties": OPEN_FIELDS, "required": list(OPEN_FIELDS)}  # noqa: RUF012
    spec = dataclasses.replace(Doors.spec, action_schema=schema)


@pytest.mark.parametrize(("env", "mode"), [(Collider, "turns"), (Collider, "plan"), (OpenEnded, "turns")])
def test_even_a_model_with_random_weights_always_parses(tiny_model, env, mode):
    rollouts = list(play(env, tiny_policy(tiny_model, mode), range(8)))
    assert all(step.parsed_ok for rollout in rollouts for step in rollout.steps)
    assert len({rollout.steps[0].completion for rollout in rollouts}) > 1


def test_the_grammar_bounds_whitespace_and_the_length_of_numbers(tiny_model):
    for rollout in play(OpenEnded, tiny_policy(tiny_model, temperature=5), range(8)):
        numbers, _, _ = (text := rollout.steps[0].completion).partition('"note"')
        assert " " not in numbers and len(numbers) < 60 and len(json.loads(text)["note"]) <= 200


def test_replies_are_drawn_with_the_probabilities_that_are_recorded(tiny_model):
    samples = [
        r.replies[0].sample
        for r in play(Doors, tiny_policy(tiny_model, temperature=2), range(600), max_steps=[1] * 600)
    ]
    counts = Counter(tuple(sample.tokens) for sample in samples)
    assert len(counts) > 4
    for sample in samples:
        expected = math.exp(sum(choice.log_probability for choice in sample.choices))
        assert counts[tuple(sample.tokens)] / 600 == pytest.approx(expected, abs=0.06)


def test_only_real_choices_carry_weight(tiny_model):
    policy = tiny_policy(tiny_model)
    turn = next(play(Collider, policy, [0])).turn("turns", after=0)
    sample = policy.demonstration(turn, {"action_type": "claim", "channel": "four_lepton", "spin": 2})
    pieces = policy.token_probabilities(sample)
    assert "".join(text for text, _ in pieces) == '{"action_type":"claim","channel":"four_lepton","spin":2}'
    assert [text for text, probability in pieces if probability is not None] == ["claim", "four", "2"]
    assert min(choice.index for choice in sample.choices) > sample.prompt_length
    assert len(policy.score([sample])[0]) == 3


def test_a_plan_can_be_demonstrated_and_an_action_off_the_menu_cannot(tiny_model):
    policy = tiny_policy(tiny_model, "plan")
    rollout = next(play(Doors, policy, [0]))
    sample = policy.demonstration(rollout.turn("plan", after=0), [{"move": "look"}, {"move": "gold"}])
    assert policy.loaded.tokenizer.decode(sample.tokens[sample.prompt_length :]) == '[{"move":"look"},{"move":"gold"}]'
    assert [policy.demonstration(rollout.turn(mode, after=0), [{"move": "fly"}]) for mode in ("plan", "turns")] == [
        None,
        None,
    ]


@pytest.mark.parametrize(
    "template",
    [
        None,
        "{% for m in messages %}{{ '…' if m.role == 'assistant' else m.content }}<|end|>{% endfor %}<|start|>",
        "{% for m in messages %}{{ raise_exception('no') if m.role == 'system' else m.content }}<|end|>{% endfor %}",
    ],
    ids=["no template", "rewrites earlier turns", "refuses a system message"],
)
def test_no_chat_template_shifts_what_is_trained_on(tmp_path, template):
    policy = tiny_policy(save_tiny_model(tmp_path, chat_template=template))
    replies = [reply for rollout in play(Doors, policy, range(12)) for reply in rollout.replies]
    decode = policy.loaded.tokenizer.decode
    assert len(replies) > 12 and all(Doors.spec.instructions in reply.prompt for reply in replies)
    assert all(decode(r.sample.tokens) == r.prompt + r.completion for r in replies)
    sampled = [choice.log_probability for reply in replies for choice in reply.sample.choices]
    assert policy.score([reply.sample for reply in replies])[0].tolist() == pytest.approx(sampled, abs=1e-4)


@pytest.mark.parametrize(
    ("cuda", "mps", "expected"), [(True, True, "cuda"), (False, True, "mps"), (False, False, "cpu")]
)
def test_the_device_is_cuda_else_mps_else_the_cpu(monkeypatch, cuda, mps, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "a GPU")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert find_hardware().device == expected
