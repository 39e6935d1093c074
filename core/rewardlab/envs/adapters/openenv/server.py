"""One of our environments as an OpenEnv server, for other trainers."""

import random
from collections.abc import Callable
from typing import Any

import pydantic
import pydantic_core
from openenv.core import env_server
from openenv.core.env_server.types import EnvironmentMetadata

from rewardlab import seeds
from rewardlab.chat.replies import ReplyReader
from rewardlab.envs.adapters.openenv.infer_spec import SUGGESTED_OPTIONS
from rewardlab.envs.contract import Env, EnvSpec, Observation

DEFAULT_SESSIONS = 64


class Seen(env_server.Observation):
    text: str = pydantic.Field(description="What a model reads.")
    data: dict[str, Any] = pydantic.Field(description="The same, for programs.")
    menu: dict[str, Any] | None = pydantic.Field(description="A narrower action schema for this turn.")
    reward_terms: dict[str, float] = pydantic.Field(default_factory=dict)
    violations: list[str] = pydantic.Field(default_factory=list)
    success: bool | None = pydantic.Field(default=None, description="Once the episode is over.")
    outcomes: dict[str, Any] = pydantic.Field(default_factory=dict, description="Once the episode is over.")


def _action_class(spec: EnvSpec, judges_success: bool) -> Any:
    reader = ReplyReader(spec)
    suggested = {"fields": "text", "menu": "menu", "max_turns": spec.max_turns, "history": spec.needs_history}
    suggested |= {"instructions": spec.instructions, "success": "success" if judges_success else None}

    class Move(env_server.Action):
        model_config = pydantic.ConfigDict(extra="allow")

        @pydantic.model_validator(mode="before")
        @classmethod
        def fits(cls, given: Any) -> Any:
            if (action := reader.valid_action(given)) is None:
                raise pydantic_core.PydanticCustomError("action", "The action does not fit /schema.")
            return {"metadata": {"action": action}}

        @classmethod
        def model_json_schema(cls, *unused: Any, **settings: Any) -> dict[str, Any]:
            return {**spec.action_schema, SUGGESTED_OPTIONS: suggested}

    return Move


class Served(env_server.Environment):
    SUPPORTS_CONCURRENT_SESSIONS = True

    def __init__(self, make_env: Callable[[], Env]) -> None:
        super().__init__()
        self._env, self._turns, self._playing = make_env(), 0, False

    def reset(self, seed: int | None = None, **unused: Any) -> Seen:
        self._turns, self._playing = 0, True
        return _seen(self._env.reset(random.randrange(seeds.FINAL.start) if seed is None else seed))

    def step(self, action: Any, **unused: Any) -> Seen:
        if not self._playing:
            raise RuntimeError("No episode is under way: reset first, over the WebSocket at /ws.")
        transition = self._env.step(action.metadata["action"])
        self._turns += 1
        self._playing = not transition.done and self._turns < self._env.spec.max_turns
        told = {"reward": transition.reward, "reward_terms": transition.terms, "violations": transition.violations}
        if self._playing:
            return _seen(transition.observation, **told)
        result = self._env.result()
        return _seen(transition.observation, done=True, success=result.success, outcomes=result.outcomes, **told)

    @property
    def state(self) -> Any:
        return env_server.State(step_count=self._turns)

    def get_metadata(self) -> Any:
        return EnvironmentMetadata(name=self._env.spec.id, description=self._env.spec.instructions)

    def close(self) -> None:
        self._env.close()


def _seen(observation: Observation, **more: Any) -> Seen:
    return Seen(text=observation.text, data=observation.data, menu=observation.menu, **more)


def openenv_app(make_env: Callable[[], Env], sessions: int | None = None) -> Any:
    """Build the server's app. It never sends an episode's `truth`."""
    env = make_env()
    try:
        env.reset(0)
        action_class = _action_class(env.spec, judges_success=env.result().success is not None)
    finally:
        env.close()
    limit = sessions or min(env.spec.max_open, DEFAULT_SESSIONS)
    return env_server.create_fastapi_app(lambda: Served(make_env), action_class, Seen, limit, env_name=env.spec.id)
