"""A Gymnasium environment under our contract."""

import contextlib
import dataclasses
import functools
import hashlib
import importlib
import importlib.metadata
import io
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from pydantic import Field

from rewardlab.chat.schemas.parts import only
from rewardlab.envs.adapters.gymnasium.words import FrozenLake, MiniGrid, Words, words_for
from rewardlab.envs.adapters.options import Condition, LibraryOptions
from rewardlab.envs.contract import Adaptation, Env, EnvSpec, Observation, Result, Schema, Transition
from rewardlab.envs.probing import probe_seeds
from rewardlab.episode import Action
from rewardlab.errors import RewardLabError, describe, unknown
from rewardlab.files import as_json, compact_json
from rewardlab.user_code.importing import import_source, split_name
from rewardlab.user_code.isolation import Isolation

ACTION = "action"
TURNS_WITH_NO_LIMIT = 50
MOST_OBSERVED_NUMBERS = 400
_MEANT = {"yes": True, "no": False, "none": None}


class GymOptions(LibraryOptions):
    success: str | None = None
    max_turns: int | None = Field(default=None, ge=1, le=10_000)
    history: bool | None = None
    random_map: int | None = Field(default=None, ge=2, le=32)  # FrozenLake: the side of a new map for each seed


class _Games:
    """A pool of Gymnasium instances. Some take a tenth of a second to make, so they are used again."""

    def __init__(self, make: Callable[..., Any], random_map: int | None) -> None:
        self._make, self._random_map = make, random_map
        self._idle: list[Any] = []

    def take(self, seed: int) -> Any:
        if self._random_map:
            return self._make(desc=generate_random_map(self._random_map, seed=seed))
        with contextlib.suppress(IndexError):
            return self._idle.pop()
        return self._make()

    def give_back(self, game: Any) -> None:
        if not self._random_map:
            self._idle.append(game)


class GymnasiumEnv(Env):
    def __init__(self, games: _Games, success: Condition | None, is_chancy: bool, spec: EnvSpec) -> None:
        self._games, self._success, self._is_chancy, self.spec = games, success, is_chancy, spec
        self._game: Any = None

    def reset(self, seed: int) -> Observation:
        self.close()
        self._game = self._games.take(seed)
        self._words = words_for(self._game.unwrapped)
        # Gymnasium's own draw from their own generator. BabyAI prints each level that it rejects.
        self._inside: Any = Isolation(seed).inside if type(self._words) is Words else contextlib.nullcontext
        with self._inside(), contextlib.redirect_stdout(io.StringIO()):
            seen, self._info = self._game.reset(seed=seed)
        self._total, self._reward, self._terminated = 0.0, 0.0, False
        self._seen = self._words.observation(seen)
        identity = compact_json([self._seen, self._words.task(), self._is_chancy and seed])
        self._task = hashlib.sha256(identity.encode()).hexdigest()[:12]
        return Observation(self._seen, {"text": self._seen})

    def step(self, action: Action) -> Transition:
        """Play an action. The fallback is no action at all, since any action could earn a reward."""
        if not action:
            return Transition(Observation(self._seen, {"text": self._seen}), violations=("no_action",))
        chosen, space = action[ACTION], self._game.action_space
        if isinstance(chosen, str):
            chosen = int(space.start) + self.spec.action_schema["properties"][ACTION]["enum"].index(chosen)
        with self._inside():
            seen, reward, terminated, truncated, self._info = self._game.step(
                np.array(chosen) if space.shape else chosen
            )
            self._seen = self._words.observation(seen)
        self._reward, self._terminated = float(reward), bool(terminated)
        self._total += self._reward
        observation = Observation(self._seen, {"text": self._seen})
        if terminated or truncated:
            return Transition(observation, grade={"reward": self._reward}, done=True)
        return Transition(observation, shaping={"reward": self._reward})

    def result(self) -> Result:
        success = self._words.success(self._reward, self._terminated, self._info)
        if self._success:
            info = as_json(self._info)
            facts = {**info, "info": info, "reward": self._total, "terminated": self._terminated}
            success = self._success.holds(facts)
        return Result(success, task=self._task)

    def close(self) -> None:
        game, self._game = self._game, None
        if game is not None:
            self._games.give_back(game)


def _maker(name: str, arguments: dict[str, Any]) -> Callable[..., Any]:
    """Find an environment by its id; by `module:id` or `file.py:id`, where that registers it; or by `file.py:Class`."""
    source, attribute = split_name(name)
    if attribute and isinstance(found := getattr(import_source(source, name), attribute, None), type):
        return functools.partial(found, **arguments)
    if (name := attribute or name) not in gymnasium.registry:
        with contextlib.suppress(ModuleNotFoundError), contextlib.redirect_stdout(io.StringIO()):
            importlib.import_module("minigrid")
    if not (versions := [each for each in gymnasium.registry if name in (each, each.rpartition("-v")[0])]):
        raise unknown("Gymnasium environment", name, gymnasium.registry)
    return functools.partial(gymnasium.make, versions[-1], disable_env_checker=True, **arguments)


def _action_schema(name: str, space: Any, words: Words) -> Schema:
    def whole(start: Any, count: Any) -> Schema:
        return {"type": "integer", "minimum": int(start), "maximum": int(start + count - 1)}

    if isinstance(space, gymnasium.spaces.MultiDiscrete) and len(space.shape) == 1:
        return only(
            ACTION,
            {
                "type": "array",
                "prefixItems": list(map(whole, space.start, space.nvec)),
                "minItems": len(space),
                "maxItems": len(space),
            },
        )
    if not isinstance(space, gymnasium.spaces.Discrete):
        raise RewardLabError(f"{name} has the actions {space}, but only discrete ones can be played.")
    names = list(words.actions() or ())
    return only(
        ACTION, {"type": "string", "enum": names} if len(set(names)) == space.n else whole(space.start, space.n)
    )


def _draws_while_playing(game: Any) -> bool:
    game.reset(seed=0)
    game.action_space.seed(0)
    before = game.unwrapped.np_random.bit_generator.state
    for _ in range(TURNS_WITH_NO_LIMIT):
        if any(game.step(game.action_space.sample())[2:4]):
            break
    return bool(before != game.unwrapped.np_random.bit_generator.state)


def factory(name: str, given: Mapping[str, Any]) -> Callable[[], Env]:
    if str(given.get("map_name")).lower() == "random":
        given = {"random_map": 4, **{option: value for option, value in given.items() if option != "map_name"}}
    options, arguments = GymOptions.split(given)
    # Gymnasium would take any word as true.
    arguments = {k: _MEANT.get(str(v).lower(), v) for k, v in arguments.items()}
    make = _maker(name, arguments)
    try:
        with warnings.catch_warnings(action="ignore"), Isolation(0).inside():
            game = make()
            words = words_for(game.unwrapped)
            if type(words) is Words and "ansi" in game.metadata.get("render_modes", ()):
                make = functools.partial(make, render_mode="ansi")
                game = make()
                words = words_for(game.unwrapped)
            schema = _action_schema(name, game.action_space, words)
            is_chancy = _draws_while_playing(game) if (known := words.is_chancy()) is None else known
            if isinstance(words, MiniGrid):
                with contextlib.redirect_stdout(io.StringIO()):
                    game.reset(seed=0)  # BabyAI sets its limit here
    except RewardLabError:
        raise
    except Exception as error:
        raise RewardLabError(f"Cannot make {name} ({describe(error).partition(' was raised from')[0]}).") from error
    size = np.prod(game.observation_space.shape or 1)
    if size > MOST_OBSERVED_NUMBERS and game.unwrapped.render_mode != "ansi":
        raise RewardLabError(f"{name} shows {size:,} numbers and no text. A model can read {MOST_OBSERVED_NUMBERS}.")
    if options.random_map and not isinstance(words, FrozenLake):
        raise RewardLabError("The option random_map is for FrozenLake alone.")
    draws_a_map = isinstance(words, FrozenLake) and arguments.get("map_name", "") is None and "desc" not in arguments
    games = _Games(make, options.random_map or (8 if draws_a_map else None))  # which Gymnasium would draw unseeded
    own_limit = (game.spec and game.spec.max_episode_steps) or getattr(game.unwrapped, "max_steps", None)
    named = schema["properties"][ACTION].get("enum")
    goal = words.goal or f"You are playing {name}. Earn the highest reward."
    usual_history = words.needs_history and (own_limit or 0) <= 50
    draft = EnvSpec(
        id=f"gymnasium-{importlib.metadata.version('gymnasium')}-{split_name(name)[1] or name}",
        instructions=options.instructions or (f"{goal} Actions: {', '.join(named)}." if named else goal),
        action_schema=schema,
        fallback_action={},
        max_turns=options.max_turns or own_limit or TURNS_WITH_NO_LIMIT,
        needs_history=usual_history if options.history is None else options.history,
        adaptation=Adaptation(has_stock_instructions=not (words.goal or options.instructions)),
    )
    success = Condition.parse(options.success) if options.success else None
    make_env = functools.partial(GymnasiumEnv, games, success, is_chancy)
    probe = probe_seeds(functools.partial(make_env, draft))
    spec = dataclasses.replace(draft, seeded=probe.repeats)
    return functools.partial(make_env, spec)
