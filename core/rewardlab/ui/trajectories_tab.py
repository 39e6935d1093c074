"""Finding episodes, and reading them turn by turn."""

from typing import Any

import gradio as gr

from rewardlab.analysis.importers.table import number
from rewardlab.envs.registry import env_factory, is_built_in, spec_of
from rewardlab.errors import RewardLabError
from rewardlab.rollout.policies.scripted import picture_after
from rewardlab.store import folder as names
from rewardlab.store.episode_index import EpisodeIndex, Filter
from rewardlab.store.folder import RunFolder
from rewardlab.ui.parts import QUIET, Page, choice, explained, failure, notice, panel, render

PAGE_SIZE = 12
STAGES = {
    "After training": names.EVALUATIONS["post"],
    "Collected": names.COLLECTED_EPISODES,
    "Training": names.TRAIN_EPISODES,
    "Before training": names.EVALUATIONS["pre"],
    "After the warm start": names.EVALUATIONS["warm_start"],
    "Checkpoints": names.CHECKPOINT_EPISODES,
    "Random play": names.EVALUATIONS["random"],
    "Best constant": names.EVALUATIONS["constant"],
    "Expert": names.EVALUATIONS["expert"],
}
ANY = ("any", "")


def _bound(label: str, text: str) -> float | None:
    if not (text := (text or "").strip()):
        return None
    if (value := number(text.replace(",", "."))) is None:
        raise RewardLabError(f"{label} should be a number, but is {text!r}.")
    return value


class Trajectories:
    def __init__(self, page: Page, charts: gr.HTML, tab: gr.Tab) -> None:
        self._page = page
        with gr.Row():
            stage = choice("Stage", [], min_width=210, elem_id="stage")
            outcome, scenario = (choice(label, [ANY], "", min_width=140) for label in ("Outcome", "Scenario"))
            boxes = [
                gr.Textbox(label=label, min_width=100, max_lines=1) for label in ("Reward from", "Reward to", "Step")
            ]
            text = gr.Textbox(label="Text", placeholder="in any turn", min_width=140, max_lines=1)
        with gr.Row():
            with gr.Column(scale=2, min_width=300):
                listing = panel(elem_id="episodes")
            with gr.Column(scale=5, min_width=300):
                detail = panel(asks=self.pictures, elem_id="episode")

        filters = [outcome, scenario, *boxes, text]
        inputs, views = [page.run, stage, *filters], [listing, detail]
        page.on_run_change(self.refresh, inputs, [stage, outcome, scenario, *views])
        tab.select(self.refresh, inputs, [stage, outcome, scenario, *views], **QUIET)
        gr.on(
            [field.change for field in (stage, *filters)],
            self.first_page,
            inputs,
            views,
            trigger_mode="always_last",
            **QUIET,
        )
        listing.select(self.pick, inputs, views, **QUIET)
        detail.select(self.pick, inputs, views, **QUIET)
        charts.select(self.open_step, None, [page.tabs, page.run, stage, *filters], **QUIET)

    def _index(self, folder: RunFolder, stage: str) -> EpisodeIndex:
        return self._page.sources.index(folder / STAGES.get(stage, names.COLLECTED_EPISODES))

    def refresh(self, run: str, stage: str, outcome: str, scenario: str, *others: str) -> list[Any]:
        """Keep whichever of the choices this run has too."""
        try:
            folder = self._page.sources.run(run)
        except RewardLabError as error:
            return [
                gr.update(choices=[], value=None),
                gr.skip(),
                gr.skip(),
                failure(error) if run else notice(str(error)),
                "",
            ]
        stages = [title for title, name in STAGES.items() if (folder / name).exists()]
        stage = stage if stage in stages else next(iter(stages), "")
        entries = self._index(folder, stage).entries()
        outcomes = sorted({"success", "no success", "unparsed reply"}.union(*{entry.outcomes for entry in entries}))
        scenarios = sorted({entry.scenario for entry in entries if entry.scenario})
        outcome, scenario = outcome if outcome in outcomes else "", scenario if scenario in scenarios else ""
        return [
            gr.update(choices=stages, value=stage),
            gr.update(choices=[ANY, *outcomes], value=outcome),
            gr.update(choices=[ANY, *scenarios], value=scenario),
            *self.first_page(run, stage, outcome, scenario, *others),
        ]

    def first_page(self, run: str, stage: str, *filters: str) -> Any:
        return self._show({}, run, stage, *filters)

    def pick(self, event: gr.EventData, run: str, stage: str, *filters: str) -> Any:
        picked = {name: value for name, value in event._data.items() if isinstance(value, int) and value >= 0}
        return self._show(picked, run, stage, *filters)

    def open_step(self, event: gr.EventData) -> list[Any]:
        stage = "Checkpoints" if event._data.get("log") == "checkpoints" else "Training"
        run = self._page.run_choices(str(event._data.get("run")))
        return [gr.Tabs(selected="trajectories"), run, stage, "", "", "", "", str(event._data.get("step")), ""]

    @explained(outputs=2)
    def _show(self, picked: dict[str, int], run: str, stage: str, *filters: str) -> tuple[str, str]:
        outcome, scenario, low, high, step, text = filters
        folder = self._page.sources.run(run)
        bounds = _bound("Reward from", low), _bound("Reward to", high), _bound("Step", step)
        index = self._index(folder, stage)
        entries = index.matching(Filter(outcome, scenario, *bounds, text or ""))
        if not entries:
            kept = "No episode matches." if index.entries() else "There are no episodes yet."
            return notice(kept + (" This run may not have kept that step's episodes." if step else "")), ""
        pages = -(-len(entries) // PAGE_SIZE)
        number = min(picked.get("page", 0), pages - 1)
        shown = entries[number * PAGE_SIZE : (number + 1) * PAGE_SIZE]
        offset = picked.get("offset", shown[0].offset)
        view = {"page": number, "pages": pages, "count": len(entries), "unreadable": index.unreadable}
        return render("episodes", entries=shown, offset=offset, **view), self._detail(folder, stage, offset, number)

    def _detail(self, folder: RunFolder, stage: str, offset: int, page: int) -> str:
        """A held-out episode stands beside its counterpart on the same seed; a training one, under its group."""
        index = self._index(folder, stage)
        episode = index.read(offset)
        places = [(stage, offset)]
        if STAGES.get(stage) in names.EVALUATIONS.values():
            other = "After training" if stage == "Before training" else "Before training"
            twins = [(other, e.offset) for e in self._index(folder, other).entries() if e.seed == episode.seed][:1]
            places = [*places, *twins] if stage == "Before training" else [*twins, *places]
        group = [
            e for e in index.entries() if e.group is not None and (e.step, e.group) == (episode.step, episode.group)
        ]
        columns = [
            {
                "title": title,
                "episode": self._index(folder, title).read(at),
                "key": {"run": folder.name, "stage": title, "offset": at},
            }
            for title, at in places
        ]
        return render("detail", columns=columns, group=group, offset=offset, page=page)

    def pictures(self, asked: dict[str, Any]) -> list[Any]:
        """Drawn by replaying the episode, which is only done with a built-in environment."""
        try:
            folder = self._page.sources.run(asked.get("run"))
            record = folder.record()
            if not is_built_in(env := record.config.get("env", "")):
                return []
            make_env = env_factory(env, record.config.get("options"))
            episode = self._index(folder, str(asked.get("stage"))).read(int(asked.get("offset", 0)))
            actions = [step.action for step in episode.steps[: int(asked.get("turn", 0)) + 1]]
            return picture_after(make_env, episode.seed, actions) if spec_of(make_env).id == record.env_id else []
        except (RewardLabError, ValueError, KeyError):
            return []
