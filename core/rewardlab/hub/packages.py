"""This copy of Reward Lab and the packages beside it, for a machine that has neither."""

import contextlib
import importlib.metadata
from collections.abc import Iterable
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from rewardlab.errors import RewardLabError
from rewardlab.files import MEGABYTE, read_text

_PACKAGE = Path(__file__).parents[1]
_SOURCES = (".py", ".js", ".css", ".jinja")


def own_sources() -> dict[str, bytes]:
    sources = sorted(path for path in _PACKAGE.rglob("*") if path.suffix in _SOURCES)
    return {f"core/rewardlab/{path.relative_to(_PACKAGE).as_posix()}": path.read_bytes() for path in sources}


def _lines(file: Path) -> list[str]:
    lines = (line.partition(" #")[0].strip() for line in read_text(file, MEGABYTE).splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def _dependencies() -> list[Requirement]:
    """On a Space, Reward Lab is not installed: it lies in core/, beside its requirements.txt."""
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        declared = map(Requirement, importlib.metadata.requires("rewardlab") or ())
        return [each for each in declared if each.marker is None or each.marker.evaluate({"extra": "stellarator"})]
    if not (listed := _PACKAGE.parents[1] / "requirements.txt").is_file():
        raise RewardLabError("This needs Reward Lab installed with its dependencies: pip install .")
    return [Requirement(line) for line in _lines(listed) if not line.startswith("-") and "://" not in line]


def _pinned(needed: Requirement) -> str:
    # A Space installs gradio[mcp], which holds pydantic down.
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        if needed.name != "pydantic":
            return f"{needed.name}=={importlib.metadata.version(needed.name).partition('+')[0]}"
    return f"{needed.name}{needed.specifier}"


def _name(line: str) -> str:
    with contextlib.suppress(ValueError):
        return canonicalize_name(Requirement(line).name)
    return line


def requirements(imported: Iterable[str], more: Path | None) -> list[str]:
    """Ours and those `imported`, at the versions that the user has seen work here; then the user's own list."""
    extra = _lines(more) if more else []
    if local := [line for line in extra if line.startswith((".", "/", "-e", "-r", "-c"))]:
        raise RewardLabError(f"Requirements are installed before any file has arrived, so {local[0]!r} cannot work.")
    needed = {canonicalize_name(each.name): each for each in [*map(Requirement, sorted(imported)), *_dependencies()]}
    overruled = {"rewardlab", *map(_name, extra)}
    return [*(_pinned(each) for name, each in sorted(needed.items()) if name not in overruled), *extra]
