"""TensorBoard's event files."""

from pathlib import Path
from typing import Any

from rewardlab.errors import require_installed
from rewardlab.tables.table import Table


def read_events(path: Path, start: bytes, name: str) -> Table | None:
    """A row for each step, with a column for each scalar. A restart's repeated steps get rows of their own."""
    if b"brain.Event:" not in start:
        return None
    require_installed("tensorboard", "Reading TensorBoard's logs")
    from tensorboard.backend.event_processing.event_file_loader import EventFileLoader
    from tensorboard.util.tensor_util import make_ndarray

    rows: list[dict[str, Any]] = []
    for event in EventFileLoader(str(path)).Load():
        for value in event.summary.value:
            if not value.tensor.tensor_shape.dim and (scalar := make_ndarray(value.tensor)).dtype.kind in "fiu":
                if not rows or rows[-1]["step"] != event.step or value.tag in rows[-1]:
                    rows.append({"step": event.step})
                rows[-1].setdefault(value.tag, float(str(scalar)))  # 0.1 as it was logged, not as float32 holds it
    table = Table(name)
    for number, row in enumerate(rows, start=1):
        table.add(f"event {number}", row)
    return table
