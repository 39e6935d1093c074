"""Typed Python functions, and whatever TRL's `environment_factory` takes, as a model's tools."""

import functools
import inspect
import typing
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import docstring_parser
import pydantic

from rewardlab.chat.call_syntax import Call
from rewardlab.chat.tool_actions import described_tool, error_text
from rewardlab.envs.contract import Tool
from rewardlab.errors import RewardLabError, describe, unknown
from rewardlab.files import as_json, compact_json
from rewardlab.rewards.finding import looks_like_a_reward
from rewardlab.rewards.functions import Function
from rewardlab.user_code.importing import Texts, defined_in, import_source, split_name
from rewardlab.user_code.worker import awaited, is_async, then

_NO_TOOLS = ("reset", "get_reward", "close")


@dataclass(frozen=True)
class _Callable:
    tool: Tool
    arguments: pydantic.TypeAdapter[Any]
    function: Callable[..., Any]
    is_method: bool


class Toolbox:
    """The tools of one kind of episode: the plain functions, and the methods of what `factory` makes."""

    def __init__(self, functions: Mapping[str, Any], factory: Any = None) -> None:
        self.factory, self.env_class = factory, _class_made_by(factory) if factory else None
        members = inspect.getmembers(self.env_class, inspect.isfunction) if factory else []
        methods = {name: each for name, each in members if not name.startswith("_") and name not in _NO_TOOLS}
        self._callables = {name: _described(name, each, is_method=False) for name, each in functions.items()}
        for name, each in methods.items():
            is_static = isinstance(inspect.getattr_static(self.env_class, name), staticmethod)
            self._callables[name] = _described(name, each, is_method=not is_static)
        self.functions = list(functions.values())
        self.tools = tuple(each.tool for each in self._callables.values())
        self.awaited = frozenset(name for name, each in (*functions.items(), *members) if is_async(each))

    def call(self, call: Call, instance: Any) -> Any:
        """Give what the model is told and whether the call was well formed, or a coroutine that comes to those.

        A tool that raises costs only the turn.
        """
        if (found := self._callables.get(call["tool_name"])) is None:
            return error_text(str(unknown("tool", call["tool_name"], self._callables))), False
        try:
            arguments = found.arguments.validate_python(call["arguments"])
        except pydantic.ValidationError as error:
            faults = "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
            return error_text(faults.replace(" keyword only", "")), False
        try:
            result = found.function(*([instance] if found.is_method else []), **arguments)
        except (Exception, SystemExit) as error:
            return _told_of(error)
        return then(result, _told, recover=_told_of)


def _told(result: Any) -> tuple[str, bool]:
    return result if isinstance(result, str) else compact_json(as_json(result)), True


def _told_of(error: BaseException) -> tuple[str, bool]:
    return error_text(f"{type(error).__name__}: {error}"), True


def _described(name: str, function: Any, *, is_method: bool) -> _Callable:
    info = docstring_parser.parse(inspect.getdoc(function) or "")
    try:
        given = list(inspect.signature(function).parameters.values())
        if is_method:
            given = given[1:]
        parameters = [
            each.replace(kind=each.KEYWORD_ONLY)
            for each in given
            if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
        ]
        hints = typing.get_type_hints(function, include_extras=True)
        hints |= {
            p.name: type(p.default) for p in parameters if p.name not in hints and p.default not in (p.empty, None)
        }
        if untyped := next((each.name for each in parameters if each.name not in hints), None):
            raise RewardLabError(f"The tool {name} needs a type for its parameter {untyped}, such as {untyped}: str.")

        def arguments(**named: Any) -> dict[str, Any]:
            return named

        arguments.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        arguments.__annotations__ = {each.name: hints[each.name] for each in parameters}
        adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(arguments)
        schema = adapter.json_schema()
    except (pydantic.PydanticUserError, NameError, TypeError, ValueError) as error:
        raise RewardLabError(f"The tool {name}'s parameters have no JSON schema ({describe(error)}).") from error
    for each in info.params:
        if each.description and each.arg_name in schema.get("properties", {}):
            schema["properties"][each.arg_name].setdefault("description", " ".join(each.description.split()))
    return _Callable(described_tool(name, info.description, schema), adapter, function, is_method)


def _is_environment(value: Any) -> bool:
    return inspect.isclass(value) and callable(getattr(value, "reset", None))


def _class_made_by(factory: Any) -> Any:
    """Give the class of what a factory makes. It is called for this, unless it is that class."""
    if inspect.isclass(factory):
        return factory
    made = awaited(factory())
    if _is_environment(type(made)) and callable(getattr(made, "close", None)):
        awaited(made.close())
    return type(made)


def _names_an_environment(function: Any) -> bool:
    if isinstance(function, functools.partial):
        return _is_environment(function.func) or _names_an_environment(function.func)
    if not inspect.isfunction(function):
        return False
    reached = inspect.getclosurevars(function)
    return any(map(_is_environment, [*reached.globals.values(), *reached.nonlocals.values()]))


def _is_factory(value: Any, *, is_alone: bool) -> bool:
    """Whether a function makes environments.

    A tool may take no arguments too, so it is called only if it names an environment, or is all that was given.
    """
    if not callable(value) or inspect.isclass(value) or Function("", value).required:
        return False
    try:
        return (is_alone or _names_an_environment(value)) and _is_environment(_class_made_by(value))
    except Exception as error:
        if _names_an_environment(value):
            raise RewardLabError(f"The tools' factory fails ({describe(error)}).") from error
        return False


def _offered(
    source: str, attribute: str | None, module: ModuleType, rewards: Collection[Any]
) -> tuple[dict[str, Any], bool]:
    """Give what is offered by its name, and whether the user listed it."""
    own, names = defined_in(module), vars(module)
    if attribute:
        if (listed := getattr(module, attribute, None)) is None:
            raise RewardLabError(f"{source}: {unknown('function or class', attribute, own)}")
    elif not isinstance(listed := names.get("tools", names.get("TOOLS")), list | tuple):
        made = {k: v for k, v in names.items() if isinstance(v, functools.partial) and _names_an_environment(v)}
        kept = {k: v for k, v in (own | made).items() if k != "main" and v not in rewards}
        return {k: v for k, v in kept.items() if _is_environment(v) or not looks_like_a_reward(k, v)}, False
    things = listed if isinstance(listed, list | tuple) else [listed]
    return {getattr(getattr(each, "func", each), "__name__", attribute or "tool"): each for each in things}, True


def load_tools(name: str, rewards: Collection[Any], texts: Texts) -> dict[str | None, Toolbox]:
    """Give the toolbox of each kind of environment, by the name that rows have for it. With one kind that is None.

    Of a whole file it takes its list `tools`, else its public functions; and its `environment_factory`, else its class
    that has `reset`.
    """
    source, attribute = split_name(name)
    module = import_source(source, f"the tools {name}", texts)
    own, is_listed = _offered(source, attribute, module, rewards)
    named = None if attribute else vars(module).get("environment_factory")
    is_alone = is_listed and len(own) == 1
    factories = {
        k: v for k, v in own.items() if v is named or isinstance(v, Mapping) or _is_factory(v, is_alone=is_alone)
    }
    classes = {label: each for label, each in own.items() if _is_environment(each)}
    classes = {k: v for k, v in classes.items() if not any(v in other.__mro__[1:] for other in classes.values())}
    found = {"environment_factory": named} if named else factories or classes
    if len(found) > 1:
        raise RewardLabError(
            f"{source} has several environments. Name one: {' or '.join(f'{source}:{k}' for k in found)}."
        )
    functions = {k: v for k, v in own.items() if callable(v) and not inspect.isclass(v) and k not in factories}
    if found and not is_listed:  # beside a class, a function with no docstring is its helper
        functions = {label: each for label, each in functions.items() if each.__doc__}
    factory = next(iter(found.values()), None)
    if not (functions or factory):
        raise RewardLabError(f"{name} has no tools: no public function, and no class with reset.")
    kinds = factory if isinstance(factory, Mapping) else {None: factory}
    boxes = {kind: Toolbox(functions, each) for kind, each in kinds.items()}
    if any(box.factory and not _is_environment(box.env_class) for box in boxes.values()):
        raise RewardLabError(f"What the factory of {name} makes has no reset, and so is no environment.")
    return boxes
