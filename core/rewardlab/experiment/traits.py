"""Finding the traits of a task and a model, and from them the recipe of a run."""

import contextlib
import statistics
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

from rewardlab.chat.schemas.values import list_values
from rewardlab.envs.contract import EnvSpec
from rewardlab.envs.probing import transcript
from rewardlab.envs.registry import EnvFactory, env_for, spec_of
from rewardlab.errors import for_setting
from rewardlab.experiment.continuing import inherited, parent_of
from rewardlab.experiment.warm_start_file import collection_named
from rewardlab.model.devices import likely_device
from rewardlab.model.source import find_model, model_size, trained_model
from rewardlab.recipe import LONG, PRESETS, WIDE_MODEL, Recipe, Traits, preset_name, recipe_for, usual_config
from rewardlab.store.run_tasks import split_options, tasks_of

MEASURED_EPISODES, MEASURED_TURNS = 32, 50
ENOUGH_TURNS = 200  # in all, after which no further episode is begun
CHARACTERS_AROUND_A_TURN = 60  # a short reply, and the chat template
UNMEASURED_CHARACTERS = 2 * LONG  # an environment that sets every size itself is taken to be a slow one
FEW_REPLIES = 100
_BY_LENGTH = {
    *("steps", "tasks_per_step", "group_size"),
    *("explore_episodes", "warm_start_updates", "eval_episodes", "checkpoint_episodes"),
}


def task_traits(make_env: EnvFactory, *, measure: bool = True) -> Traits:
    """Read them off the spec and a fixed number of random episodes. A task of one turn is not graded for this."""
    spec = spec_of(make_env)
    episodes: list[list[str]] = []  # the observations that were answered
    while measure and len(episodes) < MEASURED_EPISODES and sum(map(len, episodes)) < ENOUGH_TURNS:
        seed = len(episodes)
        events = transcript(make_env, seed, seed, 0 if spec.max_turns == 1 else MEASURED_TURNS)
        episodes.append([text for text, _, _ in events[:-1] or events])
    is_one_turn = max(map(len, episodes), default=spec.max_turns) <= 1
    turns: Literal["one", "several", "history"] = (
        "one" if is_one_turn else "history" if spec.needs_history else "several"
    )
    read = [texts if spec.needs_history else set(texts) for texts in episodes]
    lengths = [sum(len(text) + CHARACTERS_AROUND_A_TURN for text in texts) for texts in read]
    traits = Traits(_reply(spec, is_one_turn), turns, round(statistics.fmean(lengths or [UNMEASURED_CHARACTERS])))
    if tasks := tasks_of(make_env):
        return replace(
            traits,
            final_tasks=tasks.info.counts["final"],
            checkpoint_tasks=tasks.info.counts["checkpoint"],
            final_tasks_are_given=tasks.info.has_given_final,
        )
    return traits


def _reply(spec: EnvSpec, is_one_turn: bool) -> Literal["choice", "text", "tools", "action"]:
    if spec.adaptation.replies:
        return "choice" if is_one_turn else "action"
    if spec.adaptation.reply_tool or (spec.adaptation.is_agent and not is_one_turn):
        return "tools"
    if spec.text_field and not spec.adaptation.reply_schema:
        return "text"
    with contextlib.suppress(Exception):  # `check` says what is wrong with a schema
        if (
            is_one_turn
            and 0 < len(list_values(spec.adaptation.reply_schema or spec.action_schema) or ()) <= FEW_REPLIES
        ):
            return "choice"
    return "action"


def find_recipe(
    given: Mapping[str, Any], preset: str = "default", *, device: str | None = None, reads_model: bool = True
) -> Recipe:
    """It runs the code that the settings name. `device` is that of rented hardware."""
    given = {name: value for name, value in given.items() if value is not None}
    if given.get("warm_start_file"):
        given.setdefault("warm_start", "file")
    config = usual_config({**PRESETS[preset_name(preset)].settings, **given})
    device = likely_device(config.device) if config.device != "auto" or device is None else device
    is_ours_for_a_gpu = "model" not in given and (config.model or device == "cuda")
    width = WIDE_MODEL if is_ours_for_a_gpu else None
    with for_setting("model"):
        parent = parent_of(config.model)
        of_parent = inherited(parent, given) if parent else {}
        if config.model and reads_model and not is_ours_for_a_gpu:
            width = model_size(find_model(trained_model(parent).name if parent else config.model)).width
    if earlier := parent or (config.warm_start_file and collection_named(config.warm_start_file)):
        given["options"] = split_options(earlier, config) | config.options
        config = config.model_copy(update={"options": given["options"]})
    make_env = env_for(config)
    of_env = spec_of(make_env).training_defaults
    traits = task_traits(make_env, measure=not of_env.keys() >= _BY_LENGTH)
    return recipe_for(replace(traits, device=device, model_width=width), given, preset, of_env, of_parent)
