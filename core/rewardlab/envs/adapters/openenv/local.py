"""An OpenEnv `Environment` class, run in this process as its server would run it."""

import asyncio
import contextlib
import dataclasses
import dis
import inspect
import sys
import typing
from collections.abc import Callable, Mapping
from typing import Any

import pydantic
from openenv.core import env_server
from openenv.core.env_server.serialization import deserialize_action, serialize_observation

from rewardlab.envs.adapters.openenv.infer_spec import SIDE_BY_SIDE, infer_spec
from rewardlab.envs.adapters.openenv.source import ActionRejected, Description, Outcome
from rewardlab.envs.adapters.options import OpenEnvOptions, typed
from rewardlab.envs.contract import Env
from rewardlab.episode import Action
from rewardlab.errors import RewardLabError, describe
from rewardlab.files import as_json
from rewardlab.user_code.isolation import Isolation

_OPENENVS_OWN = ("transform", "rubric")


def _model_class(env_class: Any, base: type) -> Any:
    """The subclass of `base` that the environment uses: by its annotations, else the only one in its module."""
    annotated = [each for parent in getattr(env_class, "__orig_bases__", ()) for each in typing.get_args(parent)]
    for candidates in ([*annotated, *_hints(env_class).values()], vars(sys.modules[env_class.__module__]).values()):
        found = {each for each in candidates if isinstance(each, type) and issubclass(each, base) and each is not base}
        if len(found) == 1:
            return found.pop()
    return base


def _hints(env_class: Any) -> dict[str, Any]:
    with contextlib.suppress(NameError):
        return typing.get_type_hints(env_class.step, include_extras=True)
    return {}


def _action_type(env_class: Any) -> Any:
    """Whatever `step` says that it takes: an Action, any other model, a dataclass or a union."""
    if issubclass(env_class, env_server.MCPEnvironment):
        return env_server.CallToolAction
    hinted = _hints(env_class).get([*inspect.signature(env_class.step).parameters, ""][1])
    is_model = isinstance(hinted, type) and issubclass(hinted, pydantic.BaseModel) and hinted is not env_server.Action
    if is_model or dataclasses.is_dataclass(hinted) or typing.get_args(hinted):
        return hinted
    if (found := _model_class(env_class, env_server.Action)) is env_server.Action:
        raise RewardLabError(f"Cannot tell {env_class.__name__}'s actions. Annotate step(self, action: YourAction).")
    return found


def _own_method(env: Any, name: str) -> Any:
    asynchronous = getattr(env, f"{name}_async")
    return getattr(env, name) if asynchronous.__module__.startswith("openenv.core") else asynchronous


def _outcome(observation: Any) -> Outcome:
    if isinstance(observation, env_server.Observation):
        payload = serialize_observation(observation)
        return Outcome(as_json(payload["observation"]), payload["reward"], payload["done"])
    fields = dict(as_json(observation))
    reward, done = fields.pop("reward", None), fields.pop("done", False)
    return Outcome(fields, reward, done)


class _Session:
    def __init__(self, source: "LocalSource") -> None:
        self._source, self._isolation, self._loop = source, Isolation(), asyncio.Runner()
        with self._isolation.inside():
            self.env = source.env_class(**source.arguments)

    def reset(self, arguments: dict[str, Any], times: int = 1) -> Outcome:
        method, taken = _own_method(self.env, "reset"), self._source.reset_parameters
        given = {name: value for name, value in arguments.items() if self._source.rest or name in taken}
        with self._isolation.inside():
            for _ in range(times):
                observation = self._awaited(method(**given))
        return _outcome(observation)

    def step(self, action: Action) -> Outcome:
        try:
            parsed = self._source.parse(action)
        except pydantic.ValidationError as error:
            raise ActionRejected(error.errors()[0]["msg"]) from error
        with self._isolation.inside():
            return _outcome(self._awaited(_own_method(self.env, "step")(parsed)))

    def state(self) -> dict[str, Any]:
        with self._isolation.inside(), contextlib.suppress(Exception):  # not every environment keeps one
            return dict(as_json(self.env.state() if callable(self.env.state) else self.env.state))
        return {}

    def insides(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self.env).items() if name not in _OPENENVS_OWN}

    def close(self) -> None:
        with self._isolation.inside(), contextlib.closing(self._loop):
            self.env.close()

    def _awaited(self, observation: Any) -> Any:
        return self._loop.run(observation) if inspect.iscoroutine(observation) else observation


class LocalSource:
    remote = False

    def __init__(self, env_class: Any, arguments: dict[str, Any]) -> None:
        self.env_class, self.arguments, self._action_type = env_class, arguments, _action_type(env_class)
        self._reset = inspect.unwrap(_own_method(env_class, "reset"))
        self.reset_parameters = inspect.signature(self._reset).parameters
        self.rest = inspect.getfullargspec(self._reset).varkw  # the name of its **kwargs
        try:
            self._actions = pydantic.TypeAdapter(self._action_type)
            schema = self._actions.json_schema()
        except pydantic.PydanticUserError as error:
            raise RewardLabError(f"{env_class.__name__}'s action has no JSON schema ({describe(error)}).") from error
        with contextlib.closing(_Session(self)) as session:
            about = session.env.get_metadata()
        observed = _model_class(env_class, env_server.Observation)
        observed = env_server.CallToolObservation if self._action_type is env_server.CallToolAction else observed
        fields = {"properties": dict.fromkeys(observed.model_fields)}
        self.description = Description(about.name, about.version, about.description, schema, fields)

    def parse(self, action: Action) -> Any:
        if self._action_type is env_server.CallToolAction:
            return deserialize_action(action, self._action_type)
        return self._actions.validate_python(action)

    def drops(self, argument: str) -> bool:
        """Whether `reset` ignores the argument. Most classes take `**kwargs` only because their base class does."""
        instructions = dis.get_instructions(self._reset)
        names = (each.argval if isinstance(each.argval, tuple) else [each.argval] for each in instructions)
        return argument not in self.reset_parameters and not (self.rest and any(self.rest in each for each in names))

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
    """Adapt a class. An option that its constructor names goes to it, and to the adapter too if that knows it."""
    parameters = inspect.signature(env_class).parameters
    arguments = {
        name: value if parameters[name].annotation in (str, "str") else typed(value)
        for name, value in options.items()
        if name in parameters
    }
    rest = {k: value for k, value in options.items() if k not in arguments or k in OpenEnvOptions.model_fields}
    return infer_spec(LocalSource(env_class, arguments), rest)
