"""From the name that a user types to an environment."""

import functools
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from rewardlab.envs.contract import Env, EnvSpec
from rewardlab.errors import RewardLabError, blaming, describe, unknown

EnvFactory = Callable[[], Env]

BUILT_IN = {
    "collider": "rewardlab.envs.collider.env:Collider",
    "stellarator": "rewardlab.envs.stellarator.env:Stellarator",
}


def is_built_in(name: object) -> bool:
    """Any other name runs outside code, so it must come from the user and never from a file or a page."""
    return str(name).strip().lower() in BUILT_IN


def _import(source: str) -> ModuleType:
    if not source.endswith(".py"):
        sys.path.append("")  # as `python -m` would: a module in the working folder can be named
        return importlib.import_module(source)
    path = Path(source).expanduser().resolve()
    found = importlib.util.spec_from_file_location(f"rewardlab_user_{path.stem}", path)
    assert found and found.loader
    sys.modules[found.name] = module = importlib.util.module_from_spec(found)
    sys.path.append(str(path.parent))
    found.loader.exec_module(module)
    return module


@functools.cache
def _env_class(name: str) -> type[Env]:
    source, colon, attribute = BUILT_IN.get(name.lower(), name).rpartition(":")
    if not colon or "://" in name:
        raise unknown("environment", name, [*BUILT_IN, "file.py:Class", "module:Class"])
    try:
        env_class = getattr(_import(source), attribute)
    except Exception as error:  # it is the user's code, which can raise anything
        raise RewardLabError(f"Cannot load the environment {name} ({describe(error)}).") from error
    if not (inspect.isclass(env_class) and issubclass(env_class, Env)):
        raise RewardLabError(f"{name} is not a subclass of rewardlab.Env.")
    return env_class


def env_factory(name: str, options: Mapping[str, Any] | None = None) -> EnvFactory:
    """A maker of fresh instances. The name and the options are checked here, once."""
    with blaming("env"):
        env_class = _env_class(name.strip())
    with blaming("options"):
        return _checked_factory(name, env_class, options or {})


def _checked_factory(name: str, env_class: type[Env], options: Mapping[str, Any]) -> EnvFactory:
    accepted = inspect.signature(env_class).parameters
    if all(parameter.kind != parameter.VAR_KEYWORD for parameter in accepted.values()):
        for option in options:
            if option not in accepted:
                raise unknown(f"{name} option", option, accepted)
    factory = functools.partial(env_class, **options)
    try:
        spec_of(factory)
    except RewardLabError:
        raise
    except Exception as error:
        raise RewardLabError(f"Cannot create the environment {name} ({describe(error)}).") from error
    return factory


def spec_of(factory: EnvFactory) -> EnvSpec:
    env = factory()
    env.close()
    return env.spec


def built_in_rates() -> dict[str, str]:
    """Outcome -> name of its rate, for episode files that come without their run.json."""
    modules = (importlib.import_module(target.partition(":")[0]) for target in BUILT_IN.values())
    return {outcome: name for module in modules for outcome, name in module.EVALUATION_RATES.items()}
