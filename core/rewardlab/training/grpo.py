"""One GRPO step: play groups of episodes, compare within each group, and update."""

import random
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from rewardlab import seeds
from rewardlab.config import RunConfig
from rewardlab.envs.registry import EnvFactory
from rewardlab.episode import Episode
from rewardlab.errors import RewardLabError
from rewardlab.policies.model.policy import ModelPolicy
from rewardlab.policies.model.sample import Sample
from rewardlab.rollout import Rollout, play
from rewardlab.training.advantages import group_advantages
from rewardlab.training.loss import clipped_loss, kl_estimate
from rewardlab.training.optimiser import Optimiser


@dataclass(frozen=True)
class Experience:
    """One turn, with the advantage of its episode."""

    sample: Sample
    advantage: float


@dataclass(frozen=True)
class StepReport:
    episodes: list[Episode]
    measures: dict[str, float | None]  # columns of training_log.csv


def grpo_step(
    step: int, make_env: EnvFactory, policy: ModelPolicy, optimiser: Optimiser, config: RunConfig
) -> StepReport:
    """Steps count from 1. All randomness comes from the run's seed and the step."""
    started = time.perf_counter()
    tasks = seeds.grpo_seeds(config.seed)[(step - 1) * config.tasks_per_step : step * config.tasks_per_step]
    episode_seeds = [task for task in tasks for _ in range(config.group_size)]
    rollouts = list(play(make_env, policy, episode_seeds, draws=range(len(episode_seeds))))
    if all(rollout.error for rollout in rollouts):
        raise RewardLabError(f"Every episode of step {step} was lost: {rollouts[0].error}")
    played = time.perf_counter()

    groups = [rollouts[start : start + config.group_size] for start in range(0, len(rollouts), config.group_size)]
    advantages = group_advantages([[rollout.episode for rollout in group] for group in groups])
    by_episode = [advantage for group in advantages.by_group for advantage in group]
    experiences = [each for pair in zip(rollouts, by_episode, strict=True) for each in experiences_of(*pair)]

    decay = 1 - (step - 1) / config.steps
    learning_rate, entropy_bonus = config.learning_rate * decay, config.entropy_bonus * decay
    batches = minibatches(experiences, config.updates_per_step, random.Random(f"{config.seed}/{step}"))
    totals: Counter[str] = Counter()
    for batch in batches:
        totals.update(policy_gradient(batch, optimiser, entropy_bonus))
        totals.update({"grad_norm": optimiser.step(learning_rate)})

    def per(name: str, count: float) -> float | None:
        return totals[name] / count if count else None

    measures = {
        "loss": per("loss", len(experiences)),
        "kl": per("kl", totals["choices"]),
        "grad_norm": per("grad_norm", len(batches)),
        "learning_rate": learning_rate,
        "entropy": per("entropy", totals["choices"]),
        "equal_reward_groups": advantages.equal_groups,
        "tokens": sum(len(each.sample.tokens) for each in experiences),
        "rollout_s": played - started,
        "update_s": time.perf_counter() - played,
    }
    episodes = [
        _record(rollout, policy, step=step, group=index // config.group_size, advantage=advantage)
        for index, (rollout, advantage) in enumerate(zip(rollouts, by_episode, strict=True))
    ]
    return StepReport(episodes, measures)


def experiences_of(rollout: Rollout, advantage: float | None) -> list[Experience]:
    """The turns in which the model chose something. A fallback's success is never credited to the reply."""
    if advantage is None:
        return []
    return [
        Experience(reply.sample, advantage if step.parsed_ok else min(advantage, 0.0))
        for reply, step in zip(rollout.replies, rollout.steps, strict=False)
        if reply.sample.choices
    ]


def minibatches(experiences: Sequence[Experience], count: int, rng: random.Random) -> list[list[Experience]]:
    """Shuffled batches of like size. Turns with one prompt stay together, so it is computed once."""
    by_prompt: dict[tuple[int, ...], list[Experience]] = defaultdict(list)
    for experience in experiences:
        by_prompt[experience.sample.prompt].append(experience)
    bundles = list(by_prompt.values())
    rng.shuffle(bundles)
    batches: list[list[Experience]] = [[] for _ in range(min(count, len(bundles)))]
    for bundle in bundles:
        min(batches, key=len).extend(bundle)
    return batches


def policy_gradient(batch: Sequence[Experience], optimiser: Optimiser, entropy_bonus: float) -> Counter[str]:
    """Leave the batch's gradient on the adapter, and return sums for the log."""
    sums: Counter[str] = Counter()

    def token_loss(indices: Sequence[int], log_probability: Tensor, entropy: Tensor) -> Tensor:
        pairs = [(c.log_probability, batch[i].advantage) for i in indices for c in batch[i].sample.choices]
        when_sampled, advantage = torch.tensor(pairs, device=log_probability.device).T
        kl = kl_estimate(log_probability, when_sampled)
        sums.update({"choices": len(pairs), "kl": kl.sum().item(), "entropy": entropy.sum().item()})
        return clipped_loss(log_probability, when_sampled, advantage) - entropy_bonus * entropy

    loss = optimiser.backward([experience.sample for experience in batch], token_loss)
    sums.update({"loss": loss * len(batch)})
    return sums


def _record(rollout: Rollout, policy: ModelPolicy, **training: float | None) -> Episode:
    steps = list(rollout.episode.steps)
    for index, reply in enumerate(rollout.replies[: len(steps)]):
        steps[index] = steps[index].model_copy(update={"tokens": policy.token_probabilities(reply.sample)})
    return rollout.episode.model_copy(update={"steps": steps, **training})
