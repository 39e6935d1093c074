"""Reward Lab: train a language model on an RL task, and show whether it improved.

The names here are the whole public Python surface. Each loads on first use, which keeps the
command line quick to start.
"""

import importlib
import random
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rewardlab.api import Run, collect, compare, load, sweep, train
    from rewardlab.envs.contract import Env, EnvSpec, Observation, Result, Transition
    from rewardlab.episode import Episode, Step, load_episodes, save_episodes
    from rewardlab.errors import RewardLabError
    from rewardlab.experiment.trainer_callback import RewardLabCallback
    from rewardlab.rollout.policies.function import play_episode

__all__ = [
    "Env",
    "EnvSpec",
    "Episode",
    "Observation",
    "Result",
    "RewardLabCallback",
    "RewardLabError",
    "Run",
    "Step",
    "Transition",
    "collect",
    "compare",
    "load",
    "load_episodes",
    "play_episode",
    "save_episodes",
    "sweep",
    "train",
]
__version__ = "0.1.0"
_HOMES = ("errors", "episode", "envs.contract", "rollout.policies.function", "api", "experiment.trainer_callback")


def __getattr__(name: str) -> Any:
    if name in __all__:
        state = random.getstate()  # rich draws from it as it loads
        modules = (importlib.import_module(f"rewardlab.{home}") for home in _HOMES)
        found = next(getattr(module, name) for module in modules if hasattr(module, name))
        random.setstate(state)
        return found
    raise AttributeError(f"module 'rewardlab' has no attribute {name!r}")
