"""Which columns of two episode files say that two rows met the same task."""

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from rewardlab.tables.table import GROUP, Table, number, words

_PROMPTS = ("doc_hash", "prompt", "question", "input", "problem", "query", "doc.question", "instruction", "messages")
_TASK_IDS = ("task_id", "problem_id", "question_id", "prompt_id", "instance_id", "doc_id")
_ROW_IDS = ("example_id", "sample_id", "id", "idx", "index")  # which may only count the lines
_SCENARIOS = ("scenario_id", "scenario", GROUP, "difficulty", "level", "subset", "task", "task_name", "env", "dataset")
_INSTANCES = ("seed", "env_seed", "episode_index", "episode_idx")
_LEVEL = re.compile("easy|medium|hard|expert", re.IGNORECASE)
_MOST_LEVELS = 5
_GROUPED_DIGITS = re.compile(r"\d{1,3}(\.\d{3})+")

Key = tuple[str, ...] | None


def key_part(cell: Any) -> str | None:
    """Give a cell as a key: the same for 7, 7.0 and "7", and for texts that differ only in their white space."""
    if cell is None or not (text := " ".join(str(cell).split())):
        return None
    if text.isdecimal():
        return text.lstrip("0") or "0"
    value = number(text) if len(text) < 40 else None
    return str(int(value)) if value is not None and value.is_integer() else text


def _with_thousands(cell: Any) -> str | None:
    return key_part(cell.replace(".", "") if isinstance(cell, str) and _GROUPED_DIGITS.fullmatch(cell) else cell)


def find_column(table: Table, name: str) -> str | None:
    return next((column for column in table.columns if words(column) == words(name)), None)


@dataclass(frozen=True)
class Files:
    tables: Sequence[Table]

    def keys(self, columns: Sequence[str]) -> list[list[Key]]:
        """Give the key of each row of each file. `1.000` is a thousand if more rows then find their pair."""

        def read_by(part: Callable[[Any], str | None]) -> list[list[Key]]:
            found: list[list[Key]] = []
            for table in self.tables:
                own = [table.column(name) for name in columns] if table.rows else []
                parts: list[Any] = [tuple(part(row.get(name)) for name in own) for row in table.rows]
                found.append([key if key and None not in key else None for key in parts])
            return found

        return max(map(read_by, (key_part, _with_thousands)), key=_shared)

    def varying(self, names: Sequence[str]) -> list[str]:
        """Give the columns that both files have, and that tell some rows apart."""
        return [name for name in self.having(names) if max(len(set(keys)) for keys in self.keys([name])) > 1]

    def having(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if all(find_column(table, name) for table in self.tables)]

    def overlap(self, columns: Sequence[str]) -> bool:
        keys = self.keys(columns)
        return _shared(keys) >= min(len(set(each)) for each in keys) / 2

    def settles(self, columns: Sequence[str], other: str) -> bool:
        """Whether rows that agree in `columns` always agree in `other`, across both files."""
        seen: dict[Hashable, Hashable] = {}
        pairs = zip(*([key for keys in self.keys(each) for key in keys] for each in (columns, [other])), strict=True)
        return all(seen.setdefault(key, value) == value for key, value in pairs)


def _shared(keys: list[list[Key]]) -> int:
    return len(set(keys[0]) & set(keys[1]) - {None})


def share_prompts(files: Files) -> bool:
    prompt = files.varying(_PROMPTS)[:1]
    return bool(prompt) and files.overlap(prompt)


def task_columns(files: Files) -> list[str]:
    """Choose the columns that name a task.

    A prompt is the task itself, so it outranks a seed or a row's id. A row's place alone is never a key.
    """
    prompt, task_id = files.varying(_PROMPTS)[:1], files.varying(_TASK_IDS)[:1]
    instance = files.varying(_INSTANCES)[:1]
    if prompt and files.overlap(prompt) and not (task_id and files.settles(task_id, prompt[0])):
        return prompt
    if task_id and instance and _names_levels(files, task_id, instance):
        return task_id + instance
    if not (columns := task_id or _without_prompt(files, instance)):
        return prompt or files.having([*_TASK_IDS, *_PROMPTS])[:1]  # no pairs, or one task many times
    for scenario in files.varying(_SCENARIOS):  # each may number its tasks from the start again
        if not all(Files([table, table]).settles(columns, scenario) for table in files.tables):
            columns = [scenario, *columns]
    return columns


def _without_prompt(files: Files, instance: list[str]) -> list[str]:
    """Choose between a seed and a row's id: the id only if it repeats, and so does not merely count the rows."""
    if not (row_id := files.varying(_ROW_IDS)[:1]) or not instance:
        return instance or row_id or files.varying(_SCENARIOS[:2])[:1]
    repeats_ids = len(set(files.keys(row_id)[0])) < len(files.tables[0].rows)
    return row_id if repeats_ids else instance


def _names_levels(files: Files, task_id: list[str], instance: list[str]) -> bool:
    """Whether the task ids are an environment's levels, each of which makes a new task for every episode."""
    names = {key[0] for keys in files.keys(task_id) for key in keys if key}
    numbered = instance[0].startswith("episode") and len(names) <= _MOST_LEVELS
    return numbered or all(_LEVEL.search(name) for name in names)
