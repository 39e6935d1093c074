"""Opening a run's model for use, with only such code as is trusted here."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rewardlab.envs.registry import unnamed_code, with_named
from rewardlab.errors import RewardLabError
from rewardlab.rewards.equality import data_in
from rewardlab.serving.predictions import REPLY, Prompts
from rewardlab.serving.prompting import Prompting, code_needed, prompting_of
from rewardlab.serving.weights import weights_of
from rewardlab.store.folder import RunFolder
from rewardlab.tables.rows import Row
from rewardlab.tables.writing import write_table
from rewardlab.workers.display import Display
from rewardlab.workers.trust import trusted_among, untrusted_code

if TYPE_CHECKING:
    from rewardlab.serving.answering import RunModel


def trusted_prompting(folder: RunFolder, named: Mapping[str, Any], *, plays: bool) -> Prompting:
    """Give the run's prompting. `named` says where its code is; with `plays`, its tools or agent take part."""
    config = with_named(folder.config_with_secrets(), named)
    if untrusted_code(folder, trusted_among(named), needed := code_needed(folder, config, plays=plays)):
        raise RewardLabError(f"That needs the run's outside code. If you trust it, add {unnamed_code(needed, {})}")
    return prompting_of(folder, config, plays=plays)


def load_model(prompting: Prompting, device: str, display: Display) -> "RunModel":
    if (weights := weights_of(prompting.folder)).remark:
        display.say(weights.remark)
    from rewardlab.serving.answering import RunModel  # after the checks, since torch takes seconds to load

    return RunModel(prompting, weights, device)


def typed_row(prompting: Prompting, text: str) -> Row:
    """Make a row of what a user typed. A prompt of several parts is typed as a JSON object."""
    parts = data_in(text.strip()) if len(prompting.columns.shown) > 1 else None
    return prompting.row_of(parts if isinstance(parts, dict) else text)


def write_predictions(prompts: Prompts, model: "RunModel", out: Path, display: Display) -> None:
    """Answer the prompts into `out`. Cells that come from a CSV file go back into one as they were."""
    own = set(prompts.columns) - {REPLY} if prompts.name.lower().endswith((".csv", ".tsv")) else ()
    write_table(out, prompts.columns, display.track("Answering", prompts.answered(model), prompts.count), own)


class ModelAtHand:
    """A run's model, which the dashboard keeps loaded in a worker between questions."""

    def __init__(self, folder: RunFolder) -> None:
        self._prompting = trusted_prompting(folder, {}, plays=True)
        self._model = load_model(self._prompting, "auto", Display(False))

    def before_and_after(self, text: str) -> list[dict[str, Any]]:
        found = []
        for side in ("pre", "post"):
            self._model.use(side)
            (prediction,) = self._model.answer([typed_row(self._prompting, text)])
            found.append(vars(prediction) | {"temperature": self._model.policy.temperature})
        return found

    def predict(self, file: Path, out: Path) -> tuple[int, list[str]]:
        self._model.use("post")
        write_predictions(prompts := Prompts.in_file(file, self._prompting), self._model, out, Display(False))
        return prompts.count, list(prompts.remarks())
