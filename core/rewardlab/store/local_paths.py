"""A run's record as others see it: with the names of its files, and not their places on this machine."""

import contextlib
import hashlib
import os
import re
from collections.abc import Callable
from pathlib import Path, PureWindowsPath
from typing import Any

from rewardlab.addresses import is_address
from rewardlab.config import REWARD_SETTINGS
from rewardlab.envs.registry import file_named
from rewardlab.envs.tasks.origin import names_a_data_set
from rewardlab.errors import RewardLabError
from rewardlab.files import cache_folder, read_json, write_json
from rewardlab.rewards.registry import HUB_PREFIX, reward_model_in
from rewardlab.store.folder import RunRecord

_FOLDERS = re.compile(r"""(?<![\w:/.~\]-])(?:~|[A-Za-z]:)?(?:[/\\]+[\w.@+-]+(?: [\w.@+-]+)*)+[/\\]+(?=[\w.-])""")


def without_folders(text: str) -> str:
    """An error with each absolute path cut down to its last name."""
    return _FOLDERS.sub("", text)


def _name(path: str) -> str:
    return PureWindowsPath(path).name or path  # which splits at either slash


def _code(setting: str) -> str:
    if (model := reward_model_in(setting)) and re.match(r"[/\\~.]|[A-Za-z]:", model):
        return f"{HUB_PREFIX}./{_name(model)}"
    return setting.replace(file, _name(file), 1) if (file := file_named(setting)) else setting


def _option(value: Any) -> Any:
    """Shorten an option that is a path to its last name. A value such as `/api/step` is no file."""
    if not (isinstance(value, str) and re.match(r"[/\\]\w|~[/\\]|\.\.[/\\]|[A-Za-z]:[/\\]", value)):
        return value
    is_path = PureWindowsPath(value).suffix or os.path.exists(os.path.expanduser(value))  # noqa: PTH110, PTH111
    return _name(value) if is_path else value


def _model(name: str, record: RunRecord) -> str:
    """A folder becomes `./name`, so that it is not taken for a model on the Hub."""
    if is_address(str(record.config.get("policy", ""))):  # a server may name its model by its folder
        return _name(name) if name.startswith("/") else name
    if name == record.model_id and record.model_revision:
        return name
    return f"./{_name(name)}" if name == record.model_id or re.search(r"[/\\]", name) else name


def rival_name(name: str) -> str:
    """A model's id or an address stays whole, and a folder loses its place."""
    is_folder = re.match(r"[/\\~.]|[A-Za-z]:[/\\]", name) or (not is_address(name) and re.search(r"/.*/|\\", name))
    return f"./{_name(name)}" if is_folder else name


def _tasks(name: str) -> str:
    return name if names_a_data_set(name) else _name(name)


def with_file_names(record: RunRecord) -> RunRecord:
    def model(name: str) -> str:
        return _model(name, record)

    shortenings: dict[str, Callable[[Any], Any]] = {
        **dict.fromkeys(["env", "tools", "agent"], _code),
        **dict.fromkeys(["tasks", "eval_tasks"], _tasks),
        **dict.fromkeys(["model", "policy", "endpoint_model"], model),
        "warm_start_file": _name,
        **dict.fromkeys(REWARD_SETTINGS, lambda rewards: list(map(_code, rewards))),
        "rival": lambda rivals: list(map(rival_name, rivals)),
        "options": lambda options: {name: _option(value) for name, value in options.items()},
    }
    config = {
        name: shortenings[name](value) if value and name in shortenings else value
        for name, value in record.config.items()
    }
    return record.model_copy(update={"config": config, "model_id": record.model_id and model(record.model_id)})


def _note(record: RunRecord) -> Path:
    return cache_folder() / "pushed" / f"{hashlib.sha256(record.created_at_utc.encode()).hexdigest()[:32]}.json"


def remember_paths(record: RunRecord) -> None:
    """Note the run's local paths, so that it finds its files again if it is pulled to this machine."""
    with contextlib.suppress(OSError):
        _note(record).parent.mkdir(parents=True, exist_ok=True)
        write_json(_note(record), record.model_dump(include={"config", "model_id"}))


def with_remembered_paths(pulled: RunRecord) -> RunRecord:
    with contextlib.suppress(RewardLabError):
        own = pulled.model_copy(update=read_json(_note(pulled)))
        if with_file_names(own) == pulled:
            return own
    return pulled
