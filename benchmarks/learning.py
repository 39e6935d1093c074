"""Whether the defaults learn each task, and how soon. No setting is chosen for a task beyond what defines it.

Usage: python -m benchmarks.learning [TASK ...] [--data FOLDER] [--seeds 0,1,2] [--precision float32] [--out FOLDER]
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

from rewardlab.cli.terminal import print_table
from rewardlab.processes import module_command
from rewardlab.report import wording
from rewardlab.stats.metrics import read_metrics
from rewardlab.stats.scores import REWARD, SUCCESS
from rewardlab.store.folder import RunFolder
from rewardlab.store.status import read_status

TASKS = {
    "tickets": "--tasks examples/tickets.csv --reward exact",
    "banking": "--tasks {data}/banking.csv --reward exact",
    "orders": "--tasks {data}/orders.jsonl --schema {data}/orders.schema.json --reward fields",
    "collider": "--env collider",
    "blackjack": "--env gymnasium:Blackjack-v1 --eval-episodes 2000",
    "frozen_lake": "--env gymnasium:FrozenLake-v1 --option is_slippery=no --option random_map=4",
    "baby_ai": "--env gymnasium:BabyAI-GoToLocalS5N2-v0 --option max_turns=10",
    "guess": "--env textarena:GuessTheNumber-v0",
    "chain_sum": "--env reasoning-gym:chain_sum --option max_terms=2 --option max_digits=2",
    "medium": "--env collider --option difficulty=medium",
    "stellarator": "--env stellarator",
}


def row(name: str, run: RunFolder, seconds: float) -> list[str]:
    status = read_status(run)
    if status.state != "finished":
        return [run.path.name, *[""] * 5, status.last_error or status.state]
    metrics, measure = read_metrics(run), REWARD if name == "blackjack" else SUCCESS
    players = metrics.players
    found = [players[who][measure] if who in players else None for who in ("random", "pre", "warm_start", "post")]
    gain = metrics.post_against.get("warm_start", metrics.comparison)
    took = f"{run.record().steps_done} steps, {seconds / 60:.1f} min"
    return [run.path.name, *(wording.amount(measure, each) for each in found), wording.difference(gain), took]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", help=", ".join(TASKS))
    parser.add_argument("--data", help="Holds banking.csv, orders.jsonl and orders.schema.json.")
    parser.add_argument("--seeds", default="0")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--out", type=Path, help="Keeps the runs.")
    given = parser.parse_args()
    rows = [["Task", "Random", "Untrained", "Warm start", "Final", "GRPO's own gain in reward", "Took"]]
    with tempfile.TemporaryDirectory() as scratch:
        for name in given.tasks or TASKS:
            if "{data}" in TASKS[name] and not given.data:
                rows.append([name, *[""] * 5, "skipped: it needs --data"])
                continue
            for seed in given.seeds.split(","):
                run = RunFolder((given.out or Path(scratch)) / f"{name}-{seed}")
                flags = [flag.format(data=given.data) for flag in TASKS[name].split()]
                flags += ["--seed", seed, "--precision", given.precision, "--out", str(run.path)]
                began = time.monotonic()
                subprocess.run(module_command("rewardlab", "train", *flags), check=False)
                rows.append(row(name, run, time.monotonic() - began))
    print_table(rows)


if __name__ == "__main__":
    main()
