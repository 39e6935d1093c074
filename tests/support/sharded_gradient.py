"""Under torchrun: prints how far a sharded model's gradient is from one process's, and each process's share of it."""

import json
import random
import sys

import torch
from torch.distributed.device_mesh import DeviceMesh

from rewardlab.algorithms.sft import sft_loss
from rewardlab.envs.builtin.collider.env import Collider
from rewardlab.learner.batch import WeightedSample
from rewardlab.learner.distributed import DistributedLearner, Replica, follow, leading
from rewardlab.learner.learner import Learner
from rewardlab.model.hardware import find_hardware
from rewardlab.model.loading import NewAdapter, load_model
from rewardlab.processes import is_follower
from rewardlab.rollout.policies.model import ModelPolicy
from rewardlab.sampling.sample import Choice, Sample


def policy(group=None):
    if group:
        group.connect_devices("cpu")
    mesh = group and DeviceMesh.from_group(group.devices, "cpu")
    hardware, adapter = find_hardware("cpu", "float32"), NewAdapter(2, 3, 0)
    return ModelPolicy(load_model(sys.argv[1], hardware, adapter, micro_batch_tokens=64, mesh=mesh))


def weights_held(learner, nothing=()):
    return sum(getattr(each, "_local_tensor", each).numel() for each in learner.policy.loaded.model.parameters())


def gradient(learner):
    """The second half of the samples is longer, so the processes need unequal numbers of passes."""
    rng, generator = random.Random(0), torch.Generator().manual_seed(0)
    learner.set_adapter(
        {name: 0.1 * torch.randn(w.shape, generator=generator) for name, w in learner.adapter().items()}
    )
    sequences = [[n, *rng.choices(range(2, 400), k=5 + 6 * n)] for n in range(8)]
    samples = [Sample(each, 3, [Choice(at, None) for at in range(3, len(each))]) for each in sequences]
    learner.forward_backward([WeightedSample(each, 1.0, 1 / 8) for each in samples], sft_loss)
    return torch.cat([each.grad.flatten() for each in learner.policy.loaded.trainable.values()])


if is_follower():
    follow(lambda _, group: Replica(policy(group), Collider, group))
expected = gradient(alone := Learner(policy(), Collider))
with leading(2, None) as group:
    found = gradient(sharded := DistributedLearner(policy(group), Collider, group))
    shares = [count / weights_held(alone) for count in sharded.divide(weights_held, [])]
print(json.dumps({"error": float((found - expected).norm() / expected.norm()), "shares": shares}))
