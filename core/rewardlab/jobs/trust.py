"""Whose code may be run. A run's folder can come from anyone, so its run.json alone is never enough."""

import contextlib
import hashlib
import json
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from rewardlab.config import TASKS
from rewardlab.envs.registry import is_built_in
from rewardlab.hub.user_code import file_named
from rewardlab.store.folder import RunFolder, evidence_root


def named_code(config: Mapping[str, Any]) -> list[str]:
    """The rewards and tools that are the user's own. A built-in reward is a bare word."""
    rewards = config.get("reward") or ()
    named = [*map(str, rewards if isinstance(rewards, list | tuple) else [rewards])]
    own = [name for name in named if ":" in name or name.endswith(".py")]
    return [*own, str(config["tools"])] if config.get("tools") else own


def outside_code(config: Mapping[str, Any]) -> list[str]:
    """The settings that run code or reach a host, as they were given."""
    env = config.get("env")
    return named_code(config) if is_built_in(env) or env == TASKS else [str(env), *named_code(config)]


def _file(name: str) -> Path | None:
    return Path(os.path.realpath(os.path.expanduser(file))) if (file := file_named(name)) else None  # noqa: PTH111


def _receipt(folder: RunFolder) -> Path:
    """It lies outside the evidence root, so that it cannot arrive with a run."""
    record = folder.record()
    code = [[name, str(_file(name))] for name in outside_code(record.config)]
    started = json.dumps([record.created_at_utc, code, record.config.get("options")], sort_keys=True)
    cache = os.environ.get("REWARDLAB_CACHE") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "rewardlab"
    return Path(cache).expanduser() / "started" / hashlib.sha256(started.encode()).hexdigest()[:32]


def note_started(folder: RunFolder) -> None:
    with contextlib.suppress(OSError):  # then the code is asked for again
        (receipt := _receipt(folder)).parent.mkdir(parents=True, exist_ok=True)
        receipt.touch()


def was_started_here(folder: RunFolder) -> bool:
    return _receipt(folder).exists()


def _is_the_spaces_own(name: str) -> bool:
    """Only its owner can add a file to a Space's repo."""
    if not (os.environ.get("SPACE_ID") and (file := _file(name)) and file.is_relative_to(Path.cwd().resolve())):
        return False
    others = (evidence_root().resolve(), Path(__file__).resolve().parents[1])
    return os.path.isfile(file) and not any(map(file.is_relative_to, others))  # noqa: PTH113


def untrusted_code(folder: RunFolder, named: Collection[str | None] = ()) -> list[str]:
    """What the run would execute that nobody here has named: now, when it began, or in REWARDLAB_ENV."""
    known = {*named, os.environ.get("REWARDLAB_ENV")}
    foreign = [name for name in outside_code(folder.record().config) if not (name in known or _is_the_spaces_own(name))]
    return [] if not foreign or was_started_here(folder) else foreign
