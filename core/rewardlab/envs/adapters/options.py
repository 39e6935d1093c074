"""What `--option` can say about an environment that does not say it itself."""

import json
import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from pydantic import Field

from rewardlab.config import StrictModel
from rewardlab.errors import RewardLabError

_COMPARISONS = {
    **{">=": operator.ge, "<=": operator.le, "==": operator.eq, "!=": operator.ne},
    **{">": operator.gt, "<": operator.lt, "=": operator.eq},
}
_CONDITION = re.compile(rf"([\w.]+)\s*(?:({'|'.join(_COMPARISONS)})\s*(.+))?")


class LibraryOptions(StrictModel):
    NOUN = "option"

    instructions: str | None = None

    @classmethod
    def split(cls, given: Mapping[str, Any]) -> tuple[Self, dict[str, Any]]:
        """Our own options, and the rest as arguments for the library."""
        ours = {name: value for name, value in given.items() if name in cls.model_fields}
        return cls.parse(ours), {name: typed(value) for name, value in given.items() if name not in ours}


class TextOptions(LibraryOptions):
    max_tokens: int = Field(default=64, ge=1)  # of a reply in free text


class OpenEnvOptions(TextOptions):
    fields: str | None = None  # of the observation, to show; with commas between
    success: str | None = None
    max_turns: int = Field(default=20, ge=1, le=1000)
    history: bool = True
    max_characters: int = Field(default=2000, ge=20, le=1_000_000)  # of an observation
    menu: str | None = None  # the field that lists this turn's actions, or holds their schema
    deck: int | None = Field(default=None, ge=1, le=1_000_000)  # the length of its task cycle
    seeded: bool | None = None
    sessions: int | None = Field(default=None, ge=1, le=256)
    timeout: float = Field(default=60, gt=0)  # seconds for a step
    wait: float = Field(default=120, ge=0)  # seconds for a server that is asleep, restarting or full


def typed(value: Any) -> Any:
    """An option's text as the number, truth value or list that it spells, if it does."""
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value.lower() if value.lower() in ("true", "false") else value)
    except (ValueError, RecursionError):
        return value


def listed(text: Any) -> list[str]:
    return [item.strip() for item in str(text).split(",") if item.strip()]


def prefixed(options: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    return {name.removeprefix(prefix): value for name, value in options.items() if name.startswith(prefix)}


def lookup(data: Any, path: str) -> Any:
    """The value at a path such as `info.score`, or None."""
    for name in path.split("."):
        data = data.get(name) if isinstance(data, dict) else None
    return data


@dataclass(frozen=True)
class Condition:
    """A test of success, such as `won`, `status==win` or `reward>=1`. It is compared, never run."""

    path: str
    comparison: str | None
    value: Any

    @classmethod
    def parse(cls, text: str) -> "Condition":
        parts = _CONDITION.fullmatch(text)
        if not parts or (parts[3] or "").startswith(("<", ">", "=")):
            raise RewardLabError(f"The option success is a field or a comparison, such as reward>=1, but is {text!r}.")
        path, comparison, written = parts.groups()
        if comparison not in ("<", "<=", ">", ">="):
            return cls(path, comparison, written and typed(written.strip("'")))
        try:
            return cls(path, comparison, float(written))
        except ValueError as error:
            raise RewardLabError(f"The option success needs a number after {comparison}, but is {text!r}.") from error

    def holds(self, data: Mapping[str, Any]) -> bool:
        found = lookup(data, self.path)
        try:
            return bool(_COMPARISONS[self.comparison](found, self.value) if self.comparison else found)
        except TypeError:  # the field is absent this turn
            return False
