"""An ablation of the objective: short runs of GRPO on one task, which differ in some settings.

Usage: python -m benchmarks.objective SETTINGS VARIANT [VARIANT ...] [--seeds 0,1]
Each of the first two is `name=value,…`; an option is `option.name=value`. With `model=RUN`, all begin from its adapter.

It reports on checkpoint tasks, and plays no final one. The frozen layers' results are kept from run to run, so
the times that it prints are shorter than a run's.
"""

import argparse
import statistics
import time
from collections.abc import Iterator
from typing import Any

import torch

from rewardlab import seeds
from rewardlab.algorithms.algorithm import StepState
from rewardlab.algorithms.step import train_step
from rewardlab.config import RunConfig
from rewardlab.envs.registry import env_for
from rewardlab.experiment.continuing import adapter_of, parent_of
from rewardlab.experiment.feasibility import likely_model
from rewardlab.experiment.traits import find_recipe
from rewardlab.learner.learner import Learner
from rewardlab.model.source import find_model, trained_model
from rewardlab.processes import own_process
from rewardlab.rollout.policies.choice import model_policy


def settings_in(text: str) -> dict[str, Any]:
    pairs = dict(pair.split("=", 1) for pair in text.split(",") if pair)
    options = {name.removeprefix("option."): pairs.pop(name) for name in list(pairs) if name.startswith("option.")}
    return pairs | ({"options": options} if options else {})


def checkpoints(learner: Learner, config: RunConfig) -> Iterator[str]:
    reference = learner.adapter() if config.kl else None
    for number in range(1, config.steps + 1):
        train_step(StepState(number, (number - 1) / config.steps, reference), learner, config)
        if number % config.eval_every_steps == 0:
            played = list(learner.evaluate(seeds.CHECKPOINT[: config.checkpoint_episodes]))
            success = statistics.fmean(bool(each.success) for each in played)
            yield f"{success:.0%} ({statistics.fmean(each.total_reward for each in played):.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("settings", type=settings_in)
    parser.add_argument("variants", nargs="+")
    parser.add_argument("--seeds", default="0,1")
    given = parser.parse_args()
    common = find_recipe(given.settings).config
    parent = parent_of(common.model)
    source = find_model(trained_model(parent).name if parent else likely_model(common))
    learner = Learner(model_policy(source, common, None, new_adapter=True), env_for(common))
    learner.policy.loaded.hidden_states.make_room = lambda: None  # type: ignore[method-assign]
    start = {
        name: torch.as_tensor(each) for name, each in (adapter_of(parent) if parent else learner.adapter()).items()
    }
    for variant in given.variants:
        for seed in given.seeds.split(","):
            config, began = (
                find_recipe(given.settings | settings_in(variant) | {"seed": seed}).config,
                time.process_time(),
            )
            learner.load({"adapter": start})
            print(f"\n{variant or 'as given'}, seed {seed}:", end="")
            for found in checkpoints(learner, config):
                print(f"  {found} at {time.process_time() - began:.0f} s", end="", flush=True)
    print()


if __name__ == "__main__":
    with own_process():
        main()
