"""Files that an operator uploads. They are kept beside the runs, which name them."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rewardlab.config import TASK_SETTINGS
from rewardlab.envs.registry import file_named
from rewardlab.files import write_atomically

UPLOADS = ".uploads"
_SETTINGS = ("env", *TASK_SETTINGS, "warm_start_file")


def keep(root: Path, upload: Path) -> Path:
    """Store an upload in a folder named for its content, so that it changes no file that an earlier run uses."""
    content = upload.read_bytes()
    folder = root.absolute() / UPLOADS / hashlib.sha256(content).hexdigest()[:10]
    stem, dot, suffixes = re.sub(r"[^\w.-]+", "-", upload.name).lstrip(".").partition(".")
    kept = folder / f"{stem.lstrip('-') or 'upload'}{dot}{suffixes}"[-100:]
    if not kept.is_file():
        folder.mkdir(parents=True, exist_ok=True)
        write_atomically(kept, content, durable=True)
    return kept


def uploads_in(config: Mapping[str, Any]) -> Iterator[tuple[str, Path]]:
    """Each setting that names an upload, with the file."""
    for setting in _SETTINGS:
        given = config.get(setting) or ()
        for value in [given] if isinstance(given, str) else given:
            if (file := Path(file_named(value) or value)).parent.parent.name == UPLOADS:
                yield setting, file


def with_uploads(config: Mapping[str, Any], moved: Mapping[str, Path]) -> dict[str, Any]:
    """The settings with their uploads in new places. `moved` is by the name of the folder that each was in."""
    changed = dict(config)
    for setting, old in uploads_in(config):
        if new := moved.get(old.parent.name):
            given = changed[setting]
            replaced = [each.replace(str(old), str(new)) for each in ([given] if isinstance(given, str) else given)]
            changed[setting] = replaced[0] if isinstance(given, str) else replaced
    return changed
