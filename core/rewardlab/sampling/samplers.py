"""Which sampler suits a kind of reply on this model and device."""

from typing import TYPE_CHECKING

from rewardlab.model.loading import LoadedModel
from rewardlab.model.tree_hidden_states import TreeHiddenStates
from rewardlab.sampling.distribution import TokenSampler
from rewardlab.sampling.sample import Sampler
from rewardlab.sampling.scoring_sampler import ScoringSampler
from rewardlab.sampling.slot_sampler import SlotSampler

if TYPE_CHECKING:
    from rewardlab.sampling.rollout_server import RolloutServer


def new_sampler(
    loaded: LoadedModel, pick: TokenSampler, *, constrained: bool, server: "RolloutServer | None" = None
) -> Sampler:
    if server:
        from rewardlab.sampling.server_sampler import ServerSampler  # its client takes a second to import

        return ServerSampler(server, pick, loaded.network.vocabulary)
    shares_prefixes = isinstance(loaded.hidden_states, TreeHiddenStates)
    if loaded.footprint is None or (constrained and shares_prefixes):
        return ScoringSampler(loaded, pick)
    return SlotSampler(loaded, loaded.footprint, pick)
