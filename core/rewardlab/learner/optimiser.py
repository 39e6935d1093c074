"""AdamW on the adapter, with gradient clipping and, in float16, loss scaling."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from torch import Tensor

from rewardlab.errors import RewardLabError
from rewardlab.labels import flag

MAX_GRADIENT_NORM = 1.0
BETAS = 0.9, 0.95  # a run has a few hundred updates at most, so the large gradients of its start must be forgotten soon
# In float16 small gradients round to zero, so the loss is scaled up: by 2^16 at first, and by half as much
# after each overflow. After this many updates without one, the scale has doubled.
FIRST_SCALE_LOG2, UPDATES_PER_DOUBLING = 16, 256
_SCALE = "loss_scale_log2"

Outcome = TypeVar("Outcome")


class Optimiser:
    def __init__(self, weights: Sequence[torch.nn.Parameter], *, scales_loss: bool) -> None:
        self._weights = weights
        self._adamw = torch.optim.AdamW(weights, betas=BETAS, weight_decay=0.0, fused=True)
        self._scales_loss = scales_loss
        self._scale_log2 = float(FIRST_SCALE_LOG2)

    def scaled(self, backward: Callable[[float], Outcome]) -> Outcome:
        """Call `backward` with the loss scale, and unscale the gradient that it leaves.

        Unlike with torch's GradScaler, a batch that overflows is not skipped but computed again.
        """
        while True:
            scale = 2.0 ** int(self._scale_log2) if self._scales_loss else 1.0
            outcome = backward(scale)
            gradients = [weight.grad for weight in self._weights if weight.grad is not None]
            if scale <= 1 or torch.nn.utils.get_total_norm(gradients, torch.inf).isfinite():
                break
            self._scale_log2 -= 1
        if scale != 1:
            for gradient in gradients:
                gradient /= scale
        return outcome

    def step(self, learning_rate: float) -> float:
        """Apply the gradient, and return its norm before clipping."""
        norm = torch.nn.utils.clip_grad_norm_(self._weights, MAX_GRADIENT_NORM)
        if not norm.isfinite():
            advice = f"If float16 overflows, try {flag('precision', 'float32')}." if self._scales_loss else ""
            raise RewardLabError("The gradient is not finite. Check the rewards, or lower the learning rate.", advice)
        self._adamw.param_groups[0]["lr"] = learning_rate
        self._adamw.step()
        self._adamw.zero_grad()
        self._scale_log2 = min(self._scale_log2 + 1 / UPDATES_PER_DOUBLING, 2 * FIRST_SCALE_LOG2)
        return float(norm)

    def state(self) -> dict[str, Tensor]:
        by_weight = self._adamw.state_dict()["state"]
        state = {f"{index}.{name}": value.cpu() for index, entry in by_weight.items() for name, value in entry.items()}
        return state | ({_SCALE: torch.tensor(self._scale_log2)} if self._scales_loss else {})

    def restore(self, state: dict[str, Tensor]) -> None:
        self._scale_log2 = float(state.get(_SCALE, FIRST_SCALE_LOG2))
        by_weight: dict[int, dict[str, Tensor]] = {}
        for key in state.keys() - {_SCALE}:
            index, _, name = key.partition(".")
            by_weight.setdefault(int(index), {})[name] = state[key]
        self._adamw.load_state_dict({**self._adamw.state_dict(), "state": by_weight})
