"""A learner in several processes, on one machine or many.

The first process leads: it alone has the optimiser and writes the run. The others keep nothing but
the model, and take the adapter's weights with each order, so resuming and choosing a checkpoint need
nothing from them. Orders and episodes travel over gloo; weights and gradients over NCCL between GPUs.
"""

import contextlib
import datetime
import functools
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from rewardlab.episode import Episode
from rewardlab.errors import RewardLabError, describe
from rewardlab.learner.launcher import started_followers
from rewardlab.learner.learner import Item, Learner, Outcome
from rewardlab.learner.peers import JOINING, Peers, gone
from rewardlab.processes import launched_processes
from rewardlab.rollout.policies.model import ModelPolicy

EXCHANGE = datetime.timedelta(seconds=30)  # for a collective, at which all have already arrived


def tensor_backend(devices: Sequence[str | None]) -> str:
    """From each process's GPU, if it has one. NCCL refuses two processes on one card."""
    return "nccl" if dist.is_nccl_available() and all(devices) and len(set(devices)) == len(devices) else "gloo"


class _Group:
    """All of a run's processes. Each must make the same calls in the same order."""

    def __init__(self, peers: Peers) -> None:
        self._peers, self.rank, self.size = peers, dist.get_rank(), dist.get_world_size()
        self._nccl: Any = None

    def broadcast(self, value: Any = None) -> Any:
        self._peers.meet()
        dist.broadcast_object_list(box := [value], src=0)
        return box[0]

    def results(self, own: Any) -> list[Any]:
        """Everyone's result. If one is a failure, everyone raises it."""
        self._peers.meet()
        results: list[Any] = [None] * self.size
        dist.all_gather_object(results, own)
        if failure := next((each for each in results if isinstance(each, Exception)), None):
            raise failure
        return results

    def connect(self, learner: Learner | Exception) -> None:
        """Once every process has loaded its model."""
        on_cuda = isinstance(learner, Learner) and learner.hardware.device == "cuda"
        card = str(torch.cuda.get_device_properties().uuid) if on_cuda else None
        if tensor_backend(self.results(learner if isinstance(learner, Exception) else card)) == "nccl":
            self._nccl = dist.new_group(backend="nccl", timeout=EXCHANGE)

    def carry_out(self, learner: Learner, order: Any) -> list[Any]:
        loaded, (work, shares) = learner.policy.loaded, order
        weights = list(loaded.trainable.values())
        sizes = [weight.numel() for weight in weights]
        own = self._flat(weights)
        dist.broadcast(leaders := own.clone(), src=0, group=self._nccl)
        if not torch.equal(leaders, own):
            parts = zip(loaded.trainable, weights, leaders.split(sizes), strict=True)
            loaded.set_adapter({name: part.view_as(weight) for name, weight, part in parts})

        loaded.model.zero_grad()
        outcomes = self.results(_attempt(work, learner, shares[self.rank]))
        if any(self.results(any(weight.grad is not None for weight in weights))):
            total = self._flat([torch.zeros_like(each) if each.grad is None else each.grad for each in weights])
            dist.all_reduce(total, group=self._nccl)
            for weight, part in zip(weights, total.split(sizes), strict=True):
                weight.grad = part.view_as(weight).to(weight.device)
        return outcomes

    def _flat(self, tensors: Sequence[Tensor]) -> Tensor:
        flat = parameters_to_vector(tensors).detach()
        return flat if self._nccl else flat.cpu()


@contextlib.contextmanager
def _joined(ended: Callable[[], str | None] = lambda: None) -> Iterator[_Group]:
    """By the variables that torchrun sets. Its agent keeps the store; without one, the first process does."""
    rank, size = int(os.environ["RANK"]), launched_processes()
    keeps_store = rank == 0 and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True"
    address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    shared = dist.TCPStore(*address, is_master=keeps_store, timeout=JOINING, wait_for_workers=False)
    store = dist.PrefixStore(f"rewardlab/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", shared)
    # Left to itself, NCCL ends the process at a failure, before the run's status can say why.
    os.environ.setdefault("TORCH_NCCL_ASYNC_ERROR_HANDLING", "2")
    peers = Peers(store, rank, size, ended)
    with contextlib.ExitStack() as afterwards, peers.watched():
        peers.meet()
        dist.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=EXCHANGE)
        afterwards.callback(dist.destroy_process_group)
        yield _Group(peers)


@contextlib.contextmanager
def _peer_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # work that fails does so as a result, so this is the connection
        raise gone(describe(error)) from error


class DistributedLearner(Learner):
    def __init__(self, alone: Learner, group: _Group) -> None:
        super().__init__(alone.policy, alone.make_env)
        self._group = group
        self.processes = group.size

    def divide(self, work: Callable[[Learner, Sequence[Item]], Outcome], items: Sequence[Item]) -> list[Outcome]:
        cuts = [len(items) * rank // self.processes for rank in range(self.processes + 1)]
        order = (work, [items[cuts[rank] : cuts[rank + 1]] for rank in range(self.processes)])
        with _peer_errors():
            self._group.broadcast(order)
            return self._group.carry_out(self, order)

    def evaluate(
        self, seeds: Sequence[int], temperature: float | None = None, policy: ModelPolicy | None = None
    ) -> Iterator[Episode]:
        if policy or self.spec.remote:  # the other processes have neither the policy nor a server's sessions
            yield from super().evaluate(seeds, temperature, policy)
            return
        at_once = self.hardware.most_rows * self.processes
        work = functools.partial(Learner._evaluate, temperature=temperature)
        for start in range(0, len(seeds), at_once):
            yield from itertools.chain(*self.divide(work, seeds[start : start + at_once]))


@contextlib.contextmanager
def leading(alone: Learner, processes: int, setup: Any) -> Iterator[Learner]:
    """A launcher's processes, else `processes` on this machine. `follow` builds each replica from `setup`."""
    if max(processes, launched_processes()) == 1:
        yield alone
        return
    launched = contextlib.nullcontext(lambda: None) if launched_processes() > 1 else started_followers(processes)
    with launched as ended, _joined(ended) as group:
        with _peer_errors():
            group.broadcast(setup)
            group.connect(alone)
        yield DistributedLearner(alone, group)
        with contextlib.suppress(RuntimeError, RewardLabError):  # the run is whole, whoever leaves first
            group.broadcast(None)


def follow(make_learner: Callable[[Any], Learner]) -> None:
    """Carry out the leader's orders until there are no more. The leader reports every failure."""
    with contextlib.suppress(RuntimeError, RewardLabError), _joined() as group:
        group.connect(learner := _attempt(make_learner, group.broadcast()))
        while order := group.broadcast():
            group.carry_out(learner, order)


def _attempt(work: Callable[..., Any], *arguments: Any) -> Any:
    """A failure is handed on as a result, so that no process is left waiting for this one."""
    try:
        return work(*arguments)
    except Exception as error:
        return RewardLabError(describe(error))
