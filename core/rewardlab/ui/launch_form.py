"""The form that starts a training run or a collection. Its fields come from the settings' own classes."""

import re
import shlex
import time
import typing
from pathlib import Path
from typing import Any

import gradio as gr

from rewardlab.analysis import wording
from rewardlab.config import TASK_SETTINGS, CollectConfig, RunConfig, Settings, parse_options
from rewardlab.envs.registry import env_factory, is_built_in, spec_of
from rewardlab.errors import RewardLabError, blaming
from rewardlab.files import redact
from rewardlab.hub.sync import sync_repo
from rewardlab.hub.transport import time_limits
from rewardlab.jobs.preparation import prepare_collection, prepare_training, preset_settings, training_config
from rewardlab.jobs.presets import PRESETS, find_preset, hardware_in_brief
from rewardlab.jobs.rented import order
from rewardlab.jobs.stages import Estimate, estimate_time
from rewardlab.jobs.workers import start_worker
from rewardlab.store.folder import RunFolder, named_folder, require_empty
from rewardlab.ui.parts import (
    QUIET,
    TOKEN_HINT,
    Page,
    choice,
    env_choice,
    failure,
    hardware_choice,
    notice,
    option_lines,
    panel,
    render,
    token_field,
)
from rewardlab.ui.questions import Questions, ask_to_rent

SAME_PRESS_S = 3.0
_JOBS: dict[str, type[Settings]] = {"train": RunConfig, "collect": CollectConfig}
_RENTAL = ("on", "time_limit", "token")
# Programs call the start route by position, so a new field joins the end of this list, wherever it is shown.
_LAST_ARGUMENTS = ("max_tokens", "kl", *TASK_SETTINGS, "thinking", *_RENTAL)
_IN_SIGHT = ("env", *TASK_SETTINGS, "policy", "episodes", *_RENTAL)
_MENDING = {"token": "Paste a token that may write and start jobs into “Token”, above."}


def _prepared(config: RunConfig | CollectConfig, out: Path | None) -> RunFolder:
    return prepare_training(config, out) if isinstance(config, RunConfig) else prepare_collection(config, out)


class LaunchForm:
    def __init__(self, page: Page) -> None:
        self._page = page
        self._fields: dict[str, Any] = {}
        self._hints: dict[str, str] = {}
        self._last: tuple[object, float, RunFolder] | None = None
        self._questions = Questions(page.access, "Sending the run…", _MENDING)
        job = gr.Radio([("Train", "train"), ("Collect episodes", "collect")], value="train", show_label=False)
        self._add("env", env_choice(), "Or type file.py:Class, or an OpenEnv URL.")
        with gr.Accordion("Or tasks and rewards, in its place", open=False):
            self._add_setting("tasks", RunConfig, "")
            rewards = gr.Textbox("", label="Rewards", max_lines=6)
            self._add("reward", rewards, "exact, number, math or file.py:function; one a line.")
            self._add_setting("eval_tasks", RunConfig)
            self._add_setting("tools", RunConfig, "none")
        with gr.Column() as training:
            titles = [preset.title for preset in PRESETS.values()]
            preset = gr.Dropdown(titles, value="Default", label="Preset", info=f"Found here: {hardware_in_brief()}.")
        with gr.Column(visible=False) as collecting:
            self._add("policy", choice("Policy", ["random", "expert"], "random"), "Or type a model id, a run or a URL.")
            self._add_setting("endpoint_model", CollectConfig)
            self._add_setting("episodes", CollectConfig)
        self._add(
            "on", hardware_choice("Run on", [("This machine", "local")]), "Or a rented GPU; you see its price first."
        )
        with gr.Column(visible=False) as renting:
            limit = gr.Textbox("", label="Time limit", placeholder=order.TIME_LIMIT, max_lines=1)
            self._add("time_limit", limit, "Such as 90m. It bounds the cost.")
            self._add("token", token_field("Token"), TOKEN_HINT)
        start = gr.Button("Start", variant="primary", elem_id="start")
        message = panel(elem_id="launch-message")
        preview = panel(elem_id="launch-preview")
        with gr.Accordion("More settings", open=False) as folded:
            self._add("name", gr.Textbox(label="Run name"), "Default: the environment and a number.")
            self._add("options", gr.Textbox(label="Environment options", lines=2), "KEY=VALUE, one a line.")
            for name in ("seed", "mode", "temperature", "max_tokens", "thinking", "device", "precision"):
                self._add_setting(name, RunConfig)
            with gr.Column() as tuning:
                for name in RunConfig.model_fields:
                    if name not in self._fields:
                        self._add_setting(name, RunConfig)
        for name in _LAST_ARGUMENTS:
            self._fields[name] = self._fields.pop(name)

        inputs, fields = [job, preset, *self._fields.values()], list(self._fields.values())
        job.change(
            lambda job: [gr.update(visible=job == wanted) for wanted in ("train", "train", "collect")],
            job,
            [training, tuning, collecting],
            **QUIET,
        )
        self._fields["on"].change(
            lambda on: gr.update(visible=not order.is_local(on)), self._fields["on"], renting, **QUIET
        )
        self._questions.listen(message, inputs, [page.run])
        edits = [component.change for component in inputs]
        gr.on([*edits, page.status.change], self.preview, inputs, preview, trigger_mode="always_last", **QUIET)
        start.click(lambda: notice("Checking the settings…"), None, message, **QUIET).then(
            self.start, inputs, [message, page.run, folded, *fields], api_name="start", show_progress="hidden"
        )

    def _add(self, name: str, field: Any, hint: str) -> None:
        field.info, field.elem_id = hint, f"setting-{name}"
        self._fields[name], self._hints[name] = field, hint

    def _add_setting(self, name: str, settings: type[Settings], placeholder: str = "default") -> None:
        """An empty field means the default, which the environment or the preset may set."""
        described, title = settings.model_fields[name], wording.label(name)
        if typing.get_origin(described.annotation) is typing.Literal:
            field = gr.Dropdown([("default", ""), *typing.get_args(described.annotation)], value="", label=title)
        else:
            field = gr.Textbox("", label=title, placeholder=placeholder, max_lines=1)
        self._add(name, field, described.description or "")

    def _filled(self, cells: tuple[Any, ...]) -> dict[str, str]:
        texts = (str(cell or "").strip() for cell in cells)
        return {name: text for name, text in zip(self._fields, texts, strict=True) if text}

    def _given(self, job: str, cells: tuple[Any, ...]) -> dict[str, Any]:
        given = self._filled(cells)
        with blaming("options"):
            options = parse_options(option_lines(given.pop("options", "")))
        wanted: dict[str, Any] = {name: value for name, value in given.items() if name in _JOBS[job].model_fields}
        if wanted.keys() & TASK_SETTINGS:
            wanted |= {"env": None, "reward": option_lines(given.get("reward", ""))}
        return wanted | {"options": options}

    def _config(
        self, job: str, preset: str, cells: tuple[Any, ...]
    ) -> tuple[RunConfig | CollectConfig, dict[str, Any]]:
        """The settings, and those of them that the user or the preset chose."""
        given = self._given(job, cells)
        if job == "collect":
            return CollectConfig.parse(given), given
        given = preset_settings(given, preset)
        return training_config(given), given

    def preview(self, job: str, preset: str, *cells: Any) -> str:
        """An environment of the user's own is not imported while its name is still being typed."""
        filled = self._filled(cells)
        rented = [] if order.is_local(filled.get("on")) else [name for name in ("on", "time_limit") if name in filled]

        def shown(given: dict[str, Any], estimate: Estimate | None = None) -> str:
            flags = [word for name in rented for word in (f"--{name.replace('_', '-')}", filled[name])]
            command = shlex.join([*wording.command_words(job, given), *flags])
            return render("preview", estimate=None if rented else estimate, command=command)

        try:
            if not is_built_in((given := self._given(job, cells)).get("env")):
                return shown(given)
            config, given = self._config(job, preset, cells)
            spec, earlier = (spec_of(env_factory(config.env, config.options)), self._page.sources.runs().values())
        except RewardLabError:
            return ""
        return shown(given, estimate_time(config, spec, earlier) if isinstance(config, RunConfig) else None)

    def start(self, request: gr.Request, job: str, preset: str, *cells: Any) -> list[Any]:
        try:
            self._page.access.require_operator(request)
            filled = self._filled(cells)
            with blaming("name"):
                out = named_folder(self._page.sources.root, filled["name"]) if "name" in filled else None
            with time_limits():
                config, _ = self._config(job, preset, cells)
                if order.is_local(filled.get("on")):
                    folder = self._start_once(config, out)
                    said = [
                        notice(f"Started {folder.name}. It goes on if you close this page."),
                        self._page.run_choices(folder.name),
                    ]
                else:
                    said = [self._price(config, out, (job, preset, *cells)), gr.skip()]
        except (RewardLabError, OSError) as error:
            setting = getattr(error, "setting", None)
            folded = gr.update(open=True) if setting in self._fields and setting not in _IN_SIGHT else gr.skip()
            rented = not order.is_local(self._filled(cells).get("on"))
            return [failure(error, _MENDING if rented else None), gr.skip(), folded, *self._marked(error)]
        return [*said, gr.skip(), *self._marked(None)]

    def _price(self, config: RunConfig | CollectConfig, out: Path | None, form: tuple[Any, ...]) -> str:
        """Nothing is made until the price is agreed to."""
        job, preset, *cells = form
        filled = self._filled(tuple(cells))
        needs = find_preset(preset).gpu_memory_gb if job == "train" else None
        rental = order.Rental(filled["on"], filled.get("time_limit"), sync_repo(), needs_gpu_memory_gb=needs)
        if out:
            with blaming("name"):
                require_empty(out)
        quote = order.quote(config.model_dump(), rental, filled.get("token"))
        return ask_to_rent(self._questions, self._page, quote, lambda: _prepared(config, out), form)

    def _start_once(self, config: RunConfig | CollectConfig, out: Path | None) -> RunFolder:
        """A double click, or a second press while the first is being checked, means one run."""
        if self._last and self._last[0] == (config, out) and time.monotonic() < self._last[1] + SAME_PRESS_S:
            return self._last[2]
        start_worker(folder := _prepared(config, out))
        self._last = (config, out), time.monotonic(), folder
        return folder

    def _marked(self, error: Exception | None) -> list[Any]:
        """Every field with its hint, except that the one at fault shows the error."""
        # Gradio escapes a hint's HTML, but reads its Markdown.
        text = re.sub(r"[`*\[\]]|\b_|_\b|__", " ", redact(getattr(error, "reason", str(error))))
        return [
            gr.update(info=text, elem_classes=["rl-invalid"])
            if getattr(error, "setting", None) == name
            else gr.update(info=self._hints[name], elem_classes=[])
            for name in self._fields
        ]
