"""The record of an episode, and the JSON Lines files that hold such records."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from rewardlab.errors import RewardLabError
from rewardlab.files import compact_json, read_lines, read_text, write_atomically
from rewardlab.redaction import mask_known, redact, redact_credentials

Action = dict[str, Any]
Outcomes = dict[str, Any]

RENAMED = "outcome_"  # in a file, goes before an outcome that is named like a field of the record
HOLDOUT = "holdout/"  # goes before an outcome that is a holdout reward's score
SLICE = "slice/"  # goes before an outcome that is a slice column's value
AGENT_REPLY = "agent_reply"  # in the last observation's data
_TOOL_ERROR = re.compile(r"\bError: .*")
_WHERE_SET = ("task_declared", "won_by_fallback", "unscored", "error", "step", "group", "advantage")


class Step(BaseModel):
    """One turn. In whole-plan mode only the first step has a prompt and a completion."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    step: int
    prompt: str
    completion: str
    action: Action
    parsed_ok: bool
    reward: float
    done: bool
    rule_violations: list[str]
    observation_summary: dict[str, Any]
    reward_terms: dict[str, float] = Field(default_factory=dict)
    # Training episodes only: each token's text and probability, which is None if the grammar forced it.
    tokens: list[tuple[str, float | None]] | None = None
    cut: bool = False  # the reply was truncated at the limit on its length; written only where it was


class Episode(BaseModel):
    """One episode. In a file, each entry of `outcomes` is a field of its own."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    seed: int
    scenario: str | None = None
    difficulty: str | None = None
    truth: dict[str, Any] | None = None
    total_reward: float
    cumulative_reward: float
    terminal_reward: float
    outcomes: Outcomes = Field(default_factory=dict)
    steps: list[Step]
    success: bool | None = None
    env: str | None = None
    task: str | None = None
    # These are written only where they are set.
    task_declared: bool = False  # by the environment, and not inferred from its truth and first observation
    won_by_fallback: bool = False  # and so no success
    unscored: bool = False  # no reward applied to it, so its total says nothing
    error: str | None = None
    step: int | None = None
    group: int | None = None
    advantage: float | None = None

    @property
    def is_scored(self) -> bool:
        return self.error is None and not self.unscored

    @property
    def answer(self) -> Any:
        return (self.truth or {}).get("answer")

    @property
    def reply(self) -> str:
        """The last reply: what an agent returned, what was said in place of a call to a tool, or else all of it."""
        if not self.steps:
            return ""
        last = self.steps[-1]
        if isinstance(returned := last.observation_summary.get(AGENT_REPLY), str):
            return returned
        is_plain = str(last.action.get("tool_name")).rstrip("_") == "reply"
        text = last.action.get("arguments", {}).get("text") if is_plain else None
        return text if isinstance(text, str) else replies([self])[-1].completion

    @property
    def is_unearned(self) -> bool:
        """Whether the fallback action won it, after an invalid reply. Older records do not say so themselves."""
        if self.won_by_fallback or self.unscored or not self.steps or self.steps[-1].parsed_ok:
            return self.won_by_fallback
        return self.steps[-1].reward > 0 if self.success is None else self.success

    def to_dict(self) -> dict[str, Any]:
        record: dict[str, Any] = {}
        for name, value in self.model_dump().items():
            if name == "outcomes":
                record.update({RENAMED + key if key in Episode.model_fields else key: v for key, v in value.items()})
            elif (value is not None and value is not False) or name not in _WHERE_SET:
                record[name] = value
        for step in record["steps"]:
            if step["tokens"] is None:
                del step["tokens"]
            if not step["cut"]:
                del step["cut"]
        masked = mask_known(record)
        for step, original in zip(masked["steps"], record["steps"], strict=True):
            if step["completion"] != original["completion"]:  # its tokens would spell the secret out
                step.pop("tokens", None)
        return masked

    @classmethod
    def from_dict(cls, record: dict[str, Any]) -> "Episode":
        names = {RENAMED + name: name for name in cls.model_fields}
        outcomes = {names.get(name, name): value for name, value in record.items() if name not in cls.model_fields}
        return cls.model_validate({**record, "outcomes": outcomes}).without_credentials()

    def without_credentials(self) -> "Episode":
        """Redact its error, and its tools' errors. A stored one may quote the key of a request."""
        changes: dict[str, Any] = {"error": redact(self.error)} if self.error else {}
        if any("tool_name" in step.action for step in self.steps):
            changes["steps"] = [_without_credentials(step) for step in self.steps]
        return self.model_copy(update=changes) if changes else self


def _without_credentials(step: Step) -> Step:
    def redacted(text: Any) -> Any:
        return _TOOL_ERROR.sub(lambda error: redact_credentials(error[0]), text) if isinstance(text, str) else text

    summary = {name: redacted(value) for name, value in step.observation_summary.items()}
    return step.model_copy(update={"prompt": redacted(step.prompt), "observation_summary": summary})


def replies(episodes: Iterable[Episode]) -> list[Step]:
    """The steps that hold a reply, which in whole-plan mode is only the first."""
    return [step for episode in episodes for step in episode.steps if step.prompt or not step.step]


def episode_line(episode: Episode) -> str:
    return compact_json(episode.to_dict()) + "\n"


def parse_episode(line: str) -> Episode:
    """Read one line of an episode file; a ValueError says what is wrong with it."""
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise ValueError("not valid JSON") from error
    if not isinstance(record, dict):
        raise ValueError("not a JSON object")
    try:
        return Episode.from_dict(record)
    except ValidationError as error:
        raise ValueError(first_fault(error)) from error


def first_fault(error: ValidationError) -> str:
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc']))}: {first['msg'].lower()}"


def save_episodes(episodes: Iterable[Episode], path: str | Path) -> None:
    """Write episodes to `path`, one JSON object a line."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    write_atomically(Path(path), "".join(map(episode_line, episodes)))


def _parsed(lines: Iterable[str], path: Path) -> Iterator[Episode]:
    for number, line in enumerate(lines, start=1):
        if line.strip():
            try:
                yield parse_episode(line)
            except ValueError as error:
                raise RewardLabError(f"{path}, line {number}, is not an episode ({error}).") from error


def iter_episodes(path: Path) -> Iterator[Episode]:
    """Stream one of a run's own files."""
    return _parsed(read_lines(path), path)


def load_episodes(path: str | Path) -> list[Episode]:
    """Read a file of episodes that a user has, however it has been saved since."""
    return list(_parsed(read_text(Path(path)).split("\n"), Path(path)))
