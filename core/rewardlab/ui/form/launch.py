"""Pressing Start, and what it would do."""

import contextlib
import functools
import time
from typing import Any

import gradio as gr

from rewardlab import api
from rewardlab.config import CollectConfig, TaskConfig
from rewardlab.envs.registry import env_for, is_built_in, spec_of
from rewardlab.envs.tasks.origin import local_file
from rewardlab.errors import RewardLabError
from rewardlab.experiment.sweeps.grid import Grid, parse_variations
from rewardlab.hub.transport import time_limits
from rewardlab.store.folder import RunFolder
from rewardlab.ui.components import Page, explanation, failure, render
from rewardlab.ui.confirm import Confirmations, started
from rewardlab.ui.form.fields import Fields
from rewardlab.ui.form.values import EXAMPLE_SOURCE, FormValues, Problems
from rewardlab.workers.estimate import Estimate, estimate_time
from rewardlab.workers.trust import code_names, was_started_here

SAME_PRESS_S = 3.0
_FIXES = {"token": "Paste a token that may write and start jobs into “Token”."}
_WATCHED_IN = {"train": "charts", "sweep": "results", "collect": "results"}


class Launcher:
    def __init__(self, page: Page, fields: Fields) -> None:
        self._page, self._fields = page, fields
        self._last: tuple[FormValues, float, RunFolder] | None = None
        self.confirmations = Confirmations(page.access, "Sending the run", _FIXES)

    def _may_be_read(self, request: gr.Request, source: TaskConfig) -> bool:
        """Whether the task may be loaded for an estimate.

        While a name is still being typed, nothing is fetched, and only code that has run here is imported.
        """
        if is_built_in(source.env) or source == TaskConfig.parse(EXAMPLE_SOURCE):
            return True
        files = [name for name in (source.tasks, source.eval_tasks) if name]
        if self._page.access.refusal(request.request) or not all(map(local_file, files)):
            return False
        named = source.model_dump(mode="json")
        for folder in self._page.sources.runs(fresh=False).values():
            with contextlib.suppress(RewardLabError):
                config = folder.record().config
                if all(config.get(name) == value for name, value in named.items()):
                    return not code_names(config) or was_started_here(folder)
        return False

    def _estimate(self, request: gr.Request, form_values: FormValues) -> Estimate | None:
        if (
            form_values.job == "sweep"
            and parse_variations(form_values.lines("vary")).keys() & TaskConfig.model_fields.keys()
        ):
            return None
        if not self._may_be_read(request, TaskConfig.parse(form_values.source())):
            return None
        if isinstance(job := form_values.meaning(), CollectConfig):
            return None
        configs, repeats = (job.configs, len(job.seeds)) if isinstance(job, Grid) else ([job.config], 1)
        earlier, seconds, bases = self._page.sources.runs(fresh=False).values(), 0.0, []
        for config in configs:
            if (found := estimate_time(config, spec_of(env_for(config)), earlier)) is None:
                return None
            seconds += repeats * found.seconds
            bases.append(found.basis)
        return Estimate(seconds, " and ".join(dict.fromkeys(bases)))

    def preview(self, request: gr.Request, found: Any, *cells: Any) -> str:
        """Render the command and the time estimate. `found` is what the check of the task gave."""
        form_values, estimate = self._fields.form_values(cells), None
        is_timed = form_values.is_local and form_values.job != "collect"
        try:
            command = form_values.command(self._page.sources.root)
        except RewardLabError:
            return ""
        try:
            estimate = self._estimate(request, form_values) if is_timed else None
        except RewardLabError:
            is_timed = False
        gets = {}
        if found and found["traits"] and form_values.job != "collect":
            with contextlib.suppress(RewardLabError):
                gets = form_values.would_get(found["traits"], found["training_defaults"])
        return render("preview", estimate=estimate, is_timed=is_timed, command=command, gets=gets)

    def press(self, request: gr.Request, *cells: Any) -> tuple[str, Any, Any]:
        form_values = self._fields.form_values(cells)
        said, run = self.start(request, form_values, cells)
        return said, run, gr.Tabs(selected=_WATCHED_IN.get(form_values.job)) if "value" in run else gr.skip()

    def start(self, request: gr.Request, form_values: FormValues, form: tuple[Any, ...]) -> tuple[str, Any]:
        try:
            self._page.access.require_operator(request)
            return self.confirmations.priced(functools.partial(self._start_once, form_values), form)
        except Problems as problems:
            return render("problems", problems=self._in_order(problems)), gr.skip()
        except (RewardLabError, OSError) as error:
            if (field := form_values.field_for(error)) not in self._fields.by_name:
                return failure(error), gr.skip()
            why = explanation(error, None if form_values.is_local else _FIXES)
            return render("problems", problems={field: why}), gr.skip()

    def _in_order(self, problems: Problems) -> dict[str, str]:
        known = {name: problems.by_field[name] for name in self._fields.by_name if name in problems.by_field}
        others = " ".join(text for name, text in problems.by_field.items() if name not in known)
        return known | ({"": others} if others else {})

    def _start_once(self, form_values: FormValues, agreed_terms: str) -> tuple[str, Any]:
        """Start the run. A double click, or a second press while the first is being checked, means one run."""
        if not (self._last and self._last[0] == form_values and time.monotonic() < self._last[1] + SAME_PRESS_S):
            first = self._first_run(form_values, agreed_terms)
            self._last = form_values, time.monotonic(), first
        first = self._last[2]
        name = first.path.parent.name if form_values.job == "sweep" else first.name
        return started(name, first), self._page.run_choices(first.name)

    def _first_run(self, form_values: FormValues, agreed_terms: str) -> RunFolder:
        root = self._page.sources.root
        with time_limits():
            form_values.check(root)
        flags = form_values.given() | form_values.where()
        flags.update(out=form_values.out(root), yes=agreed_terms, detach=True, progress=False)
        if form_values.job == "sweep":
            flags.update(vary=form_values.lines("vary"), repeats=form_values.repeats())
            run = api.sweep(**flags, preset=form_values.preset).runs[0]
        elif form_values.job == "collect":
            run = api.collect(**flags)
        else:
            run = api.train(**flags, preset=form_values.preset)
        return RunFolder(run.path)
