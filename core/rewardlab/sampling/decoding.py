"""One round of decoding from the slots: the model, the masks, the draw and the stop test, all on the device."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from rewardlab.model.graphs import Graphs
from rewardlab.model.network import Network
from rewardlab.model.slots import Slots
from rewardlab.sampling.distribution import TokenSampler
from rewardlab.sampling.grammar import TokenIds, has_few_options

NOT_FORCED = -1
KEPT_MASKS = 256
FEWEST_GRAPH_ROWS = 16


def next_power_of_two(number: int) -> int:
    return 1 << (number - 1).bit_length()


class Decoder:
    def __init__(self, network: Network, slots: Slots, pick: TokenSampler, graphs: Graphs | None) -> None:
        self._network, self.slots, self.pick, self.graphs = network, slots, pick, graphs
        self._masks: dict[int, tuple[TokenIds | None, Tensor]] = {}  # by the array's id, which holding it keeps
        self.resize(0, 1)

    def resize(self, rows: int, length: int) -> None:
        if self.graphs:
            self.graphs.clear()
        self.slots.resize(rows, length)
        device = self._network.device
        self._given = torch.zeros((rows, 3), device=device)
        self._forbidden = torch.zeros((rows, self._network.head_width), dtype=torch.bool, device=device)

    def round(self, rows: int, masked: bool, pick: TokenSampler) -> tuple[Tensor, Tensor]:
        """Give the picks and the hidden states. It reads only the device, and leaves the next tokens there."""
        hidden = self.slots.read(rows)
        logits = self._network.logits(hidden)
        if masked:
            logits = logits.masked_fill(self._forbidden[:rows], -torch.inf)
        uniform, forced, temperatures = self._given[:rows].unbind(1)
        picked = pick(logits, uniform, None, temperatures)
        self.slots.write(torch.where(forced == NOT_FORCED, picked[:, 0], forced).long())
        return picked, hidden

    def run(self, given: Sequence[tuple[float, int, float]], allowed: Sequence[TokenIds | None]) -> list[list[float]]:
        """Pick each row's token as `TokenSampler` does, `given` a random number, a forced token and a temperature."""
        used = len(given)
        self._given[:used] = torch.tensor(given)
        many = [None if has_few_options(tokens) else tokens for tokens in allowed]
        if masked := any(tokens is not None for tokens in many):
            self._forbidden[:used] = torch.stack([self._mask(tokens) for tokens in many])
        # Few shapes: on CUDA each is a graph, and a CPU compiles a kernel for each.
        if self.graphs:
            rows = max(next_power_of_two(used), FEWEST_GRAPH_ROWS)
        else:
            rows = next_power_of_two(used) if used < 4 else used + -used % 4
        rows = min(rows, self.slots.rows)
        work = functools.partial(self.round, rows, masked, self.pick)
        with self.slots.decoding(rows):
            picked, hidden = self.graphs.run((rows, masked, self.pick.kind), work) if self.graphs else work()
        # Training computes few options in float32, and the 16-bit head would round them by several percent.
        if few := [row for row, tokens in enumerate(allowed) if has_few_options(tokens)]:
            index = torch.tensor(few, device=hidden.device)
            draws = [(given[row][0], given[row][2]) for row in few]
            picked[index] = exact = self.pick.among(self._network, hidden[index], [allowed[row] for row in few], draws)
            self.slots.rewrite(index, exact[:, 0].long())
        return picked[:used].tolist()

    def _mask(self, allowed: TokenIds | None) -> Tensor:
        if id(allowed) not in self._masks:
            if len(self._masks) == KEPT_MASKS:
                self._masks.clear()
            forbidden = torch.full((self._network.head_width,), allowed is not None)
            if allowed is not None:
                forbidden[torch.from_numpy(allowed)] = False
            self._masks[id(allowed)] = allowed, forbidden.to(self._network.device)
        return self._masks[id(allowed)][1]
