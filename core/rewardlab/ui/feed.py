"""What the page's scripts keep asking for: the status, and the rows that they have not yet seen."""

import contextlib
import functools
import time
from pathlib import Path
from typing import Any

from rewardlab.analysis.comparison import summarise
from rewardlab.analysis.health import diagnose
from rewardlab.analysis.overview import overview
from rewardlab.analysis.palette import COLOURS, PLAYER_COLOURS
from rewardlab.analysis.scores import scores_of
from rewardlab.episode import iter_episodes
from rewardlab.errors import RewardLabError
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder
from rewardlab.store.status import last_lines, read_status
from rewardlab.ui.parts import failure, render
from rewardlab.ui.sources import Sources

MAX_OVERLAID = len(COLOURS)
DIAGNOSED_ROWS = 250  # at each end of a log
_LOGS = {"log": names.TRAINING_LOG, "components": names.REWARD_COMPONENTS, "checkpoints": names.CHECKPOINT_EVALS}


@functools.lru_cache(maxsize=256)
def _summary(path: Path, modified: int) -> dict[str, Any]:
    return summarise(scores_of(iter_episodes(path), {}))


def _baselines(folder: RunFolder) -> list[dict[str, Any]]:
    found = []
    for who in ("random", "pre", "expert"):
        with contextlib.suppress(RewardLabError, OSError):
            path = folder / names.EVALUATIONS[who]
            summary = _summary(path, path.stat().st_mtime_ns)
            found.append({"name": names.PLAYERS[who], "colour": PLAYER_COLOURS[who], **summary})
    return found


def _differing_settings(folders: list[RunFolder]) -> list[list[str]]:
    configs = [folder.record().config for folder in folders]
    settings = dict.fromkeys(name for config in configs for name in config)
    rows = [[name, *(str(config.get(name, "–")) for config in configs)] for name in settings]
    return [["Setting", *(folder.name for folder in folders)], *(row for row in rows if len(set(row[1:])) > 1)]


class Feed:
    """Its methods take one JSON object, as the page's script sends it."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._states = functools.lru_cache(maxsize=1)(self._read_states)

    def _read_states(self, half_second: int) -> list[list[str]]:
        """Once for all the pages that ask within the same half second."""
        return [[name, read_status(folder).state] for name, folder in self._sources.runs(fresh=False).items()]

    def status(self, asked: dict[str, Any]) -> dict[str, Any]:
        runs = self._sources.runs(fresh=False)
        states = self._states(int(2 * time.monotonic()))
        if (folder := runs.get(str(asked.get("run")))) is None:
            return {"states": states, "html": render("status", run=None)}
        return {"states": states, "html": render("status", run=overview(folder), status=read_status(folder))}

    def run_rows(self, asked: dict[str, Any]) -> dict[str, Any]:
        runs, cursors = self._sources.runs(fresh=False), asked.get("cursors") or {}
        folders = [runs[name] for name in dict.fromkeys(map(str, asked.get("sources") or [])) if name in runs]
        if not (folders := folders[:MAX_OVERLAID]):
            return {"series": {}, "notes": "", "log": ""}
        tail = self._sources.tail
        series = {
            folder.name: {
                key: tail(folder / name).since(cursors.get(folder.name, {}).get(key)) for key, name in _LOGS.items()
            }
            for folder in folders
        }
        ends = tail(folders[0] / names.TRAINING_LOG).ends(DIAGNOSED_ROWS) | tail(
            folders[0] / names.REWARD_COMPONENTS
        ).ends(DIAGNOSED_ROWS)
        try:
            differences = _differing_settings(folders) if len(folders) > 1 else []
            notes = render("notes", notes=list(diagnose(ends)), differences=differences)
        except RewardLabError as error:
            notes = failure(error)
        shown = {"baselines": _baselines(folders[0]), "notes": notes, "log": last_lines(folders[0])}
        return {"series": series, "colours": COLOURS, **shown}

    def log_rows(self, asked: dict[str, Any]) -> dict[str, Any]:
        key, step_column, reward_column = [*map(str, asked.get("sources") or []), "", "", ""][:3]
        if not key:
            return {"series": {}, "notes": ""}
        try:
            cursor = (asked.get("cursors") or {}).get("Reward", {}).get("log")
            findings, rows = self._sources.log(key, step_column, reward_column).since(cursor)
        except RewardLabError as error:
            return {"series": {}, "notes": failure(error)}
        return {"series": {"Reward": {"log": rows}}, "colours": COLOURS, "notes": render("findings", found=findings)}
