"""Replicas in several processes, on one machine or many, joined through accelerate.

The first process leads: it alone has the optimiser and writes the run. The others keep nothing but
the model, and take the adapter's weights with each order, so resuming and choosing a checkpoint need
nothing from them. Only an adapter's worth of numbers travels, so it goes over gloo on every device.
"""

import contextlib
import datetime
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import psutil
import torch
from accelerate import PartialState
from accelerate.utils import broadcast, broadcast_object_list, gather_object, reduce
from torch.nn.utils import parameters_to_vector

from rewardlab.errors import RewardLabError, describe
from rewardlab.processes import child_environment, end_family, free_port, launched_processes, module_command
from rewardlab.training.replicas import Item, Outcome, Replicas

# The others wait while the leader explores or evaluates a slow environment.
PATIENCE = datetime.timedelta(days=7)


def _join() -> PartialState:
    return PartialState(cpu=True, timeout=PATIENCE)


@contextlib.contextmanager
def _started_followers(count: int) -> Iterator[None]:
    """Do as a launcher would, so that a run on one machine needs none."""
    own_threads = torch.get_num_threads()
    threads = max(1, own_threads // count)
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "GLOO_SOCKET_IFNAME": loopback}
    shared |= {"WORLD_SIZE": count, "LOCAL_WORLD_SIZE": count, "OMP_NUM_THREADS": threads}

    def variables(rank: int) -> dict[str, str]:
        return {name: str(value) for name, value in {**shared, "RANK": rank, "LOCAL_RANK": rank}.items()}

    torch.set_num_threads(threads)
    followers = [
        subprocess.Popen(module_command("rewardlab", "follow"), env=child_environment() | variables(rank))
        for rank in range(1, count)
    ]
    before = dict(os.environ)
    try:
        os.environ.update(variables(0))
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)
        torch.set_num_threads(own_threads)
        for follower in followers:
            end_family(psutil.Process(follower.pid), grace_s=0)
            follower.wait()


@contextlib.contextmanager
def leading(alone: Replicas, processes: int, setup: Any) -> Iterator[Replicas]:
    """A launcher's processes, else `processes` on this machine. `follow` builds each replica from `setup`."""
    if max(processes, launched_processes()) == 1:
        yield alone
        return
    with contextlib.nullcontext() if launched_processes() > 1 else _started_followers(processes):
        state = _join()
        try:
            broadcast_object_list([setup])
            _results(None)
            yield Leader(alone, state.num_processes)
            broadcast_object_list([None])
        finally:
            state.destroy_process_group()
            PartialState._reset_state()


class Leader(Replicas):
    def __init__(self, alone: Replicas, size: int) -> None:
        super().__init__(alone.policy, alone.make_env)
        self.size = size

    def divide(self, work: Callable[[Replicas, Sequence[Item]], Outcome], items: Sequence[Item]) -> list[Outcome]:
        cuts = [len(items) * rank // self.size for rank in range(self.size + 1)]
        order = (work, [items[cuts[rank] : cuts[rank + 1]] for rank in range(self.size)])
        try:
            broadcast_object_list([order])
            return _carry_out(self, order, rank=0)
        except RuntimeError as error:
            raise RewardLabError(f"Another training process has gone ({describe(error)}).") from error


def follow(make_replicas: Callable[[Any], Replicas]) -> None:
    """Carry out the leader's orders until there are no more. The leader reports every failure."""
    state = _join()
    with contextlib.suppress(RuntimeError, RewardLabError):
        replicas = _attempt(make_replicas, broadcast_object_list([None])[0])
        _results(replicas if isinstance(replicas, Exception) else None)
        while order := broadcast_object_list([None])[0]:
            _carry_out(replicas, order, state.process_index)
    state.destroy_process_group()


def _carry_out(replicas: Replicas, order: Any, rank: int) -> list[Any]:
    loaded = replicas.policy.loaded
    weights = list(loaded.trainable.values())
    sizes = [weight.numel() for weight in weights]
    own = parameters_to_vector(weights).detach().cpu()
    if not torch.equal(leaders := broadcast(own.clone()), own):
        parts = zip(loaded.trainable, weights, leaders.split(sizes), strict=True)
        loaded.set_adapter({name: part.view_as(weight) for name, weight, part in parts})

    loaded.model.zero_grad()
    work, shares = order
    results = _results((_attempt(work, replicas, shares[rank]), weights[0].grad is not None))
    if any(has_gradient for _, has_gradient in results):
        gradients = [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in weights]
        total = reduce(parameters_to_vector(gradients).cpu(), "sum")
        for weight, part in zip(weights, total.split(sizes), strict=True):
            weight.grad = part.view_as(weight).to(weight.device)
    return [outcome for outcome, _ in results]


def _attempt(work: Callable[..., Any], *arguments: Any) -> Any:
    """A failure is handed on as a result, so that no process is left waiting for this one."""
    try:
        return work(*arguments)
    except Exception as error:
        return RewardLabError(describe(error))


def _results(own: Any) -> list[Any]:
    results: list[Any] = gather_object([own])
    for result in results:
        if isinstance(failure := result[0] if isinstance(result, tuple) else result, Exception):
            raise failure
    return results
