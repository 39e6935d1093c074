"""An OpenEnv `Environment` class, run in this process as its server would run it."""

import asyncio
import contextlib
import inspect
import json
import sys
import typing
from collections.abc import Callable, Mapping
from typing import Any

import pydantic
import pydantic_core
from openenv.core import env_server
from openenv.core.env_server.serialization import deserialize_action, serialize_observation

from rewardlab.envs.adapters.isolation import Isolation
from rewardlab.envs.adapters.openenv.source import ActionRejected, Description, Outcome
from rewardlab.envs.adapters.openenv.survey import SIDE_BY_SIDE, survey
from rewardlab.envs.adapters.options import OpenEnvOptions, typed
from rewardlab.envs.contract import Env
from rewardlab.episode import Action
from rewardlab.errors import RewardLabError


def _model_class(env_class: Any, base: type) -> Any:
    """The subclass of `base` that the environment uses: by its annotations, else the only one in its module."""
    annotated = [each for parent in getattr(env_class, "__orig_bases__", ()) for each in typing.get_args(parent)]
    with contextlib.suppress(NameError):
        annotated += typing.get_type_hints(env_class.step).values()
    for candidates in (annotated, vars(sys.modules[env_class.__module__]).values()):
        found = {each for each in candidates if isinstance(each, type) and issubclass(each, base) and each is not base}
        if len(found) == 1:
            return found.pop()
    return base


class _Session:
    def __init__(self, source: "LocalSource") -> None:
        self._source, self._isolation, self._loop = source, Isolation(), asyncio.Runner()
        with self._isolation.inside():
            self.env = source.env_class(**source.arguments)

    def reset(self, arguments: dict[str, Any]) -> Outcome:
        method = self._method("reset")
        accepted = inspect.signature(method).parameters
        takes_any = any(parameter.kind == parameter.VAR_KEYWORD for parameter in accepted.values())
        return self._call(method, **{name: value for name, value in arguments.items() if takes_any or name in accepted})

    def step(self, action: Action) -> Outcome:
        try:
            parsed = deserialize_action(action, self._source.action_class)
        except pydantic.ValidationError as error:
            raise ActionRejected from error
        return self._call(self._method("step"), parsed)

    def close(self) -> None:
        with self._isolation.inside(), contextlib.closing(self._loop):
            self.env.close()

    def _method(self, name: str) -> Any:
        asynchronous = getattr(self.env, f"{name}_async")
        return getattr(self.env, name) if asynchronous.__module__.startswith("openenv.core") else asynchronous

    def _call(self, method: Callable[..., Any], *given: Any, **named: Any) -> Outcome:
        with self._isolation.inside():
            observation = method(*given, **named)
            if inspect.iscoroutine(observation):
                observation = self._loop.run(observation)
        payload = serialize_observation(observation)
        as_sent = pydantic_core.to_json(payload["observation"], inf_nan_mode="null", fallback=_plain)
        return Outcome(json.loads(as_sent), payload["reward"], payload["done"])


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


class LocalSource:
    remote = False

    def __init__(self, env_class: Any, arguments: dict[str, Any]) -> None:
        self.env_class, self.arguments = env_class, arguments
        if issubclass(env_class, env_server.MCPEnvironment):
            self.action_class, observation_class = env_server.CallToolAction, env_server.CallToolObservation
        else:
            self.action_class = _model_class(env_class, env_server.Action)
            observation_class = _model_class(env_class, env_server.Observation)
        if self.action_class is env_server.Action:
            raise RewardLabError(
                f"Cannot tell {env_class.__name__}'s actions. Annotate step(self, action: YourAction)."
            )
        with contextlib.closing(_Session(self)) as session:
            about = session.env.get_metadata()
        fields = {"properties": dict.fromkeys(observation_class.model_fields)}
        schema = self.action_class.model_json_schema()
        self.description = Description(about.name, about.version, about.description, schema, fields)

    def begin(self, arguments: dict[str, Any]) -> tuple[_Session, Outcome]:
        session = _Session(self)
        try:
            return session, session.reset(arguments)
        except BaseException:
            session.close()
            raise

    def capacity(self, arguments: dict[str, Any]) -> int:
        return SIDE_BY_SIDE if self.env_class.SUPPORTS_CONCURRENT_SESSIONS else 1


def local_factory(env_class: Any, options: Mapping[str, Any]) -> Callable[[], Env]:
    """An option that the constructor names goes to it, and to the adapter too if that knows it."""
    parameters = inspect.signature(env_class).parameters
    arguments = {
        name: value if parameters[name].annotation in (str, "str") else typed(value)
        for name, value in options.items()
        if name in parameters
    }
    rest = {k: value for k, value in options.items() if k not in arguments or k in OpenEnvOptions.model_fields}
    return survey(LocalSource(env_class, arguments), rest)
