import json
import os
import sqlite3

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rewardlab.experiment import trackers
from rewardlab.store.logs import read_columns
from support.labels import label_rows, train_labels


def tracked(model, *names):
    return train_labels(model, label_rows(60), steps=3, report_to=names)


@pytest.mark.long
def test_tensorboard_gets_the_rows_and_the_verdict_whatever_another_tracker_does(tiny_model, monkeypatch):
    monkeypatch.setitem(trackers.CLIENTS, "wandb", lambda run: os._exit(1))
    run = tracked(tiny_model, "wandb", "tensorboard")
    events = EventAccumulator(str(run.path / "tensorboard")).Reload()

    def values(tag):
        return [each.value for each in events.Scalars(tag)]

    assert values("train/reward") == pytest.approx(read_columns(run.path / "training_log.csv")["reward"])
    assert events.Tensors("verdict/text_summary")[0].tensor_proto.string_val == [run.verdict.encode()]
    assert len(values("checkpoint/mean_reward")) == 2
    assert (run.path / "worker.log").read_text().count("the tracker wandb gets no more") == 1


@pytest.mark.long
def test_wandb_and_trackio_get_them_through_their_own_clients(tiny_model, monkeypatch, tmp_path):
    for name in ("TRACKIO_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "trackers"))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    run = tracked(tiny_model, "wandb", "trackio")
    assert "gets no more" not in (run.path / "worker.log").read_text()
    stored = next(run.path.glob("wandb/offline-run-*/*.wandb")).read_bytes()
    assert stored.count(b"train/reward_std") >= 3 and f'"{run.verdict}"'.encode() in stored
    assert tiny_model.encode() not in stored
    with sqlite3.connect(next((tmp_path / "trackers").glob("*.db"))) as database:
        rows = [json.loads(row) for (row,) in database.execute("select metrics from metrics order by id")]
    rewards = [row["train/reward"] for row in rows if "train/reward" in row]
    assert rewards == pytest.approx(read_columns(run.path / "training_log.csv")["reward"])
    assert rows[-1]["verdict"] == run.verdict


def test_an_unknown_tracker_is_refused_before_the_run(cli, tiny_model):
    assert "Unknown tracker 'mlflow'" in cli("train", "--model", tiny_model, "--report-to", "mlflow").refusal
