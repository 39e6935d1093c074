"""One update of the adapter, in micro-batches."""

import functools
from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor

from rewardlab.errors import RewardLabError
from rewardlab.rollout.policies.model import ModelPolicy
from rewardlab.training.experience import Experience
from rewardlab.training.loss import Choices, Objective
from rewardlab.training.replicas import Replicas

MAX_GRADIENT_NORM = 1.0


class Optimiser:
    def __init__(self, replicas: Replicas) -> None:
        self._replicas = replicas
        self._weights = list(replicas.policy.loaded.trainable.values())
        self._adamw = torch.optim.AdamW(self._weights, weight_decay=0.0, fused=True)

    def backward(self, batch: Sequence[Experience], objective: Objective) -> Counter[str]:
        """Set the gradient, which does not depend on how passes or processes split the batch.

        Returns sums for the log: loss, choices, kl and entropy.
        """
        in_order = sorted(batch, key=lambda experience: experience.sample.tokens)  # shared prefixes meet
        sums: Counter[str] = Counter()
        for share in self._replicas.divide(functools.partial(_backward, objective=objective), in_order):
            sums.update(share)
        return sums

    def step(self, learning_rate: float) -> float:
        """Apply the gradient, and return its norm before clipping."""
        norm = torch.nn.utils.clip_grad_norm_(self._weights, MAX_GRADIENT_NORM)
        if not norm.isfinite():
            raise RewardLabError("The gradient is not finite. Check the rewards, or lower the learning rate.")
        self._adamw.param_groups[0]["lr"] = learning_rate
        self._adamw.step()
        self._adamw.zero_grad()
        self._replicas.policy.loaded.scorer.weights_changed()
        return float(norm)

    def state(self) -> dict[str, Tensor]:
        by_weight = self._adamw.state_dict()["state"]
        return {f"{index}.{name}": value for index, entry in by_weight.items() for name, value in entry.items()}

    def restore(self, state: dict[str, Tensor]) -> None:
        by_weight: dict[int, dict[str, Tensor]] = {}
        for key, value in state.items():
            index, _, name = key.partition(".")
            by_weight.setdefault(int(index), {})[name] = value
        self._adamw.load_state_dict({**self._adamw.state_dict(), "state": by_weight})


def _backward(replicas: Replicas, batch: Sequence[Experience], objective: Objective) -> Counter[str]:
    return replicas.policy.loaded.memory.fit(lambda: _accumulate(replicas.policy, batch, objective))


def _accumulate(policy: ModelPolicy, batch: Sequence[Experience], objective: Objective) -> Counter[str]:
    policy.loaded.model.zero_grad()
    sums: Counter[str] = Counter()
    for part in policy.loaded.scorer.micro_batches([experience.sample.query for experience in batch]):
        log_probability, entropy = policy.score([experience.sample for experience in batch[part]])
        rows = [
            (each.weight, choice.log_probability, each.advantage, len(choice.allowed))
            for each in batch[part]
            for choice in each.sample.choices
        ]
        weight, *recorded = torch.tensor(rows, device=entropy.device).T
        choices = Choices(log_probability, entropy, *recorded)
        loss = (weight * objective(choices)).sum()
        loss.backward()
        sums.update(
            {"loss": loss.item(), "choices": len(rows), "kl": choices.kl.sum().item(), "entropy": entropy.sum().item()}
        )
    return sums
