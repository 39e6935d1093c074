"""Environments on which a careless verdict goes wrong."""

import dataclasses
import os
import random

from rewardlab import Env, EnvSpec, Observation, Result, Transition

SCHEMA = {"type": "object", "properties": {"move": {"enum": ["stick", "twist"]}}, "required": ["move"]}


class Coin(Env):
    """`stick` wins half the rounds and `twist` a quarter, whatever is shown."""

    spec = EnvSpec("coin-v1", "Choose.", SCHEMA, {"move": "stick"}, 1)

    def __init__(self, odds=0.5):
        self.odds = float(odds)

    def reset(self, seed):
        self.seed, self.luck, self.won = seed, random.Random(seed).random(), False
        return Observation(self.shown())

    def shown(self):
        return f"Round {self.seed}."

    def step(self, action):
        self.won = self.luck < (self.odds if action["move"] == "stick" else self.odds / 2)
        return Transition(Observation("Over."), grade={"won": self.won + float(os.environ.get("BONUS", 0))}, done=True)

    def result(self):
        return Result(success=self.won)


class Tantrum(Coin):
    def step(self, action):
        transition = super().step(action)
        if action["move"] == "twist" and not self.won:
            raise KeyError("twist")
        return transition


class TenTasks(Coin):
    def shown(self):
        return f"Puzzle {self.seed % 10}."


class Declared(Coin):
    def result(self):
        return Result(success=self.won, task=self.seed % 3)


class LookAlike(Coin):
    """Every task begins with the same words, and keeps its truth to itself."""

    spec = dataclasses.replace(Coin.spec, max_turns=2)

    def shown(self):
        self.asked = False
        return "Ask, then choose."

    def step(self, action):
        asked, self.asked = self.asked, True
        return super().step(action) if asked else Transition(Observation(f"The luck is {self.luck:.3f}."))


class IgnoresSeeds(Coin):
    spec = dataclasses.replace(Coin.spec, seeded=False)

    def reset(self, seed):
        return super().reset(random.randrange(10**9))
