"""Importing a user's module, by its name or by its file."""

import contextlib
import hashlib
import importlib
import importlib.util
import inspect
import re
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from rewardlab.errors import RewardLabError, describe
from rewardlab.user_code import objects

_loaded: dict[Path, tuple[bytes, ModuleType]] = {}  # with the text that it had

_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))

Texts = tuple[tuple[str, bytes], ...]  # of files, by their names as given


def texts_of(names: Iterable[str]) -> Texts:
    """Read the files that these names are in, so that every worker of a run gets the same code."""
    sources = dict.fromkeys(source for source, _ in map(split_name, names) if source.endswith(".py"))
    return tuple((source, path.read_bytes()) for source in sources if (path := Path(source).expanduser()).is_file())


def import_source(source: str, what: str, texts: Texts = ()) -> ModuleType:
    """Import a module or a file. A file is run once, and again after it is edited. `what` names it in an error."""
    if source == objects.MODULE:
        return objects.as_module()
    try:
        with contextlib.redirect_stdout(sys.stderr):
            if source.endswith(".py"):
                return _import_file(Path(source).expanduser().resolve(), dict(texts).get(source))
            _search_in("")  # as `python -m` would: a module in the working folder can be named
            return importlib.import_module(source)
    except (Exception, SystemExit) as error:  # it is the user's code, which can raise anything
        raise RewardLabError(f"Cannot load {what} ({describe(error)}).") from error


def _search_in(*folders: Path | str) -> None:
    sys.path += [folder for folder in dict.fromkeys(map(str, folders)) if folder not in sys.path]


def _import_file(path: Path, text: bytes | None) -> ModuleType:
    text = path.read_bytes() if text is None else text
    dots = re.findall(rb"^\s*from\s+(\.+)", text, re.MULTILINE)
    # OpenEnv's layout keeps the environment in server/, and its models one folder up.
    depth = max([*map(len, dots), 2 if path.parent.name == "server" else 1])
    root = path.parents[min(depth, len(path.parents)) - 1]
    _search_in(path.parent, root, *([root.parent] if depth > 1 else []))
    if path in _loaded and _loaded[path][0] == text:
        return _loaded[path][1]
    importlib.invalidate_caches()

    # A package of its own name lets relative imports work, and keeps two users' files apart.
    package = f"rewardlab_user_{hashlib.sha256(bytes(root)).hexdigest()[:8]}"
    sys.modules.setdefault(package, ModuleType(package)).__path__ = [str(root)]
    parent = ".".join([package, *path.parent.relative_to(root).parts])
    name = f"{parent}.{path.stem.replace('.', '_')}"
    sys.modules.pop(name, None)
    importlib.import_module(parent)  # whose __init__.py may import this very file
    if name not in sys.modules:
        found = importlib.util.spec_from_file_location(name, path)
        assert found
        sys.modules[name] = importlib.util.module_from_spec(found)
        exec(compile(text, path, "exec"), vars(sys.modules[name]))  # cached bytecode misses an edit within a second
    _loaded[path] = text, sys.modules[name]
    return sys.modules[name]


def split_name(name: str) -> tuple[str, str | None]:
    """`file.py:thing` as its two parts. A file alone, which on Windows may hold a colon, has no second."""
    source, colon, attribute = name.strip().rpartition(":")
    return (source.strip(), attribute.strip()) if colon and not attribute.endswith(".py") else (name.strip(), None)


def defined_in(module: ModuleType) -> dict[str, Any]:
    """Its own public functions and classes, in order."""
    own = ((name, each) for name, each in vars(module).items() if callable(each) and not name.startswith("_"))
    return {name: each for name, each in own if getattr(each, "__module__", None) == module.__name__}


def is_library_code(value: Any) -> bool:
    try:
        return inspect.getfile(value).startswith((*_LIBRARIES, "<frozen"))
    except (TypeError, OSError):  # it is built in, or was defined in a notebook
        return getattr(value, "__module__", None) != "__main__"
