"""Filtering and paging an episode file of any size, also while it grows."""

import contextlib
import json
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from rewardlab.episode import Episode, parse_episode
from rewardlab.errors import RewardLabError
from rewardlab.files import compact_json
from rewardlab.store.tail import LineTail
from rewardlab.words import ungrouped

SHOWN_DECIMALS = 3


class Entry(NamedTuple):
    """What a list shows of an episode, and where the rest of it is."""

    number: int  # among the file's episodes, from 1
    offset: int
    seed: int
    scenario: str | None
    reward: float
    turns: int
    outcomes: frozenset[str]  # those that hold, with the marks that `_entry` adds
    step: int | None
    group: int | None
    advantage: float | None


@dataclass(frozen=True)
class Filter:
    outcome: str | None = None
    scenario: str | None = None
    min_reward: float | None = None
    max_reward: float | None = None
    step: float | None = None
    text: str = ""
    without: str | None = None  # an outcome

    def admits(self, entry: Entry) -> bool:
        """A reward is within its bounds if it is so exactly, or as it is shown."""
        rewards = entry.reward, round(entry.reward, SHOWN_DECIMALS)
        return (
            self.without not in entry.outcomes
            and (not self.outcome or self.outcome in entry.outcomes)
            and (not self.scenario or self.scenario == entry.scenario)
            and (self.min_reward is None or max(rewards) >= self.min_reward)
            and (self.max_reward is None or min(rewards) <= self.max_reward)
            and (self.step is None or entry.step == self.step)
        )


def _entry(number: int, offset: int, record: dict[str, Any]) -> Entry:
    holding = {name for name, value in record.items() if value is True} - {"task_declared"}
    marks = {
        "no success": record.get("success") is False,
        "unparsed reply": not all(step["parsed_ok"] for step in record["steps"]),
        "cut reply": any(step.get("cut") for step in record["steps"]),
        "rule violation": any(step["rule_violations"] for step in record["steps"]),
        "lost": bool(record.get("error")),
    }
    outcomes = frozenset(holding | {name for name, holds in marks.items() if holds})
    training = (record.get(name) for name in ("step", "group", "advantage"))
    scenario = record.get("scenario") and str(record["scenario"])
    seed, reward, turns = int(record["seed"]), float(record["total_reward"]), len(record["steps"])
    return Entry(number, offset, seed, scenario, reward, turns, outcomes, *training)


def _fact_text(value: Any) -> str:
    """A named value of an episode, as it is shown and searched."""
    if isinstance(value, float):
        return f"{round(value, 4):z}"
    return compact_json(value) if isinstance(value, dict) else str(value)


def _facts(values: Mapping[str, Any] | None) -> Iterator[str]:
    return (f"{name} {_fact_text(value)}" for name, value in (values or {}).items() if value is not None)


def _shown(episode: Episode) -> Iterator[str]:
    yield from _facts({"seed": episode.seed, "scenario": episode.scenario, "difficulty": episode.difficulty})
    yield from (*_facts(episode.truth), *_facts(episode.outcomes), episode.error or "")
    for step in episode.steps:
        yield from (step.prompt, step.completion, " ".join(map(str, step.action.values())), compact_json(step.action))
        yield from (*step.rule_violations, *_facts(step.reward_terms), *_facts(step.observation_summary))


def _folded(text: str) -> str:
    return " ".join(text.casefold().split())


class EpisodeIndex:
    def __init__(self, path: Path) -> None:
        self._lines, self._lock = LineTail(path), threading.Lock()
        self._entries: list[Entry] = []
        self._searched: tuple[Any, set[int]] = (None, set())
        self.unreadable = 0

    def entries(self) -> list[Entry]:
        with self._lock:
            for offset, chunk in self._lines.new_chunks():
                if offset == 0:
                    self._entries, self.unreadable = [], 0
                for line in chunk.split(b"\n")[:-1]:
                    try:
                        self._entries.append(_entry(len(self._entries) + 1, offset, json.loads(line)))
                    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
                        self.unreadable += bool(line.strip())
                    offset += len(line) + 1
            return self._entries

    def matching(self, wanted: Filter) -> list[Entry]:
        found = list(filter(wanted.admits, self.entries()))
        if text := wanted.text.strip():
            offsets = self._holding(text)
            found = [entry for entry in found if entry.offset in offsets]
        return found

    def _holding(self, text: str) -> set[int]:
        """Offsets of the episodes that show `text`. The last search is kept, for turning its pages."""
        key = (text, self._lines.generation, len(self._entries))
        if self._searched[0] != key and self._entries:
            needles, offsets, offset = {_folded(text), ungrouped(text)}, set(), 0
            with self._lines.path.open("rb") as file:
                for line in file:
                    with contextlib.suppress(ValueError):
                        shown = _folded("\0".join(_shown(parse_episode(line.decode(errors="replace")))))
                        if any(needle in shown for needle in needles):
                            offsets.add(offset)
                    offset += len(line)
            self._searched = (key, offsets)
        return self._searched[1]

    def read(self, offset: int) -> Episode:
        try:
            with self._lines.path.open("rb") as file:
                file.seek(offset)
                return parse_episode(file.readline().decode(errors="replace"))
        except (OSError, ValueError) as error:
            raise RewardLabError("That episode can no longer be read: its file has changed.") from error
