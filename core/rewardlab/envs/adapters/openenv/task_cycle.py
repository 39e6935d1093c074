"""Noticing an environment that deals a task for each reset, of which a new instance would always deal the first."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

from rewardlab.envs.adapters.openenv.adapter import OpenEnvSetup
from rewardlab.envs.adapters.openenv.hidden_state import plain_values
from rewardlab.errors import RewardLabError
from rewardlab.labels import option

# An episode resets until it reaches its task, so a cycle is followed only so far: in a class, and on a server.
MOST_DEALT, MOST_DEALT_REMOTELY = 5000, 200
GLIMPSE = 6  # deals that show whether there is a cycle
REPEATED = 50  # deals that must come again, in order, for the cycle to have begun anew
BUDGET_S = 60.0
SHOWN = "<observation>"

Deal = dict[str, Any]  # the first observation, and each plain value inside


def _deals(setup: OpenEnvSetup, seed: int, count: int) -> Iterator[Deal]:
    """A cycle that runs out ends them early."""
    arguments = {"seed": seed, **setup.reset_arguments}
    session, outcome = setup.source.begin(arguments)
    with contextlib.closing(session):
        for dealt in range(count):
            if dealt:
                try:
                    outcome = session.reset(arguments)
                except Exception:
                    return
            yield {SHOWN: repr(setup.shown(outcome)), **plain_values(session.insides())}


def _telling(glimpse: list[Deal], again: list[Deal]) -> list[str]:
    """What names a task: its observation or, if those are all alike, a secret. A counter names none."""
    columns = {name: [deal.get(name) for deal in glimpse] for name in glimpse[0]}
    varied = [name for name, values in columns.items() if len(set(values)) > 1]
    fixed = [name for name in varied if columns[name] == [deal.get(name) for deal in again]]
    if SHOWN in varied:
        return [SHOWN] if SHOWN in fixed else []
    return [name for name in fixed if not _counts(columns[name])]


def _counts(values: list[Any]) -> bool:
    return type(values[0]) is int and values == list(range(values[0], values[0] + len(values)))


def _period(tasks: list[Any]) -> int | None:
    sizes = (size for size in range(1, len(tasks) - REPEATED + 1) if tasks[size] == tasks[0])
    return next((size for size in sizes if tasks[size:] == tasks[:-size]), None)


def cycle_length(setup: OpenEnvSetup) -> tuple[int, bool]:
    """1 if it has no cycle; and whether all of the cycle is within reach."""
    glimpse = list(_deals(setup, 0, GLIMPSE))
    if all(deal == glimpse[0] for deal in glimpse):
        return 1, True
    again = list(_deals(setup, 0, GLIMPSE))
    if not (names := _telling(glimpse, again)):
        return 1, True
    most = MOST_DEALT_REMOTELY if setup.source.remote else MOST_DEALT
    deadline = time.monotonic() + BUDGET_S
    tasks: list[Any] = []
    for deal in _deals(setup, 0, most + REPEATED):
        tasks.append([deal.get(name) for name in names])
        if len(tasks) % REPEATED == 0 and (size := _period(tasks)):
            return size, True
        if time.monotonic() > deadline:
            raise RewardLabError(f"It deals a task for each reset, too slowly to count. Give {option('deck=COUNT')}.")
    if len(tasks) < most + REPEATED:
        return len(tasks), True
    # Where the seed chooses the task, what changes without end is only a count of episodes.
    firsts = [deal for seed in range(1, GLIMPSE) for deal in _deals(setup, seed, 1)]
    return (1, True) if any([deal.get(name) for name in names] != tasks[0] for deal in firsts) else (most, False)
