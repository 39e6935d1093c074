"""Where a run's files lie, and what run.json says."""

import datetime
import os
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from rewardlab.addresses import is_address
from rewardlab.config import algorithm_name
from rewardlab.envs.tasks.task_set import ABOUT, ROWS
from rewardlab.errors import RewardLabError
from rewardlab.files import read_json, write_json
from rewardlab.secret_options import PLACEHOLDER, hidden, secrets_in
from rewardlab.seeds import Split
from rewardlab.store.changes import finish_change
from rewardlab.store.players import PLAYERS
from rewardlab.store.upgrade import upgraded_record

FORMAT_VERSION = 1
RULES = 3  # by which figures are computed from episodes

RUN = "run.json"
STATUS = "status.json"
METRICS = "before_after_metrics.json"
TRAINING_LOG = "training_log.csv"
REWARD_COMPONENTS = "reward_components.csv"
CHECKPOINT_EVALS = "checkpoint_evals.csv"
TRAINING_TASKS = "training_tasks.csv"
TRAIN_EPISODES = "train_episodes.jsonl"
CHECKPOINT_EPISODES = "checkpoint_episodes.jsonl"
COLLECTED_EPISODES = "episodes.jsonl"
NO_GRAMMAR_EPISODES = "no_grammar_eval.jsonl"
WARM_START_CHATS = "warm_start_chats.jsonl"
SAMPLES = "sample_trajectories.md"
REPORT = "report.html"
WORKER_LOG = "worker.log"
CHECKPOINT = "checkpoint.safetensors"
ADAPTER = "adapter"
REPEATS = "repeats.json"
SWEEP = "sweep.json"
TESTS = "tests"
TASKS = "tasks"
EARLIER = "earlier"

EVALUATIONS = {who: player.file for who, player in PLAYERS.items()}

CAPTIONS = {
    "before_after_summary.png": "Every player on the same held-out seeds.",
    "reward_distribution.png": "Rewards before and after training.",
    "checkpoint_progression.png": "Checkpoints on seeds of their own. Step 0 is the model as training found it.",
    "training_curve.png": "Reward and entropy on the training tasks.",
    "reward_components.png": "Where the training reward came from.",
}

# What may leave or enter this machine. Files are named one by one, so that nothing else in a folder ever does.
_EVIDENCE = (
    *(RUN, STATUS, METRICS, SAMPLES, REPORT, *CAPTIONS),
    *(TRAINING_LOG, REWARD_COMPONENTS, CHECKPOINT_EVALS, TRAINING_TASKS),
    *(f"{TASKS}/{ABOUT}", f"{TASKS}/{ROWS}"),
    *(TRAIN_EPISODES, CHECKPOINT_EPISODES, COLLECTED_EPISODES, NO_GRAMMAR_EPISODES, *EVALUATIONS.values()),
)
_ADAPTER_FILE = re.compile(rf"{ADAPTER}/[A-Za-z][\w-]*\.(safetensors|json|jinja|txt)")
_IN_A_TEST = re.compile(rf"^{TESTS}/\w[\w.-]*/")
_IN_EARLIER = re.compile(rf"^{EARLIER}/step-\d+/")

_secret_options: dict[tuple[Path, str], dict[str, str]] = defaultdict(dict)  # by run; only ever in memory


def is_published(name: str) -> bool:
    return _IN_A_TEST.sub("", name) in _EVIDENCE or _ADAPTER_FILE.fullmatch(name) is not None


def is_backed_up(name: str) -> bool:
    """A private backup also holds what the run needs to go on, and its earlier verdicts."""
    return name in (CHECKPOINT, WARM_START_CHATS) or is_published(_IN_EARLIER.sub("", name))


class Ending(BaseModel, frozen=True):
    """Where and why GRPO ended before its last step."""

    step: int
    reason: str


class RecipeEntry(BaseModel, frozen=True):
    value: Any
    reason: str


class PlayerRecord(BaseModel, frozen=True):
    """How a model played the final tasks."""

    name: str | None = None  # of a rival
    temperature: float | None = None  # 0 is greedy
    checkpoint_rewards: dict[str, float | None] = Field(default_factory=dict)  # by which its decoding was chosen
    training_s: float = 0.0
    playing_s: float = 0.0
    error: str | None = None  # why a rival has no episodes


class ReplyFormat(BaseModel, frozen=True):
    """The part of an environment's spec that it takes to use the model without the environment."""

    instructions: str
    action_schema: dict[str, Any]
    text_field: str | None
    replies: tuple[str, ...]
    max_text_tokens: int
    max_turns: int


class RunRecord(BaseModel):
    """run.json."""

    model_config = ConfigDict(frozen=True, extra="allow")

    format_version: int = FORMAT_VERSION
    kind: Literal["train", "collect", "external", "test"]  # external: the logs of another trainer
    rules: int = RULES  # of its CSV logs
    split_version: int = 2  # of the rule that splits rows, where its options name none
    rewards_version: int = 2  # and of the graders
    created_at_utc: str
    example: bool = False
    config: dict[str, Any]
    recipe: dict[str, RecipeEntry] = Field(default_factory=dict)  # the settings of training that are in effect
    keeps_checkpoint: Literal["latest_good", "best"] = "latest_good"
    env_id: str
    env_seeded: bool = True  # whether a seed fixes the task, so that episodes can be paired
    env_fingerprint: str | None = None
    reply_format: ReplyFormat | None = None  # that of a task file follows from the settings
    text_constraint: dict[str, Any] | None = None  # the listed answers or the schema that free text keeps to
    ranking_terms: list[str] = Field(default_factory=list)  # which count in training, and in no evaluation
    too_long: dict[Split, list[int]] = Field(default_factory=dict)  # rows that are left out, where it stores none
    training_rates: dict[str, str] = Field(default_factory=dict)
    evaluation_rates: dict[str, str] = Field(default_factory=dict)
    model_id: str | None = None
    model_revision: str | None = None
    warm_start_source: Literal["none", "explored", "expert", "file"] = "none"
    untrained_from: str | None = None  # a run with the same model and tasks, whose pre_eval.jsonl was copied
    players: dict[str, PlayerRecord] = Field(default_factory=dict)
    ended: Ending | None = None
    parent: str | None = None  # the run from whose adapter this one began
    extended_at: list[int] = Field(default_factory=list)  # the steps at which it had a verdict, and then went on
    seeds: dict[str, dict[str, int]] = Field(default_factory=dict)  # purpose -> first, count
    packages: dict[str, str] = Field(default_factory=dict)
    hardware: dict[str, Any] = Field(default_factory=dict)

    def with_recipe(self, **settings: tuple[Any, str]) -> "RunRecord":
        """Note settings, each as its value and its reason."""
        noted = {name: RecipeEntry(value=value, reason=reason) for name, (value, reason) in settings.items()}
        return self.model_copy(update={"recipe": self.recipe | noted})

    def with_player(self, who: str, player: PlayerRecord) -> "RunRecord":
        return self.model_copy(update={"players": self.players | {who: player}})

    def temperature_of(self, who: str) -> float:
        """Give the temperature of a model on the final tasks. Until it has played them, that is the setting, or 0."""
        chosen = self.players[who].temperature if who in self.players else None
        return float(self.config.get("eval_temperature") or 0) if chosen is None else chosen

    @property
    def used_endpoint(self) -> bool:
        return is_address(str(self.config.get("policy", "")))

    @property
    def algorithm(self) -> str:
        return algorithm_name(self.config.get("loss"))

    @property
    def date(self) -> datetime.date:
        """The day that a chat template is told, so that a prompt is the same whenever it is made again."""
        return datetime.datetime.fromisoformat(self.created_at_utc).date()

    @property
    def steps_done(self) -> int:
        """The steps that a finished run took."""
        return self.ended.step if self.ended else int(self.config.get("steps", 1))

    def seed_range(self, purpose: str) -> range:
        span = self.seeds.get(purpose, {})
        return range(span.get("first", 0), span.get("first", 0) + span.get("count", 0))


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def name(self) -> str:
        """Its name under the evidence root. One of several repeats is named with the folder that holds them."""
        path = Path(os.path.normpath(self.path.absolute()))
        return f"{path.parent.name}/{path.name}" if (path.parent / REPEATS).exists() else path.name

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    def tests(self) -> list["RunFolder"]:
        """Its verdicts on other tasks."""
        found = sorted(self.path.glob(f"{TESTS}/*/{METRICS}"))
        return [RunFolder(path.parent) for path in found if not any(each.is_symlink() for each in path.parents[:2])]

    def published_files(self) -> dict[str, Path]:
        names = [*_EVIDENCE, *(f"{ADAPTER}/{path.name}" for path in sorted((self / ADAPTER).glob("*")))]
        names += [f"{TESTS}/{test.path.name}/{name}" for test in self.tests() for name in _EVIDENCE]
        found = {name: self / name for name in names if is_published(name)}
        links = {
            name for name, path in found.items() if path.is_symlink() or ("/" in name and path.parent.is_symlink())
        }
        return {name: path for name, path in found.items() if path.is_file() and name not in links}

    def earlier_files(self) -> dict[str, Path]:
        """The verdicts and adapters that it had before it was given more steps."""
        steps = [
            path
            for path in sorted(self.path.glob(f"{EARLIER}/step-*"))
            if path.resolve().is_relative_to(self.path.resolve())
        ]
        return {
            f"{EARLIER}/{step.name}/{name}": path
            for step in steps
            for name, path in RunFolder(step).published_files().items()
        }

    def record(self) -> RunRecord:
        finish_change(self.path)
        data = read_json(self / RUN)
        if isinstance(version := data.get("format_version"), int) and version > FORMAT_VERSION:
            raise RewardLabError(f"{self.path} has format version {version}. Upgrade rewardlab to open it.")
        try:
            return self._hiding_secrets(RunRecord.model_validate(upgraded_record(data)))
        except ValidationError as error:
            first = error.errors()[0]
            raise RewardLabError(f"{self / RUN} is damaged ({first['loc'][0]}: {first['msg']}).") from error

    def write_record(self, record: RunRecord, draft: Path | None = None) -> None:
        write_json(draft or self / RUN, self._hiding_secrets(record).model_dump())

    def update_record(self, **changes: Any) -> None:
        self.write_record(self.record().model_copy(update=changes))

    def config_with_secrets(self) -> dict[str, Any]:
        """The record's settings, with those secret options that this process has been given."""
        record = self.record()
        if not (secrets := self._secrets(record)):
            return record.config
        return record.config | {"options": record.config["options"] | secrets}

    def give_secrets(self, options: Mapping[str, str]) -> None:
        """Take a run's secret options again, for as long as this process lives. No other option may change."""
        record = self.record()
        own = record.config.get("options", {})
        for name, value in options.items():
            if own.get(name) == PLACEHOLDER:
                self._secrets(record)[name] = str(value)
            elif name not in own or str(own[name]) != str(value):
                raise RewardLabError(f"The run {self.name} keeps its own options, and {name} is no secret of it.")

    def _secrets(self, record: RunRecord) -> dict[str, str]:
        return _secret_options[self.path.resolve(), record.created_at_utc]

    def _hiding_secrets(self, record: RunRecord) -> RunRecord:
        if not (secrets := secrets_in(record.config.get("options"))):
            return record
        given = self._secrets(record)
        given.update(secrets | given)
        return record.model_copy(update={"config": hidden(record.config)})


def evidence_root() -> Path:
    return Path(os.environ.get("REWARDLAB_HOME") or "evidence").expanduser()


def list_runs(root: Path) -> list[RunFolder]:
    """The runs under `root`: the newest first, and the examples last."""

    def created(folder: RunFolder) -> tuple[bool, str]:
        try:
            record = folder.record()
        except RewardLabError:
            return False, ""
        return not record.example, "" if record.example else record.created_at_utc

    repeats = [path for group in root.glob(f"*/{REPEATS}") for path in group.parent.glob(f"*/{RUN}")]
    found = sorted([*root.glob(f"*/{RUN}"), *repeats], reverse=True)
    return sorted((RunFolder(path.parent) for path in reversed(found)), key=created, reverse=True)


def folder_with(file: str, name: str | Path) -> Path | None:
    """The folder `name`, else the one of that name under the evidence root, if it holds `file`."""
    places = (Path(name).expanduser(), evidence_root() / name)
    # Unlike Path.is_file, this is false for a name that is too long.
    return next((path for path in places if os.path.isfile(path / file)), None)  # noqa: PTH113


def find_run(run: str | Path) -> RunFolder:
    if path := folder_with(RUN, run):
        return RunFolder(path)
    if path := folder_with(SWEEP, run):
        raise RewardLabError(
            f"{path} holds a sweep. Name one of its runs, or go on with: rewardlab sweep --resume {run}"
        )
    if path := folder_with(REPEATS, run):
        raise RewardLabError(f"{path} holds several runs. Name one of its seed folders.")
    raise RewardLabError(f"No run named {str(run)!r}: no {RUN} in such a folder, here or under {evidence_root()}.")


def named_folder(root: Path, name: str) -> Path:
    """The folder of a run that a page names. It cannot lie outside `root`."""
    if not re.fullmatch(r"\w[\w .-]{0,99}", name):
        raise RewardLabError(f"A run's name is up to 100 letters, digits, spaces, dots or dashes, but got {name!r}.")
    return root / name


def require_empty(path: Path) -> None:
    if (path / RUN).exists():
        raise RewardLabError(f"{path} already holds a run. Choose another name or folder.")
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise RewardLabError(f"{path} is not an empty folder. Choose another name or folder.")
