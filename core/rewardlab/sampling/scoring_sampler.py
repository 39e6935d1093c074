"""A sampler that asks for the hidden states at each choice.

With a tree of prefixes, forced tokens cost no round of their own and replies that agree are computed
once. That is the fastest way to write JSON.
"""

import itertools

import torch
from torch import Tensor

from rewardlab.model.hidden_states import Query
from rewardlab.model.loading import LoadedModel
from rewardlab.sampling.distribution import TokenSampler
from rewardlab.sampling.sample import Draft, Request, Sample, choose_all

KEPT_NUMBERS = 2**22  # of the tokens and hidden states that are remembered


class ScoringSampler:
    """Choices at places that it has met before go first, so that the new ones gather into one large pass."""

    def __init__(self, loaded: LoadedModel, pick: TokenSampler) -> None:
        self._loaded, self._pick = loaded, pick
        self._drafts: list[Draft] = []
        self._met: dict[tuple[int, ...], Tensor] = {}
        self._kept = 0

    def submit(self, request: Request) -> None:
        self._drafts.append(Draft(request))

    @torch.no_grad()
    def step(self) -> list[tuple[Request, Sample]]:
        if self._kept > KEPT_NUMBERS:
            self._met, self._kept = {}, 0
        if writing := {draft: tuple(draft.sample.tokens) for draft in self._drafts if not draft.sample.stop}:
            ready = {draft: place for draft, place in writing.items() if place in self._met}
            if not ready:  # more would push each other out of the cache, and be read anew at each choice
                fitting = self._loaded.hidden_states.fitting(list(writing.values()))
                ready = dict(itertools.islice(writing.items(), fitting))
            picks = self._loaded.memory.fit(lambda: self._round(ready))
            choose_all(list(ready), picks, in_threads=self._loaded.hardware.device != "cpu")
        finished = [(draft.request, draft.sample) for draft in self._drafts if draft.sample.stop]
        self._drafts = [draft for draft in writing if not draft.sample.stop]
        return finished

    def _round(self, drafts: dict[Draft, tuple[int, ...]]) -> list[list[float]]:
        if new := [place for place in dict.fromkeys(drafts.values()) if place not in self._met]:
            found = self._loaded.hidden_states.hidden([Query(place, [len(place) - 1]) for place in new], decoding=True)
            self._met |= zip(new, found, strict=True)
            self._kept += found.numel() + sum(map(len, new))
        hidden = torch.stack([self._met[place] for place in drafts.values()])
        given = [(draft.uniform, draft.request.temperature) for draft in drafts]
        return self._pick.among(self._loaded.network, hidden, [draft.allowed for draft in drafts], given).tolist()
