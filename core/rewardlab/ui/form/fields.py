"""The form's fields and their layout. A setting gets its field from its own class."""

from collections.abc import Iterable, Mapping
from typing import Any

import gradio as gr

from rewardlab.config import LIST_SETTINGS, TASK_SETTINGS, CollectConfig, RunConfig, Settings, choices_of
from rewardlab.experiment.sweeps.grid import MAX_RUNS
from rewardlab.labels import label
from rewardlab.model.devices import device_in_brief
from rewardlab.recipe import PRESETS
from rewardlab.ui.components import QUIET, TOKEN_HINT, choice, env_choice, hardware_choice, token_field, without_secrets
from rewardlab.ui.form.values import FormValues, examples
from rewardlab.ui.uploads import upload_button
from rewardlab.workers.rented import order

OF_THE_TASK = ("kind", "example", "env", *TASK_SETTINGS, "options")
_KINDS = [("An example", "example"), ("A task file", "tasks"), ("An environment", "env")]
_JOBS = [("Train", "train"), ("Sweep settings", "sweep"), ("Collect episodes", "collect")]


def _only_for(*choices: str) -> gr.Column:
    """A column that the style sheet shows only for these kinds of task or job, so that no field is built anew."""
    return gr.Column(min_width=0, elem_classes=[f"rl-when-{each}" for each in choices])


class Fields:
    """The form's fields, by name. Its methods lay them out wherever they are called."""

    def __init__(self) -> None:
        self.by_name: dict[str, Any] = {}
        self.uploads: dict[str, gr.UploadButton] = {}

    def inputs(self, names: Iterable[str]) -> list[Any]:
        return [self.by_name[name] for name in names]

    def form_values(self, cells: Iterable[Any]) -> FormValues:
        return FormValues.of(self.by_name, cells)

    def to_keep(self, *cells: Any) -> dict[str, Any]:
        """Give what differs from an empty form, without its secrets."""
        values = dict(zip(self.by_name, cells, strict=True)) | {"token": ""}
        values["options"] = without_secrets(values["options"])
        return {name: value for name, value in values.items() if (value or "") != (self.by_name[name].value or "")}

    def to_show(self, kept: Mapping[str, Any]) -> list[Any]:
        def fits(field: Any, value: Any) -> bool:
            is_free = isinstance(field, gr.Textbox) or getattr(field, "allow_custom_value", False)
            return isinstance(value, str) and (is_free or value in (each for _, each in field.choices))

        return [kept[name] if fits(field, kept.get(name)) else gr.skip() for name, field in self.by_name.items()]

    def _add(self, name: str, field: Any, hint: str | None = None) -> None:
        field.info, field.elem_id = hint, f"setting-{name}"
        self.by_name[name] = field

    def _add_text(self, name: str, hint: str | None, placeholder: str = "", most_lines: int = 1) -> None:
        self._add(name, gr.Textbox("", label=label(name), placeholder=placeholder, max_lines=most_lines), hint)

    def _add_setting(self, name: str, settings: type[Settings] = RunConfig) -> None:
        """Add a setting's field. An empty one means the default, which the recipe gives."""
        described = settings.model_fields[name]
        if choices := choices_of(described):
            self._add(
                name, gr.Dropdown([("default", ""), *choices], value="", label=label(name)), described.description
            )
        elif name in LIST_SETTINGS:
            self._add_text(name, f"{described.description} One a line.", "default", most_lines=4)
        else:
            self._add_text(name, described.description, "default")

    def _add_uploads(self, **labels: str) -> None:
        with gr.Row(elem_classes="rl-uploads"):
            self.uploads |= {name: upload_button(text, name) for name, text in labels.items()}

    def task(self) -> None:
        self._add("kind", gr.Radio(_KINDS, value="example", label="What should the model learn?"))
        with _only_for("example"):
            self._add("example", gr.Radio(list(examples()), value=next(iter(examples())), label="Example"))
        with _only_for("tasks"):
            self._add_uploads(
                tasks="Upload tasks",
                reward="Upload a reward",
                tools="Upload tools",
                agent="Upload an agent",
                schema="Upload a schema",
                eval_tasks="Upload final tasks",
            )
            with gr.Row(elem_classes="rl-grid"):
                self._add_text("tasks", "CSV, Excel, JSONL, JSON, Parquet, or a Hub data set.", "upload, or type")
                rewards = "exact, number, math, fields, code, judge, hf:MODEL or file.py:function; one a line."
                self._add_text("reward", rewards, most_lines=4)
                self._add_text("tools", "file.py, with typed functions or a class.", "none")
                self._add_text("agent", "file.py:function, which calls OpenAI's API.", "none")
                self._add_text("schema", "For replies in JSON: a JSON Schema, or file.py:Model.", "none")
                self._add_text("eval_tasks", "For the verdict, and never trained on.", "a fifth of the tasks")
                self._add_text("holdout_reward", "A second reward, never trained on. It must not fall.", "none", 4)
        with _only_for("env"):
            hint = "Type file.py:Class, an OpenEnv URL, gymnasium:ID, verifiers:NAME or textarena:GAME."
            self._add("env", env_choice(), hint)
            self._add_uploads(env="Upload an environment")
        self._add_text("options", None, "KEY=VALUE, one a line", most_lines=6)

    def job(self) -> None:
        self._add("job", gr.Radio(_JOBS, value="train", show_label=False, label="Job"))
        with _only_for("sweep"), gr.Row(elem_classes="rl-grid"):
            self._add_text("vary", "A setting or option, and its values; one a line.", "learning_rate=1e-4,4e-4", 6)
            self._add_text("repeats", f"Seeds for each; 3 show the luck. Up to {MAX_RUNS} runs in all.", "1")
        with _only_for("train", "sweep"), gr.Row(elem_classes="rl-grid"):
            titles = [preset.title for preset in PRESETS.values()]
            self._add("preset", gr.Dropdown(titles, value="Default", label="Preset"), f"Here: {device_in_brief()}.")
            self._add_setting("model")
        with _only_for("collect"), gr.Row(elem_classes="rl-grid"):
            self._add("policy", choice("Policy", ["random", "expert"], "random"), "Or type a model id, a run or a URL.")
            self._add_setting("episodes", CollectConfig)
        with gr.Row(elem_classes="rl-grid"):
            self._add(
                "on",
                hardware_choice(label("on"), [("This machine", "local")]),
                "Or rent a GPU; you see its price first.",
            )
            self._add_text("name", "Default: the task and a number.")
        with gr.Row(visible=False, elem_classes="rl-grid") as renting:
            self._add_text("time_limit", "Such as 90m. It bounds the cost.", order.TIME_LIMIT)
            self._add("token", token_field("Token"), TOKEN_HINT)
            self._add_text("send", "Paths that your code reads; one a line.", "none", most_lines=4)
            self._add_text("requirements", "A file of packages, beyond those imported.", "none")
            self._add_text("secret", "Names of this app's environment variables; one a line.", "none", most_lines=4)
            self._add_text("bill_to", "An organisation of yours.", "your own account")
        on = self.by_name["on"]
        on.change(lambda on: gr.update(visible=not order.is_local(on)), on, renting, **QUIET)

    def the_rest(self) -> None:
        """Lay out every setting that has no field yet."""
        shared = [name for name in RunConfig.model_fields if name in CollectConfig.model_fields]
        with gr.Row(elem_classes="rl-grid"):
            for name in (name for name in shared if name not in self.by_name):
                self._add_setting(name)
        for settings, jobs in ((RunConfig, ("train", "sweep")), (CollectConfig, ("collect",))):
            with _only_for(*jobs):
                with gr.Row(elem_classes="rl-grid"):
                    for name in (name for name in settings.model_fields if name not in self.by_name):
                        self._add_setting(name, settings)
                if settings is RunConfig:
                    self._add_uploads(warm_start_file="Upload a warm start file")
