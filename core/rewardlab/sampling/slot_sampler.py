"""Continuous batching: a finished reply leaves its row of the cache, and a waiting one takes a row."""

import itertools
from collections import deque
from dataclasses import dataclass

import torch

from rewardlab.model.loading import LoadedModel
from rewardlab.model.memory import retrying
from rewardlab.model.slots import Footprint, Slots
from rewardlab.sampling.decoding import NOT_FORCED, Decoder, next_power_of_two
from rewardlab.sampling.distribution import TokenSampler
from rewardlab.sampling.sample import Draft, Request, Sample, choose_all

BYTES_PER_LOGIT = 12  # in the model's precision, tempered, as a probability, and its mask
# Reading new prompts is a pass of its own, so a few newcomers wait this many rounds for company.
PATIENCE_ROUNDS = 8


@dataclass
class _Row:
    draft: Draft
    read: int  # how many of its tokens the model has read once this round is over


class SlotSampler:
    def __init__(self, loaded: LoadedModel, footprint: Footprint, pick: TokenSampler) -> None:
        self._loaded, self._footprint, self._pick = loaded, footprint, pick
        self._most_rows = loaded.hardware.most_rows
        self._waited = 0  # rounds
        self._waiting: deque[Draft] = deque()
        self._rows: list[_Row] = []
        self._finished: list[Draft] = []
        self.decoder: Decoder = loaded.idle_decoders.pop() if loaded.idle_decoders else self._new_decoder()
        self.decoder.pick = pick

    def __del__(self) -> None:
        """Leave the graphs to the next sampler, unless their cache takes memory that the update needs."""
        is_small = self.decoder.slots.nbytes <= self._loaded.cache_bytes
        if self.decoder.graphs and is_small and not self._loaded.idle_decoders:
            self._loaded.idle_decoders.append(self.decoder)
        elif self.decoder.graphs:
            self.decoder.graphs.clear()  # they refer to the decoder, which would otherwise wait for the collector

    def submit(self, request: Request) -> None:
        draft = Draft(request)
        if draft.sample.stop:
            self._finished.append(draft)
        else:
            self._waiting.append(draft)

    @torch.no_grad()
    def step(self) -> list[tuple[Request, Sample]]:
        if self._rows or self._waiting:
            picks = retrying(self._round, self._economise)
            choosing = [at for at, row in enumerate(self._rows) if row.read == len(row.draft.sample.tokens)]
            drafts = [self._rows[at].draft for at in choosing]
            choose_all(drafts, [picks[at] for at in choosing], in_threads=self._loaded.hardware.device != "cpu")
            self._release()
        finished, self._finished = self._finished, []
        return [(draft.request, draft.sample) for draft in finished]

    def _new_decoder(self) -> Decoder:
        slots = Slots(self._loaded.hidden_states, self._footprint)
        return Decoder(self._loaded.network, slots, self._pick, self._loaded.hardware.new_graphs())

    def _rows_that_fit(self, length: int) -> int:
        fixed = self._footprint.state_bytes + BYTES_PER_LOGIT * self._loaded.network.head_width
        room = self._loaded.hardware.slot_bytes(self._loaded.cache_bytes)
        fitting = room // (fixed + length * self._footprint.token_bytes)
        return max(1, min(fitting, self._most_rows))

    def _length_for(self, tokens: int) -> int:
        """A round attends over the whole length, so a CPU keeps it tight. On CUDA each change costs new graphs."""
        coarse = next_power_of_two(tokens)
        step = max(256, coarse // 4) if self.decoder.graphs else max(32, coarse // 16)
        return min(tokens + -tokens % step, self._loaded.network.context_length)

    def _round(self) -> list[list[float]]:
        self._arrange()
        given, allowed = [], []
        for row in self._rows:
            tokens = row.draft.sample.tokens
            forced = row.read < len(tokens)
            given.append((row.draft.uniform, tokens[row.read] if forced else NOT_FORCED, row.draft.request.temperature))
            allowed.append(None if forced else row.draft.allowed)
        return self.decoder.run(given, allowed)

    def _arrange(self) -> None:
        """Give rows to as many drafts as fit, the oldest first. One that loses its row is read again later."""
        self._waited = self._waited + 1 if self._waiting else 0
        admitting = self._waited >= PATIENCE_ROUNDS or PATIENCE_ROUNDS * len(self._waiting) >= len(self._rows)
        count = length = 0
        for draft in itertools.chain((row.draft for row in self._rows), self._waiting if admitting else ()):
            longer = max(length, self._length_for(len(draft.sample.tokens)))
            if count >= self._rows_that_fit(longer):
                break
            count, length = count + 1, longer
        self._send_back(keep=count)
        slots = self.decoder.slots
        is_too_long = slots.length > 2 * length and not self.decoder.graphs
        if count > slots.rows or length > slots.length or is_too_long:
            self.decoder.resize(min(next_power_of_two(count), self._rows_that_fit(length)), length)
        if new := [self._waiting.popleft() for _ in range(count - len(self._rows))]:
            self._rows += [_Row(draft, len(draft.sample.tokens)) for draft in new]
            slots.load(count - len(new), [draft.sample.tokens for draft in new])
            self._waited = 0

    def _send_back(self, keep: int) -> None:
        while len(self._rows) > keep:
            self._waiting.appendleft(self._rows.pop().draft)

    def _release(self) -> None:
        """The last row moves into each gap, so that those in use stay together."""
        slots, network = self.decoder.slots, self._loaded.network
        for index, row in reversed(list(enumerate(self._rows))):
            if row.draft.sample.stop:
                slots.hand_over(index, row.draft.sample.tokens[: row.read])
                self._finished.append(row.draft)
            elif network.shift(row.read + 1) != network.shift(row.read):  # its keys no longer hold
                self._waiting.appendleft(row.draft)
            else:
                row.read += 1
                continue
            if (last := self._rows.pop()) is not row:
                slots.move(len(self._rows), index, last.read)
                self._rows[index] = last

    def _economise(self) -> str | None:
        in_use = max(len(self._rows), self.decoder.slots.rows) or self._most_rows
        self._send_back(keep=0)
        self.decoder = self._new_decoder()
        self._most_rows = max(1, in_use // 2)
        smaller_passes = self._loaded.memory.economise()
        return f"{self._most_rows} replies at once" if in_use > 1 else smaller_passes
