import dataclasses
import importlib.resources
import json
import math
from collections import Counter

import pytest

from rewardlab.algorithms.demonstrations import demonstration
from rewardlab.envs.builtin.collider.env import Collider
from rewardlab.envs.registry import env_factory
from rewardlab.learner.logprobs import score
from rewardlab.rollout.loop import play
from rewardlab.rollout.policies.model import ModelPolicy
from rewardlab.sampling.chat import Prompt
from support.tiny import CHAT, VOCABULARY, recorded, save_tiny_model, tiny_policy
from support.toys import Doors, Echo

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
        expected = math.exp(sum(choice.logprob for choice in sample.choices))
        assert counts[tuple(sample.tokens)] / 600 == pytest.approx(expected, abs=0.06)


def test_only_real_choices_carry_weight(tiny_model):
    policy = tiny_policy(tiny_model)
    turn = next(play(Collider, policy, [0])).turn("turns", after=0)
    sample = demonstration(policy, turn, {"action_type": "claim", "channel": "four_lepton", "spin": 2})
    chosen = [sample.tokens[choice.index] for choice in sample.choices]
    assert policy.chat.text(sample.reply) == '{"action_type":"claim","channel":"four_lepton","spin":2}'
    assert policy.chat.token_texts(chosen) == ["claim", "four", "2"]
    assert min(choice.index for choice in sample.choices) > sample.prompt_length
    assert len(score(policy, [sample])[0]) == 3


def test_a_plan_can_be_demonstrated_and_an_action_off_the_menu_cannot(tiny_model):
    policy = tiny_policy(tiny_model, "plan")
    rollout = next(play(Doors, policy, [0]))
    sample = demonstration(policy, rollout.turn("plan", after=0), [{"move": "look"}, {"move": "gold"}])
    assert policy.loaded.tokenizer.decode(sample.tokens[sample.prompt_length :]) == '[{"move":"look"},{"move":"gold"}]'
    assert [demonstration(policy, rollout.turn(mode, after=0), [{"move": "fly"}]) for mode in ("plan", "turns")] == [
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
    sampled = [choice.logprob for reply in replies for choice in reply.sample.choices]
    assert score(policy, [reply.sample for reply in replies])[0].tolist() == pytest.approx(sampled, abs=1e-4)


@pytest.mark.long
def test_a_reply_may_fill_the_context_and_one_that_is_cut_says_so(tmp_path):
    policy = tiny_policy(save_tiny_model(tmp_path, max_position_embeddings=1200), max_tokens=5000)
    policy.chat.stop_tokens.clear()
    (rollout,) = play(Echo, policy, [0])
    sample = rollout.replies[0].sample
    assert (len(sample.tokens), sample.stop) == (1200, "length") and len(sample.reply) > 1100
    assert rollout.episode.to_dict()["steps"][0]["cut"] is True


def test_only_the_replies_that_reach_the_limit_are_marked_as_cut(tiny_model):
    policy = tiny_policy(tiny_model)
    policy.chat.stop_tokens.extend(range(2, 40))
    rollouts = list(play(Echo, policy, range(24)))
    ended = [rollout.replies[0].sample.tokens[-1] in policy.chat.stop_tokens for rollout in rollouts]
    assert ["cut" not in rollout.episode.to_dict()["steps"][0] for rollout in rollouts] == ended
    assert 4 < sum(ended) < 20


@pytest.mark.parametrize("env", [Echo, OpenEnded])
@pytest.mark.parametrize("head", [430, 600])
def test_only_tokens_that_the_tokenizer_and_the_head_both_know_are_drawn(tmp_path, env, head):
    policy = tiny_policy(save_tiny_model(tmp_path, vocab_size=head), temperature=5)
    assert policy.loaded.network.vocabulary == min(head, VOCABULARY)
    policy.chat.prompt = lambda *_, **__: Prompt("", [5, 6, 7], [])  # the real one holds tokens past a short head
    samples = [rollout.replies[0].sample for rollout in play(env, policy, range(16))]
    assert 400 < max(max(sample.tokens) for sample in samples) < min(head, VOCABULARY)
    assert score(policy, samples)[0].tolist() == pytest.approx(recorded(samples), abs=1e-4)


def test_the_model_reasons_freely_within_its_budget_and_the_grammar_holds_the_action_after_it(tiny_model):
    policy = ModelPolicy(tiny_policy(tiny_model).loaded, thinking=10)
    rollouts = list(play(Doors, policy, range(4), max_steps=[2] * 4))
    for step in (step for rollout in rollouts for step in rollout.steps):
        thought, _, action = step.completion.removeprefix("<think>\n").partition("\n</think>\n\n")
        assert step.parsed_ok and json.loads(action) == step.action and thought and "<think>" not in step.prompt
    samples = [rollout.replies[0].sample for rollout in rollouts]
    assert all(sum(len(choice.allowed) > 400 for choice in sample.choices) == 10 for sample in samples)
    assert score(policy, samples)[0].tolist() == pytest.approx(recorded(samples), abs=1e-4)


def test_a_model_that_always_thinks_does_so_without_the_flag(tmp_path, monkeypatch):
    monkeypatch.setattr("rewardlab.sampling.chat.ALWAYS_THINKING_TOKENS", 5)
    policy = tiny_policy(save_tiny_model(tmp_path, chat_template=CHAT.replace("assistant\n", "assistant\n<think>\n")))
    (step,) = next(play(Doors, policy, [0], max_steps=[1])).steps
    thought, _, action = step.completion.partition("\n</think>\n\n")
    assert step.prompt.endswith("<think>\n") and thought and json.loads(action) == step.action


def test_where_every_action_is_a_call_the_grammar_holds_it_in_the_models_own_syntax(tmp_path):
    template = importlib.resources.files("trl").joinpath("chat_templates/qwen2_5.jinja").read_text("utf-8")
    policy = tiny_policy(save_tiny_model(tmp_path, chat_template=template))
    for rollout in play(env_factory("support.outside:Tools"), policy, range(6), max_steps=[2] * 6):
        assert all(step.parsed_ok and step.completion.startswith('<tool_call>\n{"name": "') for step in rollout.steps)
        assert len(rollout.steps) == 1 or f"<tool_response>\n{1 + rollout.seed % 2}\n" in rollout.steps[1].prompt
