"""The cache that decoding runs on: one preallocated row for each sequence that is being written."""

import contextlib
import copy
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import Cache

from rewardlab.model.attention import Masked, Part, Rule
from rewardlab.model.hidden_states import HiddenStates, Prefill

_STATES = ("conv_states", "recurrent_states")


def _states(cache: Any) -> dict[tuple[int, str, int], Tensor]:
    """Each [batch, ...] tensor that the recurrent layers keep in a transformers cache, by its place there."""
    return {
        (number, kind, index): state
        for number, layer in enumerate(cache.layers if cache is not None else ())
        for kind in _STATES
        for index, state in getattr(layer, kind, {}).items()
        if state is not None
    }


@dataclass(frozen=True)
class Footprint:
    """What a cache holds of one token, measured by a pass: configurations name these sizes in many ways."""

    example: Prefill

    @classmethod
    def measure(cls, hidden_states: HiddenStates) -> "Footprint":
        return cls(next(HiddenStates.prefill(hidden_states, [[0, 0]])))

    @property
    def token_bytes(self) -> int:
        return sum(rows.nbytes for rows in self.example.parts.values())

    @property
    def state_bytes(self) -> int:
        return sum(state.nbytes for state in _states(self.example.recurrent).values())


class _StatesOnly(Cache):
    """Lends the recurrent layers their states. Keys and values are left to the view."""

    def update(self, key: Tensor, value: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        return key, value


class _RoundView:
    """One new token in each of the first rows."""

    def __init__(self, parts: dict[Part, Tensor], places: Tensor, shifts: Tensor) -> None:
        self.positions = (places + shifts)[:, None]
        self._parts, self._places = parts, places
        self._rows = torch.arange(len(places), device=places.device)
        self._attend = Masked(places[:, None])

    def put(self, part: Part, new: Tensor) -> Tensor:
        """Store [rows, heads, size], and return the rows so far."""
        stored = self._parts[part]
        stored[self._rows, :, self._places] = new.to(stored.dtype)
        return stored[: new.shape[0]]

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, rule: Rule) -> Tensor:
        keys, values = self.put((layer, "key"), key[:, :, 0]), self.put((layer, "value"), value[:, :, 0])
        return self._attend(query, keys, values, rule).transpose(1, 2)


class Slots:
    """Tensors keep their addresses from round to round, as a CUDA graph needs, until `resize`."""

    def __init__(self, hidden_states: HiddenStates, footprint: Footprint) -> None:
        self._hidden_states = hidden_states
        self._network = hidden_states.network
        self._example = footprint.example
        self.rows = self.length = 0
        shapes = {part: rows[0] for part, rows in self._example.parts.items()}
        if hidden_states.boundary:
            shapes[hidden_states.boundary, "input"] = next(iter(shapes.values())).new_empty(
                1, self._network.config.hidden_size
            )
        # [rows, heads, length, size]
        self._parts = {part: like.new_zeros(0, len(like), 0, like.shape[1]) for part, like in shapes.items()}
        self._states = {place: state[:0] for place, state in _states(self._example.recurrent).items()}
        # For each row: the token that it reads next, that token's place, and the shift of its positions.
        self._next = torch.zeros((0, 3), dtype=torch.long, device=self._network.device)
        self._lent: dict[int, Cache] = {}

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in (*self._parts.values(), *self._states.values()))

    def resize(self, rows: int, length: int) -> None:
        """Resize, and keep what fits. Part by part, so that the old and the new cache are never both whole."""
        kept, span = min(rows, self.rows), min(length, self.length)

        def with_rows(old: Tensor) -> Tensor:
            return torch.cat([old[:kept], old.new_zeros(rows - kept, *old.shape[1:])])

        for part, old in self._parts.items():
            self._parts[part] = new = old.new_zeros(rows, old.shape[1], length, old.shape[3])
            new[:kept, :, :span] = old[:kept, :, :span]
        self._states = {place: with_rows(old) for place, old in self._states.items()}
        self._next, self._lent = with_rows(self._next), {}
        self.rows, self.length = rows, length

    def load(self, first_row: int, sequences: Sequence[Sequence[int]]) -> None:
        """Begin a row with each sequence. Equal sequences are computed once."""
        rows_of: dict[tuple[int, ...], list[int]] = defaultdict(list)
        for row, tokens in enumerate(sequences, start=first_row):
            if len(tokens) > 1:
                rows_of[tuple(tokens)].append(row)
        loaded = slice(first_row, first_row + len(sequences))
        for state in self._states.values():
            state[loaded] = 0
        prefills = self._hidden_states.prefill(list(rows_of)) if rows_of else ()
        for (tokens, numbers), prefill in zip(rows_of.items(), prefills, strict=True):
            rows = torch.tensor(numbers, device=self._next.device)
            for part, stored in self._parts.items():
                stored[rows, :, : len(tokens) - 1] = prefill.parts[part].transpose(0, 1).to(stored.dtype)
            for place, state in _states(prefill.recurrent).items():
                self._states[place][rows] = state
        self._next[loaded] = torch.tensor([(t[-1], len(t) - 1, self._network.shift(len(t))) for t in sequences])

    def hand_over(self, row: int, tokens: Sequence[int]) -> None:
        """Leave the frozen layers' work on the `tokens` that a row has read to `HiddenStates`, for the update."""
        if self._hidden_states.boundary:
            parts = {part: stored[row, :, : len(tokens)].transpose(0, 1) for part, stored in self._parts.items()}
            self._hidden_states.remember(tokens, parts)

    def move(self, row: int, to: int, length: int) -> None:
        for stored in self._parts.values():
            stored[to, :, :length] = stored[row, :, :length]
        for state in (*self._states.values(), self._next):
            state[to] = state[row]

    def decoding(self, rows: int) -> contextlib.AbstractContextManager[None]:
        """Everything that a round of `rows` needs from the host. `read` is called inside it."""
        if self._states and rows not in self._lent:
            self._lent[rows] = self._lend(rows)
        boundary = self._hidden_states.boundary
        return self._network.calling({boundary: self._keep_input} if boundary else {})

    def read(self, rows: int) -> Tensor:
        """Pass each row's next token through the model; returns [rows, size]."""
        tokens, places, shifts = self._next[:rows].unbind(1)
        places = places.clamp(max=self.length - 1)  # a round may also run rows that are not in use
        view = _RoundView(self._parts, places, shifts)
        return self._network.hidden(tokens[:, None], view, self._lent.get(rows))[:, 0]

    def write(self, tokens: Tensor) -> None:
        """Set the token that each row reads next."""
        self._next[: len(tokens), 0] = tokens
        self._next[: len(tokens), 1] += 1

    def rewrite(self, rows: Tensor, tokens: Tensor) -> None:
        """Have these rows read other tokens than those that were written."""
        self._next[rows, 0] = tokens

    def _keep_input(self, layer: Any, hidden: Tensor, *args: Any, view: _RoundView, **kwargs: Any) -> Any:
        view.put((self._hidden_states.boundary, "input"), hidden)
        return layer(hidden, *args, view=view, **kwargs)

    def _lend(self, rows: int) -> Cache:
        """The layers update their states in place, and so in our rows."""
        layers = copy.deepcopy(self._example.recurrent.layers)
        for (number, kind, index), state in self._states.items():
            getattr(layers[number], kind)[index] = state[:rows]
        return _StatesOnly(layers=layers)
