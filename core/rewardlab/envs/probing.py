"""Finding out by random play whether a seed fixes an episode."""

import contextlib
import math
import random
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from rewardlab.chat.schemas.values import sample_value
from rewardlab.envs.contract import Env
from rewardlab.errors import RewardLabError
from rewardlab.user_code import watchdog

FEWEST_SEEDS, MOST_SEEDS, MOST_TURNS = 2, 40, 50
COSTLY_SEEDS = 4  # where each episode calls a reward that may be paid for
OTHER_SEED = 1009  # a prime, so that tasks that come round in a cycle do not look alike
BUDGET_S = 2.0

Event = tuple[str, str, bool]  # an observation's text, the reward (as text, so that NaN equals itself), done


@dataclass(frozen=True)
class SeedProbe:
    repeats: bool  # the same seed and actions gave the same episode
    varies: bool  # the same actions gave different episodes on different seeds
    rewards_differ: bool
    seconds_per_turn: float


def random_episode(make_env: Callable[[], Env], seed: int, script: int, turns: int) -> Iterator[Event]:
    """Play an episode with random actions, which `script` seeds."""
    with contextlib.closing(make_env()) as env:
        rng, limit = random.Random(script), watchdog.limit_for(env.spec)
        with watchdog.watched(f"reset of seed {seed}", limit):
            observation = env.reset(seed)
        yield observation.text, "", False
        for turn in range(min(turns, env.spec.max_turns)):
            action = sample_value(observation.menu or env.spec.action_schema, rng)
            with watchdog.watched(f"step {turn + 1} ({str(action)[:100]}) of seed {seed}", limit):
                transition = env.step(action)
            observation = transition.observation
            yield observation.text, repr(round(float(transition.reward), 6) + 0.0), transition.done
            if transition.done:
                return


def transcript(
    make_env: Callable[[], Env], seed: int, script: int, turns: int, deadline: float = math.inf
) -> list[Event]:
    """Play a random episode as far as it gets: to its end, an error, or the deadline."""
    events: list[Event] = []
    try:
        for event in random_episode(make_env, seed, script, turns):
            events.append(event)
            if len(events) > 2 and time.perf_counter() > deadline:
                break
    except RewardLabError:
        raise
    except Exception:  # for `check` to report
        pass
    return events


def _differ(first: list[Event], second: list[Event]) -> bool:
    return any(one != other for one, other in zip(first, second, strict=False))


def probe_seeds(make_env: Callable[[], Env]) -> SeedProbe:
    """Play random episodes twice, and on another seed, to see what a seed fixes.

    An episode that breaks is compared as far as it got. A slow environment gets few and short ones.
    """
    started = time.perf_counter()
    deadline = started + BUDGET_S
    repeats, varies = True, False
    played = 0
    totals: set[float] = set()
    with contextlib.closing(make_env()) as env:
        count = COSTLY_SEEDS if env.spec.adaptation.costly_rewards else MOST_SEEDS
    for seed in range(count):
        first = transcript(make_env, seed, seed, MOST_TURNS, deadline)
        again = transcript(make_env, seed, seed, len(first) - 1, deadline)
        other = [] if varies else transcript(make_env, seed + OTHER_SEED, seed, len(first) - 1, deadline)
        played += len(first) + len(again) + len(other)
        totals.add(sum(float(reward) for _, reward, _ in first[1:]))
        repeats = not _differ(first, again)
        varies = varies or _differ(first, other)
        if not repeats or (seed + 1 >= FEWEST_SEEDS and time.perf_counter() > deadline):
            break
    return SeedProbe(repeats, varies, len(totals) > 1, (time.perf_counter() - started) / max(played, 1))
