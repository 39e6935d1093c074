"""The first prompt of the task in the form, and what `check` finds in it."""

import functools
import threading
from collections.abc import Iterator, Mapping
from typing import Any

import gradio as gr

from rewardlab import api
from rewardlab.config import Settings
from rewardlab.errors import RewardLabError
from rewardlab.ui.components import Page, busy, failure, notice, panel, render
from rewardlab.ui.form.fields import OF_THE_TASK, Fields
from rewardlab.ui.form.values import FormValues, examples
from rewardlab.workers.apart import call_apart

TIME_LIMIT_S, WITH_A_MODEL_S = 120, 1200
_OF_THE_MODEL = ("model", "thinking")
_one_example_at_a_time = threading.Lock()


def _check(settings: Mapping[str, Any], time_limit_s: int = TIME_LIMIT_S) -> Any:
    """Run `check` in another process, since a user's code may hang, and a model needs torch."""
    return call_apart(functools.partial(api.check, **settings), time_limit_s)


@functools.cache
def _check_example(name: str) -> Any:
    return _check(examples()[name] | {"model": "none"})


class Readiness:
    def __init__(self, page: Page) -> None:
        self._page = page
        self._shown = panel(busy("Checking the task"), elem_id="readiness")
        self.found = gr.State()  # by the latest check
        with gr.Row():
            self._again, self._with_model = (
                gr.Button(label, size="sm") for label in ("Check again", "Check with the model")
            )

    def _view(self, request: gr.Request, form_values: FormValues, with_model: bool) -> Iterator[tuple[str, Any]]:
        """Yield what is shown, and what was found."""
        for shown in self._steps(request, form_values, with_model):
            yield (shown, None) if isinstance(shown, str) else (render("readiness", found=shown), shown)

    def _steps(self, request: gr.Request, form_values: FormValues, with_model: bool) -> Iterator[Any]:
        try:
            if form_values.kind == "tasks" and not form_values.texts.keys() & {"tasks", "eval_tasks", "tools"}:
                yield render("task_file")
                return
            source = form_values.source()
            if form_values.kind == "example" and not (source["options"] or with_model):
                yield busy("Checking the task")
                with _one_example_at_a_time:
                    found = _check_example(form_values.texts["example"])
            elif self._page.access.refusal(request.request) and not with_model:
                yield notice("Sign in as an operator to check a task of your own.")
                return
            else:
                self._page.access.require_operator(request)
                yield busy("Loading the model, and letting it try" if with_model else "Checking the task")
                thinking = Settings.parse({"thinking": form_values.texts.get("thinking")}).thinking
                own = {"model": form_values.texts.get("model"), "thinking": thinking}
                found = _check(source | own, WITH_A_MODEL_S) if with_model else _check(source | {"model": "none"})
            yield found
        except (RewardLabError, OSError) as error:
            yield failure(error)

    def follow(self, fields: Fields, opening: Any, uploaded: gr.State) -> None:
        """Check the task whenever it changes. A text field counts once it is left, so no half-typed name is run."""
        names, last = (*OF_THE_TASK, *_OF_THE_MODEL), gr.State()
        inputs, outputs = fields.inputs(names), [self._shown, self.found]

        def check_if_changed(request: gr.Request, checked: Any, *cells: Any) -> Iterator[Any]:
            task = cells[: len(OF_THE_TASK)]
            if task == checked:
                yield gr.skip()
                return
            for shown, found in self._view(request, FormValues.of(names, cells), False):
                yield shown, found, task

        def check_again(request: gr.Request, *cells: Any) -> Iterator[Any]:
            yield from self._view(request, FormValues.of(names, cells), False)

        def check_with_model(request: gr.Request, *cells: Any) -> Iterator[Any]:
            yield from self._view(request, FormValues.of(names, cells), True)

        own = fields.inputs(OF_THE_TASK)
        edits = [field.blur if isinstance(field, gr.Textbox) else field.change for field in own]
        edits += [field.submit for field in own if isinstance(field, gr.Textbox)]
        quiet: dict[str, Any] = {"api_visibility": "undocumented", "show_progress": "hidden", "concurrency_limit": 2}
        triggers = [opening, *edits, uploaded.change]
        gr.on(triggers, check_if_changed, [last, *inputs], [*outputs, last], trigger_mode="always_last", **quiet)
        self._again.click(check_again, inputs, outputs, **quiet)
        self._with_model.click(check_with_model, inputs, outputs, **quiet)
