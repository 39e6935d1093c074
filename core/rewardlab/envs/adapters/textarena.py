"""TextArena's single-player games."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import textarena
from pydantic import Field
from textarena.envs.registration import ENV_REGISTRY

from rewardlab.chat.reasoning import strip_reasoning
from rewardlab.envs.adapters.options import TextOptions
from rewardlab.envs.adapters.text_spec import text_spec
from rewardlab.envs.contract import Env, EnvSpec, Observation, Result, Transition
from rewardlab.episode import Action
from rewardlab.errors import RewardLabError, describe, unknown
from rewardlab.user_code.isolation import Isolation


class GameOptions(TextOptions):
    max_turns: int = Field(default=20, ge=1, le=1000)


class TextGame(Env):
    """A game without its wrappers, which repeat the history in each observation. The chat has that already."""

    def __init__(self, spec: EnvSpec, make_game: Callable[[], Any]) -> None:
        self.spec, self._make_game = spec, make_game

    def reset(self, seed: int) -> Observation:
        self._isolation, self._reward = Isolation(), 0.0
        with self._isolation.inside():
            self._game = self._make_game()
            while isinstance(self._game, textarena.Wrapper):
                self._game = self._game.env
            self._game.reset(num_players=1, seed=seed)
            return self._observe()

    def step(self, action: Action) -> Transition:
        move = strip_reasoning(action["text"]).strip()
        with self._isolation.inside():
            done, _ = self._game.step(move if "[" in move and "]" in move else f"[{move}]")  # as its wrapper does
            observation = self._observe()
            if not done:
                return Transition(observation)
            rewards, told = self._game.close()
        self._reward = float((rewards or {}).get(0) or 0)
        violations = ("invalid_move",) if told[0].get("invalid_move") else ()
        return Transition(observation, grade={"reward": self._reward}, done=True, violations=violations)

    def result(self) -> Result:
        return Result(success=self._reward >= 1)

    def _observe(self) -> Observation:
        _, messages = self._game.get_observation()
        news = [text for _, text, kind in messages if kind != textarena.ObservationType.PLAYER_ACTION]
        text = "\n".join(news) or "Your turn."
        return Observation(text, {"text": text})


def factory(game: str, given: Mapping[str, Any]) -> Callable[[], Env]:
    if game not in ENV_REGISTRY:
        raise unknown("TextArena game", game, ENV_REGISTRY)
    options, arguments = GameOptions.split(given)
    told = "Play the game. Reply with your move alone, in square brackets."
    spec = text_spec("textarena", game, options, field="text", instructions=told, max_turns=options.max_turns)
    make_env = functools.partial(TextGame, spec, functools.partial(textarena.make, game, **arguments))
    try:
        make_env().reset(0)
    except Exception as error:
        raise RewardLabError(f"Cannot start {game} as a game for one player ({describe(error)}).") from error
    return make_env
