"""Which episode seeds are for training and which are held out.

The held-out ranges are the same for every run, so any two runs can be compared seed by seed.
"""

from typing import Literal

Split = Literal["training", "checkpoint", "final"]

FINAL = range(1_000_000, 2_000_000)
CHECKPOINT = range(2_000_000, 3_000_000)
MAX_SEED = 2**53 - 1  # the largest integer that every JSON reader keeps exact
_PER_STAGE = 10_000_000
STAND_IN_STRIDE = 100_003


def split_of(seed: int) -> Split:
    if seed in FINAL:
        return "final"
    return "checkpoint" if seed in CHECKPOINT else "training"


def place_among(seed: int, count: int) -> int:
    """Which of `count` tasks in a row a seed stands for. Neighbours differ, and each split starts somewhere else."""
    split = split_of(seed)
    if split == "final":
        return (seed - FINAL.start) % count
    if split == "checkpoint":
        return (seed - CHECKPOINT.start + count // 4) % count
    stage, within = divmod(seed, _PER_STAGE)
    offset = count // 3 + 1_000_003 * stage if stage else 0
    return (within + offset) % count


def warm_start_seeds(run_seed: int) -> range:
    start = (2 * run_seed + 1) * _PER_STAGE
    return range(start, start + _PER_STAGE)


def grpo_seeds(run_seed: int) -> range:
    start = (2 * run_seed + 2) * _PER_STAGE
    return range(start, start + _PER_STAGE)


def stand_in(seed: int, number: int) -> int:
    """Give another seed of the same run and stage, for where this one's task is held out. Number 0 is the seed."""
    stage, within = divmod(seed, _PER_STAGE)
    return stage * _PER_STAGE + (within + number * STAND_IN_STRIDE) % _PER_STAGE


def spare_seeds(run_seed: int, first: int, count: int) -> list[int]:
    """Give seeds for groups that replace others: a run's GRPO seeds, counted from their far end."""
    return [grpo_seeds(run_seed)[-1 - index % _PER_STAGE] for index in range(first, first + count)]
