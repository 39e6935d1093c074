"""A run's weights: its adapter or, if it is not finished, its best checkpoint so far."""

from dataclasses import dataclass
from typing import Any

from rewardlab.errors import RewardLabError
from rewardlab.model.source import ModelSource, trained_model
from rewardlab.store import folder as names
from rewardlab.store.checkpoint import Checkpoint, adapter_of
from rewardlab.store.folder import RunFolder
from rewardlab.store.status import read_status


@dataclass(frozen=True)
class RunWeights:
    base: ModelSource
    adapter: dict[str, Any]  # arrays, by the model's own names
    remark: str | None = None  # if a checkpoint stands in for the adapter


def has_weights(folder: RunFolder) -> bool:
    return (folder / names.ADAPTER).is_dir() or (folder / names.CHECKPOINT).exists()


def weights_of(folder: RunFolder) -> RunWeights:
    record, state = folder.record(), read_status(folder).state
    base = ModelSource(str(record.model_id), record.model_revision)
    if state == "finished" or not (folder / names.CHECKPOINT).exists():
        trained_model(folder)
        return RunWeights(base, adapter_of(folder))
    saved = Checkpoint.load(folder, "numpy").weights
    weights = saved.get("best") or saved["adapter"]
    if not any(weight.any() for name, weight in weights.items() if "lora_B" in name):
        raise RewardLabError(f"The run {folder.name} has not trained yet, so it has no model of its own. Resume it.")
    remark = f"The run {folder.name} is {state}. This is its best checkpoint so far, which has no verdict yet."
    return RunWeights(base, weights, remark)
