"""From the name that a user types to an environment."""

import functools
import importlib
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from rewardlab.envs.contract import Env, EnvSpec
from rewardlab.errors import unknown

EnvFactory = Callable[[], Env]

BUILT_IN = {
    "collider": "rewardlab.envs.collider.env:Collider",
    "stellarator": "rewardlab.envs.stellarator.env:Stellarator",
}


def env_factory(name: str, options: Mapping[str, Any] | None = None) -> EnvFactory:
    """A maker of fresh instances. The name and the options are checked here, once."""
    if (target := BUILT_IN.get(name.strip().lower())) is None:
        raise unknown("environment", name, BUILT_IN)
    module, _, attribute = target.partition(":")
    env_class = getattr(importlib.import_module(module), attribute)
    accepted = inspect.signature(env_class).parameters
    for option in options or {}:
        if option not in accepted:
            raise unknown(f"{name} option", option, accepted)
    factory = functools.partial(env_class, **(options or {}))
    spec_of(factory)
    return factory


def spec_of(factory: EnvFactory) -> EnvSpec:
    env = factory()
    env.close()
    return env.spec
