"""A model too large for one device, split over the processes by FSDP2.

Only the frozen weights of the layers are split. The adapter is small, so each process keeps it whole, as with DDP,
and a checkpoint is the same whatever their number. So are the embeddings, which each pass needs from start to end.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist
import transformers
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard

from rewardlab.model.hardware import Hardware
from rewardlab.model.hidden_states import HiddenStates, Query, split_at_switch
from rewardlab.model.network import Network
from rewardlab.model.source import ModelSource

FITS_BELOW = 0.7  # of a device's memory; the rest is for caches and activations
FOUR_BIT_BYTES = 0.6  # for a weight, with its scales and the unquantised embeddings


def weight_bytes(source: ModelSource, hardware: Hardware) -> float:
    config = transformers.AutoConfig.from_pretrained(source.name, revision=source.revision, trust_remote_code=False)
    with torch.device("meta"):
        count = transformers.AutoModelForCausalLM.from_config(config, trust_remote_code=False).num_parameters()
    return count * (FOUR_BIT_BYTES if hardware.four_bit else hardware.dtype.itemsize)


def fits_one_device(source: ModelSource, hardware: Hardware) -> bool:
    """Processes on a CPU share its memory, so splitting the model there gains nothing."""
    if hardware.device != "cuda":
        return True
    return weight_bytes(source, hardware) < FITS_BELOW * torch.cuda.mem_get_info()[1]


def shard_layers(layers: torch.nn.ModuleList, mesh: DeviceMesh) -> None:
    """Each layer goes to the device and is split there before the next, so the whole model never is."""
    for layer in layers:
        adapter: Any = {weight for name, weight in layer.named_parameters() if "lora_" in name}
        fully_shard(layer, mesh=mesh, reshard_after_forward=True, ignored_params=adapter)


class ShardedHiddenStates(HiddenStates):
    """A layer's weights are gathered from all processes, so each must make as many passes as the others."""

    def __init__(self, network: Network, micro_batch_tokens: int, mesh: DeviceMesh) -> None:
        super().__init__(network, micro_batch_tokens)
        self._group = mesh.get_group()

    def micro_batches(self, queries: Sequence[Query]) -> Iterator[slice]:
        """Once its own are done, a process keeps the others company with passes that count for nothing."""
        parts = list(super().micro_batches(queries))
        most = torch.tensor(len(parts), device=self.network.device)
        dist.all_reduce(most, dist.ReduceOp.MAX, self._group)
        yield from parts
        for _ in range(int(most) - len(parts)):
            if (idle := self.hidden([Query([0, 0], [1])])).requires_grad:
                (0 * idle.float().sum()).backward()

    def hidden(self, queries: Sequence[Query], *, decoding: bool = False) -> Tensor:
        return self._one_pass(split_at_switch(queries, self.network.switch))
