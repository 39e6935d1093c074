"""A sampler that asks the scorer at each choice.

With a tree of prefixes, forced tokens cost no round of their own and replies that agree are computed
once. That is the fastest way to write short JSON on a CPU.
"""

import torch

from rewardlab.model.loading import LoadedModel
from rewardlab.model.scorer import Query
from rewardlab.sampling.distribution import Picker, allowed_logits
from rewardlab.sampling.sample import Draft, Request, Sample


class ScoringSampler:
    def __init__(self, loaded: LoadedModel, pick: Picker) -> None:
        self._loaded, self._pick = loaded, pick
        self._drafts: list[Draft] = []

    def submit(self, request: Request) -> None:
        self._drafts.append(Draft(request))

    @torch.no_grad()
    def step(self) -> list[tuple[Request, Sample]]:
        if writing := [draft for draft in self._drafts if not draft.sample.stop]:
            for draft, picked in zip(writing, self._loaded.memory.fit(lambda: self._round(writing)), strict=True):
                draft.choose(*picked)
        finished = [(draft.request, draft.sample) for draft in self._drafts if draft.sample.stop]
        self._drafts = [draft for draft in writing if not draft.sample.stop]
        return finished

    def _round(self, drafts: list[Draft]) -> list[list[float]]:
        network = self._loaded.network
        queries = [Query(draft.sample.tokens, [len(draft.sample.tokens) - 1]) for draft in drafts]
        hidden = self._loaded.scorer.hidden(queries, decoding=True)
        logits, columns = allowed_logits(network, hidden, [draft.allowed for draft in drafts])
        uniform = torch.tensor([draft.uniform for draft in drafts], device=network.device)
        tokens = None if columns is None else torch.as_tensor(columns, device=network.device)
        return self._pick(logits, uniform, tokens).tolist()
