"""Naming a setting as its reader would give it: a flag in a terminal, a field in the page, a keyword in Python."""

import contextlib
import contextvars
import os
from collections.abc import Iterator

VARIABLE = "REWARDLAB_SURFACE"  # the dashboard sets it to "page", for itself and the processes that it starts
_TITLES = {
    "env": "Environment",
    "tasks": "Task file",
    "eval_tasks": "Final tasks",
    "reward": "Rewards",
    "holdout_reward": "Holdout rewards",
    "rival": "Rivals",
    "name": "Run name",
    "on": "Run on",
    "send": "Further files",
    "secret": "Secrets",
    "lora_rank": "LoRA rank",
    "kl": "KL penalty",
    "lr_schedule": "Schedule",
}

_in_python = contextvars.ContextVar("in_python", default=False)


@contextlib.contextmanager
def in_python() -> Iterator[None]:
    earlier = _in_python.set(True)
    try:
        yield
    finally:
        _in_python.reset(earlier)


def surface() -> str:
    """Say who reads: terminal, page or python."""
    return "python" if _in_python.get() else os.environ.get(VARIABLE, "terminal")


def label(name: str) -> str:
    """Give the title of a setting's field, or of a measure."""
    return _TITLES.get(name) or name.replace("_acc", " accuracy").replace("_", " ").capitalize()


def flag(name: str, value: object = None) -> str:
    """Name a setting, with a `value` if there is one. That of a switch is True."""
    match surface():
        case "page":
            return f"“{label(name)}”" if value in (None, True) else f"{value} in “{label(name)}”"
        case "python":
            return f"{name}=…" if value is None else f"{name}={value!r}"
    spelt = f"--{name.replace('_', '-')}"
    return spelt if value in (None, True) else f"{spelt} {value}"


def option(pair: str) -> str:
    """Name an option, given as `key=value`."""
    if surface() == "python":
        key, _, value = pair.strip("'").partition("=")
        return f"options={{{key!r}: {value!r}}}"
    return f"--option {pair}" if surface() == "terminal" else "the option " + pair.strip("'")
