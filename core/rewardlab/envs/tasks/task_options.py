"""The options of tasks, and reading the tasks that they describe."""

import functools
from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from rewardlab.config import TaskConfig
from rewardlab.envs.adapters.options import listed, typed
from rewardlab.envs.tasks.column_finding import KNOWN
from rewardlab.envs.tasks.origin import Origin, find_origin
from rewardlab.envs.tasks.split_rule import SplitVersion
from rewardlab.envs.tasks.splitting import Reading, Rows, split_tasks
from rewardlab.envs.tasks.task_set import TaskSet
from rewardlab.errors import for_setting
from rewardlab.rewards.registry import RewardOptions
from rewardlab.tables.delimited import folded
from rewardlab.tables.rows import Placed, label_names, read_rows


class TaskOptions(RewardOptions):
    prompt: str | None = None  # a column, several with commas between, or a text with {column} in it
    answer: str | None = None
    ignore: str | None = None  # columns that look like a part of the task, and are none
    first_option: Annotated[Literal["0", "1", "text"], BeforeValidator(str)] | None = None
    split_on: str | None = None  # the columns that make a task, named as for `prompt`. Default: the prompt's
    split_version: Annotated[SplitVersion, BeforeValidator(typed)] = 2
    slice: str | None = None  # columns by whose values the results are shown, with commas between
    instructions: str = ""
    success: str | None = None
    choices: bool | str = Field(default=True, union_mode="left_to_right")  # yes: the training answers, if few
    max_tokens: int | None = Field(default=None, ge=1)
    max_turns: int = Field(default=10, ge=1, le=1000)
    max_characters: int = Field(default=2000, ge=20, le=1_000_000)  # of a tool's result
    seeded: bool | None = None
    subset: str | None = None
    split: str | None = None
    eval_split: str | None = None
    sheet: str | None = None
    eval_sheet: str | None = None

    @classmethod
    def of(cls, source: TaskConfig) -> "TaskOptions":
        return cls.parse({name: value for name, value in source.options.items() if not name.startswith("weight.")})


def read_tasks(source: TaskConfig, reading: Reading) -> TaskSet:
    options, origins = TaskOptions.of(source), []
    usual = {"tasks": (options.split, ("train",)), "eval_tasks": (options.eval_split, ("test", "validation", "train"))}
    for setting, (chosen, splits) in usual.items():
        with for_setting(setting):
            name = getattr(source, setting)
            origins.append(name and find_origin(name, options.subset, (chosen,) if chosen else splits))
    files = [(file.resolve(), file.stat()) for each in origins if each for file in each.files]
    stamps = tuple((path, stat.st_size, stat.st_mtime_ns) for path, stat in files)
    names = header_names(options.prompt, options.answer)
    sheets = (options.sheet, options.eval_sheet or options.sheet)
    with for_setting("tasks"):
        return _read(tuple(origins), sheets, names, reading, stamps)


@functools.lru_cache(maxsize=2)  # starting a job asks several times
def _read(
    origins: tuple[Origin | None, ...],
    sheets: tuple[str | None, ...],
    names: frozenset[str],
    reading: Reading,
    stamps: object,  # only for the cache's key, so that a changed file is read again
) -> TaskSet:
    def rows(origin: Origin, sheet: str | None) -> Rows:
        def read() -> Iterator[Placed]:
            return (each for file in origin.files for each in read_rows(file, names, sheet))

        return Rows(origin.name, read, origin.revision, label_names(origin.files[0]))

    tasks, final = (rows(origin, sheet) if origin else None for origin, sheet in zip(origins, sheets, strict=True))
    return split_tasks(tasks, final, reading)


def header_names(prompt: str | None, answer: str | None) -> frozenset[str]:
    """Give the column names by which a table's header is told from its title."""
    return KNOWN | set(map(folded, [*listed(prompt or ""), answer or ""])) - {""}
