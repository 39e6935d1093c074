"""Whose code may be run. A run's folder can come from anyone, so its run.json alone is never enough."""

import contextlib
import hashlib
import json
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from rewardlab.addresses import is_address
from rewardlab.config import CODE_SETTINGS, as_names
from rewardlab.envs.registry import file_named, outside_code
from rewardlab.files import cache_folder
from rewardlab.store.folder import RunFolder, evidence_root
from rewardlab.store.upgrade import UPGRADE_OPTIONS


def code_names(config: Mapping[str, Any], settings: Collection[str] = (*CODE_SETTINGS, "schema")) -> list[str]:
    return [name for setting, names in outside_code(config).items() if setting in settings for name in names]


def trusted_among(named: Mapping[str, Any]) -> list[str | None]:
    """Give the code in settings that the user has just named."""
    return [name for setting in CODE_SETTINGS for name in as_names(named.get(setting))]


def _destinations(config: Mapping[str, Any]) -> list[str]:
    rivals = filter(is_address, as_names(config.get("rival")))
    return [*rivals, *as_names(config.get("report_to")), *as_names(config.get("rollout_server"))]


def without_foreign_destinations(folder: RunFolder, config: Mapping[str, Any]) -> dict[str, Any]:
    """Drop the servers and trackers from the settings of a run that was not started here."""
    if not _destinations(config) or was_started_here(folder):
        return dict(config)
    rivals = [name for name in config.get("rival", ()) if not is_address(name)]
    return {**config, "rival": rivals, "report_to": [], "rollout_server": None}


def _file(name: str) -> Path | None:
    return Path(os.path.realpath(os.path.expanduser(file))) if (file := file_named(name)) else None  # noqa: PTH111


def _receipt(folder: RunFolder) -> Path:
    """Name the file that says a run was started here. It is outside the evidence root, so no run can bring it."""
    record = folder.record()
    code = [[name, str(_file(name))] for name in code_names(record.config)]
    options = {name: value for name, value in record.config.get("options", {}).items() if name not in UPGRADE_OPTIONS}
    started = json.dumps([record.created_at_utc, code, options, *_destinations(record.config)], sort_keys=True)
    return cache_folder() / "started" / hashlib.sha256(started.encode()).hexdigest()[:32]


def note_started(folder: RunFolder) -> None:
    with contextlib.suppress(OSError):  # then the code is asked for again
        (receipt := _receipt(folder)).parent.mkdir(parents=True, exist_ok=True)
        receipt.touch()


def was_started_here(folder: RunFolder) -> bool:
    return _receipt(folder).exists()


def _is_the_spaces_own(name: str) -> bool:
    """Whether the code is a file of this Space's repo, to which only its owner can add."""
    if not (os.environ.get("SPACE_ID") and (file := _file(name)) and file.is_relative_to(Path.cwd().resolve())):
        return False
    others = (evidence_root().resolve(), Path(__file__).resolve().parents[1])
    return os.path.isfile(file) and not any(map(file.is_relative_to, others))  # noqa: PTH113


def untrusted_code(
    folder: RunFolder, named: Collection[str | None] = (), config: Mapping[str, Any] | None = None
) -> list[str]:
    """What the run would execute that nobody here has named: now, when it began, or in REWARDLAB_ENV.

    `config` replaces the record's settings, where the user has said that its code has moved.
    """
    known = {*named, os.environ.get("REWARDLAB_ENV")}
    code = code_names(config or folder.record().config)
    foreign = [name for name in code if not (name in known or _is_the_spaces_own(name))]
    return [] if not foreign or was_started_here(folder) else foreign
