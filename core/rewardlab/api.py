"""Reward Lab from Python. The commands and the dashboard call these too."""

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, overload

from rewardlab.checks import verification
from rewardlab.checks.readiness import check_environment
from rewardlab.config import MACHINE_SETTINGS, TASK_SETTINGS, CollectConfig, Settings, TaskConfig, gather_settings
from rewardlab.envs.registry import env_for, spec_of
from rewardlab.episode import Episode, iter_episodes
from rewardlab.errors import RewardLabError, unknown
from rewardlab.experiment.feasibility import require_feasible
from rewardlab.experiment.long_prompts import without_long_prompts
from rewardlab.experiment.preparation import prepare_collection, prepare_repeats, prepare_training
from rewardlab.experiment.reward_calls import calls_sentence
from rewardlab.experiment.sweeps.folder import find_sweep
from rewardlab.experiment.sweeps.grid import make_grid
from rewardlab.experiment.sweeps.ranking import rank
from rewardlab.experiment.traits import find_recipe
from rewardlab.hub import push
from rewardlab.hub.transport import time_limits
from rewardlab.model.devices import default_model
from rewardlab.processes import launched_processes
from rewardlab.recipe import PRESETS, Setting, preset_name
from rewardlab.report import headline
from rewardlab.report.overview import collection_summary
from rewardlab.report.repeats import Spread, write_repeats_report
from rewardlab.report.two_runs import compare_named
from rewardlab.serving.predictions import REPLY, Prompts
from rewardlab.serving.weights import weights_of
from rewardlab.stats.metrics import read_metrics
from rewardlab.stats.results import FileComparison, Metrics, RunVerdict
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder, find_run, require_empty
from rewardlab.store.status import State, read_status
from rewardlab.tables.writing import require_writable
from rewardlab.user_code import objects
from rewardlab.workers import using
from rewardlab.workers.caller import as_a_guest
from rewardlab.workers.control import stop_worker
from rewardlab.workers.display import Display
from rewardlab.workers.launch import Launch
from rewardlab.workers.sweeps import begin_sweep, resume_sweep

StrPath = str | os.PathLike[str]

_EPISODE_FILES = names.EVALUATIONS | {
    "collected": names.COLLECTED_EPISODES,
    "training": names.TRAIN_EPISODES,
    "checkpoints": names.CHECKPOINT_EPISODES,
}


@dataclass(frozen=True, repr=False)
class Run:
    """A run's folder, read anew at each use. Wherever a path or a run's name is taken, so is this."""

    path: Path
    _given: Mapping[str, Any] = field(default_factory=dict, compare=False)  # its code and tasks, as they were given

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        results = self.results
        return f"<Run {self.name}: {headline.title(results) if results else self.state}>"

    @property
    def _folder(self) -> RunFolder:
        return RunFolder(self.path)

    @property
    def name(self) -> str:
        return self._folder.name

    @property
    def state(self) -> State:
        return read_status(self._folder).state

    @property
    def config(self) -> dict[str, Any]:
        return self._folder.record().config

    @property
    def recipe(self) -> dict[str, Setting]:
        """Each setting of training, as its value and its reason."""
        return {name: Setting(entry.value, entry.reason) for name, entry in self._folder.record().recipe.items()}

    @property
    def results(self) -> Metrics | None:
        """The metrics as typed values. None for a collection, and until a run has finished."""
        return read_metrics(self._folder) if (self._folder / names.METRICS).exists() else None

    @property
    def verdict(self) -> RunVerdict | None:
        return results.verdict if (results := self.results) else None

    @property
    def reasons(self) -> list[str]:
        """Why its verdict is `suspect`."""
        return results.reasons if (results := self.results) else []

    @property
    def metrics(self) -> dict[str, Any]:
        """What `--json` prints: a run's metrics, or a collection's summary."""
        if self._folder.record().kind == "collect" and self.state == "finished":
            return collection_summary(self._folder).to_dict()
        if results := self.results:
            return results.to_dict()
        raise RewardLabError(f"The run {self.name} is {self.state}, and has no metrics yet.")

    def episodes(self, which: str | None = None) -> list[Episode]:
        """Read the final episodes, or those of `pre`, `random`, `training`, `checkpoints` and so on."""
        which = which or ("collected" if self._folder.record().kind == "collect" else "post")
        if which not in _EPISODE_FILES:
            raise unknown("set of episodes", which, _EPISODE_FILES)
        return list(iter_episodes(self._folder / _EPISODE_FILES[which]))

    def resume(self, steps: int | None = None, **flags: Any) -> "Run":
        """Go on from the last checkpoint or, with `steps`, train a finished run to so many in all."""
        launch = _launch(flags)
        machines = {name: value for name in MACHINE_SETTINGS if (value := flags.pop(name, None)) is not None}
        with self._naming_its_task(flags) as named:
            launch.resume(self._folder, named | machines, steps)
        return Run(self.path, {**self._given, **_task_of(flags)})

    def again(self, **flags: Any) -> "Run":
        """Do a new run with this one's settings. The `flags` are those of `resume`."""
        launch = _launch(flags)
        with self._naming_its_task(flags) as named:
            return Run(launch.again(self._folder, named).path, {**self._given, **_task_of(flags)})

    def stop(self, token: str | None = None) -> None:
        with as_a_guest():
            stop_worker(self._folder, token)

    def verify(self, regenerate: int = 0, progress: bool = True, **flags: Any) -> verification.Verification:
        """Replay the episodes and recompute the figures. Code that was not given to this `Run` is not run."""
        with self._naming_its_task(flags) as named:
            return verification.verify(self._folder, named, regenerate, Display(progress).track)

    def test(self, episodes: int | None = None, progress: bool = True, **flags: Any) -> "Run":
        """Get a verdict on other tasks, which is stored with the run. What is not given is the run's own."""
        own = {name: value for name, value in self._given.items() if name not in ("tasks", "eval_tasks")}
        if "env" in flags or ("env" in own and "tasks" in flags):
            own = {}
        rows = {name: self._given[name] for name in ("tasks", "eval_tasks") if name in self._given}
        are_own_rows = not flags.keys() & {"env", "tasks", "eval_tasks"}
        with _call(own | flags | (rows if are_own_rows else {})) as given:
            from rewardlab.experiment.transfer import OF_THE_EVALUATION, measure_elsewhere

            options = given.pop("options", {})
            TaskConfig.require_known(given.keys() - set(OF_THE_EVALUATION))
            named = {name: value for name, value in given.items() if name in own or name in flags}
            return Run(measure_elsewhere(self._folder, named, options, episodes, Display(progress).track).path)

    def push(
        self, repo: str, *, public: bool = False, yes: bool | str = False, token: str | None = None
    ) -> push.Pushed:
        """Upload the adapter and the evidence. Publishing or replacing raises an error with its terms, unless `yes`."""
        with as_a_guest():
            return push.push_run(self._folder, repo, public=public, token=token, agreed=yes)

    def predict(
        self, rows: Any, out: StrPath | None = None, *, device: str = "auto", progress: bool = True, **flags: Any
    ) -> Any:
        """Answer each row once, in order, with the run's own prompt, constraint and decoding.

        A list of prompts gives a list of replies. A DataFrame gives one with the column `reply`, and a file or other
        rows give dicts with that key. With `out`, they are written to that file, whose path is returned.
        """
        display = Display(progress)
        target = Path(out).expanduser() if out else None
        rows = list(rows) if isinstance(rows, Iterator) else rows
        sheet = flags.pop("sheet", None)
        with self._naming_its_task(flags) as named:
            prompting = using.trusted_prompting(self._folder, named, plays=True)
            if isinstance(rows, str | os.PathLike):
                prompts = Prompts.in_file(Path(rows).expanduser(), prompting, sheet)
            elif not (given := [prompting.row_of(each) for each in objects.rows_of(rows)]):
                if target:
                    raise RewardLabError(f"There are no rows to answer, so {target} was not written.")
                return []
            else:
                prompts = Prompts("The list", lambda: ((f"row {n}", r) for n, r in enumerate(given, 1)), prompting)
            if target:
                require_writable(target)
            model = using.load_model(prompting, device, display)
            if target:
                using.write_predictions(prompts, model, target, display)
            else:
                answered = list(display.track("Answering", prompts.answered(model), prompts.count))
        for remark in prompts.remarks():
            display.say(remark)
        return target or _like(rows, answered, prompts.earlier_reply)

    def export(self, out: StrPath, progress: bool = True, **flags: Any) -> Path:
        """Merge the adapter into its model, with the run's system prompt, generation settings and constraint.

        A run that is not finished gives its best checkpoint so far.
        """
        require_empty(out := Path(out).expanduser().resolve())
        with self._naming_its_task(flags) as named:
            weights, display = weights_of(self._folder), Display(progress)
            try:
                prompting = using.trusted_prompting(self._folder, named, plays=False)
            except RewardLabError as error:  # an earlier release did not store an environment's instructions
                prompting = None
                display.say(f"The model is exported without its system prompt and schema. {error}")
            from rewardlab.serving.exporting import export_model

            export_model(self._folder, weights, prompting, out)
        if weights.remark:
            display.say(weights.remark)
        return out

    @contextlib.contextmanager
    def _naming_its_task(self, flags: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        with _call({**self._given, **flags}) as named:
            self._folder.give_secrets(named.pop("options", {}))
            TaskConfig.require_known(named)
            yield named


@dataclass(frozen=True)
class Repeats:
    """Runs that differ in their training seeds."""

    path: Path
    runs: list[Run]
    spread: Spread | None  # None until all have finished

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def verdict(self) -> RunVerdict | None:
        return self.spread.verdict if self.spread else None


@dataclass(frozen=True)
class Sweep:
    """Runs that differ in some settings."""

    path: Path

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def runs(self) -> list[Run]:
        return [Run(folder.path) for folder in find_sweep(str(self.path)).runs()]

    @property
    def ranking(self) -> dict[str, Any]:
        """What `rewardlab sweep --json` prints."""
        return rank(find_sweep(str(self.path)))


@overload
def train(tasks: Any = None, *, repeats: None = None, **flags: Any) -> Run: ...
@overload
def train(tasks: Any = None, *, repeats: int, **flags: Any) -> Run | Repeats: ...
def train(tasks: Any = None, *, repeats: int | None = None, **flags: Any) -> Run | Repeats:
    """Do a whole run: evaluate, warm start, GRPO, evaluate, report. Any flag of `rewardlab train` is a keyword.

    `tasks` and `eval_tasks` are a path, a Hub data set, a list of dicts, a DataFrame or a `datasets.Dataset`.
    `reward`, `tools`, `agent` and `env` take functions and classes as well as names. `options` is a dict.
    An interrupt returns the run, stopped. `progress=False` prints nothing.
    """
    flags["tasks"] = tasks
    launch, out = _launch(flags), _out(flags)
    count = 1 if repeats is None else repeats
    if not 1 <= count <= 100:
        raise RewardLabError(f"The setting repeats should be from 1 to 100, but is {count}.", setting="repeats")
    if count > 1 and launched_processes() > 1:
        raise RewardLabError("Under a launcher, start one run for each seed in place of repeats.")
    preset = preset_name(flags.pop("preset", None) or "default")
    with _call(flags) as given:
        with time_limits():
            recipe = find_recipe(given, preset, device=launch.device)

        def prepare() -> Iterable[RunFolder]:
            require_feasible(recipe.config, here=launch.device is None)
            return prepare_repeats(recipe, out, count) if count > 1 else [prepare_training(recipe, out)]

        folders = launch.start(recipe.config.model_dump(), prepare, count, PRESETS[preset].gpu_memory_gb)
    runs = [Run(folder.path, _task_of(flags)) for folder in folders]
    if count == 1:
        return runs[0]
    group = runs[0].path.parent
    return Repeats(group, runs, write_repeats_report(group) if all(run.state == "finished" for run in runs) else None)


def collect(tasks: Any = None, **flags: Any) -> Run:
    """Play episodes with one `policy`. The rest is as for `train`."""
    flags["tasks"] = tasks
    launch, out = _launch(flags), _out(flags)
    with _call(flags) as given:
        config = CollectConfig.parse(given)

        def prepare() -> list[RunFolder]:
            require_feasible(config, here=launch.device is None)
            return [prepare_collection(config, out)]

        if launch.device is None and not (launch.sync or launch.detach):  # only training is synced unasked
            launch = dataclasses.replace(launch, sync="off")
        (folder,) = launch.start(config.model_dump(), prepare)
    return Run(folder.path, _task_of(flags))


def sweep(
    tasks: Any = None, *, vary: Iterable[str] | None = None, resume: StrPath | None = None, **flags: Any
) -> Sweep:
    """Train every combination of the values in `vary`, each written `NAME=A,B`. The rest is as for `train`."""
    if launched_processes() > 1:
        raise RewardLabError("A sweep cannot run under a launcher. Start it alone: it uses every GPU of this machine.")
    flags["tasks"] = tasks
    launch = _launch(flags)
    own: dict[str, Any] = {name: flags.pop(name, None) for name in ("repeats", "preset", "out")} | {"vary": vary}
    with _call(flags) as given:
        if resume:
            named = given | {name: value for name, value in own.items() if value}
            return Sweep(resume_sweep(launch, os.fspath(resume), named).path)
        preset = preset_name(own["preset"] or "default")
        lines = [vary] if isinstance(vary, str) else vary or []
        with time_limits():
            grid = make_grid(given, lines, own["repeats"] or 1, preset, device=launch.device)
        return Sweep(begin_sweep(launch, grid, _out(own), PRESETS[preset].gpu_memory_gb).path)


def load(run: StrPath, **task: Any) -> Run:
    """Open a run by its folder or its name. A `reward`, `tools`, `env` or `tasks` given here serves its methods."""
    TaskConfig.require_known(task)
    return Run(find_run(os.fspath(run)).path, {name: value for name, value in task.items() if value is not None})


def compare(
    pre: StrPath, post: StrPath, *, reward_column: str | None = None, pair_on: str | Sequence[str] = ()
) -> FileComparison:
    """Say whether reward differs between two runs, two sets of repeats, or two episode files, ours or anyone's."""
    with as_a_guest():
        return compare_named(Path(pre), Path(post), reward_column, [pair_on] if isinstance(pair_on, str) else pair_on)


def check(model: str | None = None, thinking: int | None = None, **task: Any) -> dict[str, Any]:
    """Give what `rewardlab check --json` prints. The `model` "none" leaves the model untried."""
    tries_model = (model or "").strip().lower() != "none"
    with _call(task) as given:
        make_env = env_for(TaskConfig.parse(given))
        reader = (model or default_model()) if tries_model else None
        fitted = without_long_prompts(make_env, Settings.parse(given), reader)
        found = check_environment(fitted, (model or "") if tries_model else None, thinking)
        recipe = find_recipe(given | {"model": model if tries_model else None}) if found["ok"] else None
    spec = spec_of(make_env)
    settings = recipe.settings if recipe else {}
    return found | {
        "rewards": list(map(dataclasses.asdict, spec.adaptation.trials)),
        "calls": calls_sentence(recipe.config, spec) if recipe else None,
        "traits": dataclasses.asdict(recipe.traits) if recipe and recipe.traits else None,
        "training_defaults": dict(spec.training_defaults),
        "recipe": {name: setting._asdict() for name, setting in settings.items()},
    }


@contextlib.contextmanager
def _call(flags: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Give the settings as plain values, while their objects are at hand by name."""
    with as_a_guest(), objects.named(flags) as named:
        yield gather_settings(named)


def _launch(flags: dict[str, Any]) -> Launch:
    """Take out the flags that say where the job is done."""
    own = {each.name: flags.pop(each.name, None) for each in dataclasses.fields(Launch) if each.name != "display"}
    given = {name: value for name, value in own.items() if value is not None}
    return Launch(**given, display=Display(flags.pop("progress", True)))


def _like(given: Any, answered: list[dict[str, Any]], earlier_reply: str) -> Any:
    replies = [row[REPLY] for row in answered]
    if hasattr(given, "assign"):  # a DataFrame of pandas, whose index and types are kept
        return given.rename(columns={REPLY: earlier_reply}).assign(**{REPLY: replies})
    are_prompts = not isinstance(given, str | os.PathLike) and all(isinstance(each, str | list) for each in given)
    return replies if are_prompts else answered


def _out(flags: dict[str, Any]) -> Path | None:
    return Path(out).expanduser() if (out := flags.pop("out", None)) else None


def _task_of(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Keep the code, and rows that can be read again. A file of tasks is found by the run's own settings."""
    kept = {name: flags[name] for name in ("env", *TASK_SETTINGS) if flags.get(name) is not None}
    kept.pop("schema", None)  # the run holds it
    for name in ("tasks", "eval_tasks"):
        if isinstance(kept.get(name), str | os.PathLike | Iterator):
            del kept[name]
    return kept
