"""The list of runs, the same in the terminal and the page: its columns, its order and its filter."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from rewardlab.errors import RewardLabError
from rewardlab.report import wording
from rewardlab.report.differences import differing, settings_in_effect
from rewardlab.report.overview import overview
from rewardlab.stats.scores import REWARD, SUCCESS
from rewardlab.store.folder import RunFolder
from rewardlab.tables.table import number
from rewardlab.words import duration, name_places, plural

RunRow = dict[str, Any]
SORTS = {  # as the user names it -> the row's field
    "name": "name",
    "env": "env",
    "state": "state",
    "before": "success_before",
    "after": "success_after",
    "reward": "reward_after",
    "gain": "grpo_gain",
    "time": "elapsed_s",
    "verdict": "headline",
    "started": "created_at_utc",
}
_LARGEST_FIRST = ("before", "after", "reward", "gain", "time", "started")
_SEARCHED = ("name", "kind", "env", "state", "model", "headline", "verdict", "on")
MOST_SETTINGS_SHOWN = 4


def _settings(folder: RunFolder) -> dict[str, str]:
    with contextlib.suppress(RewardLabError):
        return settings_in_effect(folder.record())
    return {}


def _add_differences(rows: list[RunRow], settings: list[dict[str, str]]) -> None:
    """Give each row the settings in which it differs from runs of its kind and environment, the rarest value first."""
    alike = defaultdict(list)
    for row, own in zip(rows, settings, strict=True):
        alike[row["kind"], row["env"]].append((row, own))
    for group in alike.values():
        found = differing([own for _, own in group])
        for at, (row, _) in enumerate(group):
            ranked = sorted(found, key=lambda name: found[name].count(found[name][at]))
            row["settings"] = {name: found[name][at] for name in ranked if found[name][at] is not None}


def _matches(word: str, row: RunRow, settings: dict[str, str]) -> bool:
    """Whether a row matches a word: `name=value` in that field or setting, and any other word anywhere."""
    fields = {name: str(row[name] or "") for name in _SEARCHED}
    name, equals, wanted = word.casefold().partition("=")
    if not equals:
        return any(name in text.casefold() for text in (*fields.values(), *row["settings"], *row["settings"].values()))
    name = name.replace("-", "_")
    values = [settings.get(name), settings.get(f"option {name}"), fields.get(name)]
    return any(
        value.casefold() == wanted or (number(wanted) is not None and number(value) == number(wanted))
        for value in values
        if value is not None
    )


def run_rows(folders: Iterable[RunFolder], wanted: str = "", sort: str = "", reverse: bool = False) -> list[RunRow]:
    """List the runs that match every word of `wanted`. Runs that lack the `sort` column come last."""
    if (sort := sort.strip().lower()) and sort not in SORTS:
        raise RewardLabError(f"Runs cannot be sorted by {sort!r}. Choose from: {', '.join(SORTS)}.")
    found = [(overview(folder), _settings(folder)) for folder in folders]
    _add_differences([row for row, _ in found], [own for _, own in found])
    found = [(row, own) for row, own in found if all(_matches(word, row, own) for word in wanted.split())]
    rows = [row for row, _ in found]
    _add_differences(rows, [own for _, own in found])
    if not sort:
        return rows[::-1] if reverse else rows
    known = [row for row in rows if row[SORTS[sort]] is not None]
    known.sort(key=lambda row: row[SORTS[sort]], reverse=reverse != (sort in _LARGEST_FIRST))
    return known + [row for row in rows if row[SORTS[sort]] is None]


def cells(row: RunRow) -> dict[str, str]:
    """A row in words. Where there is no notion of success, reward stands in for it."""
    measure, field = (SUCCESS, "success") if row["success_after"] is not None else (REWARD, "reward")
    named = [f"{name.removeprefix('option ')}={value}" for name, value in row["settings"].items()]
    return {
        "before": wording.amount(measure, row[f"{field}_before"]),
        "after": wording.amount(measure, row[f"{field}_after"]),
        "gain": wording.amount(REWARD, row["grpo_gain"], "+"),
        "time": duration(row["elapsed_s"]) if row["elapsed_s"] else "–",
        "verdict": row["headline"] or (plural(row["episodes"], "episode") if row["episodes"] else ""),
        "settings": name_places(named, most=MOST_SETTINGS_SHOWN),
    }
