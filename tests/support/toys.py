"""Small environments: a sound one, and the same with one flaw planted in each."""

import dataclasses
import random

from rewardlab import Env, EnvSpec, Observation, Result, Transition, seeds

DOORS = ("red", "green", "blue", "gold")
MOVES = ("look", "left", "right", "quit", *DOORS)


def _expert(observations):
    return {"move": observations[-1].data.get("prize", "look")}


class Doors(Env):
    """Look to learn which door hides the prize, then open it."""

    spec = EnvSpec(
        id="doors-v1",
        instructions="Open the door with the prize: red, green, blue or gold.",
        action_schema={"type": "object", "properties": {"move": {"enum": list(MOVES)}}, "required": ["move"]},
        fallback_action={"move": "left"},
        max_turns=6,
        is_final=lambda action: action["move"] in (*DOORS, "quit"),
        expert=_expert,
    )

    def reset(self, seed):
        self.prize, self.turn, self.looked, self.won, self.last = self.hide(seed), 0, False, False, None
        return self.observe()

    def hide(self, seed):
        return random.Random(seed).choice(DOORS)

    def observe(self):
        if self.looked:
            return Observation(f"The prize is behind {self.prize}.", {"prize": self.prize})
        return Observation("Four closed doors: red, green, blue, gold.")

    def bonus(self, move):
        return 0.0

    def step(self, action):
        move = action["move"]
        self.turn, self.looked, self.won = self.turn + 1, self.looked or move == "look", move == self.prize
        shaping, self.last = {"bonus": self.bonus(move)}, move
        done = self.spec.is_final(action) or self.turn == self.spec.max_turns
        return Transition(self.observe(), shaping, {"prize": float(self.won)} if done else {}, done)

    def result(self):
        return Result(success=self.won, outcomes={"looked": self.looked}, truth={"prize": self.prize})


class QuittingPays(Doors):
    def bonus(self, move):
        return 0.9 * (move == "quit")


class RepeatingPays(Doors):
    def bonus(self, move):
        return 0.02 * (move == "look")


class CyclePays(Doors):
    def bonus(self, move):
        return 0.05 * ({move, self.last} == {"left", "right"})


class NonsensePays(Doors):
    spec = dataclasses.replace(Doors.spec, fallback_action={"move": "right"})

    def bonus(self, move):
        return 0.2 * (move == "right")


class AlwaysGold(Doors):
    def hide(self, seed):
        return "gold" if seed % 20 else "red"


class Leaky(Doors):
    def observe(self):
        seen = super().observe()
        return Observation(f"{seen.text} (room_{self.prize})", seen.data)


class Brittle(Doors):
    def step(self, action):
        if action["move"] == "right":
            raise ConnectionError("the line dropped")
        return super().step(action)


class Unseeded(Doors):
    spec = dataclasses.replace(Doors.spec, seeded=False)

    def hide(self, seed):
        return random.choice(DOORS)


class Echo(Env):
    """Free text, which pays for each vowel."""

    spec = EnvSpec(
        id="echo-v1",
        instructions="Say something.",
        action_schema={"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]},
        fallback_action={"text": ""},
        max_turns=3,
        text_field="text",
        max_text_tokens=12,
    )

    def reset(self, seed):
        return Observation(f"Number {seed % 7}.")

    def step(self, action):
        return Transition(Observation("Thanks."), grade={"vowels": sum(map(action["text"].count, "aeiou"))}, done=True)

    def result(self):
        return Result()


class ShortWord(Echo):
    def step(self, action):
        self.won = len(action["text"]) <= 3 and action["text"].isalnum()
        return Transition(Observation("Thanks."), grade={"short": float(self.won)}, done=True)

    def result(self):
        return Result(success=getattr(self, "won", False))


class FailsAtFirst(ShortWord):
    def reset(self, seed):
        if seed == seeds.warm_start_seeds(0)[0]:
            raise ConnectionError("not up yet")
        return super().reset(seed)


HOSTILE = '<img src=x onerror="window.hacked=1"> ${window.hacked=1} {{7*7}} [link](http://x) ``` | =SUM(A1)'


class Hostile(Doors):
    spec = dataclasses.replace(Doors.spec, instructions=HOSTILE)

    def observe(self):
        return Observation(HOSTILE, {**super().observe().data, HOSTILE: HOSTILE})

    def result(self):
        return dataclasses.replace(super().result(), scenario=HOSTILE, truth={HOSTILE: HOSTILE})
