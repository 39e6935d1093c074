"""What a filled-in form means, and everything that is wrong with it."""

import contextlib
import os
import shlex
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic.fields import FieldInfo

from rewardlab.config import (
    LIST_SETTINGS,
    REWARD_SETTINGS,
    TASK_SETTINGS,
    CollectConfig,
    RunConfig,
    Settings,
    TaskConfig,
    choices_of,
    parse_options,
    type_of,
)
from rewardlab.envs.registry import BUILT_IN, env_for, spec_of
from rewardlab.errors import RewardLabError, for_setting, unknown
from rewardlab.experiment.feasibility import obstacles
from rewardlab.experiment.sweeps.grid import MAX_RUNS, Grid, make_grid
from rewardlab.experiment.traits import find_recipe
from rewardlab.labels import label
from rewardlab.model.devices import likely_device
from rewardlab.recipe import PRESETS, WIDE_MODEL, Recipe, Traits, preset_name, recipe_for, usual_config
from rewardlab.report.command_line import command_words
from rewardlab.rollout.policies.scripted import expert_policy
from rewardlab.store.folder import named_folder, require_empty
from rewardlab.ui.components import option_lines
from rewardlab.ui.uploads import with_paths
from rewardlab.words import ungrouped
from rewardlab.workers.launch import Launch
from rewardlab.workers.rented import order

EXAMPLE_TASKS = Path(__file__).with_name("tickets.csv")  # a copy of examples/tickets.csv, which a wheel lacks
EXAMPLE_SOURCE = {"tasks": str(EXAMPLE_TASKS), "reward": ["exact"]}
Job = Recipe | CollectConfig | Grid


def examples() -> dict[str, dict[str, Any]]:
    """Name -> its settings. The quickest to a verdict comes first, unless REWARDLAB_ENV names the owner's own."""
    own = {name: {"env": name} for name in filter(None, [os.environ.get("REWARDLAB_ENV")])}
    tasks = {EXAMPLE_TASKS.name: dict(EXAMPLE_SOURCE)}
    return {**own, **tasks, **{name: {"env": name} for name in BUILT_IN}}


class Problems(RewardLabError):
    def __init__(self, by_field: Mapping[str, str]) -> None:
        super().__init__(" ".join(by_field.values()))
        self.by_field = by_field


def _wanted(field: FieldInfo) -> str:
    if choices := choices_of(field):
        return f"one of {', '.join(choices)}"
    words = {"ge": "from", "gt": "above", "le": "up to", "lt": "below"}
    limits = [
        f"{word} {getattr(each, name):,}"
        for each in field.metadata
        for name, word in words.items()
        if hasattr(each, name)
    ]
    return " ".join([{int: "a whole number", float: "a number"}.get(type_of(field), "text"), *limits])


def _bad_values(settings: type[Settings], given: Mapping[str, Any]) -> dict[str, str]:
    try:
        settings.model_validate(given)
    except ValidationError as error:
        names = [str(fault["loc"][0]) for fault in error.errors() if fault["loc"] and fault["type"] != "missing"]
        return {
            name: f"“{label(name)}” should be {_wanted(settings.model_fields[name])}, but is {str(given[name])[:60]}."
            for name in names
        }
    return {}


@dataclass(frozen=True)
class FormValues:
    texts: Mapping[str, str]  # by field, without the empty ones

    @classmethod
    def of(cls, names: Iterable[str], cells: Iterable[Any]) -> "FormValues":
        texts = (with_paths(str(cell or "").strip()) for cell in cells)
        return cls({name: text for name, text in zip(names, texts, strict=True) if text})

    @property
    def job(self) -> str:
        return self.texts.get("job", "train")

    @property
    def preset(self) -> str:
        return "default" if self.job == "collect" else self.texts.get("preset", "default")

    @property
    def kind(self) -> str:
        return self.texts.get("kind", "example")

    @property
    def is_local(self) -> bool:
        return order.is_local(self.texts.get("on"))

    def lines(self, name: str) -> list[str]:
        return [line.strip() for line in self.texts.get(name, "").splitlines() if line.strip()]

    def task(self) -> dict[str, Any]:
        """The settings of the chosen kind of task. What the other kinds' fields hold is left out."""
        if self.kind == "example":
            if (name := self.texts.get("example", "")) not in (offered := examples()):
                with for_setting("example"):
                    raise unknown("example", name, offered)
            return offered[name]
        if self.kind == "env":
            return {"env": self.texts.get("env", "collider")}
        if not self.texts.keys() & {"tasks", "eval_tasks", "tools"}:
            with for_setting("tasks"):
                raise RewardLabError("Upload a file of prompts, or type its path or the name of a Hub data set.")
        files = {name: self.texts[name] for name in TASK_SETTINGS if name in self.texts}
        return files | {name: self.lines(name) for name in REWARD_SETTINGS}

    def options(self) -> dict[str, str]:
        with for_setting("options"):
            return parse_options(option_lines(self.texts.get("options", "")))

    def source(self) -> dict[str, Any]:
        return self.task() | {"options": self.options()}

    @property
    def _settings(self) -> type[RunConfig] | type[CollectConfig]:
        return CollectConfig if self.job == "collect" else RunConfig

    def _values(self) -> dict[str, Any]:
        """Apart from the task. A whole number may be typed as it is shown, with marks between its thousands."""
        fields = {
            name: field for name, field in self._settings.model_fields.items() if name not in TaskConfig.model_fields
        }
        return {
            name: ungrouped(text) if type_of(fields[name]) is int else text
            for name, text in self.texts.items()
            if name in fields
        } | {name: self.lines(name) for name in LIST_SETTINGS if name in fields and name in self.texts}

    def _parsed(self, given: Mapping[str, Any]) -> Settings:
        return CollectConfig.parse(given) if self.job == "collect" else usual_config(given)

    def _job(self, given: Mapping[str, Any], reads_model: bool) -> Job:
        how: dict[str, Any] = {"device": Launch(self.texts.get("on")).device, "reads_model": reads_model}
        if self.job == "sweep":
            return make_grid(given, self.lines("vary"), self.repeats(), self.preset, **how)
        return CollectConfig.parse(given) if self.job == "collect" else find_recipe(given, self.preset, **how)

    def repeats(self) -> int:
        text = self.texts.get("repeats", "1")
        if not (text.isdecimal() and len(text) < 9 and 1 <= int(text) <= MAX_RUNS):
            with for_setting("repeats"):
                raise RewardLabError(f"“Repeats” should be a whole number from 1 up to {MAX_RUNS}, but is {text[:60]}.")
        return int(text)

    def given(self) -> dict[str, Any]:
        return self._values() | self.source()

    def where(self) -> dict[str, Any]:
        """The flags for renting."""
        named = {name: self.texts.get(name) for name in ("on", "time_limit", "requirements", "bill_to", "token")}
        return {} if self.is_local else named | {name: self.lines(name) for name in ("send", "secret")}

    def would_get(self, traits: Mapping[str, Any], of_env: Mapping[str, Any]) -> dict[str, str]:
        """Give the value of each setting that is left empty, for a task with these traits."""
        device = Launch(self.texts.get("on")).device or likely_device(self.texts.get("device", "auto"))
        is_wide = device == "cuda" or "model" in PRESETS[preset_name(self.preset)].settings
        known = Traits(**{**traits, "device": device, "model_width": WIDE_MODEL if is_wide else None})
        recipe = recipe_for(known, self._values(), self.preset, of_env)
        found = recipe.config.model_dump() | {name: each.value for name, each in recipe.settings.items()}
        unknown_yet = ("learning_rate", "warm_start") if "model" in self.texts else ()  # until the model is read
        return {
            name: str(value)
            for name, value in found.items()
            if isinstance(value, str | int | float)
            and name not in (*self.texts, *unknown_yet, *TaskConfig.model_fields)
        }

    def meaning(self) -> Job:
        """It runs the code that the form names, but asks the Hub for no model."""
        return self._job(self.given(), reads_model=False)

    def out(self, root: Path) -> Path | None:
        with for_setting("name"):
            return named_folder(root, self.texts["name"]) if "name" in self.texts else None

    def command(self, root: Path) -> str:
        kind = self.job if self.job in ("collect", "sweep") else "train"
        words = ["rewardlab", kind, *command_words("collect" if kind == "collect" else "train", self.given())[2:]]
        if (preset := preset_name(self.preset)) != "default":
            words += ["--preset", preset]
        shown = ["vary", "repeats"] if kind == "sweep" else []
        if not self.is_local:
            shown += ["on", "time_limit", "send", "requirements", "secret", "bill_to"]
        for name in shown:
            for line in self.lines(name):
                words += [f"--{name.replace('_', '-')}", line]
        if out := self.out(root.absolute()):
            words += ["--out", str(out.relative_to(Path.cwd()) if out.is_relative_to(Path.cwd()) else out)]
        return shlex.join(words)

    def field_for(self, error: Exception) -> str:
        setting = getattr(error, "setting", None) or ""
        return "example" if self.kind == "example" and setting in ("env", *TASK_SETTINGS) else setting

    def check(self, root: Path) -> None:
        """Each check goes on with the values that passed the ones before, so that all faults are told at once."""
        found = _bad_values(self._settings, values := self._values())
        values = {name: value for name, value in values.items() if name not in found}

        @contextlib.contextmanager
        def noting() -> Iterator[None]:
            try:
                yield
            except RewardLabError as error:
                found.setdefault(self.field_for(error), str(error))

        if values.get("warm_start") == "file" and "warm_start_file" not in values:
            found["warm_start_file"] = "A warm start from a file needs that file. Type its path, or upload it."
            del values["warm_start"]
        elif "warm_start_file" in values and values.setdefault("warm_start", "file") != "file":
            found["warm_start"] = "“Warm start file” is filled in, so choose file here; or clear that field."
            del values["warm_start"], values["warm_start_file"]
        with noting(), for_setting("name"):
            if out := self.out(root):
                require_empty(out)
        with noting():
            values["options"] = self.options()
        for obstacle in obstacles(self._parsed(values), here=self.is_local):
            found.setdefault(self.field_for(obstacle), str(obstacle))
        if self.job == "sweep":
            with noting():
                self.repeats()
        with noting():
            config = self._parsed(given := values | self.task())
            spec = spec_of(env_for(config))
            for name in ("warm_start", "policy"):
                with for_setting(name):
                    if getattr(config, name, None) == "expert":
                        expert_policy(spec)
            if "model" not in found:
                self._job(given, reads_model=True)
        if found:
            raise Problems(found)
