"""A verdict for a finished run on other tasks, stored with the run."""

import re
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rewardlab import seeds
from rewardlab.checks.verification import Track
from rewardlab.config import TASKS, RunConfig, TaskConfig
from rewardlab.envs.registry import env_for, unnamed_code
from rewardlab.envs.tasks.task_set import TaskSet
from rewardlab.errors import RewardLabError
from rewardlab.experiment.evaluation import evaluate
from rewardlab.experiment.long_prompts import without_long_prompts
from rewardlab.experiment.preparation import describe_env, fresh_path, new_record, settled
from rewardlab.experiment.warm_start_chats import imitated_among
from rewardlab.files import compact_json
from rewardlab.learner.learner import Learner
from rewardlab.model.source import ModelSource, trained_model
from rewardlab.recipe import MOST_FINAL_EPISODES
from rewardlab.report.writing import write_report
from rewardlab.rollout.policies.choice import model_policy
from rewardlab.secret_options import is_secret_option
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder
from rewardlab.store.logs import append_rows
from rewardlab.store.players import PLAYERS
from rewardlab.store.run_tasks import split_options, store_tasks, stored_tasks, tasks_of
from rewardlab.store.upgrade import with_todays_graders


def _settings(run: RunFolder, named: Mapping[str, Any], options: Mapping[str, Any], episodes: int | None) -> RunConfig:
    """The run's own, with what is `named` in their place. Its options carry over only to its own kind of task."""
    record = run.record()
    if record.kind != "train" or not (run / names.METRICS).exists():
        raise RewardLabError(f"The run {run.name} is not a finished training run.")
    own, named = RunConfig.parse(with_todays_graders(run.config_with_secrets())), dict(named)
    if other_tasks := named.pop("tasks", None) or named.get("eval_tasks"):
        named = {"env": TASKS, **named, "tasks": None, "eval_tasks": other_tasks}  # all of them are for the verdict
    is_own = named.get("env", own.env) == own.env
    if is_own and (unnamed := unnamed_code(record.config, named)):
        raise RewardLabError(f"This run's environment is outside code. If you trust it, add {unnamed}")
    source = (own.task_config if is_own else TaskConfig()).model_dump() | named
    kept = {
        k: v
        for k, v in source["options"].items()
        if not (other_tasks and k in ("subset", "split", "eval_split", "sheet", "eval_sheet"))
    }
    config = RunConfig.parse(own.model_dump() | source | {"options": {**kept, **options}})
    config = config.model_copy(update={"options": split_options(run, config) | config.options})
    if tasks := other_tasks and tasks_of(env_for(config)):
        episodes = episodes or min(max(tasks.info.counts["final"], 2), MOST_FINAL_EPISODES)
        config = config.model_copy(update={"options": {**_own_choices(run, tasks, episodes), **config.options}})
    return RunConfig.parse(config.model_dump() | {"eval_episodes": episodes or own.eval_episodes})


def _own_choices(run: RunFolder, tasks: TaskSet, episodes: int) -> dict[str, str]:
    """A model that was constrained to a few answers is so again, if they cover the new tasks."""
    config = run.record().config
    if not config.get("tasks") or list(config["reward"]) != ["exact"] or config.get("tools"):
        return {}
    known = stored_tasks(run).info.few_answers
    answers = {str(tasks.info.columns.answer_of(tasks.task(seed).row)).strip() for seed in seeds.FINAL[:episodes]}
    return {"choices": compact_json(known)} if answers <= set(known) else {}


def measure_elsewhere(
    run: RunFolder, named: Mapping[str, Any], options: Mapping[str, str], episodes: int | None, track: Track
) -> RunFolder:
    """The test is a small run folder of its own, under `tests/`. It appears there whole or not at all."""
    config, trained, record = _settings(run, named, options, episodes), trained_model(run), run.record()
    config = settled(config, make_env := env_for(config))
    make_env = without_long_prompts(make_env, config, trained)
    final = seeds.FINAL[: config.eval_episodes]

    def learner(source: ModelSource) -> Learner:
        return Learner(model_policy(source, config, record.date), make_env)

    with tempfile.TemporaryDirectory(dir=run.path, prefix=".") as scratch:
        (draft := RunFolder(Path(scratch) / "test")).path.mkdir()
        carried = record.model_dump(include={"model_id", "model_revision", "warm_start_source"})
        ranges = {"final": {"first": final.start, "count": len(final)}}
        about = describe_env(make_env)
        draft.write_record(
            new_record(kind="test", config=config.model_dump(mode="json"), seeds=ranges, **carried, **about)
        )
        evaluate("pre", draft, learner(ModelSource(trained.name, trained.revision)), track)
        evaluate("post", draft, after := learner(trained), track)
        habits = list(after.evaluate(seeds.CHECKPOINT[: max(2, len(final) // 8)]))
        for who, player in PLAYERS.items():
            if player.function and not player.needs_expert:
                evaluate(
                    who, draft, after, track, habits, len(final) // 2 if after.spec.adaptation.costly_rewards else None
                )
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
