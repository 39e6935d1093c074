"""Finding out by random play whether a seed fixes an episode."""

import contextlib
import random
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from rewardlab.envs.contract import Env
from rewardlab.envs.schema import sample_value
from rewardlab.errors import RewardLabError

FEWEST_SEEDS, MOST_SEEDS = 2, 40
BUDGET_S = 2.0
CHARACTERS_AROUND_A_TURN = 60  # a short reply, and the chat template

Event = tuple[str, str, bool]  # an observation's text, the reward (as text, so that NaN equals itself), done


@dataclass(frozen=True)
class SeedProbe:
    repeats: bool  # the same seed and actions gave the same episode
    varies: bool  # the same actions gave different episodes on different seeds
    seconds_per_turn: float
    characters_per_episode: float  # that a model would read


def random_episode(make_env: Callable[[], Env], seed: int, script: int, turns: int) -> Iterator[Event]:
    """`script` seeds the actions."""
    with contextlib.closing(make_env()) as env:
        observation, rng = env.reset(seed), random.Random(script)
        yield observation.text, "", False
        for _ in range(min(turns, env.spec.max_turns)):
            transition = env.step(sample_value(observation.menu or env.spec.action_schema, rng))
            observation = transition.observation
            yield observation.text, repr(round(transition.reward, 6) + 0.0), transition.done
            if transition.done:
                return


def probe_seeds(make_env: Callable[[], Env]) -> SeedProbe:
    """An episode that breaks is compared as far as it got. A slow environment gets few and short ones."""
    started, played = time.perf_counter(), 0

    def transcript(seed: int, script: int, turns: int = 50) -> list[Event]:
        nonlocal played
        events: list[Event] = []
        try:
            for event in random_episode(make_env, seed, script, turns):
                events.append(event)
                played += 1
                if len(events) > 2 and time.perf_counter() - started > BUDGET_S:
                    break
        except RewardLabError:
            raise
        except Exception:
            pass
        return events

    def differ(first: list[Event], second: list[Event]) -> bool:
        return any(one != other for one, other in zip(first, second, strict=False))

    repeats, varies, lengths = True, False, []
    for seed in range(MOST_SEEDS):
        first = transcript(seed, seed)
        lengths.append(sum(len(text) + CHARACTERS_AROUND_A_TURN for text, _, _ in first))
        repeats = not differ(first, transcript(seed, seed, len(first) - 1))
        varies = varies or differ(first, transcript(seed + MOST_SEEDS, seed, len(first) - 1))
        if not repeats or (seed + 1 >= FEWEST_SEEDS and time.perf_counter() - started > BUDGET_S):
            break
    return SeedProbe(repeats, varies, (time.perf_counter() - started) / max(played, 1), statistics.fmean(lengths))
