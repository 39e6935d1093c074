"""Checking a job's settings and claiming its folder. Nothing is written until every check has passed."""

import importlib.metadata
import itertools
import platform
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

from rewardlab import seeds
from rewardlab.addresses import is_address
from rewardlab.checks.env_drift import fingerprint
from rewardlab.config import CollectConfig, TaskConfig
from rewardlab.envs.registry import EnvFactory, env_for, spec_of
from rewardlab.envs.tasks.factory import TaskFactory
from rewardlab.errors import RewardLabError, for_setting
from rewardlab.experiment.continuing import parent_of, require_held_out, start_from, training_seeds
from rewardlab.experiment.long_prompts import without_long_prompts
from rewardlab.experiment.rival_choice import require_answers, require_rivals
from rewardlab.experiment.trackers import require_trackers
from rewardlab.experiment.warm_start_chats import MatchedChat, not_held_out, store_chats
from rewardlab.experiment.warm_start_file import Demonstrations, read_demonstrations
from rewardlab.files import write_json
from rewardlab.model.source import find_model, find_policy_model, trained_model
from rewardlab.recipe import Recipe
from rewardlab.rollout.policies.scripted import expert_policy
from rewardlab.serving.prompting import reply_format_of
from rewardlab.stats.valid_replies import text_constraint
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder, RunRecord, evidence_root, folder_with, require_empty
from rewardlab.store.run_tasks import split_options, store_tasks, tasks_of
from rewardlab.store.status import Status, write_status

Config = TypeVar("Config", bound=TaskConfig)

_PACKAGES = (
    "rewardlab",
    "torch",
    "transformers",
    "peft",
    "llguidance",
    "numpy",
    "scipy",
    "vmecpp",
    "openenv",
    "math-verify",
)


def prepare_training(recipe: Recipe, out: Path | None) -> RunFolder:
    config = settled(recipe.config, make_env := env_for(recipe.config))
    with for_setting("model"):
        parent = parent_of(config.model)
        source = trained_model(parent) if parent else find_model(config.model) if config.model else None
    usual_model = recipe.settings["model"].value if "model" in recipe.settings else None
    spec = spec_of(make_env := without_long_prompts(make_env, config, source or usual_model))
    if spec.adaptation.untrainable:
        with for_setting("tasks"):
            raise RewardLabError(spec.adaptation.untrainable)
    if config.warm_start == "expert":
        expert_policy(spec)
    if config.algorithm == "SFT":
        with for_setting("loss"):
            require_answers(spec, "SFT")
    require_rivals(config, spec)
    require_trackers(config.report_to)
    ranges = {
        "warm_start": seeds.warm_start_seeds(config.seed)[: config.warm_start_episodes],
        "training": seeds.grpo_seeds(config.seed)[: config.steps * config.tasks_per_step],
        "checkpoint": seeds.CHECKPOINT[: config.checkpoint_episodes],
        "final": seeds.FINAL[: config.eval_episodes],
    }
    record = _record(config, make_env, ranges, kind="train", warm_start_source=config.warm_start)
    record = record.with_recipe(**recipe.settings)
    with for_setting("warm_start_file"):
        given = read_demonstrations(config.warm_start_file, spec) if config.warm_start_file else Demonstrations()
        chats = not_held_out(given.chats, make_env, record) if given.chats else []
    if parent:
        with for_setting("model"):
            require_held_out(parent, config, record, make_env)
    model = {"model_id": source.name, "model_revision": source.revision} if source else {}
    record = record.model_copy(update=model | {"parent": parent.name if parent else None})
    played = itertools.chain(*ranges.values(), (each.seed for each in given.episodes), training_seeds(config))
    folder = _claim(out, config, record, make_env, played, chats)
    if parent:
        start_from(parent, folder)
    return folder


def prepare_collection(config: CollectConfig, out: Path | None) -> RunFolder:
    if config.policy.lower() not in ("random", "expert") and (run := folder_with(names.RUN, config.policy)):
        config = config.model_copy(update={"options": split_options(RunFolder(run), config) | config.options})
    config = settled(config, make_env := env_for(config))
    spec = spec_of(make_env)
    model: dict[str, Any] = {}
    if config.policy.lower() == "expert":
        expert_policy(spec)
    elif is_address(config.policy):
        from rewardlab.rollout.policies.endpoint import EndpointPolicy

        with for_setting("policy"):
            model = {"model_id": EndpointPolicy(config.policy, config).model}
    elif config.policy.lower() != "random":
        with for_setting("policy"):
            source = find_policy_model(config.policy)
        model = {"model_id": source.name, "model_revision": source.revision}
        make_env = without_long_prompts(make_env, config, source)
    ranges = {"collected": range(config.seed, config.seed + config.episodes)}
    record = _record(config, make_env, ranges, kind="collect", **model)
    return _claim(out, config, record, make_env, ranges["collected"])


def settled(config: Config, make_env: EnvFactory) -> Config:
    return config.model_copy(update=make_env.settled(config)) if isinstance(make_env, TaskFactory) else config


def new_record(**fields: Any) -> RunRecord:
    """Make a record, stamped with the time and with the versions of the packages that shape a result."""
    versions = {"python": platform.python_version()}
    for name in _PACKAGES:
        for distribution in importlib.metadata.distributions(name=name):
            versions.setdefault(name, distribution.version)
    now = datetime.now(UTC).isoformat(timespec="milliseconds")
    return RunRecord(created_at_utc=now, packages=versions, **fields)


def describe_env(make_env: EnvFactory) -> dict[str, Any]:
    """Give the fields of a `RunRecord` that describe the environment."""
    spec = spec_of(make_env)
    tasks = None if isinstance(make_env, TaskFactory) else tasks_of(make_env)
    rates = {"training_rates": dict(spec.training_rates), "evaluation_rates": dict(spec.evaluation_rates)}
    about = {"env_id": spec.id, "env_seeded": spec.seeded, "env_fingerprint": fingerprint(spec)}
    left_out = {
        "ranking_terms": list(spec.adaptation.ranking_rewards),
        "too_long": tasks.info.too_long if tasks else {},
    }
    has_rows = isinstance(make_env, TaskFactory) and make_env.tasks
    formats = {"reply_format": None if has_rows else reply_format_of(spec), "text_constraint": text_constraint(spec)}
    return about | rates | left_out | formats


def fresh_path(root: Path, source: TaskConfig, suffix: str = "") -> Path:
    if named := source.tasks or source.eval_tasks or source.tools:
        name = Path(named).stem.rpartition(":")[2]
    elif is_address(source.env):
        name = "openenv"
    else:
        name = source.env.rpartition(":")[2]
    stem = re.sub(r"[^\w.-]+", "-", name.lower().rpartition("/")[2]).lstrip(".-")[:60] + suffix
    return next(path for n in itertools.count(1) if not (path := root / f"{stem}-{n}").exists())


def _record(config: TaskConfig, make_env: EnvFactory, ranges: Mapping[str, range], **fields: Any) -> RunRecord:
    spans = {purpose: {"first": span.start, "count": len(span)} for purpose, span in ranges.items()}
    return new_record(config=config.model_dump(mode="json"), seeds=spans, **describe_env(make_env), **fields)


def _claim(
    out: Path | None,
    source: TaskConfig,
    record: RunRecord,
    make_env: EnvFactory,
    played: Iterable[int],
    chats: Sequence[MatchedChat] = (),
) -> RunFolder:
    folder = RunFolder(out or fresh_path(evidence_root(), source, "" if record.kind == "train" else "-episodes"))
    try:
        with for_setting("name"):
            require_empty(folder.path)
        folder.path.mkdir(parents=True, exist_ok=True)
        (folder / names.WORKER_LOG).touch(exist_ok=False)  # of two jobs that got this far, one fails here
        write_status(folder, Status(state="queued", stage="Starting"))
        store_tasks(folder, make_env, played)
        if chats:
            store_chats(folder, chats)
        folder.write_record(record)
    except FileExistsError as error:
        raise RewardLabError(f"{folder.path} was just taken by another run. Choose another name or folder.") from error
    except OSError as error:
        raise RewardLabError(f"Cannot write to {folder.path}: {error.strerror}.") from error
    return folder


def prepare_repeats(recipe: Recipe, out: Path | None, count: int) -> Iterator[RunFolder]:
    """Prepare a run for each training seed, in `seed-N` folders. Each is claimed when its turn comes."""
    config = recipe.config
    group = out or fresh_path(evidence_root(), config)
    require_empty(group)
    training_seeds = list(range(config.seed, config.seed + count))
    for seed in training_seeds:
        folder = prepare_training(recipe.with_seed(seed), group / f"seed-{seed}")
        write_json(group / names.REPEATS, {"training_seeds": training_seeds})
        yield folder
