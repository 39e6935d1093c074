"""What every contender is given, and how it is measured."""

import random
import resource
import sys
from dataclasses import dataclass

import torch

from rewardlab import Env, EnvSpec, Observation, Result, Transition
from rewardlab.config import Device
from rewardlab.episode import Action
from rewardlab.model.hardware import Hardware, find_hardware

TASKS, GROUP_SIZE, LORA_RANK = 8, 8, 16
DECODED_TOGETHER, PROMPT_TOKENS, DECODED_TOKENS = 64, 32, 128
INSTRUCTIONS = "You are a helpful assistant."
SUBJECTS = (
    *("a lighthouse keeper", "a dragon who hates gold", "the last train", "two robots"),
    *("a storm at sea", "a lost letter", "a baker on Mars", "an old map"),
)


@dataclass(frozen=True)
class Setup:
    device: Device
    model: str

    @property
    def hardware(self) -> Hardware:
        return find_hardware(self.device)

    @property
    def steps(self) -> int:
        """The last is timed. A GPU's first step is mostly start-up."""
        return 2 if self.device == "cuda" else 1

    def peak_gb(self) -> float:
        if self.device == "cuda":
            return torch.cuda.max_memory_allocated() / 1e9
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


@dataclass(frozen=True)
class Timing:
    rollout_s: float
    update_s: float
    written: int  # tokens
    peak_gb: float
    layer_passes: int = 0  # of a token through a layer, a backward pass counting as one more

    @property
    def step_s(self) -> float:
        return self.rollout_s + self.update_s

    def __str__(self) -> str:
        times = f"{self.step_s:.1f} s (rollout {self.rollout_s:.1f}, update {self.update_s:.1f})"
        return f"{times}, {self.written:,} tokens, {self.peak_gb:.2f} GB"


def story_prompt(seed: int) -> str:
    return f"Write a long story about {SUBJECTS[seed % len(SUBJECTS)]}."


def story_reward(text: str) -> float:
    return text.count("e") / max(len(text), 1)


class Story(Env):
    """A short prompt and one long reply in free text."""

    def __init__(self, max_tokens: int) -> None:
        schema = {"type": "object", "properties": {"text": {"type": "string"}}}
        self.spec = EnvSpec(
            "story-v1", INSTRUCTIONS, schema, {"text": ""}, 1, text_field="text", max_text_tokens=max_tokens
        )

    def reset(self, seed: int) -> Observation:
        return Observation(story_prompt(seed))

    def step(self, action: Action) -> Transition:
        return Transition(Observation(""), grade={"letters": story_reward(action["text"])}, done=True)

    def result(self) -> Result:
        return Result()


class Walk(Env):
    """As many turns as asked for, in JSON and with history, each with numbers that no other episode sees."""

    def __init__(self, turns: int) -> None:
        schema = {"type": "object", "properties": {"move": {"enum": ["left", "right"]}}}
        self.spec = EnvSpec("walk-v1", "Walk to the right.", schema, {"move": "left"}, turns)

    def reset(self, seed: int) -> Observation:
        return self.step({"move": "left"}).observation

    def step(self, action: Action) -> Transition:
        return Transition(Observation(f"At {random.randrange(10**4)}."), {"right": float(action["move"] == "right")})

    def result(self) -> Result:
        return Result()
