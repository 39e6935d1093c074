"""What the page's scripts keep asking for: the status, and the rows that they have not yet seen."""

import contextlib
import functools
import time
import zlib
from pathlib import Path
from typing import Any

from rewardlab.episode import iter_episodes
from rewardlab.errors import RewardLabError
from rewardlab.report.differences import differences_table
from rewardlab.report.health import diagnose
from rewardlab.report.overview import overview
from rewardlab.report.palette import COLOURS, RUN_COLOURS
from rewardlab.stats.comparison import summarise
from rewardlab.stats.scores import scores_of
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder
from rewardlab.store.players import PLAYERS
from rewardlab.store.status import last_lines, read_status
from rewardlab.ui.components import NO_RUN, failure, render
from rewardlab.ui.sources import Sources
from rewardlab.words import plural

MAX_OVERLAID = len(RUN_COLOURS)
DIAGNOSED_ROWS = 250  # at each end of a log
_LOGS = {"log": names.TRAINING_LOG, "components": names.REWARD_COMPONENTS, "checkpoints": names.CHECKPOINT_EVALS}


@functools.lru_cache(maxsize=256)
def _summary(path: Path, modified: int) -> dict[str, Any]:
    return summarise(scores_of(iter_episodes(path), {})).to_dict()


def _baselines(folder: RunFolder) -> list[dict[str, Any]]:
    found = []
    for who in ("random", "pre", "expert"):
        with contextlib.suppress(RewardLabError, OSError):
            path = folder / names.EVALUATIONS[who]
            summary = _summary(path, path.stat().st_mtime_ns)
            found.append({"name": PLAYERS[who].title, "colour": PLAYERS[who].colour, **summary})
    return found


def _why_no_charts(folder: RunFolder) -> str:
    run = overview(folder)
    if run["kind"] == "collect":
        done = f"It has finished, with {plural(run['episodes'], 'episode')}. " if run["episodes"] else ""
        return f"A collection trains nothing, so it has no charts. {done}See Results and Trajectories."
    if run["state"] in ("queued", "running"):
        return "Charts appear once the run reaches GRPO. Before that it evaluates the untrained model and warms it up."
    return "This run ended before its first step of GRPO, so it has no charts."


class Feed:
    """Answers the page's polls. Each method takes one JSON object, as the script sends it."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._states = functools.lru_cache(maxsize=1)(self._read_states)

    def _read_states(self, half_second: int) -> dict[str, Any]:
        """Read every run's state, once for all the pages that ask within the same half second."""
        states = [[name, read_status(folder).state] for name, folder in self._sources.runs(fresh=False).items()]
        return {"states": states, "logs": zlib.crc32(repr(list(self._sources.followed_logs())).encode())}

    def status(self, asked: dict[str, Any]) -> dict[str, Any]:
        states = self._states(int(2 * time.monotonic()))
        if (folder := self._sources.shown(asked.get("run"))) is None:
            return {**states, "html": render("status", run=None)}
        step = self._sources.tail(folder / names.TRAINING_LOG).ends(1).get("step", [])[-1:]
        run = overview(folder)
        endpoint = run["kind"] == "collect" and folder.record().used_endpoint
        return {**states, "html": render("status", run=run, status=read_status(folder), step=step, endpoint=endpoint)}

    def run_rows(self, asked: dict[str, Any]) -> dict[str, Any]:
        """Give the charts' new rows. The first of the `sources` is the selected run, and the rest are overlaid."""
        named, cursors = list(map(str, asked.get("sources") or [""])), asked.get("cursors") or {}
        if (selected := self._sources.shown(named[0])) is None:
            return {"series": {}, "notes": "", "log": "", "waiting": NO_RUN}
        others = {name: folder for name, folder in self._sources.runs(fresh=False).items() if folder != selected}
        overlaid = [name for name in dict.fromkeys(named[1:]) if name in others][: MAX_OVERLAID - 1]
        folders = [selected, *map(others.pop, overlaid)]
        tail = self._sources.tail
        series = {
            folder.name: {
                key: tail(folder / name).since(cursors.get(folder.name, {}).get(key)) for key, name in _LOGS.items()
            }
            for folder in folders
        }
        log, components = tail(selected / names.TRAINING_LOG), tail(selected / names.REWARD_COMPONENTS)
        ends = log.ends(DIAGNOSED_ROWS) | components.ends(DIAGNOSED_ROWS)
        try:
            differences = differences_table({each.name: each.record() for each in folders}) if overlaid else []
            notes = render("notes", notes=list(diagnose(ends)), differences=differences)
        except RewardLabError as error:
            notes = failure(error)
        shown = {"baselines": _baselines(selected), "notes": notes, "log": last_lines(selected)}
        charted = [name for name, folder in others.items() if (folder / names.TRAINING_LOG).exists()]
        shown["overlay"] = render("overlay", overlaid=overlaid, others=charted, colours=RUN_COLOURS)
        shown |= {"order": list(series), "waiting": _why_no_charts(selected)}
        return {"series": series, "colours": COLOURS, "run_colours": RUN_COLOURS, **shown}

    def log_rows(self, asked: dict[str, Any]) -> dict[str, Any]:
        key, step_column, reward_column = [*map(str, asked.get("sources") or []), "", "", ""][:3]
        if not key:
            waiting = "Upload another trainer's log to chart it. To follow a folder live, start with: rewardlab app DIR"
            return {"series": {}, "notes": "", "waiting": waiting}
        try:
            cursor = (asked.get("cursors") or {}).get("Reward", {}).get("log")
            findings, rows = self._sources.log(key, step_column, reward_column).since(cursor)
        except RewardLabError as error:
            return {"series": {}, "notes": failure(error)}
        return {"series": {"Reward": {"log": rows}}, "colours": COLOURS, "notes": render("findings", found=findings)}
