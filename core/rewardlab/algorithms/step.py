"""One training step, for any algorithm: sample groups, update the learner, and report."""

import itertools
import math
import statistics
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

from rewardlab import seeds
from rewardlab.algorithms.algorithm import Algorithm, StepState, algorithm_for
from rewardlab.algorithms.importance import entropy
from rewardlab.config import RunConfig
from rewardlab.envs.contract import Progress
from rewardlab.envs.registry import EnvFactory
from rewardlab.episode import Episode
from rewardlab.errors import every_episode_lost
from rewardlab.learner.learner import Group, Learner, Trajectory
from rewardlab.learner.server_link import sampler_gap
from rewardlab.recipe import spare_tasks_per_step
from rewardlab.rollout.policies.scripted import play_scripts
from rewardlab.sampling.chat import ChatFormat

REPLAYS = 2  # of an episode that was lost, to see whether its actions were the cause


@dataclass(frozen=True)
class StepReport:
    episodes: list[Episode]
    measures: dict[str, float | None]  # columns of training_log.csv
    terms: list[str]  # of the reward, also those that were zero


def train_step(
    step: StepState, learner: Learner, config: RunConfig, training_seed: Callable[[int], int] = lambda planned: planned
) -> StepReport:
    """All randomness comes from the run's seed and the step. `training_seed` replaces a seed whose task is held out."""
    started = time.perf_counter()
    algorithm = algorithm_for(config, learner)
    groups = _sample_groups(step, algorithm, learner, config, training_seed)
    sampled_at = time.perf_counter()

    groups = [_with_env_errors(learner.make_env, group) for group in groups]
    advantages, updates = algorithm.updates(groups, step)
    totals: Counter[str] = Counter()
    for update in updates:
        sums = learner.forward_backward(update.batch, update.loss)
        grad_norm = learner.step(update.learning_rate)
        tokens = sum(len(each.sample.tokens) for each in update.batch if not each.teaches_format)
        totals.update({**sums, "grad_norm": grad_norm, "rate": update.learning_rate, "updates": 1, "tokens": tokens})

    def mean(name: str, over: str) -> float | None:
        return totals[name] / totals[over] if name in totals else None

    samples = [sample for group in groups for each in group for sample in each.samples]
    lengths = [len(sample.reply) for sample in samples]
    scored = [group for group in advantages if any(each is not None for each in group)]
    equal = statistics.fmean(not any(group) for group in scored) if scored else 1.0
    measures = {
        "loss": mean("loss", "updates"),
        "grad_norm": mean("grad_norm", "updates"),
        "kl": mean("approx_kl", "choices"),
        "kl_to_start": mean("ref_kl", "choices") if step.reference else None,
        "entropy": entropy(samples, algorithm.exploration(step)),
        "clip_fraction": mean("clip_fraction", "choices"),
        "learning_rate": mean("rate", "updates"),
        "equal_reward_groups": equal if algorithm.compares_tries else None,
        "resampled_groups": len(groups) - config.tasks_per_step,
        "format_loss": mean("format_loss", "updates"),
        "sampler_gap": sampler_gap(samples),
        "tokens": totals["tokens"],
        "mean_reply_tokens": statistics.fmean(lengths),
        "max_reply_tokens": max(lengths),
        "rollout_s": sampled_at - started,
        "update_s": time.perf_counter() - sampled_at,
    }
    episodes = [
        _record(trajectory, learner.policy.chat, step=step.number, group=number, advantage=advantage)
        for number, group in enumerate(groups)
        for trajectory, advantage in zip(group, advantages[number], strict=True)
    ]
    terms = dict.fromkeys(name for group in groups for each in group for name in each.terms)
    return StepReport(episodes, measures, list(terms))


def _sample_groups(
    state: StepState, algorithm: Algorithm, learner: Learner, config: RunConfig, training_seed: Callable[[int], int]
) -> list[Group]:
    step, done = state.number, state.number - 1
    in_all = round(done / state.progress) if state.progress else config.steps
    progress = Progress(done, in_all, state.log_history)
    exploration = algorithm.exploration(state)
    planned = seeds.grpo_seeds(config.seed)[(step - 1) * config.tasks_per_step : step * config.tasks_per_step]
    for _ in range(2):  # a server's restart can take a whole step with it
        latest = learner.rollout(list(map(training_seed, planned)), config.group_size, progress, exploration)
        if not all(each.episode.error for group in latest for each in group):
            break
    else:
        raise every_episode_lost(latest[0][0].episode.error)
    groups = list(latest)
    spare_count = spare_tasks_per_step(config)
    spare = iter(seeds.spare_seeds(config.seed, (step - 1) * spare_count, spare_count))
    for rounds_done in itertools.count(1):
        if not (more := list(itertools.islice(spare, algorithm.groups_wanted(latest, rounds_done)))):
            break
        latest = learner.rollout(list(map(training_seed, more)), config.group_size, progress, exploration)
        groups += latest
    return groups


def _with_env_errors(make_env: EnvFactory, group: Group) -> Group:
    """Mark the episodes whose actions break the environment again and again, while another's do not."""

    def replayed(trajectory: Trajectory) -> tuple[str | None, int]:
        (again,) = play_scripts(make_env, [trajectory.episode.seed], [trajectory.actions])
        return again.error, len(again.actions)

    def breaks(trajectory: Trajectory) -> bool:
        if not (trajectory.episode.error and trajectory.actions):
            return False
        replays = (replayed(trajectory) for _ in range(REPLAYS))
        return all(error is not None and turns == len(trajectory.actions) for error, turns in replays)

    control = next((each for each in group if each.episode.error is None), None)
    if control is None:  # marks would change no advantage
        return group
    marked = [replace(each, broke_env=breaks(each)) for each in group]
    is_outage = any(each.broke_env for each in marked) and replayed(control)[0] is not None
    return group if is_outage else marked


def _record(trajectory: Trajectory, chat: ChatFormat, **training: float | None) -> Episode:
    """Add each reply token's text and probability, which is None where the constraint forced it."""
    steps = list(trajectory.episode.steps)
    for index, sample in enumerate(trajectory.samples[: len(steps)]):
        chosen = {choice.index: round(math.exp(choice.logprob), 4) for choice in sample.choices}
        texts = enumerate(chat.token_texts(sample.reply), start=sample.prompt_length)
        steps[index] = steps[index].model_copy(update={"tokens": [(text, chosen.get(at)) for at, text in texts]})
    return trajectory.episode.model_copy(update={"steps": steps, **training})
