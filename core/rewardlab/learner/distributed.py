"""A learner in several processes, on one machine or many.

Each process has the adapter and an optimiser, and DDP adds up their gradients, so all take the same steps. The first
alone knows the run: it writes the folder, and hands each of the others its share of the work.
"""

import contextlib
import functools
import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from rewardlab.envs.registry import EnvFactory
from rewardlab.episode import Episode
from rewardlab.errors import RewardLabError
from rewardlab.learner.launcher import started_followers
from rewardlab.learner.learner import Item, Learner, Outcome
from rewardlab.learner.process_group import NOTICING_S, Processes, joined
from rewardlab.processes import launched_processes
from rewardlab.rollout.policies.model import ModelPolicy


class _Adapter(torch.nn.Module):
    """Its backward pass adds nothing, and has DDP reduce what the micro-batches left, as after `no_sync`."""

    def __init__(self, weights: Iterable[torch.nn.Parameter]) -> None:
        super().__init__()
        self.weights = torch.nn.ParameterList(weights)

    def forward(self) -> Tensor:
        return 0 * torch.stack([weight.flatten()[0] for weight in self.weights]).sum()


class Replica(Learner):
    """One process's learner."""

    def __init__(self, policy: ModelPolicy, make_env: EnvFactory, group: Processes) -> None:
        super().__init__(policy, make_env)
        self.processes = group.size
        self._ddp = DistributedDataParallel(_Adapter(policy.loaded.trainable.values()), process_group=group.devices)

    def carry_out(self, orders: list[Any] | None = None) -> list[Any]:
        """The first process gives each one's order, and gets each one's outcome."""
        own: list[Any] = [None]
        dist.scatter_object_list(own, [None, *orders[1:]] if orders else None, src=0)
        work, share = orders[0] if orders else own[0]
        outcomes: list[Any] = [None] * self.processes
        outcome = work(self, share)
        dist.gather_object(None if orders else outcome, outcomes if orders else None, dst=0)
        return [outcome, *outcomes[1:]]

    @torch.enable_grad()
    def _sum_gradients(self) -> None:
        self._ddp().backward()
        for weight in self._ddp.parameters():
            if weight.grad is not None:
                weight.grad *= self.processes  # DDP takes the mean


class DistributedLearner(Replica):
    """The first process's learner."""

    _failure: BaseException | None = None

    def divide(self, work: Callable[[Learner, Sequence[Item]], Outcome], items: Sequence[Item]) -> list[Outcome]:
        if self._failure:
            raise RewardLabError("The processes are out of step after a failure.") from self._failure
        cuts = [len(items) * rank // self.processes for rank in range(self.processes + 1)]
        try:
            return self.carry_out([(work, items[start:end]) for start, end in itertools.pairwise(cuts)])
        except Exception as error:
            self._failure = error
            time.sleep(NOTICING_S)
            raise

    def evaluate(
        self, seeds: Sequence[int], temperature: float | None = None, policy: ModelPolicy | None = None
    ) -> Iterator[Episode]:
        if policy or self.spec.remote or self.policy.server:  # the other processes have none of these
            yield from super().evaluate(seeds, temperature, policy)
            return
        at_once = self.hardware.most_rows * self.processes
        work = functools.partial(Learner._evaluate, temperature=temperature)
        for start in range(0, len(seeds), at_once):
            yield from itertools.chain(*self.divide(work, seeds[start : start + at_once]))


@contextlib.contextmanager
def leading(processes: int, setup: Any) -> Iterator[Processes]:
    """Gather torchrun's processes, or else start `processes` on this machine. Each follower is sent `setup`."""
    launched = contextlib.nullcontext(lambda: None) if launched_processes() > 1 else started_followers(processes)
    with launched as ended, joined(ended) as group, group.leading():
        dist.broadcast_object_list([setup], src=0)
        yield group


def follow(make_replica: Callable[[Any, Processes], Replica]) -> None:
    """Carry out the first process's orders, until it ends this one."""
    with joined() as group, group.following():
        dist.broadcast_object_list(setup := [None], src=0)
        replica = make_replica(setup[0], group)
        while True:
            replica.carry_out()
