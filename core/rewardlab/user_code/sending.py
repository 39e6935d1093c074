"""Getting a user's code into workers: files by their text, and Python objects by value."""

import contextlib
import functools
import io
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import cloudpickle

from rewardlab.errors import RewardLabError, describe
from rewardlab.files import MEGABYTE
from rewardlab.user_code import objects
from rewardlab.user_code.importing import is_library_code, texts_of
from rewardlab.user_code.pool import Pool, shared_pool

MOST_SENT_BYTES = 100 * MEGABYTE  # more is a model, of which a copy may not fit


class _Limited(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + len(data) > MOST_SENT_BYTES:
            raise MemoryError
        return super().write(data)


class _RebuildingClients(cloudpickle.Pickler):
    """OpenAI's clients hold locks, so the worker makes its own."""

    def reducer_override(self, value: Any) -> Any:
        openai = sys.modules.get("openai")
        if openai and type(value) in (openai.OpenAI, openai.AsyncOpenAI):
            client: Any = type(value)
            return functools.partial(client, api_key=value.api_key, base_url=str(value.base_url)), ()
        return super().reducer_override(value)


def _pickled(make: Callable[[], Any], given: Mapping[str, Any], pickler: Any) -> bytes:
    """The caller's own modules go by value, since a worker may be unable to import them, or should not."""
    things = [thing for each in given.values() for thing in (each if isinstance(each, list) else [each])]
    names = {getattr(getattr(thing, "func", thing), "__module__", "") for thing in things}
    own = [module for name in names if (module := sys.modules.get(name)) and not is_library_code(module)]
    with contextlib.ExitStack() as undoing:
        for module in own:
            cloudpickle.register_pickle_by_value(module)
            undoing.callback(cloudpickle.unregister_pickle_by_value, module)
        pickler(file := _Limited()).dump(make)
    return file.getvalue()


def _made_with(given: Mapping[str, Any], make: Callable[[], Any]) -> Any:
    with objects.provided(given):
        return make()


def pool_for(
    served: Callable[..., Any],
    arguments: tuple[Any, ...],
    names: Sequence[str],
    what: str,
    *,
    needs_process: bool = False,
) -> Pool:
    """Give workers that each hold `served(*arguments, texts)`. `names` are those of the code that it loads.

    Objects that cannot be pickled, such as a function that uses an open client, run in a thread of this process,
    unless it `needs_process`.
    """
    objects.require_objects(names)
    texts, given = texts_of(names), objects.given(names)
    make = functools.partial(_made_with, given, functools.partial(served, *arguments, texts))

    def new_pool() -> Pool:
        if not given:
            return Pool(make, what)
        try:
            pickler = _RebuildingClients if needs_process else cloudpickle.Pickler
            pool = Pool(_pickled(make, given, pickler), what, passes_interrupts=True)
            pool.notes["given"] = given  # so that no other object takes their ids
            pool.ask("__repr__")
            return pool
        except Exception as error:
            if needs_process:
                advice = "Put it in a file, and name it as file.py:function."
                raise RewardLabError(f"Cannot copy {what} to a worker ({describe(error)}).", advice) from error
        return Pool(make, what, in_process=True, passes_interrupts=True)

    return shared_pool((served, repr(arguments), texts, tuple(map(id, given.values()))), new_pool)
