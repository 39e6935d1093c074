"""One update of the adapter, in micro-batches."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from rewardlab.errors import RewardLabError
from rewardlab.policies.model.policy import ModelPolicy
from rewardlab.policies.model.sample import Sample

MAX_GRADIENT_NORM = 1.0

# (indices of the samples in this pass, their choices' log-probabilities, entropies) -> loss per choice
TokenLoss = Callable[[Sequence[int], Tensor, Tensor], Tensor]


class Optimiser:
    def __init__(self, policy: ModelPolicy) -> None:
        self._policy = policy
        self._weights = list(policy.loaded.trainable.values())
        self._adamw = torch.optim.AdamW(self._weights, weight_decay=0.0, fused=True)

    def backward(self, samples: Sequence[Sample], token_loss: TokenLoss) -> float:
        """Set the gradient of the loss per sample. How the batch is cut into passes does not change it."""
        self._adamw.zero_grad()
        order = sorted(range(len(samples)), key=lambda index: samples[index].tokens)  # shared prefixes meet
        total = 0.0
        for part in self._policy.loaded.scorer.micro_batches([samples[index].query for index in order]):
            log_probability, entropy = self._policy.score([samples[index] for index in order[part]])
            loss = token_loss(order[part], log_probability, entropy).sum() / len(samples)
            loss.backward()
            total += loss.item()
        return total

    def step(self, learning_rate: float) -> float:
        """Apply the gradient, and return its norm before clipping."""
        norm = torch.nn.utils.clip_grad_norm_(self._weights, MAX_GRADIENT_NORM)
        if not norm.isfinite():
            raise RewardLabError("The gradient is not finite. Check the rewards, or lower the learning rate.")
        self._adamw.param_groups[0]["lr"] = learning_rate
        self._adamw.step()
        self._policy.loaded.scorer.weights_changed()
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
