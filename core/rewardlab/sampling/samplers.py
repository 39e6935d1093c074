"""Which sampler suits a kind of reply on this model and device."""

from rewardlab.model.loading import LoadedModel
from rewardlab.model.tree_hidden_states import TreeHiddenStates
from rewardlab.sampling.distribution import TokenSampler
from rewardlab.sampling.sample import Sampler
from rewardlab.sampling.scoring_sampler import ScoringSampler
from rewardlab.sampling.slot_sampler import SlotSampler


def new_sampler(loaded: LoadedModel, pick: TokenSampler, *, constrained: bool) -> Sampler:
    shares_prefixes = isinstance(loaded.hidden_states, TreeHiddenStates)
    if loaded.footprint is None or (constrained and shares_prefixes):
        return ScoringSampler(loaded, pick)
    return SlotSampler(loaded, loaded.footprint, pick)
