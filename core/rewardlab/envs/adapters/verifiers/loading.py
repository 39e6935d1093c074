"""Building the `Env` of a `verifiers.v1` task set, and saying who plays each of its seats, and where."""

import functools
import inspect
import itertools
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import verifiers.v1 as vf
from verifiers.v1.agent import agent_config_fields
from verifiers.v1.runtimes import PrimeConfig, SubprocessConfig
from verifiers.v1.utils import loaders

from rewardlab.errors import RewardLabError, unknown
from rewardlab.labels import option

TASKS_OF_AN_ENDLESS_SET = 10_000
_PLUGIN = "rewardlab_task_set"  # the library finds a task set by the name of an importable module


@dataclass(frozen=True)
class Loaded:
    env: Any
    tasks: dict[str, Any]  # by their hashes
    seat: str  # the one that is trained
    has_harness: bool  # a program makes the calls to the model. Otherwise a plain loop of chat and tools will do


def _exported(module: ModuleType, base: type) -> list[Any]:
    names = getattr(module, "__all__", None) or [
        k for k, v in vars(module).items() if getattr(v, "__module__", "") == module.__name__
    ]
    return [each for name in names if inspect.isclass(each := getattr(module, name, None)) and issubclass(each, base)]


def class_in(module: ModuleType, attribute: str | None) -> Any:
    """Give the task set that is named, or else the module's own, unless it has `load_environment`."""
    if attribute:
        found = getattr(module, attribute, None)
        return found if inspect.isclass(found) and issubclass(found, vf.Taskset) else None
    sets = [] if hasattr(module, "load_environment") else _exported(module, vf.Taskset)
    if len(sets) > 1:
        raise RewardLabError(
            f"There are several task sets. Name one after a colon: {', '.join(s.__name__ for s in sets)}."
        )
    return sets[0] if sets else None


def _as_plugin(module: ModuleType, task_set: Any) -> None:
    classes = {each.__name__: each for each in (task_set, *_exported(module, vf.Env), *_exported(module, vf.Harness))}
    sys.modules[_PLUGIN] = ModuleType(_PLUGIN)
    vars(sys.modules[_PLUGIN]).update(classes, __all__=list(classes))


def _config(arguments: Mapping[str, Any], own_options: Sequence[str]) -> Any:
    """Read the options. Those that begin with `env.` are the `Env`'s, as in the library's own command."""
    fields = [*loaders.taskset_config_type(_PLUGIN).model_fields, "env"]
    settings: dict[str, Any] = {}
    for name, value in arguments.items():
        *path, last = name.split(".")
        if (first := name.partition(".")[0]) not in fields:
            raise unknown("option", first, [*own_options, *fields])
        holder = functools.reduce(lambda inner, key: inner.setdefault(key, {}), path, settings)
        if first == "env" and path[-1:] == ["client"] and not holder:
            holder.update(type="eval", api_key_var="")  # the library would send its maker's key to any host
        holder[last] = value
    return loaders.resolve_env_config(settings.pop("env", {}) | {"taskset": settings | {"id": _PLUGIN}})


def _trained_seat(name: str, seats: Mapping[str, Any]) -> str:
    """The others must not change with training, or before and after could not be compared."""
    free = [seat for seat, agent in seats.items() if not (agent.model and agent.client)] or list(seats)
    if len(free) == 1:
        return free[0]
    model, url = option(f"env.{free[-1]}.model=NAME"), option(f"env.{free[-1]}.client.base_url=URL")
    raise RewardLabError(
        f"{name} is for several agents ({', '.join(free)}), and a run trains one.",
        f"Give each of the others a model at an endpoint, as in {model} {url}.",
    )


def _place(seat: Any, default_harness: str, needs_container: bool) -> Any:
    """Give a seat its harness and its runtime. The library's default runtime is a rented one."""
    harness = seat.harness or loaders.harness_config_type(default_harness)(id=default_harness)
    program = loaders.harness_class(harness.id)
    is_contained = needs_container or program.NEEDS_CONTAINER or program.EXECUTES_CODE
    local = vf.DockerConfig() if is_contained else SubprocessConfig()
    runtime = local if isinstance(seat.runtime, PrimeConfig) else seat.runtime
    return seat.model_copy(update={"harness": harness, "runtime": runtime})


def _require_docker(name: str) -> None:
    if not shutil.which("docker") or subprocess.run(["docker", "version"], capture_output=True, check=False).returncode:
        raise RewardLabError(
            f"{name} is played in containers, and no Docker engine answers.", "Install or start Docker."
        )


def load(module: ModuleType, task_set: Any, arguments: Mapping[str, Any], own_options: Sequence[str]) -> Loaded:
    _as_plugin(module, task_set)
    config = _config(arguments, own_options)
    env_class, seats = loaders.environment_class(_PLUGIN, config.id), agent_config_fields(config)
    trained, taskset = _trained_seat(env_class.__name__, seats), task_set(config.taskset)
    tasks = {
        task.hash: task for task in itertools.islice(taskset, TASKS_OF_AN_ENDLESS_SET if taskset.INFINITE else None)
    }
    needs_container = any(task.NEEDS_CONTAINER or task.data.image for task in tasks.values())
    usual = _PLUGIN if _exported(module, vf.Harness) else "bash" if needs_container else "null"
    seats = {name: _place(seat, usual, needs_container) for name, seat in seats.items()}
    seats[trained] = seats[trained].model_copy(update={"model": None, "client": None})
    if any(isinstance(seat.runtime, vf.DockerConfig) for seat in seats.values()):
        _require_docker(task_set.__name__)
    has_harness = any(
        seat.harness.id != "null" or not isinstance(seat.runtime, SubprocessConfig) for seat in seats.values()
    )
    return Loaded(env_class(config.model_copy(update=seats)), tasks, trained, has_harness)
