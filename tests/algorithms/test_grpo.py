import dataclasses
import itertools
import math
import random
from statistics import fmean

import pytest
import torch

from rewardlab import seeds
from rewardlab.algorithms.advantages import shared_advantage
from rewardlab.algorithms.algorithm import StepState
from rewardlab.algorithms.demonstrations import demonstrations
from rewardlab.algorithms.exploring import worth_imitating
from rewardlab.algorithms.grpo import ClippedLoss, minibatches, weighted
from rewardlab.algorithms.sft import fine_tune
from rewardlab.algorithms.step import train_step
from rewardlab.envs.builtin.collider.env import Collider
from rewardlab.learner.batch import WeightedSample
from rewardlab.learner.learner import Learner
from rewardlab.learner.logprobs import score
from rewardlab.model.loading import load_model
from rewardlab.model.lora import NewAdapter
from rewardlab.recipe import VARIANTS, usual_config
from rewardlab.rollout.loop import play
from rewardlab.rollout.policies.model import ModelPolicy
from rewardlab.rollout.policies.scripted import random_policy
from support.tiny import CPU, take_steps, tiny_policy, updates_for
from support.toys import AlwaysGold, Doors, Echo


def experiences(policy, env=Collider, count=8):
    (group,) = Learner(policy, env).rollout([0], count)
    return weighted([[(s, index - 3.5) for s in each.samples] for index, each in enumerate(group)], "turns", 8)


def backward(policy, batch, entropy_bonus=0.1):
    sums = Learner(policy, Collider).forward_backward(batch, ClippedLoss(0.2, 0.28, entropy_bonus))
    return sums, [weight.grad for weight in policy.loaded.trainable.values()]


def fresh_policy(model):
    return ModelPolicy(load_model(model, CPU, NewAdapter(rank=8, layers=3, seed=0)))


def success(env, policy):
    return fmean(rollout.episode.success for rollout in play(env, policy, range(1000, 1100)))


@pytest.mark.parametrize(("mode", "temperature"), [("turns", 0.5), ("turns", 1.7), ("plan", 1.0)])
def test_on_the_first_update_the_importance_ratio_is_one(tiny_model, mode, temperature):
    policy = tiny_policy(tiny_model, mode, temperature)
    samples = [each.sample for each in experiences(policy)]
    sampled = [choice.logprob for sample in samples for choice in sample.choices]
    assert score(policy, samples)[0].tolist() == pytest.approx(sampled, abs=1e-4)


def test_the_ids_trained_on_are_those_sampled_even_where_the_text_would_tokenise_otherwise(tiny_model):
    policy = tiny_policy(tiny_model)
    replies = [rollout.replies[0] for rollout in play(Echo, policy, range(8))]
    odd = [
        r for r in replies if policy.loaded.tokenizer.encode(r.completion) != r.sample.tokens[r.sample.prompt_length :]
    ]
    assert odd
    sums, _ = backward(policy, [WeightedSample(reply.sample, 1.0, 1.0) for reply in odd])
    assert sums["approx_kl"] == pytest.approx(0, abs=1e-5)


def test_the_gradient_is_the_same_however_the_batch_is_split_and_no_pass_outgrows_the_micro_batch(tiny_model):
    batch, gradients, largest = experiences(tiny_policy(tiny_model), count=16), [], []
    for tokens in (160, 100_000):
        policy, sizes = tiny_policy(tiny_model, micro_batch_tokens=tokens), []
        mlp = policy.loaded.model.get_base_model().model.layers[-1].mlp
        mlp.register_forward_hook(lambda _, given, __, sizes=sizes: sizes.append(given[0].shape[1]))
        gradients.append(backward(policy, batch)[1])
        largest.append(max(sizes))
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-3)
    assert largest[0] <= 160 < largest[1]


def test_a_fallback_earns_the_model_no_credit(tiny_model):
    groups = Learner(tiny_policy(tiny_model), Doors).rollout([0], 1)
    steps = groups[0][0].episode.steps
    steps[0] = steps[0].model_copy(update={"parsed_ok": False})
    assert [shared_advantage(groups[0][0], each, usual_config({}))[0][1] for each in (2.0, -2.0)] == [0, -2]
    assert shared_advantage(groups[0][0], 2.0, usual_config({"invalid_reward": "earned"}))[0][1] == 2


def test_only_dapo_drops_the_groups_whose_rewards_are_equal(tiny_model):
    learner = Learner(tiny_policy(tiny_model), Doors)
    groups = [
        [
            dataclasses.replace(each, episode=each.episode.model_copy(update={"total_reward": paid}))
            for each, paid in pairs
        ]
        for pairs in map(zip, learner.rollout([0, 1], 2), [(1, 1), (0, 1)])
    ]
    for name in VARIANTS:
        _, updates = updates_for(learner, groups, loss=name, updates_per_step=1, entropy_bonus=0.1, format_weight=0)
        assert any(each.advantage == 0 for each in updates[0].batch) == (name != "dapo")


@pytest.mark.parametrize(
    "failure",
    [torch.OutOfMemoryError("CUDA out of memory"), RuntimeError("MPS backend out of memory (MPS allocated: 9 GB)")],
    ids=["cuda", "mps"],
)
def test_running_out_of_memory_halves_the_micro_batch_then_recomputes_and_keeps_the_gradient(
    tiny_model, caplog, failure
):
    batch = experiences(tiny_policy(tiny_model), count=64)
    policy, failures = tiny_policy(tiny_model), [failure] * 3
    passes = []

    def run_out(*given):
        passes.append(1)
        if failures and len(passes) > len(failures) % 2:  # some attempts have already added to the gradient
            passes.clear()
            raise failures.pop()

    policy.loaded.model.get_base_model().model.layers[-1].mlp.register_forward_hook(run_out)
    expected = backward(tiny_policy(tiny_model), batch)[1]
    torch.testing.assert_close(backward(policy, batch)[1], expected, atol=1e-5, rtol=1e-3)
    remedies = [message.partition("with ")[2] for message in caplog.messages]
    assert remedies == ["micro-batches of 512 tokens.", "micro-batches of 256 tokens.", "gradient checkpointing."]
    failures += [failure] * 2
    with pytest.raises(type(failure)):
        backward(policy, batch)


def test_minibatches_hold_every_turn_once_and_weigh_it_the_same_whatever_their_size(tiny_model):
    turns = experiences(tiny_policy(tiny_model), count=16)
    batches = minibatches(turns, 3, random.Random(0))
    assert sorted(id(each.sample) for batch in batches for each in batch) == sorted(id(each.sample) for each in turns)
    assert len({len(batch) for batch in batches}) > 1
    assert len(minibatches(turns, 100, random.Random(0))) == len({each.sample.prompt for each in turns}) // 4
    assert [each.weight for batch in batches for each in batch] == pytest.approx([3 / len(turns)] * len(turns))


class HalfSilent(Echo):
    def reset(self, seed):
        self.pays = seed % 2
        return super().reset(seed)

    def step(self, action):
        return dataclasses.replace(super().step(action), grade={"length": self.pays * len(action["text"])})


def step_with(model, env, **settings):
    return take_steps(Learner(tiny_policy(model), env), tasks_per_step=4, group_size=3, **settings)


def test_dapo_replaces_each_group_that_it_drops_with_one_on_a_new_training_task(tiny_model):
    report = step_with(tiny_model, HalfSilent, loss="dapo")
    tasks = [each.seed for each in report.episodes[::3]]
    assert len({each.group for each in report.episodes if each.advantage}) == 4
    assert len(set(tasks)) == len(tasks) == 4 + report.measures["resampled_groups"] > 4
    assert all(task in seeds.grpo_seeds(0) for task in tasks)
    assert step_with(tiny_model, HalfSilent).measures["resampled_groups"] == 0


def test_dapo_gives_up_resampling_where_no_group_ever_differs(tiny_model):
    class Silent(Echo):
        def step(self, action):
            return dataclasses.replace(super().step(action), grade={})

    measures = step_with(tiny_model, Silent, loss="dapo", kl=0.1).measures
    assert (measures["resampled_groups"], measures["equal_reward_groups"], measures["loss"]) == (12, 1, None)


def test_the_log_has_reply_lengths_and_the_share_of_choices_that_were_clipped(tiny_model):
    sizes = {"tasks_per_step": 4, "group_size": 3, "learning_rate": 0.2, "warmup_updates": 0}
    once, often = (take_steps(Learner(tiny_policy(tiny_model), Echo), updates_per_step=n, **sizes) for n in (1, 4))
    lengths = [len(each.steps[0].tokens) for each in once.episodes]
    assert (once.measures["mean_reply_tokens"], once.measures["max_reply_tokens"]) == (fmean(lengths), max(lengths))
    assert once.measures["clip_fraction"] == 0 < often.measures["clip_fraction"] < 1


def test_the_kl_penalty_holds_the_model_near_where_it_started(tiny_model):
    def distance(kl):
        learner = Learner(fresh_policy(tiny_model), Echo)
        settings = {"steps": 6, "learning_rate": 1e-2, "tasks_per_step": 2, "updates_per_step": 2, "kl": kl}
        return take_steps(learner, 6, learner.adapter(), **settings).measures

    assert 0 < distance(kl=20)["kl_to_start"] < distance(kl=0)["kl_to_start"] / 3


def test_with_history_an_update_computes_each_token_once_however_long_the_episode(tiny_model):
    class Endless(Doors):
        spec = dataclasses.replace(Doors.spec, max_turns=12)

        def step(self, action):
            return super().step({"move": "left"})

    learner, rows = Learner(tiny_policy(tiny_model, micro_batch_tokens=256), Endless), []
    mlp = learner.policy.loaded.model.get_base_model().model.layers[-1].mlp
    mlp.register_forward_hook(lambda _, given, __: rows.append(given[0].shape[1] * torch.is_grad_enabled()))
    report = take_steps(learner, tasks_per_step=1, group_size=3, entropy_bonus=0.1, format_weight=0)
    longest = [len(learner.policy.loaded.tokenizer.encode(each.steps[-1].prompt)) for each in report.episodes]
    assert min(longest) > 500 and sum(longest) < sum(rows) < 1.3 * sum(longest)


def test_an_action_that_breaks_the_environment_is_pushed_down_even_where_all_others_win(tiny_model):
    class BreaksOrWins(Doors):
        def step(self, action):
            if action["move"] in ("left", "red", "green"):
                raise KeyError(action["move"])
            return super().step({"move": self.prize})

    learner = Learner(fresh_policy(tiny_model), BreaksOrWins)
    report = take_steps(learner, tasks_per_step=2, group_size=16)
    assert {(each.error is None, each.advantage > 0) for each in report.episodes} == {(True, True), (False, False)}
    assert report.measures["tokens"] > 32 * 40 and all(each.advantage for each in report.episodes)


@pytest.mark.parametrize("failing", [range(5, 9), range(20, 10**6)], ids=["passes", "lasts"])
def test_an_outage_is_nobodys_fault_and_does_not_stop_the_step(tiny_model, failing):
    calls = itertools.count()

    class Flaky(Doors):
        def step(self, action):
            if next(calls) in failing:
                raise ConnectionError("the line dropped")
            return super().step({"move": "red"})

    learner = Learner(fresh_policy(tiny_model), Flaky)
    report = take_steps(learner, tasks_per_step=2, group_size=16)
    assert {(each.error is None, each.advantage is None) for each in report.episodes} == {(True, False), (False, True)}


def test_imitating_the_best_of_random_play_teaches_a_tiny_model(tiny_model):
    policy, chosen = fresh_policy(tiny_model), worth_imitating(play(AlwaysGold, random_policy(), range(200)))
    assert chosen and all(rollout.episode.success for rollout in chosen)
    before, samples = (success(AlwaysGold, policy), [s for rollout in chosen for s in demonstrations(rollout, policy)])
    config = usual_config({"warm_start_updates": 25, "warm_start_learning_rate": 1e-2})
    losses = list(fine_tune(samples, Learner(policy, AlwaysGold), config))
    assert losses[-1] < losses[0] and success(AlwaysGold, policy) > before + 0.3


def test_with_no_notion_of_success_episodes_above_the_mean_are_imitated():
    class Unjudged(Doors):
        def result(self):
            return dataclasses.replace(super().result(), success=None)

    assert {r.episode.total_reward for r in worth_imitating(play(Unjudged, random_policy(), range(100)))} == {1}


def test_the_log_has_the_learning_rate_that_was_used_and_a_new_optimiser_warms_up_again(tiny_model):
    learner, config = Learner(tiny_policy(tiny_model), Echo), {"updates_per_step": 1, "learning_rate": 0.01}
    config = usual_config(config | {"tasks_per_step": 1, "warmup_updates": 4, "lr_schedule": "constant"})
    states = [StepState(1), StepState(9), StepState(9, optimiser_began=7)]
    rates = [train_step(state, learner, config).measures["learning_rate"] for state in states]
    assert rates == pytest.approx([0.0025, 0.01, 0.005])


def test_the_logged_entropy_counts_groups_that_have_no_gradient(tiny_model):
    report = step_with(tiny_model, HalfSilent)
    chances = [chance for each in report.episodes for _, chance in each.steps[0].tokens]
    assert 0 < report.measures["equal_reward_groups"] < 1
    assert report.measures["entropy"] == pytest.approx(-fmean(math.log(each or 5e-5) for each in chances), rel=0.01)
