"""The table of final tasks under Trajectories: prompt, answer, before and after."""

import functools
from collections.abc import Mapping
from typing import Any

from rewardlab.report.breakdown_view import FIELD
from rewardlab.report.task_table import TaskRow, task_rows
from rewardlab.stats.metrics import load_evaluations
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder
from rewardlab.ui.components import render
from rewardlab.ui.episode_views import STAGES, EpisodeViews, Shown, paged

STAGE, TITLE = "tasks", "Before and after"
PAGE_SIZE = 12


def has_table(folder: RunFolder) -> bool:
    return (folder / names.METRICS).exists() and bool(_rows(folder, (folder / names.METRICS).stat().st_mtime_ns))


@functools.lru_cache(maxsize=8)
def _rows(folder: RunFolder, version: int) -> list[TaskRow]:
    return task_rows(folder, load_evaluations(folder))


def _admits(row: TaskRow, place: Mapping[str, str]) -> bool:
    tried = row.pre if place.get("side") == "pre" else row.post
    texts = " ".join("\0".join([row.prompt, row.answer, row.pre.reply, row.post.reply]).casefold().split())
    return (
        place.get("change", row.change) == row.change
        and ("value" not in place or row.is_in(place.get("by", ""), place["value"]))
        and place.get("said", tried.said) == tried.said
        and " ".join(place.get("text", "").casefold().split()) in texts
    )


def _choices(rows: list[TaskRow], by: str) -> dict[str, Any]:
    ways = dict.fromkeys(name for row in rows for name in (*row.slices, *([FIELD] if row.wrong_fields else [])))
    values = {row.slices[by] for row in rows if by in row.slices}
    if by == FIELD:
        values |= {name for row in rows for name in row.wrong_fields}
    return {
        "changes": {name: name for name in sorted({row.change for row in rows})},
        "ways": {name: "wrong field" if name == FIELD else name for name in ways},
        "values": {name: name for name in sorted(values)},
        "replies": {name: name for name in sorted({each.said for row in rows for each in (row.pre, row.post)} - {""})},
    }


def show_table(
    folder: RunFolder, place: Mapping[str, str], stages: Mapping[str, str], views: EpisodeViews
) -> dict[str, str]:
    rows = _rows(folder, (folder / names.METRICS).stat().st_mtime_ns)
    filters = render(
        "task_filters", place={**place, "stage": STAGE}, stages=stages, **_choices(rows, place.get("by", ""))
    )
    if not (found := [row for row in rows if _admits(row, place)]):
        return {"episode-filters": filters, "episodes": render("no_episodes", why="No task matches.", is_filtered=True)}
    at = next((at for at, row in enumerate(found) if str(row.post.seed) == place.get("episode")), 0)
    shown: list[Shown] = [
        (STAGES[stage][0], folder, stage, entry)
        for stage, tried in (("pre", found[at].pre), ("post", found[at].post))
        for entry in views.index(folder, stage).entries()
        if entry.seed == tried.seed
    ]
    listing = render("tasks", page=paged(found, at, PAGE_SIZE), chosen=found[at])
    return {"episode-filters": filters, "episodes": listing, "episode": views.detail(shown)}
