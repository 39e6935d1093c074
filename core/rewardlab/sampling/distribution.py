"""The distribution that a token is drawn from, and the draw. Both stay on the model's device."""

import copy
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from rewardlab.config import COLDEST
from rewardlab.model.network import Network
from rewardlab.sampling.grammar import FEW_OPTIONS, TokenIds

BLOCK = 128  # a draw finds a block of this many tokens first, which spares a running sum over the vocabulary
HOST_LOGITS_AT_ONCE = 2**21  # so that their copies in float32 stay in a CPU's cache
NEAR_ZERO = 1e-20  # as a temperature, it leaves only the likeliest token


def allowed_logits(
    network: Network, hidden: Tensor, allowed: Sequence[TokenIds | None]
) -> tuple[Tensor, TokenIds | None]:
    """Logits [places, columns] under the constraints, and each column's token. None: columns are tokens."""
    if all(tokens is None for tokens in allowed):
        return network.logits(hidden), None
    everything = np.arange(network.vocabulary) if any(tokens is None for tokens in allowed) else np.arange(0)
    distinct = {id(tokens): everything if tokens is None else tokens for tokens in allowed}  # many share one array
    permitted = np.zeros((len(distinct), max(tokens[-1] for tokens in distinct.values()) + 1), dtype=bool)
    for row, tokens in enumerate(distinct.values()):
        permitted[row, tokens] = True
    columns = np.flatnonzero(permitted.any(axis=0))
    row_of = {key: row for row, key in enumerate(distinct)}
    forbidden = torch.as_tensor(~permitted[:, columns], device=hidden.device)[[row_of[id(each)] for each in allowed]]
    logits = network.logits(hidden, torch.as_tensor(columns, device=hidden.device))
    return logits.masked_fill(forbidden, -torch.inf), columns


def tempered(logits: Tensor, temperature: float) -> Tensor:
    """Apply the temperature. Sampling and training both go through here, so the importance ratio starts at 1."""
    return logits.float() if temperature == 1 else logits.float() / temperature


def _first_past(masses: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """The column at which each row's running sum passes `target`, and what is left of the target there.

    Rounding can leave a sum short of its target: then it is the last column with any mass.
    """
    running, count = masses.cumsum(-1), masses.shape[-1]
    order = torch.arange(1, count + 1, device=masses.device)
    column = (torch.where(running > target, 2 * count + 1 - order, order) * (masses > 0)).argmax(-1, keepdim=True)
    return column, target - (running - masses).gather(1, column)


class TokenSampler:
    """Inverts the distribution function, so that one random number decides a choice on any device.

    Among few options, a share `exploration` of the draws is uniform. The log-probability is still the model's own.
    With no `temperature`, each row is given its own.
    """

    def __init__(
        self, network: Network, stop_tokens: Sequence[int], temperature: float | None, exploration: float = 0
    ) -> None:
        self._stop_tokens = torch.tensor(stop_tokens, dtype=torch.long, device=network.device)
        self._temperature, self._exploration = temperature, exploration
        self.stop_tokens = tuple(stop_tokens)
        self.kind = (self.stop_tokens, temperature)  # two of a kind draw alike among many options

    def temperature_for(self, own: float) -> float:
        return own if self._temperature is None else self._temperature

    def __call__(
        self, logits: Tensor, uniform: Tensor, columns: Tensor | None = None, temperatures: Tensor | None = None
    ) -> Tensor:
        """[rows, 3]: the token, its log-probability and whether it ends a turn. float32 holds any id exactly."""
        if self._temperature is not None or temperatures is None:
            temperatures = torch.full_like(uniform, self._temperature or 0)
        at_once = max(1, HOST_LOGITS_AT_ONCE // logits.shape[1]) if logits.is_cpu else logits.shape[0]
        parts = zip(logits.split(at_once), uniform.split(at_once), temperatures.split(at_once), strict=True)
        return torch.cat([self._pick(*part, columns) for part in parts])

    def among(
        self, network: Network, hidden: Tensor, allowed: Sequence[TokenIds | None], given: Sequence[tuple[float, float]]
    ) -> Tensor:
        """Draw from the very logits that training computes. Each row is `given` a random number and a temperature."""
        logits, columns = allowed_logits(network, hidden, allowed)
        uniform, temperatures = torch.tensor(given, device=network.device).unbind(1)
        tokens = None if columns is None else torch.as_tensor(columns, device=network.device)
        return self(logits, uniform, tokens, temperatures)

    def from_logprobs(
        self, logprobs: Mapping[int, float], given: Sequence[tuple[float, float]], *, explores: bool
    ) -> Tensor:
        """Draw several times from one distribution over tokens."""
        pick, device = copy.copy(self), self._stop_tokens.device
        pick._exploration = self._exploration if explores else 0
        logits = torch.tensor([list(logprobs.values())], dtype=torch.float32, device=device).repeat(len(given), 1)
        uniform, temperatures = torch.tensor(given, device=device).unbind(1)
        return pick(logits, uniform, torch.tensor(list(logprobs), device=device), temperatures)

    def _pick(self, logits: Tensor, uniform: Tensor, temperatures: Tensor, columns: Tensor | None) -> Tensor:
        if spare := -logits.shape[1] % BLOCK:
            logits = torch.nn.functional.pad(logits, (0, spare), value=-torch.inf)
        if self._temperature and self._temperature >= COLDEST:
            logits = tempered(logits, self._temperature)
        else:
            is_sampled = temperatures >= COLDEST
            logits = logits.float() - logits.amax(-1, keepdim=True)
            logits /= torch.where(is_sampled, temperatures, NEAR_ZERO)[:, None]
            uniform = uniform * is_sampled  # of equally likely tokens, greedy takes the first
        probabilities = logits.softmax(-1)
        if self._exploration:
            allowed = logits.isfinite()
            count = allowed.sum(-1, keepdim=True)
            probabilities = probabilities.lerp(allowed / count, self._exploration * (count <= FEW_OPTIONS))
        blocks = probabilities.unflatten(1, (-1, BLOCK))
        masses = blocks.sum(-1)
        block, rest = _first_past(masses, uniform[:, None] * masses.sum(-1, keepdim=True))
        within, _ = _first_past(blocks.gather(1, block[:, :, None].expand(-1, 1, BLOCK))[:, 0], rest)
        column = block * BLOCK + within
        token = column if columns is None else columns[column]
        ends_turn = (token == self._stop_tokens).any(-1, keepdim=True)
        logprob = (
            logits.log_softmax(-1).gather(1, column) if self._exploration else probabilities.gather(1, column).log()
        )
        return torch.cat([token.float(), logprob, ends_turn.float()], dim=1)
