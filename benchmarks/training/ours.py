"""Reward Lab's side: the real GRPO step, with the default settings."""

import functools
from collections import Counter
from collections.abc import Sequence
from typing import Any

import safetensors.torch
import torch

from benchmarks.training.workload import Recorded, Setup, Timing, environment
from rewardlab import seeds
from rewardlab.config import RunConfig
from rewardlab.model.loading import NewAdapter, load_model
from rewardlab.model.scorers import decoder_layers
from rewardlab.rollout.loop import play
from rewardlab.rollout.policies.model import ModelPolicy
from rewardlab.rollout.policies.scripted import random_policy
from rewardlab.training.grpo import grpo_step
from rewardlab.training.optimiser import Optimiser
from rewardlab.training.replicas import Played, Replicas
from rewardlab.training.warm_start import demonstrations, imitate, worth_imitating

WEIGHTS = "trainable.safetensors"


class Watched(Replicas):
    """Keeps the last step's episodes, and counts the operations of the layers' matmuls by stage."""

    def __init__(self, setup: Setup, env: str) -> None:
        adapter = NewAdapter(RunConfig().lora_rank, None, 0)
        loaded = load_model(setup.hardware.default_model, setup.hardware, adapter)
        super().__init__(ModelPolicy(loaded), environment(env))
        self.flops: Counter[str] = Counter()
        self.stage = "update"
        for layer in decoder_layers(loaded.model.get_base_model())[1]:
            size = sum(weight.numel() for weight in layer.parameters() if weight.dim() == 2)
            layer.get_submodule("mlp").register_forward_hook(functools.partial(self._count, size))

    def _count(self, weights: int, module: Any, inputs: Any, outputs: Any) -> None:
        self.flops[self.stage] += 2 * outputs.shape[-2] * weights * (2 if torch.is_grad_enabled() else 1)

    def play_groups(self, tasks: Sequence[int], group_size: int) -> list[list[Played]]:
        self.flops, self.stage = Counter(), "rollout"
        self.groups, self.stage = super().play_groups(tasks, group_size), "update"
        return self.groups


def warm_start(setup: Setup) -> None:
    """An untrained model quits at once. After the default warm start, episodes have their usual length."""
    replicas, config = Watched(setup, "plain"), RunConfig()
    explored = play(replicas.make_env, random_policy(), seeds.warm_start_seeds(0)[: config.explore_episodes])
    samples = [sample for rollout in worth_imitating(explored) for sample in demonstrations(rollout, replicas.policy)]
    list(imitate(samples, replicas, config))
    replicas.policy.loaded.save_adapter(setup.adapter)
    safetensors.torch.save_file(replicas.policy.loaded.copy_adapter(), setup.adapter / WEIGHTS)


def step(setup: Setup, env: str, tasks: int = 8, warm_up: bool = True) -> tuple[Timing, list[Recorded]]:
    replicas, config = Watched(setup, env), RunConfig(tasks_per_step=tasks)
    if env != "plan":  # the warm start would cut a free plan short, after one action
        replicas.policy.loaded.set_adapter(safetensors.torch.load_file(setup.adapter / WEIGHTS))
    optimiser = Optimiser(replicas)
    for number in (1, 2) if warm_up else (1,):
        measures: Any = grpo_step(number, replicas, optimiser, config).measures
    episodes = [
        Recorded(
            played.episode.seed,
            [list(sample.prompt) for sample in played.samples],
            [sample.reply for sample in played.samples],
            played.episode.total_reward,
        )
        for group in replicas.groups
        for played in group
    ]
    replies = [reply for episode in episodes for reply in episode.replies]
    counts = (
        len(replies),
        sum(map(len, replies)),
        setup.peak_gb(),
        replicas.flops["rollout"],
        replicas.flops["update"],
    )
    return Timing(measures["rollout_s"], measures["update_s"], *counts), episodes
