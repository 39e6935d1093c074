"""The settings behind the flags, the dashboard's form and run.json."""

import json
import os
import re
import reprlib
import tomllib
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import UnionType
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, Union, get_args, get_origin

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic.fields import FieldInfo

from rewardlab.errors import RewardLabError, describe, for_setting, unknown
from rewardlab.files import MEGABYTE, as_json, compact_json, read_text
from rewardlab.redaction import redact

Mode = Literal["turns", "plan"]
Device = Literal["auto", "cuda", "mps", "cpu"]
Precision = Literal["auto", "bfloat16", "float16", "float32", "4bit"]

# A name for `loss` -> the class that implements it. `recipe.VARIANTS` says how those of GRPO differ.
ALGORITHMS = {
    "maxrl": "rewardlab.algorithms.grpo:GRPO",
    "balanced": "rewardlab.algorithms.grpo:GRPO",
    "grpo": "rewardlab.algorithms.grpo:GRPO",
    "dr_grpo": "rewardlab.algorithms.grpo:GRPO",
    "dapo": "rewardlab.algorithms.grpo:GRPO",
    "sft": "rewardlab.algorithms.sft:SFT",
}
if TYPE_CHECKING:
    Loss = str
else:
    Loss = Literal[tuple(ALGORITHMS)]

TASKS = "tasks"  # the environment's name, where these settings stand in its place
TASK_SETTINGS = ("tasks", "eval_tasks", "reward", "tools", "schema", "holdout_reward", "agent")
REWARD_SETTINGS = ("reward", "holdout_reward")
CODE_SETTINGS = ("env", *REWARD_SETTINGS, "tools", "agent")  # they may name a user's code
LIST_SETTINGS = (*REWARD_SETTINGS, "rival", "report_to")  # their flags may be repeated
MACHINE_SETTINGS = ("processes", "rollout_server")  # a run may be resumed with others
COLDEST = 0.01  # any lower temperature is greedy
MOST_RIVALS = 8

_OTHER_SPELLINGS = {"algorithm": "loss", "option": "options"}
_IN_BRIEF = reprlib.Repr()  # a few lines of YAML can stand for a billion items
_IN_BRIEF.maxlevel, _IN_BRIEF.maxstring = 2, 100


class StrictModel(BaseModel):
    """Values that a user typed."""

    NOUN: ClassVar[str] = "setting"
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, str_strip_whitespace=True)

    @classmethod
    def require_known(cls, names: Iterable[str]) -> None:
        for name in names:
            if name not in cls.model_fields:
                raise unknown(cls.NOUN, name, cls.model_fields)

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Build the settings, or name the first bad one in a single line."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            first = error.errors()[0]
            if not first["loc"]:
                raise RewardLabError(first["msg"].removeprefix("Value error, ")) from error
            name = str(first["loc"][0])
            if first["type"] == "extra_forbidden":
                raise unknown(cls.NOUN, name, cls.model_fields) from error
            if first["type"] == "missing":
                raise RewardLabError(f"The {cls.NOUN} {name} is required.") from error
            reason = first["msg"].replace("Input should", "should")
            given = _IN_BRIEF.repr(first["input"])
            with for_setting(name):
                raise RewardLabError(f"The {cls.NOUN} {name} {reason}, but is {given}.") from error


def type_of(field: FieldInfo) -> Any:
    """Give a setting's type, without the None that leaves it unset."""
    if get_origin(field.annotation) in (Union, UnionType):
        return get_args(field.annotation)[0]
    return field.annotation


def choices_of(field: FieldInfo) -> tuple[str, ...]:
    return get_args(type_of(field)) if get_origin(type_of(field)) is Literal else ()


warnings.filterwarnings("ignore", 'Field name "schema" in "TaskConfig"')  # it hides a method that pydantic deprecates


class TaskConfig(StrictModel):
    """What is played: an environment, or tasks with their rewards and tools."""

    env: str = Field(default="collider", description="The environment.")
    tasks: str | None = Field(default=None, description="Prompts: JSONL, JSON, CSV, Excel, Parquet or a Hub data set.")
    eval_tasks: str | None = Field(default=None, description="The final tasks. Default: a fifth of the tasks.")
    reward: tuple[str, ...] = Field(
        default=(), description="For tasks: exact, number, math, fields, code, judge, hf:MODEL or file.py:function."
    )
    tools: str | None = Field(default=None, description="For tasks: file.py, with typed functions or a class.")
    schema: str | None = Field(  # type: ignore[assignment]
        default=None, description="For tasks: a JSON Schema's file, or file.py:Model. Replies are constrained to it."
    )
    holdout_reward: tuple[str, ...] = Field(
        default=(), description="For tasks: a second reward that is never trained on. It must not fall."
    )
    agent: str | None = Field(default=None, description="For tasks: file.py:function, which calls OpenAI's API.")
    options: dict[str, str | int | float | bool] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _tasks_stand_in_for_env(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        given = {k: (v,) if k in LIST_SETTINGS and isinstance(v, str) else v for k, v in given.items()}
        if not any(given.get(name) for name in TASK_SETTINGS):
            return given
        if given.get("env") not in (None, TASKS):
            raise ValueError(f"Tasks, rewards and tools stand in place of an environment. Leave out {given['env']}.")
        return {**given, "env": TASKS, "reward": given.get("reward") or ()}

    @property
    def task_config(self) -> "TaskConfig":
        return TaskConfig(**{name: getattr(self, name) for name in TaskConfig.model_fields})


class Settings(TaskConfig):
    """What training and collection have in common."""

    mode: Mode = Field(default="turns", description="One reply a turn, or one reply for the whole plan.")
    device: Device = Field(default="auto", description="Where the model runs: CUDA, else MPS, else CPU.")
    precision: Precision = Field(
        default="auto", description="Of the model. auto: bfloat16 where it is native, and float16 on older GPUs."
    )
    temperature: float = Field(default=1.0, ge=0, le=10, description="Sampling temperature. 0 is greedy.")
    max_tokens: int | None = Field(
        default=None,
        ge=1,
        description="Where a reply is truncated. Default: the environment's or the endpoint's limit.",
    )
    constraint: Literal["auto", "none"] = Field(
        default="auto", description="auto: a local model keeps to the action schema or the listed answers."
    )
    thinking: int | None = Field(
        default=None,
        ge=0,
        description="Tokens of reasoning before a reply. Default: 0; 512 if the model always thinks.",
    )


class PolicySettings(Settings):
    """These matter only where the policy, or a rival, is an endpoint."""

    endpoint_model: str | None = Field(default=None, description="For an endpoint. Default: its only model.")
    concurrency: int | None = Field(default=None, ge=1, le=256, description="Requests to it at once. Default: 8.")
    timeout: float | None = Field(default=None, gt=0, description="Seconds for each request. Default: 120.")


class CollectConfig(PolicySettings):
    """A collection of episodes from one policy."""

    policy: str = Field(default="random", description="random, expert, a model id or folder, a run, or a URL.")
    episodes: int = Field(default=100, ge=1, le=1_000_000, description="How many episodes to play.")
    seed: int = Field(default=0, ge=0, le=2**52, description="The first episode's seed; the rest count up.")


class RunConfig(PolicySettings):
    """A training run. `recipe.py` gives each setting that has no default here, or that is left as None."""

    model: str | None = Field(default=None, description="A Hub id, a folder, or a run to go on from.")
    steps: int = Field(ge=1, le=100_000, description="Steps of training. Default: until the model stops improving.")
    minutes: float | None = Field(
        default=None, gt=0, le=100_000, description="Fit the run to this time. It then takes as many steps as fit."
    )
    seed: int = Field(default=0, ge=0, le=100_000_000, description="Seeds the tasks, sampling and adapter.")

    loss: Loss = Field(description="The variant of GRPO; or sft, which imitates the answers.")
    tasks_per_step: int = Field(ge=1, le=100, description="Groups in a GRPO step.")
    group_size: int = Field(ge=1, le=256, description="Episodes played on each task.")
    updates_per_step: int = Field(ge=1, le=256, description="Minibatches in a GRPO step.")
    learning_rate: float = Field(gt=0, le=1, description="The peak learning rate.")
    entropy_bonus: float = Field(ge=0, le=10, description="Rewards variety in choices among few tokens.")
    log_barrier: float = Field(ge=0, le=10, description="Keeps each of a few allowed tokens from dying out.")
    kl: float = Field(ge=0, le=100, description="Penalty for leaving the model that GRPO starts from.")
    lr_schedule: Literal["plateau", "tapered", "linear", "constant"] = Field(
        description="plateau: level while the model improves, then falling. tapered: also falls as failures do. "
        "Default: one of these; linear with a set length."
    )
    warmup_updates: int = Field(ge=0, le=100_000, description="Updates over which the learning rate rises.")
    epsilon: float = Field(gt=0, le=1, description="The importance ratio is clipped below, at 1 less this.")
    discount: float = Field(gt=0, le=1, description="For each turn, where turns get credit of their own.")
    invalid_reward: Literal["worst", "earned"] = Field(
        description="For a win by the fallback action, or an episode that breaks the environment."
    )

    epsilon_high: float | None = Field(
        default=None, gt=0, le=100, description="The ratio is clipped above, at 1 plus this."
    )
    scale_rewards: Literal["mean", "batch", "group", "none"] | None = Field(
        default=None, description="What divides an advantage: the group's mean reward, or a std."
    )
    credit: Literal["critic", "turn", "episode"] | None = Field(
        default=None,
        description="Without a history, each turn may get an advantage of its own: by a critic, or by its group.",
    )
    loss_average: Literal["turns", "episodes", "turn_limit", "tokens"] | None = Field(
        default=None, description="What the loss is averaged over."
    )
    format_weight: float | None = Field(
        default=None, ge=0, le=100, description="Of the term that teaches the format. 0 leaves it out."
    )
    exploration: float | None = Field(
        default=None, ge=0, lt=1, description="Share of training's choices among few tokens that are drawn at random."
    )
    resampling_rounds: int | None = Field(
        default=None, ge=0, le=10, description="Times that a group with equal rewards is replaced."
    )

    lora_rank: int = Field(ge=1, le=1024, description="Rank of the adapter.")
    adapted_layers: int | None = Field(default=None, ge=1, description="Top layers with an adapter.")
    micro_batch_tokens: int | None = Field(
        default=None, ge=1, description="Tokens in one pass; bounds memory. Default: what fits."
    )
    processes: int | None = Field(
        default=None, ge=1, le=64, description="Processes on this machine. Default: one for each GPU."
    )
    sharding: Literal["auto", "fsdp", "none"] = Field(
        default="auto", description="auto: the model is split over the processes if it is too large for one GPU."
    )
    rollout_server: str | None = Field(default=None, description="The URL of a vLLM server that samples for training.")

    warm_start: Literal["none", "explored", "expert", "file"] = Field(
        description="What to imitate before GRPO. explored: the best of random play."
    )
    warm_start_file: str | None = Field(default=None, description="Episodes or chats to imitate.")
    explore_episodes: int = Field(ge=1, le=1_000_000, description="Random episodes to try.")
    expert_episodes: int = Field(ge=1, le=100_000, description="The expert's episodes to imitate.")
    warm_start_updates: int = Field(ge=1, le=100_000, description="Updates of 32 turns each.")
    warm_start_learning_rate: float = Field(gt=0, le=1, description="The peak learning rate of the warm start.")

    eval_episodes: int = Field(ge=2, le=10_000, description="Episodes on the final tasks, for the verdict.")
    checkpoint_episodes: int = Field(ge=2, le=10_000, description="Episodes in each checkpoint evaluation.")
    eval_every_steps: int = Field(ge=1, description="Steps between checkpoint evaluations.")
    eval_temperature: float | None = Field(
        default=None, ge=0, le=10, description="Of both sides; 0 is greedy. Default: what suits each side better."
    )
    rival: tuple[str, ...] = Field(
        default=(),
        max_length=MOST_RIVALS,
        description="Also plays the final tasks: few-shot, sft, a model, a run or an endpoint's URL; or none.",
    )
    report_to: tuple[str, ...] = Field(default=(), description="Also gets the log: tensorboard, wandb or trackio.")

    @property
    def algorithm(self) -> str:
        return algorithm_name(self.loss)

    @property
    def ends_by_itself(self) -> bool:
        """Whether `steps` is only a bound."""
        return self.lr_schedule in ("plateau", "tapered")

    @property
    def checks_greedily(self) -> bool:
        """Whether a checkpoint may be played again, greedily, to see if the run is done."""
        return self.lr_schedule == "tapered" and self.eval_temperature is None

    @property
    def checkpoint_temperature(self) -> float:
        return self.temperature if self.eval_temperature is None else self.eval_temperature

    @property
    def warm_start_episodes(self) -> int:
        """How many are played to find some to imitate."""
        return {"explored": self.explore_episodes, "expert": self.expert_episodes}.get(self.warm_start, 0)

    @model_validator(mode="after")
    def _file_goes_with_its_source(self) -> Self:
        if (self.warm_start == "file") != bool(self.warm_start_file):
            raise ValueError("The settings warm_start=file and warm_start_file go together: give both.")
        return self

    @model_validator(mode="after")
    def _tries_can_differ(self) -> Self:
        if self.algorithm == "GRPO" and self.group_size < 2:
            raise ValueError("The setting group_size should be at least 2, since GRPO compares tries at a task.")
        if self.algorithm == "GRPO" and self.temperature < COLDEST:
            raise ValueError(
                "GRPO compares different tries at a task, and at temperature 0 all are the same. "
                "To evaluate greedily, set eval_temperature to 0 instead."
            )
        return self


def algorithm_name(loss: object) -> str:
    """Give the name by which reports call it."""
    return "SFT" if loss == "sft" else "GRPO"


def as_names(value: Any) -> list[Any]:
    """Give the names in a setting, which may hold one, several or none."""
    return [value] if value and isinstance(value, str) else list(value or ())


def parse_options(pairs: Iterable[str]) -> dict[str, str]:
    """Turn `KEY=VALUE` texts into an environment's options."""
    options = {}
    for pair in pairs:
        typed = re.sub(r"""(?s)^(?:--option\s+)?(?:(['"])(.*)\1|(.*))$""", r"\2\3", pair.strip())  # as for a shell
        key, equals, value = typed.partition("=")
        if not (equals and key.strip()):
            raise RewardLabError(f"An option is written KEY=VALUE, but got {redact(pair)!r}.")
        options[key.strip().lower()] = value.strip()
    return options


def gather_settings(given: Mapping[str, Any]) -> dict[str, Any]:
    """Lay the given settings over those of the file that `config` names. Options may be a dict or `KEY=VALUE` texts."""
    flags = {_OTHER_SPELLINGS.get(name, name): value for name, value in given.items()}
    options = flags.pop("options", None) or {}
    if isinstance(options, Mapping):
        options = {str(key).strip().lower(): _option_value(value) for key, value in options.items()}
    else:
        options = parse_options([options] if isinstance(options, str) else options)
    values = read_config_file(Path(file)) if (file := flags.pop("config", None)) else {}
    if options and isinstance(from_file := values.get("options", {}), dict):
        values["options"] = from_file | options
    return values | flags


def _option_value(value: Any) -> str | int | float | bool:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return plain if isinstance(plain := as_json(value), str | int | float) else compact_json(plain)


def read_config_file(path: Path) -> dict[str, Any]:
    """Settings from a JSON, YAML or TOML file, or from the run.json of an earlier run."""
    text = read_text(path, limit=MEGABYTE)
    try:
        if path.suffix.lower() == ".toml":
            values: Any = tomllib.loads(text)
        else:
            values = json.loads(text) if path.suffix.lower() == ".json" else yaml.safe_load(text)
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        raise RewardLabError(f"Cannot read the settings in {path} ({describe(error)}).") from error
    if isinstance(values, dict) and "format_version" in values:
        values = values.get("config")
    if not isinstance(values, dict):
        raise RewardLabError(f"{path} should map setting names to values, such as steps: 50.")
    spelt = {str(name).strip().lower().replace("-", "_"): value for name, value in values.items()}
    return {_OTHER_SPELLINGS.get(name, name): value for name, value in spelt.items()}
