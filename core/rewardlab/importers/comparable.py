"""Whether two episode files measure the same thing, so that a change in reward says something of the players."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath

from rewardlab.episode import Episode
from rewardlab.errors import RewardLabError
from rewardlab.importers.keys import Files, key_part
from rewardlab.labels import flag
from rewardlab.secret_options import PLACEHOLDER
from rewardlab.store.folder import RunRecord
from rewardlab.words import name_places

_SETTINGS = ("env", "env_id", "environment", "difficulty", "level", "dataset", "task_name", "scenario")
_OF_THE_REWARD = ("rubric", "judge_model", "label")
_OF_THE_PLAYER = ("instructions", "prompt", "choices", "max_tokens", "split_on", "split_version", "workers", "slice")


@dataclass(frozen=True)
class Mismatch:
    name: str
    first: set[str]
    second: set[str]
    changes_tasks: bool = False
    changes_reward: bool = False

    def __str__(self) -> str:
        listed = " against ".join(name_places(sorted(values), most=5) for values in (self.first, self.second))
        return f"differ in {self.name}: {listed}"

    @property
    def warning(self) -> str:
        return f"The files {self}. A change in reward may come from that alone."


def share_tasks(sides: Sequence[Sequence[Episode]]) -> bool:
    """Whether at least half the tasks of the side with fewer are on both."""
    first, second = ({episode.task for episode in side} - {None} for side in sides)
    return len(first & second) >= max(1, min(len(first), len(second)) / 2)


def _in_columns(files: Files) -> list[Mismatch]:
    found = []
    for name in files.having(_SETTINGS):
        first, second = ({key[0] for key in keys if key} for keys in files.keys([name]))
        if first and second and (first.isdisjoint(second) or (first != second and name != "scenario")):
            found.append(Mismatch(name, first, second, changes_tasks=first.isdisjoint(second)))
    return found


def _in_records(records: Sequence[RunRecord]) -> list[Mismatch]:
    rewards = [{PurePath(name).name for name in record.config.get("reward") or ()} for record in records]
    found = [Mismatch("their rewards", rewards[0], rewards[1], changes_reward=True)] if all(rewards) else []
    options = [record.config.get("options") or {} for record in records]
    for name in sorted({*options[0], *options[1]}):
        if PLACEHOLDER not in (each.get(name) for each in options):
            first, second = ({key_part(each.get(name)) or "its default"} for each in options)
            changes = {
                "changes_tasks": name not in _OF_THE_PLAYER,
                "changes_reward": name.startswith("weight.") or name in _OF_THE_REWARD,
            }
            found.append(Mismatch(f"the option {name}", first, second, **changes))
    return [each for each in found if each.first != each.second]


def differences_between(files: Files, records: Sequence[RunRecord | None]) -> list[Mismatch]:
    """List the differences in what two files were played on. An option that a column shows is judged by the column."""
    found = _in_columns(files)
    if all(records):
        agreeing = set(files.having(_SETTINGS)) - {each.name for each in found}
        shown = {f"the option {name}" for name in agreeing}
        found += [each for each in _in_records(list(filter(None, records))) if each.name not in shown]
    return found


def require_comparable(files: Files, differences: Sequence[Mismatch], tasks_are_shared: bool) -> None:
    for each in differences:
        if each.changes_reward or (each.changes_tasks and not tasks_are_shared):
            names = " and ".join(table.name for table in files.tables)
            why = "were scored differently" if each.changes_reward else "played different tasks"
            raise RewardLabError(
                f"There is no verdict: {names} {why}. They {each}. "
                f"Test both on the same tasks, or add {flag('pair_on', 'none')} to compare their rewards all the same."
            )
