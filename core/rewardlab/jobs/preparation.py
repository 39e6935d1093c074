"""Checking a job's settings and claiming its folder. Nothing is written until every check has passed."""

import importlib.metadata
import itertools
import platform
import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from rewardlab import seeds
from rewardlab.addresses import is_address
from rewardlab.checks.ruler import fingerprint
from rewardlab.config import CollectConfig, RunConfig, Settings
from rewardlab.envs.contract import EnvSpec
from rewardlab.envs.registry import env_factory, is_built_in, spec_of
from rewardlab.episode import Episode, load_episodes
from rewardlab.errors import RewardLabError, blaming
from rewardlab.files import write_json
from rewardlab.jobs.presets import find_preset
from rewardlab.model.source import find_model, find_policy_model
from rewardlab.rollout.policies.scripted import expert_policy
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder, RunRecord, evidence_root, find_run, require_empty
from rewardlab.store.status import Status, write_status

_PACKAGES = ("rewardlab", "torch", "transformers", "peft", "llguidance", "numpy", "scipy", "vmecpp", "openenv")


def preset_settings(values: Mapping[str, Any], preset: str) -> dict[str, Any]:
    """The given settings on top of those that the preset changes."""
    return find_preset(preset).settings(training_config(values)) | dict(values)


def training_config(values: Mapping[str, Any]) -> RunConfig:
    """The given settings on top of the environment's own defaults."""
    if values.get("warm_start_file") and "warm_start" not in values:
        values = {**values, "warm_start": "file"}
    given = RunConfig.parse(values)
    return RunConfig.parse({**spec_of(env_factory(given.env, given.options)).training_defaults, **values})


def warm_start_episodes(path: str, spec: EnvSpec) -> list[Episode]:
    """The episodes in a file, or in a collection's folder."""
    file = Path(path).expanduser()
    episodes = load_episodes(find_run(path) / names.COLLECTED_EPISODES if file.is_dir() or not file.suffix else file)
    if not spec.seeded:
        raise RewardLabError(f"Episodes from a file are replayed, which {spec.id} cannot do: it ignores seeds.")
    if not episodes:
        raise RewardLabError(f"The warm start file {path} holds no episodes.")
    for episode in episodes:
        if episode.env not in (None, spec.id):
            raise RewardLabError(f"{path} holds episodes of {episode.env}, but this run trains on {spec.id}.")
        if seeds.split_of(episode.seed) != "training":
            raise RewardLabError(f"{path} holds seed {episode.seed}, which is held out and must not be trained on.")
    return episodes


def prepare_training(config: RunConfig, out: Path | None) -> RunFolder:
    spec = spec_of(env_factory(config.env, config.options))
    if config.warm_start == "expert":
        expert_policy(spec)
    if config.warm_start_file:
        with blaming("warm_start_file"):
            warm_start_episodes(config.warm_start_file, spec)
    with blaming("model"):
        source = find_model(config.model) if config.model else None
    ranges = {
        "warm_start": seeds.warm_start_seeds(config.seed)[: config.warm_start_episodes],
        "training": seeds.grpo_seeds(config.seed)[: config.steps * config.tasks_per_step],
        "checkpoint": seeds.CHECKPOINT[: config.checkpoint_episodes],
        "final": seeds.FINAL[: config.eval_episodes],
    }
    model = {"model_id": source.name, "model_revision": source.revision} if source else {}
    return _claim(out, config, spec, ranges, kind="train", warm_start_source=config.warm_start, **model)


def prepare_collection(config: CollectConfig, out: Path | None) -> RunFolder:
    spec = spec_of(env_factory(config.env, config.options))
    model: dict[str, Any] = {}
    if config.policy.lower() == "expert":
        expert_policy(spec)
    elif is_address(config.policy):
        from rewardlab.rollout.policies.endpoint import EndpointPolicy

        with blaming("policy"):
            model = {"model_id": EndpointPolicy(config.policy, config).model}
    elif config.policy.lower() != "random":
        with blaming("policy"):
            source = find_policy_model(config.policy)
        model = {"model_id": source.name, "model_revision": source.revision}
    ranges = {"collected": range(config.seed, config.seed + config.episodes)}
    return _claim(out, config, spec, ranges, kind="collect", **model)


def new_record(**fields: Any) -> RunRecord:
    """Stamped with the time, and with the versions of the packages that shape a result."""
    versions = {"python": platform.python_version()}
    for name in _PACKAGES:
        for distribution in importlib.metadata.distributions(name=name):
            versions.setdefault(name, distribution.version)
    now = datetime.now(UTC).isoformat(timespec="milliseconds")
    return RunRecord(created_at_utc=now, rules=names.RULES, packages=versions, **fields)


def describe_env(spec: EnvSpec) -> dict[str, Any]:
    """Fields of a `RunRecord`."""
    rates = {"training_rates": dict(spec.training_rates), "evaluation_rates": dict(spec.evaluation_rates)}
    return {"env_id": spec.id, "env_seeded": spec.seeded, "env_fingerprint": fingerprint(spec), **rates}


def fresh_path(root: Path, env: str, suffix: str = "") -> Path:
    name = "openenv" if is_address(env) else env.strip().rpartition(":")[2]
    stem = re.sub(r"[^\w.-]+", "-", name.lower()) + suffix
    return next(path for n in itertools.count(1) if not (path := root / f"{stem}-{n}").exists())


def _claim(out: Path | None, config: Settings, spec: EnvSpec, ranges: Mapping[str, range], **fields: Any) -> RunFolder:
    record = new_record(
        config=config.model_dump(),
        seeds={purpose: {"first": span.start, "count": len(span)} for purpose, span in ranges.items()},
        **describe_env(spec),
        **fields,
    )
    folder = RunFolder(out or fresh_path(evidence_root(), config.env, "" if record.kind == "train" else "-episodes"))
    try:
        with blaming("name"):
            require_empty(folder.path)
        folder.path.mkdir(parents=True, exist_ok=True)
        (folder / names.WORKER_LOG).touch(exist_ok=False)  # of two jobs that got this far, one fails here
        write_status(folder, Status(state="queued", stage="Starting"))
        folder.write_record(record)
    except FileExistsError as error:
        raise RewardLabError(f"{folder.path} was just taken by another run. Choose another name or folder.") from error
    except OSError as error:
        raise RewardLabError(f"Cannot write to {folder.path}: {error.strerror}.") from error
    return folder


def prepare_repeats(config: RunConfig, out: Path | None, count: int) -> Iterator[RunFolder]:
    """A run for each training seed, in `seed-N` folders. Each is claimed when its turn comes."""
    group = out or fresh_path(evidence_root(), config.env)
    require_empty(group)
    training_seeds = list(range(config.seed, config.seed + count))
    for seed in training_seeds:
        folder = prepare_training(RunConfig.parse(config.model_dump() | {"seed": seed}), group / f"seed-{seed}")
        write_json(group / names.REPEATS, {"training_seeds": training_seeds})
        yield folder


def refuse_recorded_endpoint(record: RunRecord) -> None:
    """A run may come from anyone, and the key must never go to a host that only its run.json names."""
    if is_address(str(record.config.get("policy", ""))):
        raise RewardLabError("This collection used an endpoint. Start it again from the form or the terminal.")


def prepare_again(earlier: RunFolder) -> RunFolder:
    """A new run with an earlier one's settings."""
    record = earlier.record()
    if record.kind == "external" or not is_built_in(record.config.get("env")):
        raise RewardLabError(f"The run {earlier.name} used outside code. Start it again from the form or the terminal.")
    refuse_recorded_endpoint(record)
    if record.kind == "collect":
        return prepare_collection(CollectConfig.parse(record.config), None)
    return prepare_training(RunConfig.parse(record.config), None)
