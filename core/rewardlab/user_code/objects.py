"""Rows, functions and classes that are handed to the Python API.

Settings hold names, so each object gets one, such as `python:my_reward`, for as long as the call lasts.
"""

import contextlib
import contextvars
import functools
import inspect
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import MappingProxyType, ModuleType
from typing import Any, NoReturn

import pydantic

from rewardlab.config import REWARD_SETTINGS
from rewardlab.errors import RewardLabError, for_setting
from rewardlab.files import as_json, compact_json

MODULE = "python"

_given: contextvars.ContextVar[Mapping[str, Any]] = contextvars.ContextVar("given", default=MappingProxyType({}))


def is_object(name: object) -> bool:
    return str(name).startswith(f"{MODULE}:")


def given_file(name: str) -> Path | None:
    """Find the file to which the rows of that name were written."""
    return _given.get().get(name) if name in (f"{MODULE}:tasks", f"{MODULE}:eval_tasks") else None


def not_given(name: str) -> RewardLabError:
    return RewardLabError(
        f"{name} was a Python object, which a run does not store. Give it again, from Python: "
        "rewardlab.load(RUN, reward=…), and likewise tasks, tools, agent or env."
    )


def require_objects(names: Iterable[str]) -> None:
    for name in names:
        if is_object(name) and name not in _given.get():
            raise not_given(name)


def given(names: Iterable[str]) -> dict[str, Any]:
    return {name: _given.get()[name] for name in names if is_object(name)}


@contextlib.contextmanager
def provided(objects: Mapping[str, Any]) -> Iterator[None]:
    earlier = _given.set(objects)
    try:
        yield
    finally:
        _given.reset(earlier)


def as_module() -> ModuleType:
    """Give the objects as the module that their names speak of."""

    def missing(attribute: str) -> NoReturn:
        raise AttributeError(attribute) if attribute.startswith("__") else not_given(f"{MODULE}:{attribute}")

    module = ModuleType(MODULE)
    vars(module).update({name.partition(":")[2]: each for name, each in _given.get().items()}, __getattr__=missing)
    return module


def rows_of(table: Any) -> Iterator[Any]:
    """Give each row as plain data: a dict, a text or a chat."""
    if hasattr(table, "to_dicts"):  # polars
        rows = table.to_dicts()
    elif hasattr(table, "to_pylist"):  # Arrow
        rows = table.to_pylist()
    elif hasattr(table, "iloc"):  # pandas, whose missing values are not None
        plain = table.astype(object).where(table.notna(), None)
        rows = plain.to_dict("records") if table.ndim == 2 else plain
    elif isinstance(table, Mapping):
        keys = ", ".join(map(str, table))[:100]
        raise RewardLabError(f"Tasks are rows, but got a dict of {keys}. Give one split, or a list of dicts.")
    elif isinstance(table, Iterable):
        rows = table
    else:
        raise RewardLabError(f"Tasks are a path, a list of dicts, a DataFrame or a Dataset, but got {table!r:.60}.")
    return map(as_json, rows)


def _written(table: Any, stem: Path) -> Path:
    """A `datasets.Dataset` goes as Parquet, which keeps its label names."""
    if hasattr(table, "features") and hasattr(table, "num_rows"):
        import pyarrow.parquet

        pyarrow.parquet.write_table(table.with_format("arrow")[:], path := stem.with_suffix(".parquet"))
        return path
    with (path := stem.with_suffix(".jsonl")).open("wb") as file:
        rows = ({"prompt": row} if isinstance(row, str | list) else row for row in rows_of(table))
        file.writelines(f"{compact_json(row)}\n".encode(errors="replace") for row in rows)
    return path


def schema_of_model(model: Any) -> dict[str, Any]:
    try:
        return pydantic.TypeAdapter(model).json_schema()
    except pydantic.PydanticUserError as error:
        message = f"A schema is a JSON Schema or a pydantic model, but got {model!r:.60}."
        raise RewardLabError(message, setting="schema") from error


def _name_of(thing: Any, setting: str) -> str:
    while isinstance(thing, functools.partial):
        thing = thing.func
    name = thing.__name__ if inspect.isroutine(thing) or inspect.isclass(thing) else type(thing).__name__
    return name if name.isidentifier() else setting


@contextlib.contextmanager
def named(settings: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Give the settings with a name in place of each object, and text in place of each path."""
    objects: dict[str, Any] = {}

    def name(thing: Any, label: str) -> str:
        if isinstance(thing, str):
            return thing
        while f"{MODULE}:{label}" in objects:
            label += "_"
        objects[f"{MODULE}:{label}"] = thing
        return f"{MODULE}:{label}"

    def as_text(value: Any) -> Any:
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    def as_list(value: Any) -> list[Any]:
        return list(map(as_text, value if isinstance(value, list | tuple) else [value]))

    plain = {setting: as_text(value) for setting, value in settings.items() if value is not None}
    with tempfile.TemporaryDirectory() as scratch:
        for setting in ("tasks", "eval_tasks"):
            if not isinstance(table := plain.get(setting, ""), str):
                with for_setting(setting):
                    plain[setting] = name(_written(table, Path(scratch, setting)), setting)
        if not isinstance(plain.get("tools", ""), str):
            plain["tools"] = name(as_list(plain["tools"]), "tools")
        for setting in filter(plain.__contains__, ("env", "agent")):
            plain[setting] = name(plain[setting], _name_of(plain[setting], setting))
        for setting in filter(plain.__contains__, REWARD_SETTINGS):
            plain[setting] = [name(each, _name_of(each, setting)) for each in as_list(plain[setting])]
        if "rival" in plain:
            plain["rival"] = as_list(plain["rival"])
        if not isinstance(schema := plain.get("schema", ""), str):
            plain["schema"] = compact_json(schema if isinstance(schema, Mapping) else schema_of_model(schema))
        with provided(objects):
            yield plain
