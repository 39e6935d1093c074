"""The command that repeats a run."""

import shlex
from collections.abc import Mapping
from typing import Any

from rewardlab.config import LIST_SETTINGS, TASKS, CollectConfig, RunConfig
from rewardlab.secret_options import hidden


def command_words(kind: str, settings: Mapping[str, Any]) -> list[str]:
    """The command that runs with these settings. Those left as None follow the hardware, and are omitted."""
    words, settings = ["rewardlab", kind], hidden(settings)
    for name in (RunConfig if kind == "train" else CollectConfig).model_fields:
        if name == "options":
            words += [word for pair in settings.get(name, {}).items() for word in ("--option", f"{pair[0]}={pair[1]}")]
        elif name in LIST_SETTINGS:
            words += [word for each in settings.get(name) or () for word in (f"--{name.replace('_', '-')}", each)]
        elif settings.get(name) is not None and (name, settings[name]) != ("env", TASKS):
            words += [f"--{name.replace('_', '-')}", str(settings[name])]
    return words


def command_line(kind: str, settings: Mapping[str, Any]) -> str:
    return shlex.join(command_words(kind, settings))
