"""From `file.py`, `file.py:name` or `module:name` to reward functions."""

import ast
import contextlib
import functools
import inspect
import textwrap
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from rewardlab.errors import RewardLabError, describe, unknown
from rewardlab.rewards.functions import OF_TRL, REPLY_NAMES, Function
from rewardlab.user_code.importing import Texts, defined_in, import_source, split_name

_TAKING_REPLIES = frozenset([*OF_TRL, *REPLY_NAMES, "solution_strs"])
_ENTRY_POINTS = ("compute_score", "compute_score_batch", "compute_score_batched", "grade")  # verl's and OpenAI's


def _parameters(function: Any) -> list[str]:
    with contextlib.suppress(TypeError, ValueError):
        if inspect.isclass(function):
            function = next((vars(each)["__call__"] for each in function.__mro__ if "__call__" in vars(each)), None)
        return list(inspect.signature(function).parameters)
    return []


def _returns_a_function(function: Any) -> bool:
    """Read it off the annotation, or off a `return` of a lambda, an inner function, a partial or a new object."""
    if "Callable" in str(function.__annotations__.get("return")):
        return True
    try:
        (outer,) = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    except (OSError, SyntaxError, ValueError):
        return False
    inner = {node.name for node in ast.walk(outer) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)}

    def is_function(value: ast.expr | None) -> bool:
        if isinstance(value, ast.Call):
            made = function.__globals__.get(name := ast.unparse(value.func))
            return name.endswith("partial") or (inspect.isclass(made) and bool(_parameters(made)))
        return isinstance(value, ast.Lambda) or (isinstance(value, ast.Name) and value.id in inner)

    return any(isinstance(node, ast.Return) and is_function(node.value) for node in ast.walk(outer))


def is_factory(function: Any) -> bool:
    """Whether it makes a reward, and is not one."""
    function = inspect.unwrap(function)
    if not inspect.isfunction(function) or _TAKING_REPLIES.intersection(_parameters(function)):
        return False
    given = Function("", function)
    return not (given.required or given.takes_all) or _returns_a_function(function)


def looks_like_a_reward(name: str, value: Any) -> bool:
    parameters = _parameters(value)
    is_named_so = "reward" in name.lower() and bool(parameters) and not inspect.isclass(value)
    return is_named_so or any(each in OF_TRL for each in parameters)


def _made_in(module: ModuleType) -> dict[str, Any]:
    """Give its own functions and classes, and the callables that it has made with a factory or a partial."""
    own = defined_in(module)

    def is_made_here(value: Any) -> bool:
        if inspect.isroutine(value):
            return "<locals>" in getattr(value, "__qualname__", "")
        is_instance = callable(value) and not inspect.isclass(value)
        return is_instance and (isinstance(value, functools.partial) or any(p in OF_TRL for p in _parameters(value)))

    public = ((name, value) for name, value in vars(module).items() if not name.startswith("_"))
    return {name: value for name, value in public if name in own or is_made_here(value)}


def _is_a_part(value: Any, others: list[Any]) -> bool:
    """Whether it is there only to make others: a class of theirs, or a function that a partial completes."""
    if inspect.isclass(value):
        return any(isinstance(each, value) or (inspect.isclass(each) and value in each.__mro__[1:]) for each in others)
    partials = (each for each in others if isinstance(each, functools.partial) and each.func is value)
    return any(each.args or each.keywords.keys() & set(Function("", value).required) for each in partials)


def _of_a_file(source: str, module: ModuleType) -> dict[str, Any]:
    own = _made_in(module)
    rewards = {name: each for name, each in own.items() if looks_like_a_reward(name, each)}
    if not any(name in OF_TRL for each in rewards.values() for name in _parameters(each)):
        entries = (name for name in _ENTRY_POINTS if name in own)
        fitting = (name for name in entries if name != "grade" or _parameters(own[name])[:1] == ["sample"])
        if entry := next(fitting, None):
            return {entry: own[entry]}
    whole = {
        name: each for name, each in rewards.items() if not (is_factory(each) or _is_a_part(each, list(own.values())))
    }
    distinct = {id(each): name for name, each in reversed(whole.items())}.values()  # an alias counts once
    if found := {name: each for name, each in whole.items() if name in distinct}:
        return found
    if len(own) == 1:
        return own
    raise RewardLabError(f"Say which function of {source} is the reward, as {source}:{next(iter(own), 'NAME')}.")


def _made(label: str, value: Any) -> Iterator[Function]:
    """A class or a factory is called with its defaults. A list is as it would be handed to TRL's `reward_funcs`."""
    if isinstance(value, list | tuple):
        for each in value:
            yield from _made(getattr(each, "__name__", label).replace("<lambda>", label), each)
        return
    if not callable(value):
        raise RewardLabError(f"The reward {label} is no function, but {value!r:.60}.")
    if inspect.isclass(value) or is_factory(value):
        try:
            made = value()
        except (Exception, SystemExit) as error:
            advice = f"In a file, write my_reward = {label}(…), and name that."
            raise RewardLabError(
                f"{label} makes a reward, but not by its defaults ({describe(error)}). {advice}"
            ) from error
        if isinstance(made, list | tuple):
            yield from _made(label, made)
            return
        value = made if callable(made) else value
    if not Function(label, value).parameters:
        raise RewardLabError(f"The reward {label} takes no arguments. It needs completions, or one reply.")
    yield Function(label, value)


def load_functions(name: str, texts: Texts = ()) -> list[Function]:
    source, attribute = split_name(name)
    module = import_source(source, f"the reward {name}", texts)
    if attribute is None:
        found = _of_a_file(source, module)
    elif (value := getattr(module, attribute, None)) is None:
        raise RewardLabError(f"{source}: {unknown('function', attribute, _made_in(module))}")
    else:
        found = {attribute: value}
    return [function for label, value in found.items() for function in _made(label, value)]
