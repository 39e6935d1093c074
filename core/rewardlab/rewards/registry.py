"""The built-in rewards by name, and their options."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal

from pydantic import Field

from rewardlab.config import StrictModel
from rewardlab.envs.contract import Schema
from rewardlab.errors import RewardLabError
from rewardlab.files import MEGABYTE, read_text
from rewardlab.rewards.graders import Exact, Fields, FinalNumber, Lists
from rewardlab.rewards.maths import Math
from rewardlab.rewards.reward import Reward
from rewardlab.rewards.reward_model import RewardModel
from rewardlab.rewards.unit_tests import UnitTests

HUB_PREFIX = "hf:"


class RewardOptions(StrictModel):
    NOUN = "option"

    rewards_version: int = Field(default=2, ge=1, le=2)  # a stored run keeps the graders that it began with
    lists: Lists | None = None
    completions: Literal["text", "chat"] | None = None  # the form in which a function gets them
    workers: int = Field(default=8, ge=1, le=256)
    code_seconds: float = Field(default=10, gt=0, le=3600)
    code_megabytes: int = Field(default=1000, ge=50)
    rubric: str | None = None  # a text, or a file that holds it
    judge_url: str | None = None
    judge_model: str | None = None
    judge_api_key: str | None = None
    judge_concurrency: int = Field(default=8, ge=1, le=256)
    label: str | None = None  # of a classifier


def rubric_text(given: str | None) -> str | None:
    """Give the rubric itself, which is read from a file if `given` names one."""
    if not given or "\n" in given or not given.lower().endswith((".txt", ".md")):
        return given
    if not (text := read_text(Path(given).expanduser(), MEGABYTE).strip()):
        raise RewardLabError(f"The rubric {given} is empty.")
    return text


def _judge(options: RewardOptions, schema: Schema | None) -> Reward:
    from rewardlab.rewards.judge import Judge  # its client takes a second to load

    rubric = rubric_text(options.rubric)
    return Judge(options.judge_url, options.judge_model, rubric, options.judge_api_key, options.judge_concurrency)


BUILT_IN: dict[str, Callable[[RewardOptions, Schema | None], Reward]] = {
    "exact": lambda options, schema: Exact(lists=options.lists, version=options.rewards_version),
    "number": lambda options, schema: FinalNumber(version=options.rewards_version),
    "math": lambda options, schema: Math(version=options.rewards_version),
    "fields": lambda options, schema: Fields(schema=schema),
    "code": lambda options, schema: UnitTests(seconds=options.code_seconds, megabytes=options.code_megabytes),
    "judge": _judge,
}
_HARMLESS = ("exact", "number", "math", "fields")


def reward_model_in(name: object) -> str | None:
    text = str(name).strip()
    return text[len(HUB_PREFIX) :].strip() if text.lower().startswith(HUB_PREFIX) else None


def is_built_in_reward(name: object) -> bool:
    return str(name).strip().lower() in BUILT_IN or reward_model_in(name) is not None


def is_harmless_reward(name: object) -> bool:
    """Whether it neither runs code nor reaches a host, so that a run from someone else may choose it."""
    return str(name).strip().lower() in _HARMLESS


def built_in_reward(name: str, options: RewardOptions, schema: Schema | None) -> Reward:
    if (model := reward_model_in(name)) is not None:
        return RewardModel(model, options.label)
    return BUILT_IN[name.strip().lower()](options, schema)
