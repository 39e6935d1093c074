"""Single episodes for people to look at: played by hand, or by a trained run."""

import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from rewardlab.analysis import wording
from rewardlab.config import Settings
from rewardlab.envs.contract import Observation
from rewardlab.envs.registry import EnvFactory
from rewardlab.episode import Action, Episode, load_episodes
from rewardlab.errors import RewardLabError
from rewardlab.jobs.trust import untrusted_code
from rewardlab.model.source import trained_model
from rewardlab.processes import child_environment, module_command
from rewardlab.rollout.loop import first_observation
from rewardlab.rollout.policies.scripted import play_scripts
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder

TIME_LIMIT_S = 600


def play_by_hand(make_env: EnvFactory, seed: int, actions: Sequence[Action]) -> tuple[Episode | None, Observation]:
    """The episode so far, and what the player sees now. Nothing is kept between calls."""
    if not actions:
        return None, first_observation(make_env, seed)
    (rollout,) = play_scripts(make_env, [seed], [actions])
    if rollout.error:
        raise RewardLabError(f"The environment failed: {rollout.error}")
    return rollout.episode, rollout.observations[-1]


def play_with_run(folder: RunFolder, seed: int, named_env: str) -> Episode:
    """In a process of its own, so that the caller never loads torch."""
    trained_model(folder)
    config = folder.record().config
    if foreign := untrusted_code(folder, [named_env]):
        raise RewardLabError(f"This run's environment is outside code. If you trust it, enter {foreign[0]} above.")
    settings = {
        name: config[name] for name in Settings.model_fields if name != "device" and config.get(name) is not None
    }
    flags = wording.command_words("collect", settings | {"policy": folder.path.absolute(), "episodes": 1, "seed": seed})
    with tempfile.TemporaryDirectory() as scratch:
        command = module_command(*flags, "--out", scratch)
        try:
            done = subprocess.run(
                command, env=child_environment(), capture_output=True, text=True, timeout=TIME_LIMIT_S
            )
        except subprocess.TimeoutExpired as error:
            raise RewardLabError(f"The model did not finish its episode in {TIME_LIMIT_S} s.") from error
        if done.returncode:
            raise RewardLabError(
                (done.stderr.strip().splitlines() or ["The model's process died."])[-1].removeprefix("Error: ")
            )
        return load_episodes(Path(scratch) / names.COLLECTED_EPISODES)[0]
