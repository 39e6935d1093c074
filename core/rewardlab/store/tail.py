"""Following files that are still being written, by reading only their new bytes."""

import csv
import io
import itertools
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Numbers = NDArray[np.float64]

MAX_POINTS = 4000
CHUNK_BYTES = 16_000_000
_FINGERPRINT_BYTES = 256
_generations = itertools.count(1)


class LineTail:
    """Hands out each whole line once. If the file is cut or replaced, it starts over in a new generation."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._start_over(inode=None)

    def _start_over(self, inode: int | None) -> None:
        self.generation, self._inode, self._offset = next(_generations), inode, 0
        self._head = self._end = b""

    def new_chunks(self) -> Iterator[tuple[int, bytes]]:
        """Offset and bytes of runs of whole lines. Offset 0 means that all earlier ones are void."""
        try:
            file = self.path.open("rb")
        except OSError:
            if self._offset:
                self._start_over(inode=None)
                yield 0, b""
            return
        with file:
            stat, head = os.fstat(file.fileno()), file.read(len(self._head))
            file.seek(self._offset - len(self._end))
            if (stat.st_ino, head, file.read(len(self._end))) != (self._inode, self._head, self._end):
                self._start_over(stat.st_ino)
                file.seek(0)
                yield 0, b""
            while chunk := file.read(min(CHUNK_BYTES, max(stat.st_size - self._offset, 0))) + file.readline():
                if not (whole := chunk[: chunk.rfind(b"\n") + 1]):
                    break
                start, self._offset = self._offset, self._offset + len(whole)
                self._head = self._head or whole[:_FINGERPRINT_BYTES]
                self._end = (self._end + whole[-_FINGERPRINT_BYTES:])[-_FINGERPRINT_BYTES:]
                yield start, whole
                file.seek(self._offset)


def thin(values: Numbers, most: int = MAX_POINTS) -> NDArray[np.intp]:
    """Row numbers to draw: both ends, and each column's extremes in every stretch, so that no spike is lost."""
    rows, columns = values.shape
    if rows <= most:
        return np.arange(rows)
    size = -(-rows // max(50, most // (2 * columns)))
    kept = [np.array([0, rows - 1])]
    for start in range(0, rows, size):
        stretch = values[start : start + size]
        missing = np.isnan(stretch)
        kept += [
            start + np.where(missing, np.inf, stretch).argmin(0),
            start + np.where(missing, -np.inf, stretch).argmax(0),
        ]
    return np.unique(np.concatenate(kept))


def as_lists(names: list[str], values: Numbers) -> dict[str, list[float | None]]:
    """Columns for JSON, which has no NaN."""
    return dict(zip(names, np.where(np.isfinite(values), values, None).T.tolist(), strict=True))  # type: ignore[call-overload]


class CsvTail:
    """The numbers in a growing CSV log. One instance serves every page that shows the file."""

    def __init__(self, path: Path) -> None:
        self._lines, self._lock = LineTail(path), threading.Lock()
        self._clear()

    def _clear(self) -> None:
        self._names: list[str] = []
        self._values, self._rows = np.empty((0, 0)), 0
        self._thinned: tuple[int, NDArray[np.intp]] = (0, np.arange(0))  # how many rows, and those kept of them

    def _read(self) -> None:
        for offset, chunk in self._lines.new_chunks():
            if offset == 0:
                self._clear()
                header, _, chunk = chunk.partition(b"\n")
                self._names = header.decode(errors="replace").strip().split(",") if header else []
            if chunk.strip() and self._names:
                self._append(_parse(chunk, len(self._names)))

    def _append(self, new: Numbers) -> None:
        if (needed := self._rows + len(new)) > len(self._values):
            grown = np.empty((2 * needed, len(self._names)))  # untouched rows cost no memory
            if self._rows:
                grown[: self._rows] = self._values[: self._rows]
            self._values = grown
        self._values[self._rows : needed] = new
        self._rows = needed

    def since(self, cursor: Any) -> dict[str, Any]:
        """The rows after `cursor`, which an earlier call returned; or, with `reset`, all of them, thinned."""
        with self._lock:
            self._read()
            generation, seen = cursor if isinstance(cursor, list) and len(cursor) == 2 else (None, 0)
            follows = (
                generation == self._lines.generation and isinstance(seen, int) and 0 <= self._rows - seen <= MAX_POINTS
            )
            if not follows and self._rows - self._thinned[0] > MAX_POINTS // 2:
                self._thinned = (self._rows, thin(self._values[: self._rows]))
            picked = np.arange(seen, self._rows) if follows else np.r_[self._thinned[1], self._thinned[0] : self._rows]
            columns = as_lists(self._names, self._values[picked]) if self._rows else {}
            return {"reset": not follows, "cursor": [self._lines.generation, self._rows], "columns": columns}

    def ends(self, count: int) -> dict[str, list[float]]:
        """The first and last `count` rows. A cell that is not finite reads as infinity, and an empty one is dropped."""
        with self._lock:
            self._read()
            picked = np.unique(np.r_[0 : min(count, self._rows), max(self._rows - count, 0) : self._rows])
            columns = self._values[picked].T if self._rows else []
            return {name: cells[~np.isnan(cells)].tolist() for name, cells in zip(self._names, columns, strict=False)}


def _parse(chunk: bytes, width: int) -> Numbers:
    """Read CSV rows. An empty cell becomes NaN and a written NaN infinity: neither is drawn, but one is a fault."""
    frame = pd.read_csv(
        io.BytesIO(chunk.replace(b"nan", b"inf")),
        names=range(width),
        index_col=False,
        on_bad_lines="skip",
        quoting=csv.QUOTE_NONE,
        encoding_errors="replace",
        low_memory=False,
    )
    return np.asarray(frame.apply(pd.to_numeric, errors="coerce"), dtype=float).reshape(-1, width)
