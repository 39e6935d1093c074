"""Our own sampler beside a vLLM server that has the same model and adapter. They take turns.

Usage: python -m benchmarks.rollout_server URL [--model MODEL] [--repeats 3]
"""

import argparse
import functools
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.training.workload import Story
from rewardlab.cli.terminal import print_table
from rewardlab.config import TaskConfig
from rewardlab.envs.registry import EnvFactory, env_for
from rewardlab.learner.server_link import ServerLink
from rewardlab.model.devices import default_model
from rewardlab.model.hardware import find_hardware
from rewardlab.model.loading import load_model
from rewardlab.model.lora import NewAdapter
from rewardlab.processes import own_process
from rewardlab.rollout.loop import play
from rewardlab.rollout.policies.model import ModelPolicy
from rewardlab.sampling.rollout_server import RolloutServer


def tokens_a_second(make_env: EnvFactory, policy: ModelPolicy, first: int, tasks: int, group_size: int) -> float:
    seeds = [seed for seed in range(first, first + tasks) for _ in range(group_size)]
    policy.loaded.hidden_states.forget()
    began = time.perf_counter()
    played = list(play(make_env, policy, seeds, draws=range(len(seeds)), group_size=group_size))
    return sum(len(reply.token_ids or ()) for each in played for reply in each.replies) / (time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("--model", default=default_model())
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    policy = ModelPolicy(load_model(given.model, find_hardware(), NewAdapter(16, None, 0)))
    tickets = env_for(TaskConfig.parse({"tasks": "examples/tickets.csv", "reward": "exact"}))
    workloads: dict[str, tuple[EnvFactory, int, int]] = {
        "Free text, 8 × 4 replies of up to 48 tokens": (functools.partial(Story, 48), 8, 4),
        "Tickets, 16 × 32 labels": (tickets, 16, 32),
    }
    rows = [["Replies", "Ours, tokens a second", "The server", "Ours over the server's"]]
    with tempfile.TemporaryDirectory() as folder:
        link = ServerLink(RolloutServer(given.url), policy.loaded, Path(folder))
        for name, (make_env, tasks, group_size) in workloads.items():
            ours, theirs = [], []
            for repeat in range(given.repeats):
                link.is_stale = True  # as after a step: the server's cache begins empty, as ours does
                link()
                ours.append(tokens_a_second(make_env, policy, repeat * tasks, tasks, group_size))
                theirs.append(tokens_a_second(make_env, policy.on_server(link), repeat * tasks, tasks, group_size))
            ratios = [own / other for own, other in zip(ours, theirs, strict=True)]
            each = ", ".join(f"{ratio:.2f}" for ratio in ratios)
            rates = (f"{statistics.median(side):,.0f}" for side in (ours, theirs))
            rows.append([name, *rates, f"{statistics.median(ratios):.2f} ({each})"])
        link.close()
    print_table(rows)


if __name__ == "__main__":
    with own_process():
        main()
