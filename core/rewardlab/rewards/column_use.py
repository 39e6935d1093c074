"""Which columns a user's rewards and tools read. A run keeps no others, and shares no others."""

import ast
import contextlib
import functools
import inspect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import CodeType
from typing import Any

from rewardlab.rewards.functions import OF_TRL, ROW_PARAMETERS, Function
from rewardlab.user_code.importing import is_library_code

LARGEST_SEARCHED = 200  # a larger list or dict is data, and no list of columns


@dataclass(frozen=True)
class ColumnUse:
    parameters: frozenset[str] = frozenset()  # each is filled from the column of its name
    takes_any: bool = False  # through **kwargs or a whole row
    mentioned: frozenset[str] = frozenset()  # the names in the code that could then be columns

    def __or__(self, other: "ColumnUse") -> "ColumnUse":
        takes_any = self.takes_any or other.takes_any
        return ColumnUse(self.parameters | other.parameters, takes_any, self.mentioned | other.mentioned)

    @property
    def readable(self) -> frozenset[str] | None:
        """None stands for every column."""
        return None if self.takes_any else self.parameters

    @property
    def used(self) -> frozenset[str]:
        return self.parameters | self.mentioned


def use_by_function(function: Function) -> ColumnUse:
    mentioned = Mentions(function.function).names if function.takes_any_column else ()
    return ColumnUse(function.column_parameters, function.takes_any_column, frozenset(mentioned))


def use_by_class(env_class: Any) -> ColumnUse:
    """Its `reset` is handed the row, and may keep a cell as an attribute for its other methods."""
    parameters = inspect.signature(env_class.reset).parameters
    takes_any = any(each.kind == each.VAR_KEYWORD for each in parameters.values())
    named = frozenset(name for name, each in parameters.items() if each.kind != each.VAR_KEYWORD) - {"self"}
    mentioned = Mentions(env_class, with_attributes=True).names if takes_any else ()
    return ColumnUse(named, takes_any, frozenset(mentioned))


def use_in_files(files: Iterable[Path]) -> ColumnUse:
    """Find the columns by reading code that may not be run. It counts every function in the files."""
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_bytes()))]
    parameters = {node.arg for node in nodes if isinstance(node, ast.arg)}
    has_kwargs = any(isinstance(node, ast.arguments) and node.kwarg for node in nodes)
    takes_any = has_kwargs or not parameters.isdisjoint(ROW_PARAMETERS)
    texts = {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    return ColumnUse(frozenset(parameters), takes_any, frozenset(texts if takes_any else ()))


def _parameters_of_a_reward(value: Any) -> list[str]:
    """A library's reward that a user's function calls gets the columns that it names."""
    with contextlib.suppress(TypeError, ValueError):
        if callable(value) and not set(names := list(inspect.signature(value).parameters)).isdisjoint(OF_TRL):
            return names
    return []


def _code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_objects(constant)


class Mentions:
    """The strings and parameter names in a callable, and in all of its author's code that it can reach."""

    def __init__(self, start: Any, *, with_attributes: bool = False) -> None:
        self.names: set[str] = set()
        self._with_attributes = with_attributes
        self._own_module = getattr(start.func if isinstance(start, functools.partial) else start, "__module__", None)
        seen: dict[int, Any] = {}
        waiting = [start]
        while waiting:
            if isinstance(value := waiting.pop(), str):
                self.names.add(value)
            elif id(value) not in seen:
                seen[id(value)] = value
                waiting += self._parts(value)

    def _is_theirs(self, value: Any) -> bool:
        return getattr(value, "__module__", None) == self._own_module or not is_library_code(value)

    def _parts(self, value: Any) -> list[Any]:
        if isinstance(value, dict):
            return [*value, *value.values()] if len(value) <= LARGEST_SEARCHED else []
        if isinstance(value, list | tuple | set | frozenset):
            return list(value) if len(value) <= LARGEST_SEARCHED else []
        if isinstance(value, functools.partial):
            return [value.func, value.args, value.keywords]
        if inspect.ismethod(value):
            return [value.__func__, value.__self__]
        if inspect.isfunction(value):
            wrapped = [vars(value).get("__wrapped__")]
            own = self._parts_of_function(value) if self._is_theirs(value) else _parameters_of_a_reward(value)
            return [*wrapped, *own]
        if inspect.isclass(value):
            return [*vars(value).values(), *value.__bases__] if self._is_theirs(value) else []
        if not inspect.ismodule(value) and self._is_theirs(type(value)):
            return [type(value), *getattr(value, "__dict__", {}).values()]
        return [inspect.getattr_static(value, "__wrapped__", None), *_parameters_of_a_reward(value)]

    def _parts_of_function(self, function: Any) -> list[Any]:
        parts = [function.__defaults__, function.__kwdefaults__, *inspect.getclosurevars(function).nonlocals.values()]
        for code in _code_objects(function.__code__):
            parts += [*code.co_consts, *code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]]
            for found in (function.__globals__.get(name) for name in code.co_names):
                is_their_module = inspect.ismodule(found) and not is_library_code(found)
                parts += [vars(found).get(name) for name in code.co_names] if is_their_module else [found]
            if self._with_attributes:
                parts += code.co_names
        return parts
