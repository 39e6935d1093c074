"""`rewardlab inspect` on a CSV of 2.3 million rows, beside `pandas.read_csv`. Each runs in a process of its own."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROWS = 2_300_000


def cost(*arguments: str) -> tuple[float, int]:
    """Seconds and peak memory, with the start of Python."""
    started = time.perf_counter()
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(arguments)} failed.")
    return time.perf_counter() - started, usage.ru_maxrss


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        with (path := Path(scratch) / "log.csv").open("w") as file:
            file.write("step,reward,loss\n")
            file.writelines(f"{step},{step % 997 / 997:.4f},{step % 89 / 89:.4f}\n" for step in range(ROWS))
        for _ in range(3):
            ours = cost("-m", "rewardlab", "inspect", str(path))
            peer = cost("-c", "import pandas, sys; pandas.read_csv(sys.argv[1])", str(path))
            print(f"{ours[0]:.1f} s: {ours[0] / peer[0]:.1f}× pandas' time, in {ours[1] / peer[1]:.1f}× its memory")


if __name__ == "__main__":
    main()
