"""Speed and memory of rollouts and of a GRPO step, beside transformers' generate and TRL.

Run: python -m benchmarks.training [--device cuda] [PART …]
Each contender runs alone in a process of its own, with the same model, precision, adapter and threads.
"""

import argparse
import multiprocessing
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch

from benchmarks.training import ours, peers
from benchmarks.training.workload import Setup, Timing, matmul_rate


def alone(work: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(work, *arguments).result()


def compare_steps(own: Timing, trl: Timing) -> None:
    print(f"  GRPO step: {own.step_s:.1f} s; TRL {trl.step_s:.1f} s: {trl.step_s / own.step_s:.1f}×")
    print(f"  Peak memory: {own.peak_gb:.2f} GB; TRL {trl.peak_gb:.2f} GB: {own.peak_gb / trl.peak_gb:.2f} of it")


def multi_turn(setup: Setup, env: str) -> None:
    own, episodes = alone(ours.step, setup, env)
    rate = own.turns / own.rollout_s
    print(f"  Rollouts: {own.turns} turns, {rate:.1f} a second")
    single = alone(peers.turns_per_second_one_by_one, setup, episodes)
    print(f"    one generate call a turn: {single:.2f} a second: {rate / single:.1f}×")
    trl = alone(peers.trl_on_episodes, setup, episodes, env == "history")
    print(f"    batched generate: {trl.turns / trl.rollout_s:.2f} a second: {trl.rollout_s / own.rollout_s:.1f}×")
    compare_steps(own, trl)
    peak = alone(matmul_rate, setup)
    shares = own.rollout_flops / own.rollout_s / peak, own.update_flops / own.update_s / peak
    print(f"  Of the measured {peak / 1e9:.0f} GFLOP/s: rollouts {shares[0]:.0%}, update {shares[1]:.0%}")


def whole_plan(setup: Setup) -> None:
    own, episodes = alone(ours.step, setup, "plan")
    trl = alone(peers.trl_free, setup, episodes)
    print(f"  Tokens written: {own.written}; TRL {trl.written}")
    compare_steps(own, trl)


def scaling(setup: Setup) -> None:
    sizes = {"16 episodes of 3 turns": (2, 3), "10× the episodes": (20, 3), "10× the turns": (2, 30)}
    found = {name: alone(ours.step, setup, f"walk:{turns}", tasks, False)[0] for name, (tasks, turns) in sizes.items()}
    first = next(iter(found.values()))
    for name, each in found.items():
        work = (each.rollout_flops + each.update_flops) / (first.rollout_flops + first.update_flops)
        print(f"  {name}: {work:.1f}× the matmuls, {each.step_s / first.step_s:.1f}× the time, {each.peak_gb:.2f} GB")


PARTS: dict[str, tuple[str, Callable[[Setup], None]]] = {
    "plain": ("The collider, with the current observation alone", lambda setup: multi_turn(setup, "plain")),
    "history": ("The collider, with the whole history in the prompt", lambda setup: multi_turn(setup, "history")),
    "plan": ("A whole plan in one reply, with free decoding on both sides", whole_plan),
    "scaling": ("A walk with history, whose episodes share no tokens past the first turn", scaling),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--adapter", type=Path, help="Where the warm-started adapter is kept between calls.")
    arguments = parser.parse_args()
    if arguments.device == "cuda" and not torch.cuda.is_available():
        print("SKIPPED: there is no CUDA device here.")
        return
    with tempfile.TemporaryDirectory() as scratch:
        setup = Setup(arguments.device, arguments.adapter or Path(scratch) / "adapter")
        print(setup.hardware.describe(), setup.hardware.default_model, flush=True)
        if not setup.adapter.exists():
            alone(ours.warm_start, setup)
        for name in arguments.parts or PARTS:
            title, measure = PARTS[name]
            print(title, flush=True)
            measure(setup)


if __name__ == "__main__":
    main()
