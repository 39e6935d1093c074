"""One safetensors file that holds all a run needs to go on: weights, optimiser state and its place."""

import copy
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import safetensors
import safetensors.numpy
from pydantic import BaseModel, Field

from rewardlab.errors import RewardLabError, describe
from rewardlab.files import write_atomically
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder
from rewardlab.store.upgrade import upgraded_place


def adapter_of(run: RunFolder) -> dict[str, Any]:
    """Read its weights under the model's own names. peft leaves the adapter's name out of those that it saves."""
    path = run / names.ADAPTER / "adapter_model.safetensors"
    try:
        saved = safetensors.numpy.load_file(path)
    except safetensors.SafetensorError as error:
        raise RewardLabError(f"{path} is damaged ({describe(error)}).") from error
    return {f"{key.removesuffix('.weight')}.default.weight": weight for key, weight in saved.items()}


class Place(BaseModel, frozen=True):
    """How far a run has got. It has no random state: every draw is seeded by the run's seed and its place."""

    legs_done: int = 0  # of the run's phases
    step: int = 0
    elapsed_s: float = 0.0
    sizes: dict[str, int] = Field(default_factory=dict)  # of the logs
    pace: dict[str, Any] | None = None


@dataclass(frozen=True)
class Checkpoint:
    weights: Mapping[str, dict[str, Any]]  # by role, such as "adapter": arrays, or tensors on the CPU
    place: Place

    def save(self, path: Path) -> None:
        flat = {
            f"{role}/{name}": np.asarray(each) for role, group in self.weights.items() for name, each in group.items()
        }
        write_atomically(path, safetensors.numpy.save(flat, {"place": self.place.model_dump_json()}), durable=True)

    @classmethod
    def load(cls, folder: RunFolder, framework: Literal["pt", "numpy"] = "pt") -> "Checkpoint":
        path = folder / names.CHECKPOINT
        weights: dict[str, dict[str, Any]] = {}
        try:
            with safetensors.safe_open(path, framework) as file:
                for key in file.keys():  # noqa: SIM118 (the file is not a mapping)
                    role, _, name = key.partition("/")
                    weights.setdefault(role, {})[name] = copy.deepcopy(file.get_tensor(key))  # not a view of the file
                place = upgraded_place(json.loads(file.metadata()["place"]), folder.record().config)
            return cls(weights, Place.model_validate(place))
        except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
            raise RewardLabError(f"{path} is damaged ({describe(error)}). Delete it to start the run over.") from error
