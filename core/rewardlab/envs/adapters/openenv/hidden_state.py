"""Finding hidden state that the seed does not fix. Random play seldom shows it, so episodes would look repeatable."""

import contextlib
import random
import re
import sys
import sysconfig
import time
from collections.abc import Callable, Mapping
from typing import Any

from rewardlab.chat.schemas.values import sample_value
from rewardlab.envs import probing
from rewardlab.envs.adapters.openenv.adapter import OpenEnvSetup
from rewardlab.envs.contract import Env, EnvSpec
from rewardlab.episode import Action

MAX_DEPTH, MAX_ITEMS, MAX_VALUES = 3, 64, 2000
SEEDS_COMPARED = 4
MOST_GUESSES = 10_000
# Names and texts that differ between instances, and decide nothing.
_INCIDENTAL_NAME = re.compile(r"(?i)(^|[._])(u?u?ids?|time\w*|\w*stamp|\w*_at|dir|path|port|pid)($|[._])")
_INCIDENTAL_TEXT = re.compile(r"(?i)[0-9a-f]{8}|\d\d:\d\d:\d\d|[/\\]te?mp")


def plain_values(value: Any, path: str = "", depth: int = 0) -> dict[str, Any]:
    """The numbers and texts within, by their paths."""
    if isinstance(value, str | int | float):
        incidental = _INCIDENTAL_NAME.search(path) or (isinstance(value, str) and _INCIDENTAL_TEXT.search(value))
        return {} if incidental or value != value else {path: value}
    if type(value).__module__ == "numpy" and getattr(value, "size", MAX_VALUES) < MAX_VALUES:
        return plain_values(value.tolist(), path, depth)
    if isinstance(value, list | tuple | set):
        value = dict(enumerate(sorted(value, key=repr) if isinstance(value, set) else value[:MAX_ITEMS]))
    elif not isinstance(value, Mapping):
        value = getattr(value, "__dict__", {}) if _is_the_environments_own(type(value)) else {}
    found: dict[str, Any] = {}
    for name in list(value)[:MAX_ITEMS] if depth <= MAX_DEPTH else ():
        if len(found) < MAX_VALUES:
            found |= plain_values(value[name], f"{path}.{name}".lstrip("."), depth + 1)
    return found


def _is_the_environments_own(kind: type) -> bool:
    """Whether a class is the environment's. A library's objects, such as clients, give themselves random names."""
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    libraries = tuple(sysconfig.get_paths()[name] for name in ("stdlib", "purelib", "platlib"))
    return kind.__name__.endswith("State") or bool(file and not file.startswith(libraries))


def unseeded_value(setup: OpenEnvSetup) -> str | None:
    """The name of something inside that differs between instances on one seed. A clock, which only rises, is none."""

    def after_reset(seed: int) -> dict[str, Any]:
        session, _ = setup.begin(seed)
        with contextlib.closing(session):
            return plain_values(session.insides())

    looks = [after_reset(seed // 2) for seed in range(2 * SEEDS_COMPARED)]
    for name in looks[0]:
        values: list[Any] = [look.get(name) for look in looks]
        rising = all(isinstance(value, int | float) for value in values) and values == sorted(values)
        if values[::2] != values[1::2] and not rising:
            return name
    return None


def rare_reward_is_luck(setup: OpenEnvSetup, spec: EnvSpec, make_env: Callable[[], Env]) -> bool:
    """Guess on one session until some reward stands out, and see whether the same play earns it again."""
    rng = random.Random(0)
    deadline = time.monotonic() + 3 * probing.BUDGET_S
    usual: float | None = None
    session, _ = setup.begin(0)
    with contextlib.closing(session):
        for seed in range(MOST_GUESSES):
            outcome, total = session.reset({"seed": seed, **setup.reset_arguments}), 0.0
            actions: list[Action] = []
            while not outcome.done and len(actions) < spec.max_turns and time.monotonic() < deadline:
                actions.append(sample_value(setup.menu(outcome, spec.action_schema)[1] or spec.action_schema, rng))
                outcome = session.step(actions[-1])
                total += float(outcome.reward or 0)
            if time.monotonic() >= deadline:
                return False
            if usual is None:
                usual = total
            if total != usual:
                break
        else:
            return False
    with contextlib.closing(make_env()) as env:
        env.reset(seed)
        return abs(sum(env.step(action).reward for action in actions) - total) > spec.replay_tolerance
