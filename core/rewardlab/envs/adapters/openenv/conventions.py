"""Where an environment says that an episode succeeded, and which actions a turn allows."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from rewardlab.envs import probing
from rewardlab.envs.adapters.openenv.adapter import OpenEnvAdapter, OpenEnvSetup
from rewardlab.envs.adapters.options import lookup
from rewardlab.errors import RewardLabError

EPISODES, TURNS = 8, 20
_SUCCESS_NAMES = (
    *("won", "has_won", "win", "victory", "solved", "is_solved", "goal_reached", "reached_goal"),
    *("task_success", "is_success", "success", "succeeded", "is_correct", "correct"),
)
_SUCCESS_PATHS = [f"{within}{name}" for within in ("", "info.", "metadata.", "state.") for name in _SUCCESS_NAMES]


@dataclass
class Sightings:
    """What a little random play showed."""

    moments: list[tuple[dict[str, Any], bool]] = field(default_factory=list)  # the facts, and whether it was over
    menu: str | None = None

    def has(self, path: str) -> bool:
        """Whether the field was ever seen, also with a null value."""
        within, _, name = path.rpartition(".")
        found = (lookup(facts, within) if within else facts for facts, _ in self.moments)
        return any(isinstance(each, dict) and name in each for each in found)

    def success_field(self) -> str | None:
        """Find the field that tells success. One that is true before an episode is over tells only of a step."""
        for path in filter(self.has, _SUCCESS_PATHS):
            values = [(lookup(facts, path), over) for facts, over in self.moments]
            if all(value is None or value is False or (value is True and over) for value, over in values):
                return path
        return None


def look_around(setup: OpenEnvSetup, make_env: Callable[[], OpenEnvAdapter]) -> Sightings:
    seen, deadline = Sightings(), time.monotonic() + probing.BUDGET_S
    for seed in range(EPISODES):
        try:
            for env in _random_turns(make_env(), seed):
                last, state = env.outcomes[-1], env.session.state() if env.session else {}
                seen.moments.append(({"state": state, **last.observation}, last.done))
                seen.menu = seen.menu or setup.menu(last, env.spec.action_schema)[0]
                if len(seen.moments) > 1 and time.monotonic() > deadline:
                    return seen
        except RewardLabError:
            raise
        except Exception:  # `check` reports what breaks
            pass
    return seen


def _random_turns(env: OpenEnvAdapter, seed: int) -> Iterator[OpenEnvAdapter]:
    """The environment after its reset, and after each step."""
    return (env for _ in probing.random_episode(lambda: env, seed, seed, TURNS))
