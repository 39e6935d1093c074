"""A task of two labels that a tiny model really learns, in seconds."""

import random

import rewardlab

QUICK = {"device": "cpu", "precision": "float32", "progress": False}


def label_rows(count=400):
    rng = random.Random(0)
    words = [rng.choice(["peak", "flat"]) for _ in range(count)]
    return [
        {"prompt": f"{n} {word}", "answer": "ab"[word == "peak"], "Region": ["north", "south"][n % 2], "size": n}
        for n, word in enumerate(words)
    ]


def train_labels(model, rows=None, **flags):
    settings = {"reward": "exact", "steps": 12, "group_size": 8, "learning_rate": 5e-3, "eval_every_steps": 6}
    return rewardlab.train(rows or label_rows(), model=model, **QUICK | settings | flags)
