"""This copy of Reward Lab and the packages beside it, for a machine that has neither."""

import contextlib
import importlib.metadata
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from rewardlab.addresses import is_address
from rewardlab.errors import RewardLabError
from rewardlab.files import MEGABYTE, read_text

_PACKAGE = Path(__file__).parents[1]
_SOURCES = (".py", ".js", ".css", ".jinja", ".csv")
_ON_A_SPACE = {  # extras, with their packages
    "stellarator": ["vmecpp"],
    "openenv": ["openenv", "websockets"],
    "4bit": ["bitsandbytes"],
    "tensorboard": ["tensorboard"],
}
_NOT_FOR_A_JOB = ("gradio", "plotly", "starlette", "uvicorn", "zipfile-zstd")  # the dashboard, serve and other logs


def own_sources() -> dict[str, bytes]:
    sources = sorted(path for path in _PACKAGE.rglob("*") if path.suffix in _SOURCES)
    return {f"core/rewardlab/{path.relative_to(_PACKAGE).as_posix()}": path.read_bytes() for path in sources}


def _lines(file: Path) -> list[str]:
    lines = (line.partition(" #")[0].strip() for line in read_text(file, MEGABYTE).splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def _dependencies(extras: Collection[str]) -> list[Requirement]:
    """List Reward Lab's requirements. On a Space it is not installed, but lies in core/, beside requirements.txt."""
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        return _required_by("rewardlab", extras)
    if not (listed := _PACKAGE.parents[1] / "requirements.txt").is_file():
        raise RewardLabError("This needs Reward Lab installed with its dependencies: pip install .")
    unwanted = {name for extra, names in _ON_A_SPACE.items() if extra not in extras for name in names}
    needed = [Requirement(line) for line in _lines(listed) if not line.startswith("-") and "://" not in line]
    return [each for each in needed if each.name not in unwanted]


def _required_by(name: str, extras: Collection[str]) -> list[Requirement]:
    declared = map(Requirement, importlib.metadata.requires(name) or ())
    return [
        each
        for each in declared
        if each.marker is None or any(each.marker.evaluate({"extra": extra}) for extra in ("", *extras))
    ]


def _pinned(needed: Requirement) -> str:
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        return f"{needed.name}=={importlib.metadata.version(needed.name).partition('+')[0]}"
    return f"{needed.name}{needed.specifier}"


def _with_indirect(direct: Iterable[Requirement]) -> dict[str, Requirement]:
    """Add all that they require, except for torch: that depends on its build, which the job chooses."""
    found: dict[str, Requirement] = {}
    waiting, seen = list(direct), set()
    while waiting:
        needed = waiting.pop()
        name = canonicalize_name(needed.name)
        found.setdefault(name, needed)
        if name != "torch" and (name, *sorted(needed.extras)) not in seen:
            seen.add((name, *sorted(needed.extras)))
            with contextlib.suppress(importlib.metadata.PackageNotFoundError):
                waiting += _required_by(name, needed.extras)
    return found


def _name(line: str) -> str:
    with contextlib.suppress(ValueError):
        return canonicalize_name(Requirement(line).name)
    return line


def _further(more: Path | None) -> list[str]:
    extra = _lines(more) if more else []
    if local := [line for line in extra if line.startswith((".", "/", "-e", "-r", "-c"))]:
        raise RewardLabError(f"Requirements are installed before any file has arrived, so {local[0]!r} cannot work.")
    return extra


def _by_name(imported: Iterable[str], ours: Iterable[Requirement], further: Iterable[str]) -> dict[str, Requirement]:
    needed = {str(canonicalize_name(each.name)): each for each in [*map(Requirement, imported), *ours]}
    overruled = {"rewardlab", *map(_name, further)}
    return {name: each for name, each in sorted(needed.items()) if name not in overruled}


def space_requirements(imported: Iterable[str], more: Path | None) -> list[str]:
    """List ours and those `imported`, at the versions that the user has seen work here; then the user's own."""
    ours = _dependencies(_ON_A_SPACE)
    further = _further(more)
    needed = _by_name(imported, ours, further)
    # A Space installs gradio[mcp], which holds pydantic down.
    return [*(str(each) if name == "pydantic" else _pinned(each) for name, each in needed.items()), *further]


@dataclass(frozen=True)
class JobPackages:
    requirements: list[str]  # at the versions that are installed here
    constraints: list[str]  # the same for all that those bring with them
    further: list[str]  # the user's own, which are installed last and may replace any


def for_job(config: Mapping[str, Any], imported: Iterable[str], more: Path | None) -> JobPackages:
    """List only what a run with these settings needs."""
    env, rewards = config.get("env") or "", [*config.get("reward", ()), *config.get("holdout_reward", ())]
    is_needed = {
        "stellarator": env.strip().lower() == "stellarator",
        "4bit": config.get("precision") == "4bit",
        "openenv": is_address(env) or "openenv" in imported,
    }
    extras = [name for name in is_needed if is_needed[name]]
    unneeded: set[str] = set(_NOT_FOR_A_JOB)
    if "math" not in (each.strip().lower() for each in rewards):
        unneeded.add("math-verify")
    ours = [each for each in _dependencies(extras) if each.name not in unneeded]
    further = _further(more)
    direct = _by_name(imported, ours, further)
    indirect = sorted(_with_indirect(direct.values()).items())
    constraints = [_pinned(each) for name, each in indirect if name not in direct]
    return JobPackages(list(map(_pinned, direct.values())), constraints, further)
