"""Noticing that a user's code keeps something between calls. Such code must stay in one worker."""

import functools
import inspect
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rewardlab.user_code.importing import is_library_code

LARGEST_READ = 50  # of a larger container only the size is noted
_CONTAINERS = (list, dict, set, deque)


def _namespaces(thing: Any) -> Iterator[Mapping[str, Any]]:
    if isinstance(thing, functools.partial):
        yield from _namespaces(thing.func)
    elif inspect.ismethod(thing):
        yield from _namespaces(thing.__self__)
    elif inspect.isfunction(thing):
        if not is_library_code(thing):
            yield from (thing.__globals__, vars(thing), inspect.getclosurevars(thing).nonlocals)
    elif not is_library_code(own := thing if inspect.isclass(thing) else type(thing)):
        yield getattr(thing, "__dict__", {})
        yield from (each.__globals__ for each in vars(own).values() if inspect.isfunction(each))


def _noted(value: Any, depth: int = 0) -> Any:
    if value is None or isinstance(value, int | float | str):
        return repr(value) if isinstance(value, float) else value
    if not isinstance(value, _CONTAINERS):
        return None
    items = value.values() if isinstance(value, dict) else value
    is_read = len(value) <= LARGEST_READ and depth < 2
    contents = [_noted(each, depth + 1) for each in items] if is_read else []
    return len(value), contents


def state_of(things: Iterable[Any]) -> list[Any]:
    """Note the plain values in the modules, closures and attributes of these functions and classes."""
    spaces = (space for thing in things for space in _namespaces(thing))
    return [[_noted(value) for name, value in list(space.items()) if not name.startswith("__")] for space in spaces]
