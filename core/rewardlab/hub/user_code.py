"""What a user's Python file needs on another machine. It is found by reading the code, which is not run."""

import ast
import contextlib
import functools
import importlib.metadata
import importlib.util
import itertools
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from rewardlab.addresses import is_address
from rewardlab.envs.registry import file_named, split_library
from rewardlab.errors import RewardLabError, describe
from rewardlab.store import folder as names

_SKIPPED_FOLDERS = ("__pycache__", "node_modules")
_NOT_DATA = ("pyvenv.cfg", names.RUN, names.REPEATS)  # a folder with one of these is a virtual environment, or runs
MAX_NAMED_FOLDER_FILES = 500  # a word in a string may match a large folder by chance


@dataclass
class UserCode:
    entry: Path | None = None  # the file that was named, unless a module was
    beside: set[Path] = field(default_factory=set)  # files that keep their place relative to it
    at_top: dict[str, Path] = field(default_factory=dict)  # by path from the working folder: modules, and data
    packages: set[str] = field(default_factory=set)  # to install from the index

    @property
    def root(self) -> Path:
        """The folder that holds everything beside the entry."""
        assert self.entry
        return Path(os.path.commonpath([_search_folders(self.entry)[:2][-1], *(path.parent for path in self.beside)]))


@functools.cache
def _distributions() -> Mapping[str, list[str]]:
    return importlib.metadata.packages_distributions()


def _from_the_index(module: str) -> list[str]:
    """Name a module's packages on the index. One installed from a folder is not there, or is a stranger's there."""
    found = _distributions().get(module, [])
    origins = (importlib.metadata.distribution(name).read_text("direct_url.json") or "" for name in found)
    return [] if any("dir_info" in origin or "vcs_info" in origin for origin in origins) else found


def files_below(folder: Path) -> Iterator[Path]:
    """List the files below a folder. Hidden ones are left out: that is where keys are kept."""
    for parent, folders, files in os.walk(folder):
        kept = (name for name in folders if not name.startswith(".") and name not in _SKIPPED_FOLDERS)
        folders[:] = sorted(name for name in kept if not any(Path(parent, name, mark).exists() for mark in _NOT_DATA))
        yield from (path for name in sorted(files) if name[0] != "." and (path := Path(parent, name)).is_file())


def _parsed(file: Path) -> ast.Module:
    try:
        return ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError) as error:
        raise RewardLabError(f"Cannot read the code in {file} ({describe(error)}).") from error


def _imports(tree: ast.Module) -> Iterator[tuple[int, list[str]]]:
    """The leading dots, and the parts of a name that may be a module."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = node.module.split(".") if node.module else []
            yield from ((node.level, [*package, alias.name]) for alias in node.names)


def _module_files(base: Path, parts: list[str]) -> Iterator[Path]:
    """Every file that importing the name runs. A package goes whole, since it may load its modules by name."""
    for part in parts:
        if (base / part / "__init__.py").is_file():
            yield from (path for path in files_below(base / part) if path.suffix == ".py")
            return
        if (file := base / f"{part}.py").is_file():
            yield file
            return
        base /= part


def _named_data(tree: ast.Module, bases: list[Path]) -> Iterator[Path]:
    """Files and folders that a string in the code names, by a path that stays below one of `bases`."""
    texts = {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    for text in sorted(texts):
        relative = Path(text)
        if not relative.parts or relative.anchor or any(part.startswith(".") for part in relative.parts):
            continue
        for path in (base / relative for base in bases):
            with contextlib.suppress(OSError, ValueError):
                if path.is_file():
                    yield path
                elif path.is_dir() and not any((path / mark).exists() for mark in _NOT_DATA):
                    found = list(itertools.islice(files_below(path), MAX_NAMED_FOLDER_FILES + 1))
                    if len(found) <= MAX_NAMED_FOLDER_FILES:
                        yield from found


def _search_folders(entry: Path) -> list[Path]:
    """Where its absolute imports are looked for, nearest first, as when it is loaded."""
    depth = max([*(level for level, _ in _imports(_parsed(entry))), 2 if entry.parent.name == "server" else 1])
    root = entry.parents[min(depth, len(entry.parents)) - 1]
    return list(dict.fromkeys([entry.parent, root, *([root.parent] if depth > 1 else [])]))


def _importable_from(module: str) -> list[Path]:
    with contextlib.suppress(ImportError, ValueError):
        if spec := importlib.util.find_spec(module):
            return [Path(place).resolve().parent for place in spec.submodule_search_locations or [spec.origin or ""]]
    return []


class _Reader:
    def __init__(self, working_folder: Path, entry: Path | None = None) -> None:
        self.code, self._working_folder = UserCode(entry), working_folder
        self._near = _search_folders(entry) if entry else []
        self._seen: set[Path] = set()

    def _add(self, path: Path, top: Path | None) -> None:
        """`top` is the folder that a module is imported from; None for a file that lies beside the entry."""
        if top is None:
            self.code.beside.add(path)
        elif path.is_relative_to(top):
            self.code.at_top[path.relative_to(top).as_posix()] = path

    def read(self, file: Path, top: Path | None) -> None:
        if file in self._seen:
            return
        self._seen.add(file)
        self._add(file, top)
        try:
            tree = _parsed(file)
        except RewardLabError:  # a broken file in a package may never be imported
            return
        for path in _named_data(tree, [file.parent, *([] if top else self._near[:2])]):
            self._add(path, top)
        for path in _named_data(tree, [self._working_folder]):
            self._add(path, self._working_folder)
        for level, parts in _imports(tree):
            if not level:
                self.follow(parts)
                continue
            base = file.parents[min(level, len(file.parents)) - 1]
            for path in [*_module_files(base, parts), *base.glob("__init__.py")]:
                self.read(path, top)

    def follow(self, parts: list[str], *, may_install: bool = True) -> bool:
        """Whether an absolute import could be placed."""
        if parts[0] in sys.stdlib_module_names or parts[0] == "rewardlab":
            return True
        if may_install and (packages := _from_the_index(parts[0])):
            self.code.packages.update(packages)
            return True
        for base in [*self._near, self._working_folder, *_importable_from(parts[0])]:
            if files := list(_module_files(base, parts)):
                for file in files:
                    self.read(file, None if base in self._near else base)
                return True
        return False


def needs_of(setting: str, working_folder: Path) -> UserCode:
    """Find the files and packages that a value of `--env`, `--reward` or `--tools` needs."""
    (library, name), file = split_library(setting), file_named(setting)
    entry = (working_folder / os.path.expanduser(file)).resolve() if file else None  # noqa: PTH111 (it never raises)
    reader, module = _Reader(working_folder, entry), name.partition(":")[0]
    if entry:
        reader.read(entry, None)
    elif library == "verifiers":  # its environments have an index of their own: on PyPI the name may be a stranger's
        reader.follow([module.rpartition("/")[2].replace("-", "_")], may_install=False)
    elif ":" in name and not is_address(name) and not reader.follow(module.split(".")) and not library:
        raise RewardLabError(f"Cannot find the module {module}. Name its file instead, as file.py:Name.")
    if library:
        reader.code.packages.add(library)
    if library == "gymnasium" and name.strip().startswith(("MiniGrid-", "BabyAI-")):
        reader.code.packages.add("minigrid")
    return reader.code
