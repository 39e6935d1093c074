"""A run's own copy of the tasks that it plays, and the environment that its record describes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rewardlab.config import CollectConfig, RunConfig, TaskConfig
from rewardlab.envs.registry import EnvFactory, env_for, splits_rows
from rewardlab.envs.tasks.cells import only_columns
from rewardlab.envs.tasks.column_finding import Hints
from rewardlab.envs.tasks.factory import TaskFactory
from rewardlab.envs.tasks.origin import local_file
from rewardlab.envs.tasks.splitting import Reading
from rewardlab.envs.tasks.task_options import TaskOptions, read_tasks
from rewardlab.envs.tasks.task_set import ABOUT, Task, TaskSet
from rewardlab.errors import RewardLabError
from rewardlab.files import read_json
from rewardlab.seeds import Split
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder
from rewardlab.store.logs import read_rows
from rewardlab.store.upgrade import upgraded_task_info


def tasks_of(make_env: EnvFactory) -> TaskSet | None:
    """The rows behind an environment, if its tasks are rows."""
    return getattr(make_env, "tasks", None)


def stored_tasks(folder: RunFolder) -> TaskSet:
    path = folder / names.TASKS
    return TaskSet.stored(path, lambda: upgraded_task_info(read_json(path / ABOUT)))


def store_tasks(folder: RunFolder, make_env: EnvFactory, seeds: Iterable[int]) -> None:
    if isinstance(make_env, TaskFactory) and make_env.tasks:
        make_env.tasks.store(folder / names.TASKS, seeds, make_env.used_columns)


def split_options(earlier: RunFolder, source: TaskConfig) -> dict[str, Any]:
    """The options with which `source` splits its rows as an earlier run did, whatever its own prompt is."""
    config = earlier.record().config
    if not splits_rows(source.env) or source.env != config.get("env"):
        return {}
    options = {name: value for name, value in config.get("options", {}).items() if name == "split_version"}
    if not (earlier / names.TASKS).exists():
        return options
    rule = stored_tasks(earlier).info.rule
    tasks = tasks_of(env_for(source.model_copy(update={"options": options | source.options})))
    has_its_columns = tasks and all(name in tasks.file_columns or "." in name for name in rule.columns)
    if tasks and has_its_columns and tasks.info.rule != rule:
        options["split_on"] = rule.as_option
    return options


def _settings(folder: RunFolder, config: Mapping[str, Any] | None) -> TaskConfig:
    record = folder.record()
    return (CollectConfig if record.kind == "collect" else RunConfig).parse(config or folder.config_with_secrets())


def env_of(folder: RunFolder, config: Mapping[str, Any] | None = None) -> EnvFactory:
    """Make the run's environment, which runs any code that its settings name. `config` replaces the record's."""
    settings = _settings(folder, config)
    if settings.tasks or settings.eval_tasks:
        return env_for(settings, stored_tasks(folder))
    return env_without(settings, folder.record().too_long)


def env_without(source: TaskConfig, too_long: Mapping[Split, list[int]]) -> EnvFactory:
    make_env = env_for(source)
    tasks = tasks_of(make_env)
    return env_for(source, tasks.without(too_long)) if tasks and too_long else make_env


def changed_file(folder: RunFolder, config: Mapping[str, Any] | None = None) -> str | None:
    """How the files of tasks differ from what the run read. Files that are not here have not changed."""
    settings = _settings(folder, config)
    files = [name for name in (settings.tasks, settings.eval_tasks) if name]
    if not files or not all(map(local_file, files)):
        return None
    stored, changed = stored_tasks(folder), f"{' or '.join(files)} has changed since the run began"
    info, options = stored.info, TaskOptions.of(settings)
    reading = Reading(
        Hints.from_options(vars(options)),
        split_version=info.rule.version,
        readable=None if info.kept_columns is None else frozenset(info.kept_columns),
        votes=info.outvoted is not None,
        columns=info.columns,
        rule=info.rule,
    )
    try:
        now = read_tasks(settings, reading).without(info.too_long)
    except IndexError:
        return changed
    except RewardLabError as error:
        return f"{changed} ({str(error).rstrip('.')})"
    if (now.info.digest, now.info.counts) != (stored.info.digest, stored.info.counts):
        return changed
    shared = stored.info.used_columns if stored.info.is_redacted else None
    for split, index in stored.stored_places():
        task = now.at(split, index)
        if stored.at(split, index) != Task(task.key, task.row if shared is None else only_columns(task.row, shared)):
            raise RewardLabError(f"The run's copy of {split} task {index} is not what {files[0]} holds.")
    return None


def split_problems(folder: RunFolder) -> Iterator[str]:
    tasks = stored_tasks(folder)
    splits, rule = defaultdict(set), tasks.info.rule
    lacks_cells_of_its_key = tasks.info.is_redacted and rule.with_other_columns
    for split, index in tasks.stored_places():
        task = tasks.at(split, index)
        key = task.key if lacks_cells_of_its_key else rule.key(task.row)
        splits[key].add(split)
        if key != task.key:
            yield f"{names.TASKS}: {split} task {index} is not the one that its key names"
    yield from (
        f"{names.TASKS}: task {key} is in {' and '.join(sorted(each))}" for key, each in splits.items() if len(each) > 1
    )
    trained = {row.get("task") for row in read_rows(folder / names.TRAINING_TASKS)}
    if folder.record().kind == "train":
        crossed = sorted(key for key, each in splits.items() if "final" in each and key in trained)
        yield from (f"{names.TRAINING_TASKS}: the final task {key} was trained on" for key in crossed)
