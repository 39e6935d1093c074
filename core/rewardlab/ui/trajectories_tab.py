"""Finding episodes, and reading them turn by turn."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from rewardlab.errors import RewardLabError
from rewardlab.store import folder as names
from rewardlab.store.episode_index import Entry, Filter
from rewardlab.store.folder import RunFolder
from rewardlab.store.players import PLAYERS
from rewardlab.store.status import read_status
from rewardlab.tables.table import number
from rewardlab.ui import task_view
from rewardlab.ui.components import NO_RUN, Page, failure, notice, render, view
from rewardlab.ui.episode_views import STAGES, EpisodeViews, Shown, paged, texts_of
from rewardlab.ui.sources import Sources
from rewardlab.words import name_places, ungrouped

PAGE_SIZE = 12
_HELD_OUT = [who for who in PLAYERS if who in STAGES]  # in the order in which they stand side by side
_USUAL_OUTCOMES = frozenset({"success", "no success", "unparsed reply"})
_WITH_STEPS = ("training", "checkpoints")


def _bound(label: str, text: str | None) -> float | None:
    if text is None:
        return None
    if (value := number(ungrouped(text) if label == "Step" else text.replace(",", "."))) is None:
        raise RewardLabError(f"{label} should be a number, but is {text!r}.")
    return value


def _filter(place: Mapping[str, str], stage: str) -> Filter:
    low, high = _bound("Reward from", place.get("from")), _bound("Reward to", place.get("to"))
    step = _bound("Step", place.get("step")) if stage in _WITH_STEPS else None
    return Filter(
        place.get("outcome"), place.get("scenario"), low, high, step, place.get("text", ""), place.get("without")
    )


def _why_none(folder: RunFolder, stage: str, entries: Sequence[Entry], wanted: Filter) -> str:
    steps = sorted({entry.step for entry in entries if entry.step is not None})
    if entries and (wanted.step is None or wanted.step in steps):
        return "No episode matches."
    noun = "steps" if len(steps) > 1 else "step"
    kept = f"only those of {noun} {name_places(list(map(str, steps)), most=8)}" if steps else "none"
    if folder.record().example:
        return f"To stay small, this example keeps no more episodes of this stage: it has {kept}. Your runs keep them."
    if wanted.step is not None:
        return f"There are no episodes of step {wanted.step:g} here: this stage has {kept}."
    return "There are no episodes yet." if read_status(folder).active else "This run has no episodes."


class Trajectories:
    def __init__(self, sources: Sources) -> None:
        self._sources, self.views = sources, EpisodeViews(sources)

    def show(self, asked: dict[str, Any]) -> dict[str, Any]:
        place, parts = texts_of(asked), dict.fromkeys(["of-a-test", "episode-filters", "episodes", "episode"], "")
        if (folder := self._sources.shown(place.get("run"))) is None:
            return {"parts": parts | {"episodes": notice(NO_RUN)}}
        if test := next((each for each in folder.tests() if each.path.name == place.get("test")), None):
            parts["of-a-test"] = render("of_a_test", run=folder.name, test=test.path.name)
            folder = test
        stages = {stage: title for stage, (title, file) in STAGES.items() if (folder / file).exists()}
        stage = place.get("stage", "")
        with contextlib.suppress(RewardLabError):  # the episodes of a damaged run can still be read
            if task_view.has_table(folder):
                table = {task_view.STAGE: task_view.TITLE}
                stages = table | stages if (folder / names.TASKS).exists() else stages | table
                if (stage if stage in (*stages, *_WITH_STEPS) else next(iter(stages))) == task_view.STAGE:
                    return {"parts": parts | task_view.show_table(folder, place, stages, self.views)}
        if stage not in stages and not (stage in _WITH_STEPS and "step" in place):
            stage = next((each for each in stages if each in STAGES), "post")
        others = {who: stages[who] for who in _HELD_OUT if who in stages and who != stage and stage in _HELD_OUT}
        beside = place.get("beside", "post" if stage == "pre" else "pre")
        entries = self.views.index(folder, stage).entries()
        parts["episode-filters"] = render(
            "episode_filters",
            place=place | {"stage": stage, "beside": beside if beside in others else "none"},
            stages=stages | {stage: STAGES[stage][0]},
            others=others,
            has_steps=stage in _WITH_STEPS,
            outcomes={name: name for name in sorted(_USUAL_OUTCOMES.union(*{each.outcomes for each in entries}))},
            scenarios={name: name for name in sorted({entry.scenario for entry in entries if entry.scenario})},
        )
        try:
            parts |= self._found(folder, stage, beside if beside in others else None, place)
        except RewardLabError as error:
            parts["episodes"] = failure(error)
        return {"parts": parts, "live": read_status(folder).active}

    def _found(self, folder: RunFolder, stage: str, beside: str | None, place: Mapping[str, str]) -> dict[str, str]:
        index, wanted = self.views.index(folder, stage), _filter(place, stage)
        if not (found := index.matching(wanted)):
            why = _why_none(folder, stage, index.entries(), wanted)
            return {"episodes": render("no_episodes", why=why, is_filtered=wanted != Filter())}
        at = next((at for at, entry in enumerate(found) if str(entry.number) == place.get("episode")), 0)
        chosen = found[at]
        shown: list[Shown] = [(STAGES[stage][0], folder, stage, chosen)]
        if beside:
            twins = [entry for entry in self.views.index(folder, beside).entries() if entry.seed == chosen.seed]
            shown += [(STAGES[beside][0], folder, beside, twin) for twin in twins[:1]]
            shown.sort(key=lambda each: _HELD_OUT.index(each[2]))
        group = [e for e in index.entries() if e.group is not None and (e.step, e.group) == (chosen.step, chosen.group)]
        listing = render("episodes", page=paged(found, at, PAGE_SIZE), chosen=chosen, unreadable=index.unreadable)
        return {"episodes": listing, "episode": self.views.detail(shown, group)}


def build(page: Page) -> None:
    found = Trajectories(page.sources)
    view(found.show, found.views.pictures, "trajectories")
