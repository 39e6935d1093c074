"""Reading text as people save it, and writing files that are never seen half done."""

import contextlib
import json
import os
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import chardet
import pydantic_core

from rewardlab.errors import RewardLabError

MEGABYTE = 1_000_000
MAX_FILE_BYTES = 500 * MEGABYTE
MAX_LINE_BYTES = 100 * MEGABYTE
# Those in which Windows and Excel save text.
ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp932", "gb18030", "cp949", "big5"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256"),
)
REPLACE_PAUSES_S = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2)


def decode(raw: bytes, name: str) -> str:
    """Turn the bytes of someone else's file into text, with `\\n` for each line end."""
    encoding = chardet.detect(raw, max_bytes=len(raw) + 1, include_encodings=ENCODINGS)["encoding"]
    if encoding is None:
        raise RewardLabError(f"{name} is not a text file. Export it as CSV or JSON Lines.")
    return raw.decode(encoding, errors="replace").lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_bytes(path: Path, limit: int) -> bytes:
    too_large = f"{path} is larger than the limit of {limit // MEGABYTE} MB."
    try:
        if path.stat().st_size > limit:
            raise RewardLabError(too_large)
        with path.open("rb") as file:
            raw = file.read() if path.is_file() else file.read(limit + 1)  # a pipe has no size
    except OSError as error:
        raise RewardLabError(f"Cannot read {path}: {error.strerror}.") from error
    if len(raw) > limit:
        raise RewardLabError(too_large)
    return raw


def read_text(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    return decode(read_bytes(path, limit), str(path))


def read_lines(path: Path) -> Iterator[str]:
    """Stream one of a run's own files, which are UTF-8 and of any size."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            while line := file.readline(MAX_LINE_BYTES + 1):
                if len(line) > MAX_LINE_BYTES:
                    raise RewardLabError(f"{path} has a line over the limit of {MAX_LINE_BYTES // MEGABYTE} MB.")
                yield line.removesuffix("\n")
    except OSError as error:
        raise RewardLabError(f"Cannot read {path}: {error.strerror}.") from error


def read_json(path: Path) -> dict[str, Any]:
    try:
        data = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise RewardLabError(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(data, dict):
        raise RewardLabError(f"{path} should hold a JSON object.")
    return data


def as_json(value: Any) -> Any:
    """Someone else's data in JSON's own types: NumPy's values become plain, NaN null, and the rest text."""
    return pydantic_core.to_jsonable_python(value, inf_nan_mode="null", bytes_mode="base64", fallback=_plain)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def compact_json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False, allow_nan=False)


def pretty_json(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n"


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """Add `path` to any OSError, since the system does not say to which file a write failed."""
    try:
        yield
    except OSError as error:
        error.filename = str(path)
        raise


def replace(draft: Path, path: Path) -> None:
    """Rename `draft` to `path`. Windows refuses while a reader has the file open, which is never for long."""
    for pause in REPLACE_PAUSES_S if sys.platform == "win32" else ():
        with contextlib.suppress(PermissionError):
            draft.replace(path)
            return
        time.sleep(pause)
    draft.replace(path)


def write_atomically(path: Path, content: str | bytes, *, durable: bool = False) -> None:
    """Write so that a reader sees the old file or the new one. If `durable`, so does one after a power cut."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.{threading.get_ident()}.tmp")
    try:
        with naming(path), draft.open("wb") as file:
            file.write(content.encode(errors="replace") if isinstance(content, str) else content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    write_atomically(path, pretty_json(value))


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "rewardlab"
    return Path(os.environ.get("REWARDLAB_CACHE") or default).expanduser()
