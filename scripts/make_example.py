"""Copy a finished run into evidence/ as an example: labelled, without weights, and small enough to commit.

Usage: python scripts/make_example.py RUN example-NAME
"""

import shutil
import sys
from pathlib import Path

from PIL import Image

from rewardlab.episode import load_episodes, save_episodes
from rewardlab.report.writing import write_report
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder, find_run

KEPT_TRAINING_STEP, KEPT_FINAL_SEEDS = 1, 64


def main(run: str, name: str) -> None:
    source, example = find_run(run), RunFolder(Path(__file__).parents[1] / "evidence" / name)
    left_out = shutil.ignore_patterns(".*", names.ADAPTER, names.CHECKPOINT_EPISODES)
    shutil.copytree(source.path, example.path, ignore=left_out)
    trained = load_episodes(source / names.TRAIN_EPISODES)
    save_episodes((each for each in trained if each.step == KEPT_TRAINING_STEP), example / names.TRAIN_EPISODES)
    record = source.record()
    count = min(len(record.seed_range("final")), KEPT_FINAL_SEEDS)
    for path in filter(Path.exists, (example / name for name in names.EVALUATIONS.values())):
        save_episodes(load_episodes(path)[:count], path)
    seeds = record.seeds | {"final": record.seeds["final"] | {"count": count}}
    example.write_record(
        record.model_copy(update={"example": True, "seeds": seeds, "config": record.config | {"eval_episodes": count}})
    )
    with (example / names.WORKER_LOG).open("a", encoding="utf-8") as log:
        log.write(f"This example keeps the first {count} final seeds, and its report is computed from those.\n")
    write_report(example)
    for figure in example.path.glob("*.png"):
        Image.open(figure).copy().save(figure, optimize=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
