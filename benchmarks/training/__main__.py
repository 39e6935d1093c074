"""Speed and memory of a GRPO step and of decoding, beside TRL and llama.cpp.

Run: python -m benchmarks.training [--device cuda] [PART …]
Contenders take turns, each alone in a process of its own, with the same model, precision, adapter and threads.
"""

import argparse
import contextlib
import multiprocessing
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.training import llama_peer, ours, trl_peer
from benchmarks.training.workload import Setup
from rewardlab.errors import RewardLabError
from rewardlab.model.hardware import find_hardware
from rewardlab.recipe import DEFAULT_MODELS

REPLY_TOKENS, TRIAL_TOKENS, LARGE_VOCABULARY = 256, 32, 150_000


def alone(work: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(work, *arguments).result()


def shown(name: str, result: Any) -> Any:
    print(f"    {name}: {result:.0f}" if isinstance(result, float) else f"    {name}: {result}", flush=True)
    return result


def ratio(name: str, each_repeat: Iterable[float]) -> None:
    values = list(each_repeat)
    print(f"  {name}: {statistics.median(values):.2f}× (repeats: {', '.join(f'{v:.2f}' for v in values)})", flush=True)


def free_text(setup: Setup, repeats: range) -> None:
    """A GRPO step in free text, beside TRL."""
    trials = {
        continuous: shown(f"TRL's trial, {name}", alone(trl_peer.story_step, setup, TRIAL_TOKENS, continuous))
        for continuous, name in ((False, "generate"), (True, "continuous batching"))
    }
    continuous = min(trials, key=lambda choice: trials[choice].rollout_s)
    pairs = [
        (
            shown("Reward Lab", alone(ours.story_step, setup, REPLY_TOKENS)),
            shown("TRL", alone(trl_peer.story_step, setup, REPLY_TOKENS, continuous)),
        )
        for _ in repeats
    ]
    ratio("Speed", (peer.step_s / own.step_s for own, peer in pairs))
    ratio("Peak memory", (own.peak_gb / peer.peak_gb for own, peer in pairs))


def decoding(setup: Setup, repeats: range) -> None:
    """Tokens a second with 64 replies decoded together, beside llama.cpp at the best of its 16-bit settings."""
    if not shutil.which(llama_peer.PROGRAM):
        print(f"  SKIPPED: {llama_peer.PROGRAM} is not on the PATH. Build llama.cpp for this CPU.")
        return
    with tempfile.TemporaryDirectory() as scratch:
        trials = {}
        for kind in ("F16", "BF16"):
            alone(llama_peer.write_model, setup, kind, path := Path(scratch) / f"{kind}.gguf")
            for flash in ("on", "off"):
                rate = llama_peer.decoding(setup, path, flash)
                trials[path, flash] = shown(f"llama.cpp's trial, {kind}, flash attention {flash}", rate)
        best = max(trials, key=lambda settings: trials[settings])
        speeds = (
            shown("Reward Lab", alone(ours.decoding, setup)[0]) / shown("llama.cpp", llama_peer.decoding(setup, *best))
            for _ in repeats
        )
        ratio("Speed", speeds)


def vocabulary(setup: Setup, repeats: range) -> None:
    """The same with 150,000 tokens in the vocabulary, beside what the extra arithmetic alone would leave."""
    pairs = [(alone(ours.decoding, setup), alone(ours.decoding, setup, LARGE_VOCABULARY)) for _ in repeats]
    shown("Tokens a second", ", ".join(f"{small[0]:.0f} and {large[0]:.0f}" for small, large in pairs))
    ratio("Speed", (large[0] * large[1] / (small[0] * small[1]) for small, large in pairs))


@contextlib.contextmanager
def _one_core_busy() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
        try:
            yield
        finally:
            other.kill()


def busy(setup: Setup, repeats: range) -> None:
    """A step while another process keeps one core busy, beside the same on an idle machine."""
    steps: dict[str, Any] = {
        "JSON": (ours.walk_step, setup, 3, 4, 1),
        "Free text": (ours.story_step, setup, TRIAL_TOKENS),
    }
    for name, step in steps.items():
        slowdowns = []
        for _ in repeats:
            idle = shown("Idle", alone(*step))
            with _one_core_busy():
                slowdowns.append(shown("Busy", alone(*step)).step_s / idle.step_s)
        ratio(f"{name}, time", slowdowns)


def turns(setup: Setup, repeats: range) -> None:
    """A step of 16 episodes with history: 30 turns beside 3."""
    pairs = [[shown(f"{n} turns", alone(ours.walk_step, setup, n, 2, setup.steps)) for n in (3, 30)] for _ in repeats]
    ratio("Matmuls", (long.layer_passes / short.layer_passes for short, long in pairs))
    ratio("Time", (long.step_s / short.step_s for short, long in pairs))


PARTS = {part.__name__: part for part in (free_text, decoding, vocabulary, busy, turns)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--model", default=DEFAULT_MODELS["cpu"], help="For the decoding part, a Llama.")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    try:
        print(find_hardware(arguments.device).describe(), arguments.model, flush=True)
    except RewardLabError as error:
        print(f"SKIPPED: {error}")
        return
    for name in arguments.parts or PARTS:
        print(PARTS[name].__doc__, flush=True)
        PARTS[name](Setup(arguments.device, arguments.model), range(arguments.repeats))


if __name__ == "__main__":
    main()
