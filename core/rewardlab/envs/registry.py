"""From the name that a user types to an environment."""

import copy
import functools
import importlib
import inspect
import json
import re
import shlex
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from rewardlab.addresses import is_address
from rewardlab.config import REWARD_SETTINGS, TASKS, TaskConfig, as_names
from rewardlab.envs.contract import Env, EnvSpec
from rewardlab.errors import RewardLabError, describe, for_setting, require_installed, unknown
from rewardlab.labels import surface
from rewardlab.secret_options import revealed
from rewardlab.user_code.importing import defined_in, import_source, split_name
from rewardlab.user_code.objects import is_object

if TYPE_CHECKING:
    from rewardlab.envs.tasks.task_set import TaskSet

EnvFactory = Callable[[], Env]

BUILT_IN = {
    "collider": "rewardlab.envs.builtin.collider.env:Collider",
    "stellarator": "rewardlab.envs.builtin.stellarator.env:Stellarator",
}
LIBRARIES = {  # the name before the colon, which is also the extra's -> the adapter
    "textarena": "rewardlab.envs.adapters.textarena",
    "reasoning-gym": "rewardlab.envs.adapters.reasoning_gym",
    "gymnasium": "rewardlab.envs.adapters.gymnasium.adapter",
    "verifiers": "rewardlab.envs.adapters.verifiers.adapter",
}
INFERRED_LASTS_S = 30  # starting a job asks several times, but a server may have changed by the next job

_inferred: dict[str, tuple[float, EnvFactory]] = {}


def is_built_in(name: object) -> bool:
    """Whether the name is that of a built-in environment.

    Any other name runs code or reaches a host, so it must come from the user, never from a file or a page.
    """
    return str(name).strip().lower() in BUILT_IN


def split_library(setting: str) -> tuple[str | None, str]:
    """The library that an environment's name begins with, if any, and the rest of the name."""
    prefix, colon, rest = setting.strip().partition(":")
    library = prefix.lower().replace("_", "-")
    return (library, rest) if colon and library in LIBRARIES else (None, setting.strip())


def file_named(setting: str) -> str | None:
    """The path in `file.py`, `file.py:name` or `library:file.py:name`."""
    found = None if is_address(setting) else re.fullmatch(r"(.+\.py)(:[^:/\\]*)?", split_library(setting)[1])
    return found[1] if found else None


def splits_rows(env: object) -> bool:
    """Whether the environment's tasks are rows, which are split by their content and not by seed."""
    return env == TASKS or split_library(str(env))[0] == "verifiers"


def _env_class(name: str) -> Any:
    """Import the class that a name stands for. From Python, an instance or a function that makes one serves too."""
    source, attribute = split_name(BUILT_IN.get(name.lower(), name))
    if attribute is None or "://" in name:
        raise unknown("environment", name, [*BUILT_IN, "file.py:Class", "module:Class", "an OpenEnv server's URL"])
    module = import_source(source, f"the environment {name}")
    if (env_class := getattr(module, attribute, None)) is None:
        raise RewardLabError(f"Cannot load the environment {name}. {unknown('class', attribute, defined_in(module))}")
    if is_object(name) and isinstance(env_class, Env):
        return lambda: copy.deepcopy(env_class)
    if is_object(name) and callable(env_class) and not inspect.isclass(env_class):
        return env_class
    if not (inspect.isclass(env_class) and (issubclass(env_class, Env) or hasattr(env_class, "step_async"))):
        raise RewardLabError(f"{name} is not a subclass of rewardlab.Env, or of OpenEnv's Environment.")
    return env_class


def outside_code(config: Mapping[str, Any]) -> dict[str, list[str]]:
    """A run's settings that run code or reach a host, each with the names in it that do."""
    from rewardlab.envs.tasks.reply_schema import names_code
    from rewardlab.rewards.registry import is_harmless_reward

    env = config.get("env")
    named = {
        "env": [] if is_built_in(env) or env == TASKS else [env],
        **{
            setting: [name for name in as_names(config.get(setting)) if not is_harmless_reward(name)]
            for setting in REWARD_SETTINGS
        },
        "tools": as_names(config.get("tools")),
        "agent": as_names(config.get("agent")),
        "schema": [config["schema"]] if names_code(str(config.get("schema") or "")) else [],
    }
    return {setting: list(map(str, names)) for setting, names in named.items() if names}


def unnamed_code(config: Mapping[str, Any], named: Mapping[str, Any], *, for_a_command: bool = False) -> str:
    """The flags with which the user would name the rest of a run's outside code."""
    rest = {setting: names for setting, names in outside_code(config).items() if setting not in named}
    if surface() == "python" and not for_a_command:
        return ", ".join(f"{setting}=…" for setting in rest)
    return " ".join(
        f"--{setting.replace('_', '-')} {shlex.quote(_in_a_file(name))}" for setting in rest for name in rest[setting]
    )


def _in_a_file(name: str) -> str:
    return f"FILE.py:{split_name(name)[1]}" if is_object(name) else name


def with_named(config: Mapping[str, Any], named: Mapping[str, Any]) -> dict[str, Any]:
    """A run's settings with its code where the user now says that it is. Its built-in rewards stay."""
    changed = {**config, **named}
    for setting in filter(named.__contains__, REWARD_SETTINGS):
        own, theirs = config.get(setting) or (), outside_code(config).get(setting, ())
        rewards = list(dict.fromkeys([*(name for name in own if name not in theirs), *named[setting]]))
        changed[setting] = own if set(rewards) == set(own) else rewards
    return changed


def env_for(source: TaskConfig, stored: "TaskSet | None" = None) -> EnvFactory:
    """Give the factory that the settings describe. `stored`, a run's own copy or choice of rows, stands in for all."""
    if source.env != TASKS:
        make_env: Any = env_factory(source.env, source.options)
        return make_env.with_tasks(stored) if stored else make_env
    from rewardlab.envs.tasks.factory import task_factory

    return task_factory(source.model_copy(update={"options": revealed(source.options)}), stored)


def env_factory(name: str, options: Mapping[str, Any] | None = None) -> EnvFactory:
    """A maker of fresh instances. The name and the options are checked here, once."""
    name = name.strip()
    with for_setting("env"):
        build = _builder(name)
    try:
        with for_setting("env" if is_address(name) else "options"):
            factory = build(revealed(options or {}))
            if not isinstance(spec_of(factory), EnvSpec):
                raise RewardLabError(f"The spec of {name} should be a rewardlab.EnvSpec.")
    except RewardLabError:
        raise
    except (Exception, SystemExit) as error:
        with for_setting("options"):
            raise RewardLabError(f"Cannot create the environment {name} ({describe(error)}).") from error
    return factory


def require_openenv() -> None:
    require_installed("openenv", "OpenEnv", "'openenv<0.11'")


def _builder(name: str) -> Callable[[Mapping[str, Any]], EnvFactory]:
    """Give the function from options to a factory. Adapters are imported here, since OpenEnv takes seconds to load."""
    library, task = split_library(name)
    if is_address(name):
        require_openenv()
        from rewardlab.envs.adapters.openenv.remote import remote_factory

        return functools.partial(_remembered, name, functools.partial(remote_factory, name))
    if library:
        try:
            build = functools.partial(importlib.import_module(LIBRARIES[library]).factory, task.strip())
        except ModuleNotFoundError as error:
            needed = "verifiers==0.3.1" if library == "verifiers" else library
            raise RewardLabError(f"{name} needs a package that is not installed: pip install {needed}") from error
        return functools.partial(_remembered, name, build)
    if not inspect.isclass(env_class := _env_class(name)) or issubclass(env_class, Env):
        return functools.partial(_with_options, name, env_class)
    require_openenv()
    from rewardlab.envs.adapters.openenv.local import local_factory

    return functools.partial(_remembered, f"{name} {id(env_class)}", functools.partial(local_factory, env_class))


def _remembered(
    name: str, infer_spec: Callable[[Mapping[str, Any]], EnvFactory], options: Mapping[str, Any]
) -> EnvFactory:
    key = json.dumps([name, dict(options)], sort_keys=True, default=str)
    if key not in _inferred or time.monotonic() > _inferred[key][0]:
        factory = infer_spec(options)
        for other, (expiry, _) in list(_inferred.items()):
            if time.monotonic() > expiry:
                _inferred.pop(other, None)
        _inferred[key] = time.monotonic() + INFERRED_LASTS_S, factory
    return _inferred[key][1]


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
