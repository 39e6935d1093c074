"""The list of runs, and two of them side by side."""

import functools
import os
from collections.abc import Mapping
from typing import Any

from rewardlab import api
from rewardlab.errors import RewardLabError
from rewardlab.report import wording
from rewardlab.report.differences import differences_table
from rewardlab.report.run_list import SORTS, cells, run_rows
from rewardlab.store.folder import RunFolder
from rewardlab.store.status import read_status
from rewardlab.ui.components import failure, render
from rewardlab.ui.episode_views import STAGES, EpisodeViews, paged, texts_of
from rewardlab.ui.sources import Sources
from rewardlab.workers.control import root_of

PAIRS_A_PAGE = 8
_SORT_CHOICES = {"": "newest"} | {name: name for name in SORTS} | {f"-{name}": f"{name}, reversed" for name in SORTS}
_STANDING = {"improved": "does better than", "worse": "does worse than", "inconclusive": "is not shown to differ from"}


def _final_stage(folder: RunFolder) -> str:
    stages = [stage for stage in ("post", "collected") if (folder / STAGES[stage][1]).is_file()]
    if not stages or read_status(folder).state != "finished":
        raise RewardLabError(f"{folder.name} has no final episodes to compare: it is {read_status(folder).state}.")
    return stages[0]


@functools.lru_cache(maxsize=8)
def _verdict(first: RunFolder, second: RunFolder, versions: object) -> str:
    result = api.compare(first.path.absolute(), second.path.absolute())
    root = f"{root_of(first)}{os.sep}"
    table = wording.results_table(result)
    return render(
        "verdict",
        verdict=result.verdict,
        findings=[f"{second.name} {_STANDING[result.verdict]} {first.name}."],
        sentence=wording.verdict_sentence(result.comparison),
        caveats=[f"Method: {result.comparison.method}.", *(note.replace(root, "") for note in result.warnings)],
        table=[[table[0][0], first.name, second.name, table[0][-1]], *table[1:]],
    )


class RunViews:
    def __init__(self, sources: Sources) -> None:
        self._sources, self.episodes = sources, EpisodeViews(sources)

    def _shown(self, place: Mapping[str, str]) -> tuple[RunFolder | None, RunFolder | None]:
        selected = self._sources.shown(place.get("run"))
        other = self._sources.runs(fresh=False).get(place.get("against", ""))
        return selected, None if other == selected else other

    def listing(self, asked: dict[str, Any]) -> dict[str, Any]:
        place, runs = texts_of(asked), self._sources.runs()
        given = place.get("sort", "")
        sort, reverse = given.removeprefix("-"), given.startswith("-")
        rows = run_rows(runs.values(), place.get("filter", ""), sort if sort in SORTS else "", reverse)
        selected, other = (folder and folder.name for folder in self._shown(place))
        table = render(
            "runs",
            runs=[(row, cells(row)) for row in rows],
            any_run=bool(runs),
            selected=selected,
            other=other,
            sort=given,
        )
        parts = {"run-filters": render("run_filters", place=place, sorts=_SORT_CHOICES) if runs else "", "runs": table}
        return {"parts": parts, "live": any(row["state"] == "running" for row in rows)}

    def comparison(self, asked: dict[str, Any]) -> dict[str, Any]:
        parts = dict.fromkeys(["run-verdict", "pairs", "pair"], "")
        first, second = self._shown(place := texts_of(asked))
        if first and second:
            heading = functools.partial(render, "two_runs", first=first.name, second=second.name)
            try:
                records = {folder.name: folder.record() for folder in (first, second)}
                stages = [_final_stage(folder) for folder in (first, second)]
                versions = tuple(
                    (run / STAGES[at][1]).stat().st_mtime_ns for run, at in zip((first, second), stages, strict=True)
                )
                title = heading(differences=differences_table(records))
                parts["run-verdict"] = title + _verdict(first, second, versions)
                if len({record.env_id for record in records.values()}) == 1:
                    parts |= self._pairs(first, second, stages, place.get("pair"))
            except (RewardLabError, OSError) as error:
                parts["run-verdict"] = heading(differences=[]) + failure(error)
        return {"parts": parts}

    def _pairs(self, first: RunFolder, second: RunFolder, stages: list[str], seed: str | None) -> dict[str, str]:
        """Render the two runs' episodes in pairs, those that differ most first."""
        theirs = {entry.seed: entry for entry in self.episodes.index(second, stages[1]).entries()}
        pairs = [
            (own, theirs[own.seed]) for own in self.episodes.index(first, stages[0]).entries() if own.seed in theirs
        ]
        if not pairs:
            return {}
        pairs.sort(key=lambda pair: -abs(pair[1].reward - pair[0].reward))
        at = next((at for at, pair in enumerate(pairs) if str(pair[0].seed) == seed), 0)
        shown = [(run.name, run, stages[side], pairs[at][side]) for side, run in enumerate((first, second))]
        listing = render("pairs", page=paged(pairs, at, PAIRS_A_PAGE), chosen=pairs[at][0].seed)
        return {"pairs": listing, "pair": self.episodes.detail(shown)}
