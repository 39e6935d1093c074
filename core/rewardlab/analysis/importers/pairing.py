"""Comparing two episode files, with an account of every row that was left out."""

import contextlib
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rewardlab.analysis.comparison import SUCCESS, Score, compare
from rewardlab.analysis.importers.curve import find_curve
from rewardlab.analysis.importers.reader import read_table
from rewardlab.analysis.importers.table import Table, name_places, number, words
from rewardlab.envs.registry import built_in_rates
from rewardlab.errors import RewardLabError
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder

_TASK_KEYS = ("task_id", "scenario_id", "problem_id", "question_id", "example_id", "prompt_id", "instance_id", "id")
_REPEAT_KEYS = ("episode_index", "episode_idx")
_SUCCESS_COLUMNS = ("success", "is_success", "solved", "discovered")
_TRUTHS = {"true": True, "yes": True, "y": True, "1": True, "false": False, "no": False, "n": False, "0": False}


@dataclass(frozen=True)
class _Side:
    table: Table
    reward_column: str | None
    scores: dict[str, Score]  # by place
    left_out: dict[str, list[str]]  # reason -> places


def _find(table: Table, name: str) -> str | None:
    return next((column for column in table.columns if words(column) == words(name)), None)


def _default_keys(tables: Sequence[Table]) -> list[str]:
    """A row's number alone is never a key: it does not say that two episodes met the same task."""

    def shared(options: Sequence[str]) -> list[str]:
        return [name for name in options if all(_find(table, name) for table in tables)][:1]

    seed = shared(["seed"])
    task = shared(_TASK_KEYS[:-1] if seed else _TASK_KEYS)
    return task + (seed or (shared(_REPEAT_KEYS) if task else []))


def _key_part(cell: Any) -> str | None:
    """The same for 7, 7.0 and "7"."""
    if cell is None or not (text := str(cell).strip()):
        return None
    if text.isdecimal():
        return text.lstrip("0") or "0"
    value = number(text)
    return str(int(value)) if value is not None and value.is_integer() else text


def _truth(cell: Any) -> bool | None:
    return _TRUTHS.get((_key_part(cell) or "").lower())


def _rate_columns(table: Table, path: Path) -> dict[str, str]:
    """Name of a rate -> its column."""
    declared = built_in_rates()
    if (path.parent / names.RUN).is_file():
        with contextlib.suppress(RewardLabError):
            declared = RunFolder(path.parent).record().evaluation_rates or declared
    success = next((column for name in _SUCCESS_COLUMNS if (column := _find(table, name))), "")
    return {SUCCESS: success} | {rate: column for name, rate in declared.items() if (column := _find(table, name))}


def _side(table: Table, path: Path, reward_column: str | None, keys: Sequence[str]) -> _Side:
    left_out = {"could not be read": list(table.unreadable), "have no finite reward": [], "were lost to an error": []}
    if not table.rows:
        return _Side(table, None, {}, left_out)
    curve = find_curve(table, reward_column=reward_column)
    if curve.reward_column is None:
        known = name_places(list(table.columns))
        raise RewardLabError(f"No column of {table.name} looks like a reward. Name one with --reward-column: {known}.")
    key_columns, rates = [table.column(key) for key in keys], _rate_columns(table, path)
    scores = {}
    for place, row, reward in zip(table.places, table.rows, curve.rewards, strict=True):
        if reward is None:
            left_out["have no finite reward"].append(place)
        elif row.get("error") and "env" in row and "terminal_reward" in row:  # one of our own lost episodes
            left_out["were lost to an error"].append(place)
        else:
            key = tuple(_key_part(row.get(column)) for column in key_columns)
            outcomes = {name: _truth(row.get(column)) for name, column in rates.items()}
            scores[place] = Score(key if key and None not in key else None, reward, outcomes)
    return _Side(table, curve.reward_column, scores, left_out)


def _remarks(before: _Side, after: _Side, keys: Sequence[str], paired: bool) -> Iterator[str]:
    for side in (before, after):
        yield from (f"{side.table.name}: {note}" for note in side.table.notes)
        for reason, places in side.left_out.items():
            if places:
                yield f"{side.table.name}: {len(places)} rows {reason}, and are left out: {name_places(places)}."
        if len(side.scores) < 2:
            yield f"{side.table.name} " + (
                "holds only one episode." if side.scores else "is empty: it holds no episodes."
            )
    if not (before.scores and after.scores):
        return
    columns = " and ".join(map(repr, dict.fromkeys([before.reward_column, after.reward_column])))
    yield f"The reward is taken from {columns}."
    if paired:
        yield f"Episodes are paired on {' + '.join(keys)}."
    elif min(len(before.scores), len(after.scores)) > 1:
        cause = (
            f"the files share too few values of {' + '.join(keys)}"
            if keys
            else "no column names the task (see --pair-on)"
        )
        yield f"The comparison is unpaired, since {cause}."
    rewards = [sorted((str(score.key), score.reward) for score in side.scores.values()) for side in (before, after)]
    if rewards[0] == rewards[1]:
        yield "Both files hold identical rewards. Check that the second really comes from the trained model."


def compare_files(
    pre: Path, post: Path, reward_column: str | None = None, pair_on: Sequence[str] = (), labels: Sequence[str] = ()
) -> dict[str, Any]:
    """Each of `pair_on` may list several columns, apart by commas. `labels` are how messages call the two files."""
    paths = (pre, post)
    tables = [read_table(path, label) for path, label in itertools.zip_longest(paths, labels)]
    named = [key.strip() for given in pair_on for key in re.split("[,+]", given) if key.strip()]
    keys = [] if [key.lower() for key in named] == ["none"] else named or _default_keys(tables)
    before, after = (_side(table, path, reward_column, keys) for table, path in zip(tables, paths, strict=True))
    result = compare(list(before.scores.values()), list(after.scores.values()))
    if paired := result["comparison"]["paired"]:
        for side, other in ((before, after), (after, before)):
            theirs = {score.key for score in other.scores.values()} - {None}
            side.left_out["have no pair"] = [place for place, score in side.scores.items() if score.key not in theirs]
    return result | {
        "paired_on": keys if paired else [],
        "left_out": {"pre": before.left_out, "post": after.left_out},
        "warnings": list(_remarks(before, after, keys, paired)),
    }
