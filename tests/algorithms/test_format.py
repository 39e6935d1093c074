import random

import pytest
import torch

from rewardlab.algorithms.sft import format_batch, unconstrained
from rewardlab.learner.learner import Learner
from rewardlab.learner.logprobs import score
from rewardlab.model.loading import load_model
from rewardlab.model.lora import NewAdapter
from rewardlab.rollout.policies.model import ModelPolicy
from support.tiny import CPU, take_steps, tiny_policy
from support.toys import Doors, Echo


def samples(policy, env=Doors):
    return [sample for played in Learner(policy, env).rollout([0], 4)[0] for sample in played.samples]


def test_without_the_grammar_every_token_is_taught_and_so_is_the_end_of_the_turn(tiny_model):
    policy = tiny_policy(tiny_model)
    free = unconstrained(constrained := samples(policy)[0], policy.chat.stop_tokens)
    assert free.reply == [*constrained.reply, policy.chat.stop_tokens[0]]
    assert [free.tokens[choice.index] for choice in free.choices if choice.allowed is None] == free.reply


@torch.no_grad()
def test_a_format_batch_is_the_log_of_the_chance_that_each_token_stays_within_the_grammar(tiny_model):
    policy = ModelPolicy(load_model(tiny_model, CPU))
    constrained = samples(policy)[0]
    batch = format_batch([constrained, constrained], policy.chat.stop_tokens, random.Random(0))
    found = sum(each.weight * score(policy, [each.sample])[0].sum() for each in batch)
    tokens, allowed = batch[0].sample.tokens, {choice.index: choice.allowed for choice in constrained.choices}
    plain = load_model(tiny_model, CPU).model
    plain.set_attn_implementation("eager")
    chances = plain(torch.tensor([tokens])).logits[0, :, : policy.loaded.network.vocabulary].softmax(-1)
    expected = sum(
        chances[at - 1, allowed.get(at, [tokens[at]])].sum().log()
        for at in range(constrained.prompt_length, len(tokens))
    )
    assert float(found) == pytest.approx(float(expected), rel=1e-3)


def test_free_text_has_no_format_batch(tiny_model):
    policy = tiny_policy(tiny_model)
    assert format_batch(samples(policy, Echo), policy.chat.stop_tokens, random.Random(0)) == []


@pytest.mark.parametrize("env", [Doors, Echo])
def test_reasoning_and_the_mark_that_was_forced_to_end_it_are_not_taught_as_format(tiny_model, env):
    policy = ModelPolicy(load_model(tiny_model, CPU), thinking=3)
    batch = format_batch(samples(policy, env)[:1], policy.chat.stop_tokens, random.Random(0))
    taught = [policy.loaded.tokenizer.decode([e.sample.tokens[c.index] for c in e.sample.choices]) for e in batch]
    assert taught == [] if env is Echo else taught[0].startswith('{"move"')


def test_the_format_term_teaches_the_format(tiny_model):
    def likelihood(weight):
        policy = ModelPolicy(load_model(tiny_model, CPU, NewAdapter(rank=8, layers=3, seed=0)))
        free = [unconstrained(each, policy.chat.stop_tokens) for each in samples(policy)]
        take_steps(Learner(policy, Doors), 4, format_weight=weight, tasks_per_step=1, learning_rate=0.05)
        return score(policy, free)[0].mean().item()

    assert likelihood(0.1) > likelihood(0) + 0.1
