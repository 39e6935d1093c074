"""Comparing two episode files, with an account of every row that was left out."""

import contextlib
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rewardlab.envs.registry import built_in_rates
from rewardlab.episode import Episode, load_episodes
from rewardlab.errors import RewardLabError
from rewardlab.importers.comparable import differences_between, require_comparable, share_tasks
from rewardlab.importers.curve import find_curve
from rewardlab.importers.keys import Files, Key, find_column, share_prompts, task_columns
from rewardlab.importers.reader import read_table
from rewardlab.labels import flag
from rewardlab.stats.comparison import compare, confirmed_by
from rewardlab.stats.results import FileComparison
from rewardlab.stats.scores import SUCCESS, Score
from rewardlab.stats.tasks import Tasks
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder, RunRecord
from rewardlab.tables.table import Table, truth
from rewardlab.words import name_places

_SUCCESS_COLUMNS = ("success", "is_success", "solved", "discovered", "correct", "is_correct")
_BLANK, _LOST, _UNPAIRED = "have no finite reward", "were lost to an error", "have no pair"
_SINGULAR = {"rows": "row", "have": "has", "were": "was", "are": "is", "count": "counts"}


@dataclass(frozen=True)
class _Side:
    table: Table
    reward_column: str | None
    scores: dict[str, Score]  # by place
    blanks: list[Score]  # rows that name a task, but have no reward and no error
    left_out: dict[str, list[str]]  # reason -> places


def _record_beside(path: Path) -> RunRecord | None:
    with contextlib.suppress(RewardLabError):
        return RunFolder(path.parent).record() if (path.parent / names.RUN).is_file() else None
    return None


def _rate_columns(table: Table, record: RunRecord | None) -> dict[str, str]:
    """Name of a rate -> its column."""
    declared = (record and record.evaluation_rates) or built_in_rates()
    success = next((column for name in _SUCCESS_COLUMNS if (column := find_column(table, name))), "")
    return {SUCCESS: success} | {rate: at for name, rate in declared.items() if (at := find_column(table, name))}


def _own_episodes(table: Table, path: Path) -> list[Episode]:
    """Load the file's episodes if it is one of ours, and whole. Otherwise give none."""
    if {"env", "task", "terminal_reward"} <= table.columns.keys():
        with contextlib.suppress(RewardLabError):
            return load_episodes(path)
    return []


def _side(table: Table, path: Path, reward_column: str | None, keys: Sequence[Any], own: Sequence[Episode]) -> _Side:
    left_out = {"could not be read": list(table.unreadable), _BLANK: [], _LOST: []}
    if not table.rows:
        return _Side(table, None, {}, [], left_out)
    curve = find_curve(table, reward_column=reward_column)
    if curve.reward_column is None:
        known = name_places(list(table.columns))
        raise RewardLabError(
            f"No column of {table.name} looks like a reward. Name one with {flag('reward_column')}: {known}."
        )
    rates, scores, blanks = _rate_columns(table, _record_beside(path)), {}, []
    for index, (place, row, reward) in enumerate(zip(table.places, table.rows, curve.rewards, strict=True)):
        outcomes = {name: truth(row.get(column)) for name, column in rates.items()}
        lost = bool(row.get("error")) and (reward is None or "terminal_reward" in row)
        unearned = own[index].is_unearned if own else bool(truth(row.get("won_by_fallback")))
        score = Score(
            keys[index], reward or 0.0, outcomes, lost or reward is None, unearned, bool(own) and own[index].unscored
        )
        if score.lost:
            left_out[_LOST if lost else _BLANK].append(place)
        if lost or reward is not None:
            scores[place] = score
        elif score.key is not None:
            blanks.append(score)
    return _Side(table, curve.reward_column, scores, blanks, left_out)


def _remarks(before: _Side, after: _Side) -> Iterator[str]:
    for side in (before, after):
        yield from (f"{side.table.name}: {note}" for note in side.table.notes)
        for reason, places in side.left_out.items():
            fate = "count at the worst reward seen" if reason == _LOST else "are left out"
            said = f"rows {reason}, and {fate}"
            if len(places) == 1:
                said = " ".join(_SINGULAR.get(word, word) for word in said.split())
            if places:
                yield f"{side.table.name}: {len(places)} {said}: {name_places(places)}."
        if len(side.scores) < 2:
            holds = "holds only one episode" if side.scores else "is empty: it holds no episodes"
            yield f"{side.table.name} {holds}."


def _method(before: _Side, after: _Side, files: Files, columns: Sequence[str], paired: bool) -> Iterator[str]:
    rewards = " and ".join(map(repr, dict.fromkeys([before.reward_column, after.reward_column])))
    yield f"The reward is taken from {rewards}."
    named, tasks = " + ".join(columns), len({score.key for score in after.scores.values()})
    if paired:
        repeated = f": {len(after.scores)} episodes met {tasks} tasks (see {flag('pair_on')})"
        yield f"Episodes are paired on {named}{repeated if tasks < len(after.scores) else ''}."
        for prompt in files.varying(["prompt", "question", "input"])[:1]:
            if not (set(columns) == {"task"} or files.settles(columns, prompt)):
                yield f"Rows that are paired differ in their {prompt}. Check that they are the same tasks."
    elif not columns:
        yield f"The comparison is unpaired, since no column names the task (see {flag('pair_on')})."
    elif min(len(before.scores), len(after.scores)) > 1:
        firsts: list[Key] = [next(filter(None, keys), None) for keys in files.keys(columns)]
        examples = " and ".join(repr(" + ".join(key or ())[:40]) for key in firsts)
        yield f"The comparison is unpaired, since the files share too few values of {named} (they begin {examples})."
    seen = [sorted((str(score.key), score.reward) for score in side.scores.values()) for side in (before, after)]
    if seen[0] == seen[1]:
        yield "Both files hold identical rewards. Check that the second really comes from the trained model."


def _keys(files: Files, own: Sequence[list[Episode]], pair_on: Sequence[str]) -> tuple[list[str], Sequence[Any]]:
    """The columns that name a task, and each row's key."""
    named = [key.strip() for given in pair_on for key in re.split("[,+]", given) if key.strip()]
    if all(own) and not named:
        tasks = Tasks.among(own)
        first = {(episode.seed, episode.task_declared): episode.task for episode in own[0]}
        same = all(first.get((each.seed, each.task_declared)) in (each.task, None) for each in own[1] if each.task)
        repeats = any(len({episode.task for episode in side}) < len(side) for side in own)
        if (repeats or (not same and share_tasks(own))) and not tasks.by_seed:
            return ["task"], [list(map((tasks if same else Tasks(False, {})).key, side)) for side in own]
        named = ["seed"]
    columns = [] if [key.lower() for key in named] == ["none"] else named or task_columns(files)
    return columns, files.keys(columns)


def compare_files(
    pre: Path, post: Path, reward_column: str | None = None, pair_on: Sequence[str] = (), labels: Sequence[str] = ()
) -> FileComparison:
    """Compare the reward in two episode files.

    Each of `pair_on` may list several columns, separated by commas. `labels` name the two files in messages.
    """
    paths = (pre, post)
    pair_on = [columns for columns in pair_on if columns.strip()]
    files = Files([read_table(path, label) for path, label in itertools.zip_longest(paths, labels)])
    own = [_own_episodes(table, path) for table, path in zip(files.tables, paths, strict=True)]
    columns, keys = _keys(files, own, pair_on)
    differences = differences_between(files, list(map(_record_beside, paths)))
    if not pair_on:
        require_comparable(files, differences, share_tasks(own) if all(own) else share_prompts(files))
    before, after = (_side(files.tables[at], paths[at], reward_column, keys[at], own[at]) for at in (0, 1))
    result = compare(list(before.scores.values()), list(after.scores.values()))
    comparison = result.comparison
    if before.blanks or after.blanks:
        doubted = compare(*([*side.scores.values(), *side.blanks] for side in (before, after))).comparison
        if comparison.verdict not in (doubted.verdict, "inconclusive"):
            comparison = confirmed_by(comparison, doubted, "rows without a reward could overturn it")
    if paired := comparison.paired:
        for side, other in ((before, after), (after, before)):
            theirs = {score.key for score in other.scores.values()} - {None}
            side.left_out[_UNPAIRED] = [place for place, score in side.scores.items() if score.key not in theirs]
    warnings = [*(each.warning for each in differences), *_remarks(before, after)]
    if before.scores and after.scores:
        warnings += _method(before, after, files, columns, paired)
    return FileComparison(
        **dict(result.model_copy(update={"comparison": comparison})),
        paired_on=columns if paired else [],
        left_out={"pre": before.left_out, "post": after.left_out},
        warnings=warnings,
        mismatches=warnings[: len(differences)],
    )
