"""From the name that a user types to an environment."""

import functools
import importlib
import inspect
import json
import time
from collections.abc import Callable, Mapping
from typing import Any

from rewardlab.addresses import is_address
from rewardlab.envs.contract import Env, EnvSpec
from rewardlab.envs.importing import import_source
from rewardlab.errors import RewardLabError, blaming, describe, unknown

EnvFactory = Callable[[], Env]

BUILT_IN = {
    "collider": "rewardlab.envs.collider.env:Collider",
    "stellarator": "rewardlab.envs.stellarator.env:Stellarator",
}
LIBRARIES = {  # the name before the colon, which is also the extra's -> the adapter
    "textarena": "rewardlab.envs.adapters.textarena",
    "reasoning-gym": "rewardlab.envs.adapters.reasoning_gym",
}
SURVEY_LASTS_S = 30  # starting a job asks several times, but a server may have changed by the next job

_surveys: dict[str, tuple[float, EnvFactory]] = {}


def is_built_in(name: object) -> bool:
    """Any other name runs code or reaches a host, so it must come from the user, never from a file or a page."""
    return str(name).strip().lower() in BUILT_IN


@functools.cache
def _env_class(name: str) -> Any:
    source, colon, attribute = BUILT_IN.get(name.lower(), name).rpartition(":")
    if not colon or "://" in name:
        raise unknown("environment", name, [*BUILT_IN, "file.py:Class", "module:Class", "an OpenEnv server's URL"])
    try:
        env_class = getattr(import_source(source), attribute)
    except Exception as error:  # it is the user's code, which can raise anything
        raise RewardLabError(f"Cannot load the environment {name} ({describe(error)}).") from error
    if not (inspect.isclass(env_class) and (issubclass(env_class, Env) or hasattr(env_class, "step_async"))):
        raise RewardLabError(f"{name} is not a subclass of rewardlab.Env, or of OpenEnv's Environment.")
    return env_class


def env_factory(name: str, options: Mapping[str, Any] | None = None) -> EnvFactory:
    """A maker of fresh instances. The name and the options are checked here, once."""
    name = name.strip()
    with blaming("env"):
        build = _builder(name)
    try:
        with blaming("env" if is_address(name) else "options"):
            factory = build(options or {})
            if not isinstance(spec_of(factory), EnvSpec):
                raise RewardLabError(f"The spec of {name} should be a rewardlab.EnvSpec.")
    except RewardLabError:
        raise
    except Exception as error:
        with blaming("options"):
            raise RewardLabError(f"Cannot create the environment {name} ({describe(error)}).") from error
    return factory


def _builder(name: str) -> Callable[[Mapping[str, Any]], EnvFactory]:
    """Adapters are imported here, since OpenEnv alone takes seconds to load."""
    prefix, colon, task = name.partition(":")
    if is_address(name):
        from rewardlab.envs.adapters.openenv.remote import remote_factory

        return functools.partial(_surveyed, name, functools.partial(remote_factory, name))
    if colon and (library := prefix.lower().replace("_", "-")) in LIBRARIES:
        try:
            return functools.partial(importlib.import_module(LIBRARIES[library]).factory, task)
        except ModuleNotFoundError as error:
            raise RewardLabError(f"{name} needs a package that is not installed: pip install {library}") from error
    if issubclass(env_class := _env_class(name), Env):
        return functools.partial(_with_options, name, env_class)
    from rewardlab.envs.adapters.openenv.local import local_factory

    return functools.partial(_surveyed, name, functools.partial(local_factory, env_class))


def _surveyed(name: str, survey: Callable[[Mapping[str, Any]], EnvFactory], options: Mapping[str, Any]) -> EnvFactory:
    key = json.dumps([name, dict(options)], sort_keys=True, default=str)
    if key not in _surveys or time.monotonic() > _surveys[key][0]:
        factory = survey(options)
        _surveys[key] = time.monotonic() + SURVEY_LASTS_S, factory
    return _surveys[key][1]


def _with_options(name: str, env_class: type[Env], options: Mapping[str, Any]) -> EnvFactory:
    accepted = inspect.signature(env_class).parameters
    if all(parameter.kind != parameter.VAR_KEYWORD for parameter in accepted.values()):
        for option in options:
            if option not in accepted:
                raise unknown(f"{name} option", option, accepted)
    return functools.partial(env_class, **options)


def spec_of(factory: EnvFactory) -> EnvSpec:
    env = factory()
    env.close()
    return env.spec


def built_in_rates() -> dict[str, str]:
    """Outcome -> name of its rate, for episode files that come without their run.json."""
    modules = (importlib.import_module(target.partition(":")[0]) for target in BUILT_IN.values())
    return {outcome: name for module in modules for outcome, name in module.EVALUATION_RATES.items()}
