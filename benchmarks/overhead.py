"""What logging, figures and an open dashboard cost, as shares of the GRPO steps of one real run.

Run: python -m benchmarks.overhead [flags for rewardlab train]
Each is measured in processor seconds, as if it halted training for that long: two runs, with and
without them, differ by more than this from noise alone.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from playwright.sync_api import sync_playwright
from scripts.ensure_programs import system_chromium

from rewardlab.processes import free_port, module_command
from rewardlab.report.figures import draw_curves
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder, list_runs
from rewardlab.store.logs import read_rows


def busy_s(*processes: psutil.Process) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def steps_done(root: Path) -> int:
    return max((len(read_rows(run / names.TRAINING_LOG)) for run in list_runs(root)), default=0)


def watch(root: Path, flags: list[str]) -> tuple[float, float]:
    """Train with a page open; return the server's and the browser's shares of the time that GRPO took."""
    port = free_port()
    variables = os.environ | {"REWARDLAB_HOME": str(root), "GRADIO_SERVER_PORT": str(port)}
    server = psutil.Popen(module_command("rewardlab", "app"), env=variables, stdout=subprocess.DEVNULL)
    trainer = psutil.Popen(module_command("rewardlab", "train", *flags), env=variables, stdout=sys.stderr)
    try:
        with sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=system_chromium()).new_page()
            while not steps_done(root) and trainer.poll() is None:
                time.sleep(1)
            page.goto(f"http://127.0.0.1:{port}/?tab=charts")
            page.wait_for_selector("#charts .js-plotly-plot", timeout=120_000)
            time.sleep(5)
            browser = [each for each in psutil.Process().children(recursive=True) if "chrom" in each.name()]
            steps, started = list_runs(root)[0].record().config["steps"], time.monotonic()
            before = busy_s(server), busy_s(*browser)
            while steps_done(root) < steps and trainer.poll() is None:
                time.sleep(2)
            elapsed = time.monotonic() - started
            shares = (busy_s(server) - before[0]) / elapsed, (busy_s(*browser) - before[1]) / elapsed
        trainer.wait()
        return shares
    finally:
        for process in (server, trainer):
            if process.poll() is None:
                process.terminate()


def own_shares(run: RunFolder) -> tuple[float, float]:
    """Logging is whatever a step's time holds beside its rollouts and updates."""
    rows, every = read_rows(run / names.TRAINING_LOG), run.record().config["eval_every_steps"]
    walls = [float(row["wall_time_s"]) for row in rows]
    work = [float(row["rollout_s"]) + float(row["update_s"]) for row in rows]
    between = [walls[at] - walls[at - 1] - work[at] for at in range(1, len(rows)) if at % every]
    started = time.process_time()
    draw_curves(run)
    step_s = statistics.fmean(work)
    return statistics.fmean(between) / step_s, (time.process_time() - started) / every / step_s


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(os.environ.get("REWARDLAB_HOME") or scratch)
        server, browser = watch(root, sys.argv[1:])
        logging, figures = own_shares(list_runs(root)[0])
    print(f"Logging {logging:.1%}, figures {figures:.1%}, the dashboard's server {server:.1%}")
    print(f"Together {logging + figures + server:.1%}; a browser on the same cores adds {browser:.1%}")


if __name__ == "__main__":
    main()
