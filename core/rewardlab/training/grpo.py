"""One GRPO step: play groups of episodes, compare within each group, and update."""

import random
import time
from collections import Counter
from dataclasses import dataclass

from rewardlab import seeds
from rewardlab.config import RunConfig
from rewardlab.episode import Episode
from rewardlab.errors import every_episode_lost
from rewardlab.rollout.policies.model import ModelPolicy
from rewardlab.training.advantages import group_advantages
from rewardlab.training.experience import experiences_of, minibatches
from rewardlab.training.loss import ClippedLoss
from rewardlab.training.optimiser import Optimiser
from rewardlab.training.replicas import Played, Replicas
from rewardlab.training.variants import VARIANTS


@dataclass(frozen=True)
class StepReport:
    episodes: list[Episode]
    measures: dict[str, float | None]  # columns of training_log.csv


def grpo_step(step: int, replicas: Replicas, optimiser: Optimiser, config: RunConfig) -> StepReport:
    """Steps count from 1. All randomness comes from the run's seed and the step."""
    started = time.perf_counter()
    tasks = seeds.grpo_seeds(config.seed)[(step - 1) * config.tasks_per_step : step * config.tasks_per_step]
    groups = _play(replicas, tasks, config.group_size)
    played_at = time.perf_counter()

    variant = VARIANTS[config.loss]
    advantages = group_advantages([[played.episode for played in group] for group in groups], variant.spread)
    experiences = experiences_of(groups, advantages.by_group, variant, replicas.spec.max_turns)
    shuffling = random.Random(f"{config.seed}/{step}")
    batches = minibatches(experiences, config.updates_per_step, shuffling, replicas.spec.needs_history)

    decay = 1 - (step - 1) / config.steps
    learning_rate, loss = config.learning_rate * decay, ClippedLoss(variant.clip_high, config.entropy_bonus * decay)
    totals: Counter[str] = Counter()
    for batch in batches:
        totals.update(optimiser.backward(batch, loss))
        totals.update({"grad_norm": optimiser.step(learning_rate)})

    def per(name: str, count: float) -> float | None:
        return totals[name] / count if count else None

    measures = {
        "loss": per("loss", len(batches)),
        "kl": per("kl", totals["choices"]),
        "grad_norm": per("grad_norm", len(batches)),
        "learning_rate": learning_rate,
        "entropy": per("entropy", totals["choices"]),
        "equal_reward_groups": advantages.equal_groups,
        "tokens": sum(len(each.sample.tokens) for each in experiences),
        "rollout_s": played_at - started,
        "update_s": time.perf_counter() - played_at,
    }
    records = [
        _record(played, replicas.policy, step=step, group=number, advantage=advantage)
        for number, group in enumerate(groups)
        for played, advantage in zip(group, advantages.by_group[number], strict=True)
    ]
    return StepReport(records, measures)


def _play(replicas: Replicas, tasks: range, group_size: int) -> list[list[Played]]:
    """A server's restart can take a whole step with it, so there is a second try."""
    for _ in range(2):
        groups = replicas.play_groups(tasks, group_size)
        if not all(played.episode.error for group in groups for played in group):
            return groups
    raise every_episode_lost(groups[0][0].episode.error)


def _record(played: Played, policy: ModelPolicy, **training: float | None) -> Episode:
    steps = list(played.episode.steps)
    for index, sample in enumerate(played.samples[: len(steps)]):
        steps[index] = steps[index].model_copy(update={"tokens": policy.token_probabilities(sample)})
    return played.episode.model_copy(update={"steps": steps, **training})
