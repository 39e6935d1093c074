import itertools
import math
from statistics import fmean, pstdev

import pytest
import torch

from rewardlab.algorithms import sft
from rewardlab.algorithms.algorithm import StepState
from rewardlab.algorithms.grpo import ClippedLoss
from rewardlab.algorithms.step import train_step
from rewardlab.learner.batch import TokenScores, WeightedSample
from rewardlab.learner.learner import Learner
from rewardlab.recipe import usual_config
from support.tiny import gradients, plain_model, tiny_policy
from support.toys import CyclePays


@pytest.mark.parametrize(
    ("ratio", "advantage", "loss", "moves"),
    [
        (1, 2, -2, True),
        (1.2, 1, -1.2, True),
        (1.5, 1, -1.28, False),
        (0.5, 1, -0.5, True),
        (0.5, -1, 0.8, False),
        (2, -1, 2, True),
    ],
)
def test_the_loss_is_clipped_only_in_the_direction_that_it_pushes(ratio, advantage, loss, moves):
    logprob = torch.tensor(math.log(0.2 * ratio), requires_grad=True)
    found = ClippedLoss(0.2, 0.28)(TokenScores(logprob, *torch.tensor([0, 0, math.log(0.2), 0, advantage, 1, 0])))
    found["loss"].backward()
    assert (found["loss"].item(), logprob.grad.item()) == pytest.approx((loss, loss if moves else 0))
    assert found["clip_fraction"] == (not moves)


def test_entropy_earns_a_bonus_among_a_few_actions_but_not_in_free_text():
    zero = torch.zeros(2)
    choices = TokenScores(zero, torch.ones(2), *[zero] * 4, few_options=torch.tensor([1, 0]), teaches_format=zero)
    assert ClippedLoss(0.2, 0.28, entropy_bonus=0.5)(choices)["loss"].tolist() == [-0.5, 0]


def test_the_log_barrier_has_the_gradient_of_the_kl_from_a_uniform_choice(tiny_model, tmp_path):
    """Unlike entropy's, it does not vanish for a token that has died out, as at this temperature."""
    learner = Learner(tiny_policy(tiny_model, temperature=0.05), CyclePays)
    samples = [sample for (played,) in learner.rollout(range(3), 1) for sample in played.samples]
    plain = plain_model(learner.policy.loaded, tiny_model, tmp_path)
    batch = [WeightedSample(each, advantage=0, weight=1) for each in samples]
    sums = learner.forward_backward(batch, ClippedLoss(0.2, 0.28, log_barrier=0.03))
    logs = [
        (plain(torch.tensor([sample.tokens])).logits[0, choice.index - 1, choice.allowed] / 0.05).log_softmax(-1)
        for sample in samples
        for choice in sample.choices
    ]
    loss = 0.03 * sum(-each.mean() - math.log(len(each)) for each in logs)
    loss.backward()
    assert min(each.min() for each in logs) < -10 and sums["loss"] == pytest.approx(loss.item(), rel=1e-3)
    torch.testing.assert_close(gradients(learner.policy.loaded.model), gradients(plain), atol=1e-3, rtol=1e-3)


def test_the_default_step_has_the_loss_and_gradient_of_its_formula_written_out(tiny_model, tmp_path, monkeypatch):
    learner = Learner(tiny_policy(tiny_model, temperature=0.3), CyclePays)
    loaded, progress = learner.policy.loaded, 0.25
    explored = 0.15 * (1 - progress)
    groups = learner.rollout([0, 1, 2], 12, exploration=explored)
    loaded.set_adapter({name: 0.9 * weight for name, weight in loaded.copy_adapter().items()})  # so that some clip
    plain = plain_model(loaded, tiny_model, tmp_path)
    learner.rollout, learner.step = lambda *given: groups, lambda rate: 0.0
    monkeypatch.setattr(sft, "FORMAT_BATCH_TURNS", 10_000)  # so that none is left to chance
    config = usual_config({"tasks_per_step": 3, "group_size": 12, "updates_per_step": 1})
    measures = train_step(StepState(1, progress), learner, config).measures

    def ratio_of(played):
        own = [(math.exp(c.logprob), len(c.allowed)) for sample in played.samples for c in sample.choices]
        return math.prod(p / ((1 - explored) * p + explored / options) for p, options in own)

    everyone = [played.episode.total_reward for group in groups for played in group]
    turns = []
    for group in groups:
        earned, ratios = [played.episode.total_reward for played in group], list(map(ratio_of, group))
        worst = min(reward for reward, ratio in zip(earned, ratios, strict=True) if ratio >= 0.5)
        spread, above = max(everyone) - min(everyone), fmean(max(reward - worst, 0) for reward in earned)
        scale = (max(above, spread / 12) if above else spread) ** (1 - progress) * pstdev(everyone) ** progress
        for played, reward, ratio in zip(group, earned, ratios, strict=True):
            advantage = (reward - fmean(earned, ratios)) / scale
            turns += [(sample, advantage * (1 if advantage > 0 else min(ratio, 1))) for sample in played.samples]
    trained = [turn for turn in turns if abs(turn[1]) > 1e-3 * max(abs(each) for _, each in turns)]

    loss, outside = 0, {}
    for sample, advantage in trained:
        tokens = [*sample.tokens, learner.policy.chat.stop_tokens[0]]
        logits = plain(torch.tensor([tokens])).logits[0, :, : loaded.network.vocabulary] / 0.3
        allowed = {choice.index: choice.allowed.tolist() for choice in sample.choices}
        for choice in sample.choices:
            p = logits[choice.index - 1, allowed[choice.index]].softmax(-1)
            ratio = p[allowed[choice.index].index(tokens[choice.index])] / math.exp(choice.logprob)
            loss = loss - min(ratio * advantage, ratio.clamp(0.8, 1.28) * advantage) / len(turns)
        valid = (
            logits[at - 1].softmax(-1)[allowed.get(at, [tokens[at]])] for at in range(len(sample.prompt), len(tokens))
        )
        outside[tuple(tokens)] = -sum(each.sum().log() for each in valid)
    format_loss = 0.1 * sum(outside.values()) / len(outside)
    (loss + format_loss).backward()

    assert (
        len(trained) > 20 and 0 < measures["clip_fraction"] < 1 and min(map(ratio_of, itertools.chain(*groups))) < 0.5
    )
    assert measures["format_loss"] == pytest.approx(format_loss.item(), rel=1e-4)
    assert measures["loss"] == pytest.approx((loss + format_loss).item(), rel=1e-4)
    torch.testing.assert_close(gradients(loaded.model), gradients(plain), atol=1e-4, rtol=1e-3)
