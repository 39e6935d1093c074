"""A verdict for a finished run on other tasks, stored with the run."""

import functools
import re
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rewardlab import seeds
from rewardlab.checks.verification import Track
from rewardlab.config import TASKS, RunConfig, TaskConfig
from rewardlab.envs.registry import EnvFactory, env_for, spec_of, unnamed_code
from rewardlab.envs.tasks.task_set import TaskSet
from rewardlab.episode import Episode
from rewardlab.errors import RewardLabError
from rewardlab.experiment.baselines import Help
from rewardlab.experiment.evaluation import Evaluation, Evaluator, plays_of
from rewardlab.experiment.long_prompts import without_long_prompts
from rewardlab.experiment.preparation import describe_env, fresh_path, new_record, settled
from rewardlab.experiment.rival_choice import require_rivals
from rewardlab.experiment.rivals import Rivals, Teaching, training_seconds
from rewardlab.experiment.warm_start_chats import imitated_among
from rewardlab.files import compact_json
from rewardlab.learner.learner import Learner
from rewardlab.model.source import ModelSource, trained_model
from rewardlab.recipe import MOST_FINAL_EPISODES
from rewardlab.report.writing import write_report
from rewardlab.rollout.held_out import HeldOutTasks
from rewardlab.rollout.policies.choice import model_policy
from rewardlab.secret_options import is_secret_option
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder
from rewardlab.store.logs import append_rows
from rewardlab.store.players import PLAYERS, named_rivals
from rewardlab.store.run_tasks import split_options, store_tasks, stored_tasks, tasks_of
from rewardlab.store.upgrade import chosen_eval_temperature, with_todays_graders

OF_THE_EVALUATION = ("rival", "eval_temperature", "endpoint_model", "concurrency", "timeout")


def _settings(run: RunFolder, named: Mapping[str, Any], options: Mapping[str, Any], episodes: int | None) -> RunConfig:
    """Give the run's settings, overridden by those `named`. Its options carry over only to its own kind of task."""
    record = run.record()
    if record.kind != "train" or not (run / names.METRICS).exists():
        raise RewardLabError(f"The run {run.name} is not a finished training run.")
    afresh = {"rival": (), "eval_temperature": chosen_eval_temperature(record.config, record.rules), "report_to": ()}
    afresh |= {name: named[name] for name in OF_THE_EVALUATION if name in named}
    own = RunConfig.parse(with_todays_graders(run.config_with_secrets()) | afresh)
    named = {name: value for name, value in named.items() if name not in OF_THE_EVALUATION}
    if other_tasks := named.pop("tasks", None) or named.get("eval_tasks"):
        named = {"env": TASKS, **named, "tasks": None, "eval_tasks": other_tasks}  # all of them are for the verdict
    is_own = named.get("env", own.env) == own.env
    if is_own and (unnamed := unnamed_code(record.config, named)):
        raise RewardLabError(f"This run's environment is outside code. If you trust it, add {unnamed}")
    source = (own.task_config if is_own else TaskConfig()).model_dump() | named
    kept = {
        k: v
        for k, v in source["options"].items()
        if not (other_tasks and k in ("subset", "split", "eval_split", "sheet", "eval_sheet", "slice"))
    }
    config = RunConfig.parse(own.model_dump() | source | {"options": {**kept, **options}})
    config = config.model_copy(update={"options": split_options(run, config) | config.options})
    if tasks := other_tasks and tasks_of(env_for(config)):
        episodes = episodes or min(max(tasks.info.counts["final"], 2), MOST_FINAL_EPISODES)
        config = config.model_copy(update={"options": {**_own_choices(run, tasks, episodes), **config.options}})
    return RunConfig.parse(config.model_dump() | {"eval_episodes": episodes or own.eval_episodes})


def _own_choices(run: RunFolder, tasks: TaskSet, episodes: int) -> dict[str, str]:
    """Give the option that constrains the model to the run's few answers again, if they cover the new tasks."""
    config = run.record().config
    if not config.get("tasks") or list(config["reward"]) != ["exact"] or config.get("tools") or config.get("agent"):
        return {}
    known = stored_tasks(run).info.few_answers
    answers = {str(tasks.info.columns.answer_of(tasks.task(seed).row)).strip() for seed in seeds.FINAL[:episodes]}
    return {"choices": compact_json(known)} if answers <= set(known) else {}


def _teaching(run: RunFolder, config: RunConfig, make_env: EnvFactory, untrained: list[Episode]) -> Teaching:
    """Give what a rival may learn from: the run's own rows, where all of the test's are final."""
    planned, final = run.record().seed_range("training"), {each.task for each in untrained}
    if not (tasks := tasks_of(make_env)):
        is_held_out = HeldOutTasks(make_env, untrained, seeds.CHECKPOINT[: config.checkpoint_episodes]).forbids
        return Teaching(make_env, planned, training_seconds(run), is_held_out)
    if not tasks.info.is_split and not (run / names.TASKS).exists():
        raise RewardLabError("There are no training tasks to learn from.")
    taught = make_env if tasks.info.is_split else env_for(config, stored_tasks(run))
    return Teaching(taught, planned, training_seconds(run), final.__contains__)


def _evaluate(run: RunFolder, test: RunFolder, config: RunConfig, make_env: EnvFactory, track: Track) -> None:
    """Have every player play the test's final tasks.

    Nothing is chosen on those: where there are no others, each side decodes as it did in the run.
    """
    record, trained, tasks = run.record(), trained_model(run), tasks_of(make_env)
    has_checkpoints = not tasks or tasks.info.is_split
    count = min(config.checkpoint_episodes, config.eval_episodes) if has_checkpoints else 0
    evaluator = Evaluator(test, track, seeds.CHECKPOINT[:count])

    def learner(source: ModelSource, *, new_adapter: bool = False) -> Learner:
        return Learner(model_policy(source, config, record.date, new_adapter=new_adapter), make_env)

    def evaluate(who: str, model: Learner) -> Evaluation:
        is_carried = not has_checkpoints and config.eval_temperature is None and who in record.players
        return evaluator.model(who, plays_of(model), record.temperature_of(who) if is_carried else None)

    base = ModelSource(trained.name, trained.revision)
    before = evaluate("pre", model := learner(base))
    if evaluator.needs_greedy:
        evaluator.model("greedy", plays_of(model), 0.0)
    tried = evaluate("post", model := learner(trained)).decoding
    habits = [*tried.sampled, *tried.greedy]
    habits = habits or list(model.evaluate(seeds.CHECKPOINT[: max(2, config.eval_episodes // 8)], tried.temperature))
    helped = Help(habits, config.eval_episodes // 2 if model.spec.adaptation.costly_rewards else None)
    del model
    for who, player in PLAYERS.items():
        if player.function and not player.needs_expert:
            evaluator.baseline(who, make_env, helped)
    untrained = functools.partial(learner, base, new_adapter=True)
    rivals = Rivals(evaluator, make_env, untrained, lambda: _teaching(run, config, make_env, before.episodes))
    for who, name in named_rivals(config.rival).items():
        rivals.play(who, name)


def measure_elsewhere(
    run: RunFolder, named: Mapping[str, Any], options: Mapping[str, str], episodes: int | None, track: Track
) -> RunFolder:
    """Test a run on other tasks. The test is a small run folder under `tests/`, which appears whole or not at all."""
    config, trained, record = _settings(run, named, options, episodes), trained_model(run), run.record()
    config = settled(config, make_env := env_for(config))
    make_env = without_long_prompts(make_env, config, trained)
    final = seeds.FINAL[: config.eval_episodes]
    require_rivals(config, spec_of(make_env))
    with tempfile.TemporaryDirectory(dir=run.path, prefix=".") as scratch:
        draft = RunFolder(Path(scratch) / "test")
        draft.path.mkdir()
        carried = record.model_dump(include={"model_id", "model_revision", "warm_start_source"})
        ranges = {"final": {"first": final.start, "count": len(final)}}
        about = describe_env(make_env)
        draft.write_record(
            new_record(kind="test", config=config.model_dump(mode="json"), seeds=ranges, **carried, **about)
        )
        _evaluate(run, draft, config, make_env, track)
        shutil.copy(run / names.TRAINING_TASKS, draft.path)
        imitated = sorted(imitated_among(run, make_env, final))
        append_rows(
            draft / names.TRAINING_TASKS, [{"stage": "warm_start", "seed": None, "task": key} for key in imitated]
        )
        store_tasks(draft, make_env, final)
        shown = [f"-{name}-{value}" for name, value in options.items() if not is_secret_option(name, value)]
        suffix = re.sub(r"[^\w.-]+", "-", "".join(shown))[:60]
        (run / names.TESTS).mkdir(exist_ok=True)
        test = RunFolder(draft.path.rename(fresh_path(run / names.TESTS, config, suffix)))
    write_report(test)
    write_report(run)
    return test
