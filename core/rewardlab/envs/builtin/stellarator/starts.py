"""Which design a seed starts from. Training, checkpoint and final seeds share no start."""

import functools
import hashlib
import itertools
import math

from rewardlab import seeds
from rewardlab.envs.builtin.stellarator.design import KNOBS, Design
from rewardlab.envs.builtin.stellarator.scaling import estimated_iota

FIXED = (Design(3.6, 1.4, 1.5, 0.55), Design(3.4, 1.4, 1.6, 0.55), Design(3.8, 1.4, 1.5, 0.55))
ELONGATIONS = (1.3, 1.4, 1.5, 1.6, 1.7)
# Feasible at both fidelities. Every start is a few moves from one of them, so it can be repaired.
REPAIRED = tuple(Design(3.7, elongation, 1.7, 0.6) for elongation in ELONGATIONS)
MAX_REPAIR_MOVES = 5

_GRID = ((3.3, 3.4, 3.5, 3.6, 3.7, 3.8), ELONGATIONS, (1.3, 1.4, 1.5, 1.6, 1.7), (0.45, 0.5, 0.55, 0.6, 0.65))


def _moves_between(start: Design, goal: Design) -> int:
    """Count the moves from start to goal. On this grid a distance takes large moves and at most one medium one."""
    pairs = zip(start, goal, KNOBS.values(), strict=True)
    return sum(math.ceil(round(abs(here - there) / knob.moves[-1], 6)) for here, there, knob in pairs)


def _is_start(design: Design) -> bool:
    infeasible = design.triangularity_scale <= 0.55 or estimated_iota(design) < 0.28
    near = min(_moves_between(design, goal) for goal in REPAIRED) <= MAX_REPAIR_MOVES
    return infeasible and near and design not in FIXED


@functools.cache
def starts(split: seeds.Split) -> list[Design]:
    designs = filter(_is_start, itertools.starmap(Design, itertools.product(*_GRID)))
    shuffled = sorted(designs, key=lambda design: hashlib.sha256(str(tuple(design)).encode()).digest())
    return {"final": shuffled[:200], "checkpoint": shuffled[200:264], "training": shuffled[264:]}[split]


def start_of(seed: int) -> Design:
    """Give a seed's start. Consecutive seeds run through all the starts of their split before one comes again."""
    if seed < len(FIXED):
        return FIXED[seed]
    choices = starts(seeds.split_of(seed))
    return choices[seed % len(choices)]
