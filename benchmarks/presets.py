"""Whether a GPU preset's steps fit its card's memory, and what replayed graphs gain.

Usage: python -m benchmarks.presets PRESET [--model FOLDER] [--precision float16] [--without-graphs]

On a larger card, the memory beyond the preset's is taken out of use first.
"""

import argparse
import dataclasses
import functools
from typing import Any, get_args

import torch

from benchmarks.training.__main__ import alone
from benchmarks.training.workload import Story, Timing
from rewardlab.algorithms.algorithm import StepState
from rewardlab.algorithms.step import train_step
from rewardlab.config import Precision
from rewardlab.envs.registry import EnvFactory, env_factory
from rewardlab.experiment.self_test import prove_learner
from rewardlab.learner.learner import Learner
from rewardlab.model.hardware import Hardware, find_hardware
from rewardlab.model.loading import load_model
from rewardlab.model.lora import NewAdapter
from rewardlab.processes import own_process
from rewardlab.recipe import PRESETS, usual_config
from rewardlab.rollout.policies.model import ModelPolicy

STEPS = 2  # the last is timed


class WithoutGraphs(Hardware):
    def new_graphs(self) -> None:
        return None


@own_process()
def steps(preset: str, model: str, precision: Precision, has_graphs: bool) -> dict[str, Timing]:
    hardware, config = find_hardware("cuda", precision), usual_config(PRESETS[preset].settings)
    if not has_graphs:
        hardware = WithoutGraphs(**dataclasses.asdict(hardware))
    spare_bytes = max(torch.cuda.mem_get_info()[1] - 10**9 * (PRESETS[preset].gpu_memory_gb or 0), 0)
    out_of_use = torch.empty(spare_bytes, dtype=torch.uint8, device="cuda")
    policy = ModelPolicy(load_model(model, hardware, NewAdapter(config.lora_rank, None, 0)))
    tasks: dict[str, EnvFactory] = {"Collider": env_factory("collider"), "256 tokens": functools.partial(Story, 256)}
    if has_graphs:
        tasks["1,024 tokens"] = functools.partial(Story, 1024)
    timings = {}
    for name, make_env in tasks.items():
        prove_learner(learner := Learner(policy, make_env))
        torch.cuda.reset_peak_memory_stats()
        for number in range(1, STEPS + 1):
            report: Any = train_step(StepState(number), learner, config)
        written = sum(len(step.tokens) for episode in report.episodes for step in episode.steps)
        peak_gb = (torch.cuda.max_memory_allocated() - out_of_use.numel()) / 1e9
        timings[name] = Timing(report.measures["rollout_s"], report.measures["update_s"], written, peak_gb)
        print(f"  {name}{'' if has_graphs else ', without graphs'}: {timings[name]}", flush=True)
    return timings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("preset", choices=[name for name, preset in PRESETS.items() if preset.gpu_memory_gb])
    parser.add_argument("--model", help="In place of the preset's, such as one from benchmarks.random_model.")
    parser.add_argument("--precision", default="auto", choices=get_args(Precision))
    parser.add_argument("--without-graphs", action="store_true", help="Also time the steps without graphs.")
    given = parser.parse_args()
    run = functools.partial(alone, steps, given.preset, given.model or PRESETS[given.preset].settings["model"])
    print(given.preset, given.precision, flush=True)
    replayed = run(given.precision, True)
    if given.without_graphs:
        for name, eager in run(given.precision, False).items():
            print(f"  {name}: graphs make the rollout {eager.rollout_s / replayed[name].rollout_s:.1f}× as fast")


if __name__ == "__main__":
    main()
