"""Finding a task cycle: each reset gives the next task, so a new instance would always give the first."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

from rewardlab.envs.adapters.openenv.adapter import OpenEnvSetup
from rewardlab.envs.adapters.openenv.hidden_state import plain_values
from rewardlab.errors import RewardLabError
from rewardlab.labels import option

# An episode resets until it reaches its task, so a cycle is followed only so far: in a class, and on a server.
MOST_RESETS, MOST_REMOTE_RESETS = 5000, 200
GLIMPSE = 6  # resets that show whether there is a cycle
REPEATED = 50  # tasks that must come again, in order, for the cycle to have begun anew
BUDGET_S = 60.0
SHOWN = "<observation>"

Start = dict[str, Any]  # the first observation, and each plain value inside


def _starts(setup: OpenEnvSetup, seed: int, count: int) -> Iterator[Start]:
    """Reset one session `count` times, and give what each reset shows. A cycle that runs out ends them early."""
    arguments = {"seed": seed, **setup.reset_arguments}
    session, outcome = setup.source.begin(arguments)
    with contextlib.closing(session):
        for number in range(count):
            if number:
                try:
                    outcome = session.reset(arguments)
                except Exception:
                    return
            yield {SHOWN: repr(setup.shown(outcome)), **plain_values(session.insides())}


def _telling(glimpse: list[Start], again: list[Start]) -> list[str]:
    """What names a task: its observation or, if those are all alike, a secret. A counter names none."""
    columns = {name: [start.get(name) for start in glimpse] for name in glimpse[0]}
    varied = [name for name, values in columns.items() if len(set(values)) > 1]
    fixed = [name for name in varied if columns[name] == [start.get(name) for start in again]]
    if SHOWN in varied:
        return [SHOWN] if SHOWN in fixed else []
    return [name for name in fixed if not _counts(columns[name])]


def _counts(values: list[Any]) -> bool:
    return type(values[0]) is int and values == list(range(values[0], values[0] + len(values)))


def _period(tasks: list[Any]) -> int | None:
    sizes = (size for size in range(1, len(tasks) - REPEATED + 1) if tasks[size] == tasks[0])
    return next((size for size in sizes if tasks[size:] == tasks[:-size]), None)


def cycle_length(setup: OpenEnvSetup) -> tuple[int, bool]:
    """Give the length of the task cycle (1 if there is none), and whether all of it is within reach."""
    glimpse = list(_starts(setup, 0, GLIMPSE))
    if all(start == glimpse[0] for start in glimpse):
        return 1, True
    again = list(_starts(setup, 0, GLIMPSE))
    if not (names := _telling(glimpse, again)):
        return 1, True
    most = MOST_REMOTE_RESETS if setup.source.remote else MOST_RESETS
    deadline = time.monotonic() + BUDGET_S
    tasks: list[Any] = []
    for start in _starts(setup, 0, most + REPEATED):
        tasks.append([start.get(name) for name in names])
        if len(tasks) % REPEATED == 0 and (size := _period(tasks)):
            return size, True
        if time.monotonic() > deadline:
            raise RewardLabError(f"Each reset gives a new task, too slowly to count them. Give {option('deck=COUNT')}.")
    if len(tasks) < most + REPEATED:
        return len(tasks), True
    # Where the seed chooses the task, what changes without end is only a count of episodes.
    firsts = [start for seed in range(1, GLIMPSE) for start in _starts(setup, seed, 1)]
    return (1, True) if any([start.get(name) for name in names] != tasks[0] for start in firsts) else (most, False)
