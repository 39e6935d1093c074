"""GRPO (Shao and others, arXiv:2402.03300), from groups of episodes to weighted samples and a loss.

The default departs from the paper as follows. Beside each departure is the setting that switches it off.

 1. An advantage is divided by its group's mean reward above the worst (MaxRL, arXiv:2602.02710),
    so a rare success weighs as much as a common one. That alone would leave the model
    guessing where outcomes are luck, so the divisor ends as the batch's std.      scale_rewards=group
 2. Some choices among few tokens are drawn at random, so no answer is ever lost.  exploration=0
 3. A win by the fallback action, and an episode that breaks the environment, get the step's
    worst reward, and an invalid reply is never credited.                          invalid_reward=earned
 4. The loss is summed over a turn's tokens and averaged over turns.               loss_average=episodes
 5. The ratio may rise further than it may fall (DAPO, arXiv:2503.14476).          epsilon_high=0.2
 6. There is no KL penalty.                                                        kl=0.04
 7. A step is several minibatch updates, and not one.                              updates_per_step=1
 8. The learning rate rises at first: Adam's first updates move every weight by the whole
    of it, which can undo a warm start.                                            warmup_updates=0
 9. In the end the learning rate and the exploration fall to zero.                 lr_schedule=constant
10. Replies are constrained to the action schema or the listed answers, so the policy is the
    constrained one, and forced tokens carry no loss.                              constraint=none
11. A term of the loss teaches the model to keep to that format unaided.           format_weight=0

In short games of several turns, the recipe replaces 1 by a critic (`credit=critic`), and 2 by a penalty on allowed
tokens that become rare (`log_barrier`).

`loss=grpo` switches off 1, 2, 4, 5 and 11. `resampling_rounds` adds DAPO's dynamic sampling, `credit=turn` GiGPO's
advantages by turn (arXiv:2505.10978), and `entropy_bonus` a bonus where few tokens are allowed.
"""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rewardlab.algorithms.advantages import (
    Turns,
    group_advantages,
    group_scales,
    rewards_of,
    shared_advantage,
    turn_advantages,
)
from rewardlab.algorithms.algorithm import Advantages, StepState, Update
from rewardlab.algorithms.critic import critic_advantages
from rewardlab.algorithms.importance import importance
from rewardlab.algorithms.sft import format_batch
from rewardlab.config import RunConfig
from rewardlab.learner.batch import TokenScores, WeightedSample
from rewardlab.learner.learner import Group, Learner
from rewardlab.recipe import with_variant

NEGLIGIBLE = 1e-3  # of the step's largest advantage. Such a turn is not worth its pass
FEWEST_PROMPTS = 4  # in a minibatch; with fewer, each update follows one task


class GRPO:
    compares_tries = True

    def __init__(self, config: RunConfig, learner: Learner) -> None:
        self._config = with_variant(config)
        self._learner = learner

    def groups_wanted(self, groups: Sequence[Group], rounds_done: int) -> int:
        """Ask for a group on a new task for each one that teaches nothing."""
        if rounds_done > (self._config.resampling_rounds or 0):
            return 0
        return sum(not any(group_advantages(group, 1, [1] * len(group))) for group in rewards_of(groups, self._config))

    def exploration(self, step: StepState) -> float:
        return (self._config.exploration or 0) * step.decay(self._config)

    def updates(self, groups: Sequence[Group], step: StepState) -> tuple[Advantages, list[Update]]:
        config = self._config
        spec = self._learner.spec
        rng = random.Random(f"{config.seed}/{step.number}")

        rewards = rewards_of(groups, config)
        ratios = [[importance(each.samples, self.exploration(step)) for each in group] for group in groups]
        scales = group_scales(rewards, ratios, config.scale_rewards, step.decay(config))
        advantages = list(map(group_advantages, rewards, scales, ratios))
        credit = config.credit if spec.max_turns > 1 and not spec.needs_history else "episode"
        trajectories = [each for group in groups for each in group]
        by_critic = critic_advantages(trajectories, config.discount) if credit == "critic" else {}
        episodes: list[Turns] = []
        first = 0  # of the group, among the trajectories
        for group, in_group, scale in zip(groups, advantages, scales, strict=True):
            by_turn = {index: by_critic.get(first + index, []) for index in range(len(group))}
            first += len(group)
            if config.resampling_rounds and not any(in_group):
                continue
            if credit == "turn":
                by_turn = turn_advantages(group, in_group, scale, config.discount, self.exploration(step))
            for index, advantage in enumerate(in_group):
                if advantage is not None:
                    episodes.append(by_turn.get(index) or shared_advantage(group[index], advantage, config))
        samples = weighted(episodes, config.loss_average, spec.max_turns)

        if step.reference:
            ref_logprobs = self._learner.logprobs([each.sample for each in samples], step.reference)
            samples = [replace(each, ref_logprobs=ref) for each, ref in zip(samples, ref_logprobs, strict=True)]
        elif not (config.entropy_bonus or config.log_barrier):  # the log needs some, even where none has a gradient
            least = NEGLIGIBLE * max((abs(each.advantage) for each in samples), default=0)
            samples = [each for each in samples if abs(each.advantage) > least] or samples[:1]

        entropy_bonus, log_barrier = (each * step.decay(config) for each in (config.entropy_bonus, config.log_barrier))
        loss = ClippedLoss(config.epsilon, config.epsilon_high or config.epsilon, entropy_bonus, config.kl, log_barrier)
        updates = []
        for number, batch in enumerate(minibatches(samples, config.updates_per_step, rng, spec.needs_history), start=1):
            if config.format_weight:
                stop_tokens = self._learner.policy.chat.stop_tokens
                batch += format_batch([each.sample for each in batch], stop_tokens, rng, config.format_weight)
            updates.append(Update(batch, loss, step.learning_rate(config, number)))
        return advantages, updates


def weighted(episodes: Sequence[Turns], loss_average: str | None, max_turns: int) -> list[WeightedSample]:
    """Weigh the turns in which the model chose something, so that their summed loss is the average asked for."""
    episodes = [[(sample, advantage) for sample, advantage in turns if sample.choices] for turns in episodes]
    tokens = [sum(len(sample.choices) for sample, _ in turns) for turns in episodes]
    samples = []
    for index, turns in enumerate(episodes):
        match loss_average:
            case "turns":
                divisor = sum(map(len, episodes))
            case "episodes":  # the paper: over each episode's tokens, then over episodes
                divisor = len(episodes) * tokens[index]
            case "turn_limit":  # Dr. GRPO: a constant
                divisor = len(episodes) * max_turns
            case _:  # DAPO: over all tokens
                divisor = sum(tokens)
        samples += [WeightedSample(sample, advantage, 1 / divisor, index) for sample, advantage in turns]
    return samples


def minibatches(
    samples: Sequence[WeightedSample], count: int, rng: random.Random, with_history: bool = False
) -> list[list[WeightedSample]]:
    """Deal shuffled batches of like size, whose mean loss is that of the whole. A turn weighs the same in any of them.

    Turns with one prompt stay together, so that it is computed once; with history, so do those of one episode.
    """
    sharing: dict[object, list[WeightedSample]] = defaultdict(list)
    for each in samples:
        sharing[each.episode if with_history else each.sample.prompt].append(each)
    bundles = list(sharing.values())
    rng.shuffle(bundles)
    batches: list[list[WeightedSample]] = [
        [] for _ in range(min(count, len(bundles), max(len(bundles) // FEWEST_PROMPTS, 1)))
    ]
    for bundle in bundles:
        min(batches, key=len).extend(bundle)
    return [[replace(each, weight=each.weight * len(batches)) for each in batch] for batch in batches]


@dataclass(frozen=True)
class ClippedLoss:
    epsilon: float
    epsilon_high: float
    entropy_bonus: float = 0.0
    kl_penalty: float = 0.0
    log_barrier: float = 0.0

    def __call__(self, tokens: TokenScores) -> dict[str, Tensor]:
        sampled = 1 - tokens.teaches_format
        log_ratio = (tokens.logprobs - tokens.old_logprobs) * sampled
        ratio = log_ratio.exp()
        unclipped = ratio * tokens.advantages
        clipped = ratio.clamp(1 - self.epsilon, 1 + self.epsilon_high) * tokens.advantages
        # The ratio makes this an estimate under the present weights, in its gradient too (arXiv:2512.02556).
        ref_kl = ratio * _k3((tokens.ref_logprobs - tokens.logprobs) * sampled)
        loss = -torch.minimum(unclipped, clipped) - self.entropy_bonus * tokens.entropy * tokens.few_options
        if self.log_barrier:
            loss = loss + self.log_barrier * tokens.barrier
        if self.kl_penalty:
            loss = loss + self.kl_penalty * ref_kl
        format_loss = -tokens.logprobs * tokens.teaches_format
        return {
            "loss": loss * sampled + format_loss,
            "format_loss": format_loss,
            "choices": sampled,
            "approx_kl": _k3(log_ratio),
            "ref_kl": ref_kl,
            "clip_fraction": (clipped < unclipped).float(),
        }


def _k3(log_ratio: Tensor) -> Tensor:
    """Estimate KL(p ‖ q) from log(q / p) of a token drawn from p, with no bias and never below 0 (Schulman's k3)."""
    return log_ratio.expm1() - log_ratio
