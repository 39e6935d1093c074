"""Counts, times and lists as a sentence gives them."""

import re
from collections.abc import Sequence

MOST_NAMED = 20  # places in a message


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def name_places(places: Sequence[str], most: int = MOST_NAMED, count: int | None = None) -> str:
    """List the first few. `count` is how many there are, if `places` holds only the first."""
    rest = (count or len(places)) - most
    return ", ".join(places[:most]) + (f" and {rest:,} more" if rest > 0 else "")


def ungrouped(text: str) -> str:
    """A whole number without the marks between its thousands. Any other text stays as it is."""
    return re.sub(r"\D", "", text) if re.fullmatch(r"[1-9][0-9]{0,2}([,_'\s][0-9]{3})+", text) else text


def printable(text: str) -> str:
    """Take the control codes that would steer a terminal out of text from a file or a model."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "\ufffd", text)
