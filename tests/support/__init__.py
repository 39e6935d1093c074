"""Stand-ins and small builders that several test files share."""

from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TOYS = Path(__file__).with_name("toys.py")


def shared(name):
    """Reference data that lies beside the checkout and is not part of it."""
    if not (path := ROOT.parent / "shared" / name).exists():
        pytest.skip(f"the reference data {name} is not beside this checkout")
    return path
