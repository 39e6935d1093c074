"""Tasks by split and seed. They stay on disk, and only their places are in memory."""

import json
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import numpy as np
from pydantic import BaseModel

from rewardlab import seeds
from rewardlab.envs.tasks.columns import Columns
from rewardlab.envs.tasks.split_rule import SplitRule
from rewardlab.errors import RewardLabError, describe
from rewardlab.files import compact_json, naming, replace, write_json
from rewardlab.tables.rows import Row

ABOUT, ROWS = "about.json", "rows.jsonl"
NAMED_PLACES = 5


class TaskSetInfo(BaseModel, frozen=True):
    """All that is known of the whole set, also where only some of its rows are at hand."""

    name: str
    digest: str  # of the rows, in any order
    revision: str | None = None  # of a data set on the Hub
    columns: Columns
    counts: dict[seeds.Split, int]
    is_split: bool  # if not, every seed draws on the final tasks, and nothing can be trained
    has_given_final: bool = False
    rule: SplitRule
    final_tasks: int  # with rows of one key counted once
    repeated: int = 0  # rows that were left out, being there already or among the final tasks
    unanswered: str | None = None  # the place of the first row with no answer
    outvoted: int | None = None  # rows that were left out, as most with their prompt disagree. None: no vote was taken
    conflicts: tuple[str, ...] = ()  # the places of the first of those
    longest_prompt: int = 0  # in bytes
    too_long: dict[seeds.Split, list[int]] = {}  # the indices that were left out, as the model cannot read them
    too_long_places: tuple[str, ...] = ()  # of the first of those
    few_answers: tuple[str, ...] = ()  # those of the training rows, if each comes often
    longest_answer: int = 0
    case_matters: bool = False  # as where the task is to change capitals
    slices: tuple[str, ...] = ()  # the columns by whose values results are shown
    kept_columns: tuple[str, ...] | None = None  # None: all, since some code may read any
    used_columns: tuple[str, ...] | None = None  # which alone are shared. None: the run did not record them
    is_redacted: bool = False  # in a shared copy whose rows have lost cells

    @property
    def own_columns(self) -> frozenset[str]:
        """The columns of the prompt, the answer, the split and the slices."""
        return self.columns.names | {*self.rule.columns, *self.slices, *filter(None, [self.rule.system])}

    @property
    def task_columns(self) -> tuple[str, ...]:
        """The prompt's columns that the split reads. If it reads none of them, those that it does."""
        return tuple(name for name in self.columns.prompt if name in self.rule.columns) or self.rule.columns

    @property
    def prompt_is_the_task(self) -> bool:
        """Whether rows with one prompt are always the same task."""
        in_the_prompt = {*self.task_columns, *self.columns.options, self.columns.system}
        return not self.rule.with_other_columns and set(self.rule.columns) <= in_the_prompt

    def to_store(self) -> dict[str, Any]:
        """Give the fields to store, without `answer_doubt`, which lists every column of the file."""
        return self.model_dump(exclude={"columns": {"answer_doubt"}})


@dataclass(frozen=True)
class Task:
    key: str  # equal for rows with the same content
    row: Row
    place: str = field(default="", compare=False)  # in its file. A run's copy does not keep it


class Lines:
    """An open file of tasks, which several sets may share."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self._lock = file, threading.Lock()

    def __del__(self) -> None:
        self.file.close()

    def task(self, offset: int) -> Task:
        with self._lock:
            self.file.seek(offset)
            record = json.loads(self.file.readline())
        return Task(record["key"], record["row"], record.get("place", ""))


class TaskSet:
    """Tasks in a file, by split and index. `places` gives, for each, the offset of its line."""

    def __init__(
        self, info: TaskSetInfo, lines: Lines, places: Mapping[seeds.Split, Any], file_columns: Collection[str] = ()
    ) -> None:
        self.file_columns = file_columns  # with those that are not kept
        self.info, self._lines, self._places = info, lines, places
        self.notes: dict[str, Any] = {}  # what has been found out about these rows, as a job asks several times

    def place(self, seed: int) -> tuple[seeds.Split, int]:
        split = seeds.split_of(seed) if self.info.is_split else "final"
        return split, seeds.place_among(seed, self.info.counts[split])

    def task(self, seed: int) -> Task:
        return self.at(*self.place(seed))

    def at(self, split: seeds.Split, index: int) -> Task:
        try:
            offset = int(self._places[split][index])
        except KeyError as error:
            raise RewardLabError(f"The run's copy of {self.info.name} lacks {split} task {index}.") from error
        return self._lines.task(offset)

    def in_order(self) -> Iterator[Task]:
        """Give all tasks of a set that was just read, as they stand in their files."""
        return (self._lines.task(int(offset)) for offset in np.sort(np.concatenate(list(self._places.values()))))

    def without(self, too_long: Mapping[seeds.Split, list[int]]) -> "TaskSet":
        """Leave tasks out of a set that was just read. The rest stay on their sides."""
        if not any(too_long.values()):
            return self
        places = {split: np.delete(each, too_long.get(split, [])) for split, each in self._places.items()}
        offsets = sorted(int(self._places[split][index]) for split, indices in too_long.items() for index in indices)
        changes = {
            "counts": {split: len(each) for split, each in places.items()},
            "final_tasks": len({self._lines.task(int(offset)).key for offset in places["final"]}),
            "too_long": dict(too_long),
            "too_long_places": tuple(self._lines.task(offset).place for offset in offsets[:NAMED_PLACES]),
        }
        return TaskSet(self.info.model_copy(update=changes), self._lines, places, self.file_columns)

    def any_seed(self) -> int:
        """Give a seed whose row is at hand and, if the set is split, not final."""
        return seeds.CHECKPOINT.start if self.info.is_split else seeds.FINAL.start

    def tasks(self, split: seeds.Split) -> Iterator[Task]:
        """Give all tasks of a split that are at hand."""
        places = self._places[split]
        return (self.at(split, index) for index in (places if isinstance(places, dict) else range(len(places))))

    def stored_places(self) -> Iterator[tuple[seeds.Split, int]]:
        return ((split, index) for split, indices in self._places.items() for index in indices)

    def store(self, folder: Path, needed: Iterable[int], used_columns: Collection[str]) -> None:
        """Write the rows of the `needed` seeds, and all checkpoint rows, among which a baseline is chosen."""
        wanted = {("checkpoint", index) for index in range(self.info.counts["checkpoint"])}
        wanted |= set(map(self.place, [self.any_seed(), *needed]))
        folder.mkdir(exist_ok=True)
        draft, present = folder / f".{ROWS}.tmp", set(self.file_columns)
        with naming(folder / ROWS), draft.open("w", encoding="utf-8", errors="replace", newline="\n") as file:
            for split, index in sorted(wanted):
                task = self.at(split, index)  # type: ignore[arg-type]
                file.write(compact_json({"split": split, "index": index, "key": task.key, "row": task.row}) + "\n")
                present.update(task.row)
        replace(draft, folder / ROWS)
        used = sorted(self.info.own_columns | present.intersection(used_columns))
        # A run may be published, and its file's place on this machine is no one's business.
        whole, short = (compact_json(name)[1:-1] for name in (self.info.name, Path(self.info.name).name))
        info = compact_json(self.info.to_store() | {"used_columns": used})
        write_json(folder / ABOUT, json.loads(info if self.info.revision else info.replace(whole, short)))

    @classmethod
    def stored(cls, folder: Path, stored_info: Callable[[], Any]) -> "TaskSet":
        places: dict[seeds.Split, dict[int, int]] = {"training": {}, "checkpoint": {}, "final": {}}
        try:
            info = TaskSetInfo.model_validate(stored_info())
            file = (folder / ROWS).open("rb")
            offset = 0
            for line in file:
                record = json.loads(line)
                places[record["split"]][record["index"]] = offset
                offset += len(line)
            tasks = cls(info, Lines(file), places)
            info.columns.messages(tasks.task(tasks.any_seed()).row)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise RewardLabError(
                f"The run's copy of its tasks, in {folder}, is damaged ({describe(error)})."
            ) from error
        return tasks
