"""Importing a user's module, by its name or by its file."""

import hashlib
import importlib
import importlib.util
import re
import sys
from pathlib import Path
from types import ModuleType


def import_source(source: str) -> ModuleType:
    if not source.endswith(".py"):
        sys.path.append("")  # as `python -m` would: a module in the working folder can be named
        return importlib.import_module(source)
    path = Path(source).expanduser().resolve()
    dots = re.findall(rb"^\s*from\s+(\.+)", path.read_bytes(), re.MULTILINE)
    # OpenEnv's layout keeps the environment in server/, and its models one folder up.
    depth = max([*map(len, dots), 2 if path.parent.name == "server" else 1])
    root = path.parents[min(depth, len(path.parents)) - 1]
    sys.path.extend(map(str, dict.fromkeys([path.parent, root, *([root.parent] if depth > 1 else [])])))

    # A package of its own name lets relative imports work, and keeps two users' files apart.
    package = f"rewardlab_user_{hashlib.sha256(bytes(root)).hexdigest()[:8]}"
    sys.modules.setdefault(package, ModuleType(package)).__path__ = [str(root)]
    name = ".".join([package, *path.parent.relative_to(root).parts, path.stem.replace(".", "_")])
    found = importlib.util.spec_from_file_location(name, path)
    assert found and found.loader
    sys.modules[name] = module = importlib.util.module_from_spec(found)
    found.loader.exec_module(module)
    return module
