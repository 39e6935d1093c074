"""From `learning_rate=1e-4,4e-4` to the settings of every run."""

import csv
import difflib
import itertools
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from rewardlab.config import RunConfig
from rewardlab.errors import RewardLabError, for_setting, unknown
from rewardlab.experiment.traits import find_recipe
from rewardlab.labels import flag, option
from rewardlab.recipe import Recipe
from rewardlab.secret_options import is_secret_option

MAX_RUNS = 64
OPTION = "option."


@dataclass(frozen=True)
class Grid:
    varied: list[dict[str, str]]  # for each setting, its own values as they were typed
    recipes: list[Recipe]  # for each setting, with the first seed
    seeds: list[int]

    @property
    def configs(self) -> list[RunConfig]:
        return [recipe.config for recipe in self.recipes]

    @property
    def run_count(self) -> int:
        return len(self.configs) * len(self.seeds)


_SHORT_NAMES = {"lr": "learning_rate", "beta": "kl", "num_generations": "group_size", "rank": "lora_rank"}


def _name(typed: str) -> str:
    """Give the setting that was typed, or else `option.NAME`."""
    name = typed.strip().lower().lstrip("-")
    if (setting := name.replace("-", "_")) == "seed":
        raise RewardLabError(f"The seed is not a setting to choose. Use {flag('repeats')} to try several.")
    if setting in RunConfig.model_fields and setting != "options":
        return setting
    return OPTION + re.sub(r"^options?[.:]", "", name)


def parse_variations(texts: Iterable[str]) -> dict[str, list[str]]:
    variations: dict[str, list[str]] = {}
    for text in texts:
        typed, _, listed = " ".join(re.sub(r"^\s*options?=(?=.+=)", OPTION, text).splitlines()).partition("=")
        values = [value.strip() for value in next(csv.reader([listed[:100_000]], skipinitialspace=True), [])]
        if not (typed.strip() and values and all(values)):
            raise RewardLabError(f"What varies is written NAME=A,B, such as steps=20,40, but got {text[:80]!r}.")
        if (name := _name(typed)) in variations:
            raise RewardLabError(f"{name} is varied twice. List all its values once, with commas between.")
        if name.startswith(OPTION) and any(is_secret_option(name.removeprefix(OPTION), value) for value in values):
            advice = f"Give it with {option(name.removeprefix(OPTION) + '=…')}."
            raise RewardLabError(f"{name} is a secret, and a sweep shows what it varies.", advice)
        variations[name] = values
    return variations


def _recipe(given: Mapping[str, Any], varied: Mapping[str, str], preset: str, **how: Any) -> Recipe:
    values = {**given, **{name: value for name, value in varied.items() if not name.startswith(OPTION)}}
    options = {name.removeprefix(OPTION): value for name, value in varied.items() if name.startswith(OPTION)}
    if isinstance(own := values.get("options", {}), dict):
        values["options"] = own | options
    if varied.get("warm_start", "file") != "file":
        values.pop("warm_start_file", None)
    try:
        return find_recipe(values, preset, **how)
    except RewardLabError as error:
        for name in options:
            if repr(name) in str(error) and difflib.get_close_matches(name, RunConfig.model_fields, cutoff=0.8):
                raise unknown("setting", name, RunConfig.model_fields) from error
            if repr(name) in str(error) and name in _SHORT_NAMES:
                raise RewardLabError(f"Unknown setting {name!r}. Did you mean {_SHORT_NAMES[name]!r}?") from error
        if error.setting in varied or (options and error.setting == "options"):
            error.setting = "vary"
        raise


def make_grid(given: Mapping[str, Any], vary: Iterable[str], repeats: int, preset: str = "default", **how: Any) -> Grid:
    """Combine the varied values, on top of the `given` settings. `how` is for `find_recipe`."""
    with for_setting("vary"):
        variations = parse_variations(vary)
        if (count := repeats * math.prod(map(len, variations.values()))) > MAX_RUNS:
            raise RewardLabError(f"That makes {count:,} runs, and a sweep may have {MAX_RUNS}. Vary less.")
        if count < 2:
            raise RewardLabError(f"A sweep needs two runs or more. Try {flag('vary', 'learning_rate=1e-4,4e-4')}.")
        varied = [dict(zip(variations, values, strict=True)) for values in itertools.product(*variations.values())]
        recipes = [_recipe(given, each, preset, **how) for each in varied]
        configs = [recipe.config for recipe in recipes]
        for (first, one), (second, other) in itertools.combinations(zip(varied, configs, strict=True), 2):
            if one == other:
                raise RewardLabError(f"{in_words(first)} and {in_words(second)} are the same. List each value once.")
    return Grid(varied, recipes, list(range(configs[0].seed, configs[0].seed + repeats)))


def in_words(varied: Mapping[str, str]) -> str:
    return ", ".join(f"{name.removeprefix(OPTION)}={value}" for name, value in varied.items()) or "as given"
