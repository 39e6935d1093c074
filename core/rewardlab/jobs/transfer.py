"""A verdict for a finished run on other tasks, stored with the run."""

import re
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from rewardlab import seeds
from rewardlab.analysis.report import write_report
from rewardlab.checks.verification import Track
from rewardlab.config import RunConfig
from rewardlab.envs.registry import env_factory, is_built_in, spec_of
from rewardlab.episode import Episode, save_episodes
from rewardlab.errors import RewardLabError, every_episode_lost
from rewardlab.jobs.baselines import scripted_episodes
from rewardlab.jobs.preparation import describe_env, fresh_path, new_record
from rewardlab.jobs.stages import EVALUATING
from rewardlab.model.source import ModelSource, trained_model
from rewardlab.rollout.loop import play
from rewardlab.rollout.policies.choice import model_policy
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder


def _settings(run: RunFolder, env: str | None, options: Mapping[str, str], episodes: int | None) -> RunConfig:
    """The run's own. Its options carry over only to its own environment."""
    record = run.record()
    if record.kind != "train" or not (run / names.METRICS).exists():
        raise RewardLabError(f"The run {run.name} is not a finished training run.")
    own = RunConfig.parse(record.config)
    if env is None and not is_built_in(own.env):
        raise RewardLabError(f"This run's environment is outside code. If you trust it, add --env {own.env}")
    kept = own.options if env in (None, own.env) else {}
    changes = {"env": env or own.env, "options": {**kept, **options}, "eval_episodes": episodes or own.eval_episodes}
    return RunConfig.parse(own.model_dump() | changes)


def measure_elsewhere(
    run: RunFolder, env: str | None, options: Mapping[str, str], episodes: int | None, track: Track
) -> RunFolder:
    """The test is a small run folder of its own, under `tests/`. It appears there whole or not at all."""
    config, trained, record = _settings(run, env, options, episodes), trained_model(run), run.record()
    make_env = env_factory(config.env, config.options)
    final = seeds.FINAL[: config.eval_episodes]

    def by_model(source: ModelSource, played: range) -> Iterable[Episode]:
        policy = model_policy(source, config, config.micro_batch_tokens, record.date)
        return (rollout.episode for rollout in play(make_env, policy, played))

    with tempfile.TemporaryDirectory(dir=run.path, prefix=".") as scratch:
        (draft := RunFolder(Path(scratch) / "test")).path.mkdir()

        def save(who: str, playing: Iterable[Episode]) -> None:
            found = list(track(EVALUATING[who], playing, len(final)))
            if who in ("pre", "post") and all(episode.error for episode in found):
                raise every_episode_lost(found[0].error)
            save_episodes(found, draft / names.EVALUATIONS[who])

        save("pre", by_model(ModelSource(trained.name, trained.revision), final))
        save("post", by_model(trained, final))
        save("random", scripted_episodes("random", make_env, final))
        habits = list(by_model(trained, seeds.CHECKPOINT[: max(2, len(final) // 8)]))
        save("constant", scripted_episodes("constant", make_env, final, habits))
        shutil.copy(run / names.TRAINING_TASKS, draft.path)
        carried = record.model_dump(include={"model_id", "model_revision", "warm_start_source"})
        ranges = {"final": {"first": final.start, "count": len(final)}}
        about = describe_env(spec_of(make_env))
        draft.write_record(new_record(kind="test", config=config.model_dump(), seeds=ranges, **carried, **about))
        suffix = re.sub(r"[^\w.-]+", "-", "".join(f"-{name}-{value}" for name, value in options.items()))[:60]
        (run / names.TESTS).mkdir(exist_ok=True)
        test = RunFolder(draft.path.rename(fresh_path(run / names.TESTS, config.env, suffix)))
    write_report(test)
    write_report(run)
    return test
