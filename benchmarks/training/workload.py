"""What every contender is given, and how it is measured."""

import dataclasses
import random
import resource
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import torch

from rewardlab import Env, EnvSpec, Observation, Result, Transition, play_episode
from rewardlab.config import Device
from rewardlab.envs.prompts import chat_messages
from rewardlab.envs.registry import EnvFactory, env_factory
from rewardlab.episode import Action
from rewardlab.model.hardware import Hardware, find_hardware

PLAN_TOKENS = 64


@dataclass(frozen=True)
class Setup:
    device: Device
    adapter: Path

    @property
    def hardware(self) -> Hardware:
        return find_hardware(self.device)

    def peak_gb(self) -> float:
        if self.device == "cuda":
            return torch.cuda.max_memory_allocated() / 1e9
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


@dataclass(frozen=True)
class Timing:
    rollout_s: float
    update_s: float
    turns: int
    written: int  # tokens
    peak_gb: float
    rollout_flops: float = 0.0
    update_flops: float = 0.0

    @property
    def step_s(self) -> float:
        return self.rollout_s + self.update_s


@dataclass(frozen=True)
class Recorded:
    """An episode that Reward Lab played, for a peer to play again token for token."""

    seed: int
    prompts: list[list[int]]
    replies: list[list[int]]
    reward: float


def plan_reward(seed: int, reply: str) -> float:
    return play_episode(lambda prompt: reply, seed=seed, mode="plan").total_reward


class FreePlan(Env):
    """The collider as one prompt and one reply in free text."""

    def __init__(self) -> None:
        self._collider = env_factory("collider")()
        asked = chat_messages(self._collider.spec, [Observation("")], [], "plan", list_actions=True)[0]["content"]
        schema = {"type": "object", "properties": {"plan": {"type": "string"}}}
        self.spec = EnvSpec("plan-v1", asked, schema, {"plan": ""}, 1, text_field="plan", max_text_tokens=PLAN_TOKENS)

    def reset(self, seed: int) -> Observation:
        self._seed = seed
        return Observation(self._collider.reset(seed).text)

    def step(self, action: Action) -> Transition:
        return Transition(Observation(""), grade={"plan": plan_reward(self._seed, action["plan"])}, done=True)

    def result(self) -> Result:
        return Result()


class Walk(Env):
    """As many turns as asked for, each with numbers that no other episode sees."""

    def __init__(self, turns: int) -> None:
        schema = {"type": "object", "properties": {"move": {"enum": ["left", "right"]}}}
        self.spec = EnvSpec("walk-v1", "Walk to the right.", schema, {"move": "left"}, turns)

    def reset(self, seed: int) -> Observation:
        return self.step({"move": "left"}).observation

    def step(self, action: Action) -> Transition:
        return Transition(Observation(f"At {random.randrange(10**4)}."), {"right": float(action["move"] == "right")})

    def result(self) -> Result:
        return Result()


def environment(name: str) -> EnvFactory:
    def with_history() -> Env:
        env = env_factory("collider")()
        env.spec = dataclasses.replace(env.spec, needs_history=True)
        return env

    if name.startswith("walk:"):
        return lambda: Walk(int(name.removeprefix("walk:")))
    makers: dict[str, EnvFactory] = {"plain": env_factory("collider"), "history": with_history, "plan": FreePlan}
    return makers[name]


def matmul_rate(setup: Setup) -> float:
    """Floating-point operations a second, in the best of ten large square products."""
    size = 8192 if setup.device == "cuda" else 2048
    square = torch.randn(size, size, dtype=setup.hardware.dtype, device=setup.device)
    times = []
    for _ in range(10):
        started = time.perf_counter()
        (square @ square)[0, 0].item()
        times.append(time.perf_counter() - started)
    return 2 * size**3 / min(times)
