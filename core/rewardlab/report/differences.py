"""The settings in which runs truly differ."""

from collections.abc import Mapping, Sequence
from typing import Any

from rewardlab.config import CollectConfig, RunConfig
from rewardlab.recipe import is_in_effect
from rewardlab.store.folder import RunRecord

Values = Mapping[str, str]
_LEFT_TO_THE_MACHINE = ("model", "adapted_layers", "micro_batch_tokens", "processes", "device", "precision")
_UNSET = "default"


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(str, value)) or _UNSET
    if value is None:
        return _UNSET
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def settings_in_effect(record: RunRecord) -> dict[str, str]:
    """Give a run's settings as text, without those that it never reads or that its machine has not settled yet.

    A setting that is newer than the run counts as at its default.
    """
    fields = {"train": RunConfig.model_fields, "collect": CollectConfig.model_fields}.get(record.kind, {})
    defaults = {name: field.default for name, field in fields.items() if not field.is_required()}
    values = defaults | record.config | ({"model": record.parent} if record.parent else {})
    options = values.pop("options", None)
    for name in ("device", "precision"):
        if values.get(name) == "auto":
            values[name] = record.hardware.get(name)
    return {
        name: _text(value)
        for name, value in values.items()
        if is_in_effect(name, values.get("warm_start")) and not (value is None and name in _LEFT_TO_THE_MACHINE)
    } | {f"option {name}": _text(value) for name, value in (options.items() if isinstance(options, dict) else ())}


def differing(runs: Sequence[Values]) -> dict[str, list[str | None]]:
    """Setting -> each run's value, or None where the setting does not apply to it."""
    found = {
        name: [run.get(name, _UNSET if name.startswith("option ") else None) for run in runs]
        for name in dict.fromkeys(name for run in runs for name in run)
    }
    return {name: values for name, values in found.items() if len(set(values) - {None}) > 1}


def _what_it_is(record: RunRecord) -> str | None:
    if record.kind == "collect":
        return f"episodes of {record.model_id or record.config.get('policy')}"
    return f"{record.model_id}, trained" if record.kind == "train" else "another trainer's log"


def differences_table(records: Mapping[str, RunRecord]) -> list[list[str]]:
    """Tabulate the settings in which the named runs differ. The header stands alone if they are alike."""
    found = differing(list(map(settings_in_effect, records.values())))
    if len({record.kind for record in records.values()}) > 1:
        found = {"what it is": list(map(_what_it_is, records.values())), **found}
    return [["Setting", *records], *([name, *(value or "–" for value in values)] for name, values in found.items())]
