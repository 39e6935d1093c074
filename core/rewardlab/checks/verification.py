"""Checking a run as a sceptic would: replay its episodes, recompute its figures, compare its seeds."""

import contextlib
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from rewardlab import seeds
from rewardlab.chat.replies import ReplyReader
from rewardlab.checks.replay import differ_by_chance, differences, loss_problem, replay_difference, reply_problems
from rewardlab.config import RunConfig
from rewardlab.envs.registry import EnvFactory, outside_code, spec_of, unnamed_code, with_named
from rewardlab.envs.tasks.origin import local_file
from rewardlab.episode import Episode, iter_episodes
from rewardlab.errors import RewardLabError, describe
from rewardlab.files import read_json
from rewardlab.model.source import trained_model
from rewardlab.rollout.policies.choice import model_policy
from rewardlab.rollout.policies.scripted import replay_all
from rewardlab.secret_options import PLACEHOLDER, MissingSecret, secrets_in
from rewardlab.stats import log_rows
from rewardlab.stats.metrics import compute_metrics
from rewardlab.store import folder as names
from rewardlab.store import logs
from rewardlab.store.folder import RunFolder, RunRecord
from rewardlab.store.run_tasks import changed_file, env_of, split_problems
from rewardlab.store.status import read_status
from rewardlab.store.upgrade import (
    as_under_rules_2,
    has_older_statistics,
    lacks_checks,
    logs_reward_terms,
    older_means,
    upgraded_log_row,
)
from rewardlab.words import plural

if TYPE_CHECKING:
    from rewardlab.learner.learner import Learner

EXACT = 1e-7  # the logs keep eight digits


Track = Callable[[str, Iterable[Any], int], Iterable[Any]]


@dataclass
class Verification:
    problems: list[str] = field(default_factory=list)  # each names its place
    checked: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    replayed: bool = False
    verdict: str | None = None  # by today's statistics

    @property
    def ok(self) -> bool:
        return not self.problems


def _replayable(folder: RunFolder, named: Mapping[str, Any]) -> EnvFactory | str:
    """The environment, or why it cannot replay. Code is never run only because run.json names it."""
    record = folder.record()
    if unnamed := unnamed_code(record.config, named):
        return f"the environment is outside code; if you trust it, add {unnamed}"
    try:
        make_env = env_of(folder, with_named(folder.config_with_secrets(), named))
    except RewardLabError as error:
        if named and not isinstance(error, MissingSecret):
            raise
        return str(error).rstrip(".")
    spec = spec_of(make_env)
    if spec.id != record.env_id:
        return f"the run used {record.env_id}, and this is {spec.id}"
    return make_env if spec.seeded and record.env_seeded else "the environment ignores seeds"


def _sum_problems(episode: Episode) -> Iterator[str]:
    yield from differences(episode.total_reward, sum(step.reward for step in episode.steps), EXACT, "total_reward")
    for index, step in enumerate(episode.steps):
        yield from differences(step.reward, sum(step.reward_terms.values()), EXACT, f"steps[{index}].reward")


def _check_replay(
    make_env: EnvFactory, name: str, episodes: Sequence[Episode], rules: int, track: Track, result: Verification
) -> None:
    spec = spec_of(make_env)
    reader = ReplyReader(spec)
    problems: dict[int, str | None] = {}  # by index
    differing: dict[int, str] = {}
    rewards = []
    for at, again in enumerate(track(f"Replaying {name}", replay_all(make_env, episodes), len(episodes))):
        if (episode := episodes[at]).error is not None:
            problems[at] = loss_problem(episode, again, spec)
            continue
        if difference := replay_difference(episode, again, spec, rules):
            differing[at] = f"on replay, {difference}"
        problems[at] = next((f"on replay, {each}" for each in reply_problems(episode, again, reader, rules)), None)
        if episode.is_scored and again.episode.is_scored:
            rewards.append((episode.total_reward, again.episode.total_reward))
    if differing and differ_by_chance(make_env, [episodes[at] for at in differing], len(episodes)):
        recorded, replayed = map(statistics.fmean, zip(*rewards or [(0, 0)], strict=True))
        result.unchecked.append(
            f"{name}: {len(differing)} of {len(episodes)} episodes came out differently, as replays of one episode "
            f"may. The mean reward is {replayed:.3f} on replay, and {recorded:.3f} on record"
        )
    else:
        problems |= differing
    result.problems += (f"{name}, line {at + 1} (seed {episodes[at].seed}): {p}" for at, p in problems.items() if p)
    result.checked.append(f"{name}: {len(episodes)} episodes replayed from their seeds and actions")


def _seed_problems(name: str, episodes: Sequence[Episode], expected: range) -> Iterator[str]:
    counts = Counter(episode.seed for episode in episodes)
    yield from (f"{name}: the episode of seed {seed} is missing" for seed in expected if seed not in counts)
    for seed, count in counts.items():
        if seed not in expected or count > 1:
            yield f"{name}: seed {seed} " + ("comes more than once" if seed in expected else "is not one of its seeds")


def _overlap_problems(folder: RunFolder, record: RunRecord, trained: Sequence[Episode]) -> Iterator[str]:
    config = record.config
    for purpose, rule, setting in (("final", seeds.FINAL, "eval"), ("checkpoint", seeds.CHECKPOINT, "checkpoint")):
        if record.seed_range(purpose) != rule[: config.get(f"{setting}_episodes")]:
            yield f"{names.RUN}: the {purpose} seeds are not the first {setting}_episodes of those held out"
    for purpose in ("warm_start", "training"):
        span = record.seed_range(purpose)
        if span and span.start < seeds.CHECKPOINT.stop and span.stop > seeds.FINAL.start:
            yield f"{names.RUN}: the {purpose} seeds overlap the held-out ones"
    listed = [logs.to_number(row.get("seed")) for row in logs.read_rows(folder / names.TRAINING_TASKS)]
    used = {
        names.TRAINING_TASKS: [int(seed) for seed in listed if seed],
        names.TRAIN_EPISODES: [e.seed for e in trained],
    }
    for name, training_seeds in used.items():
        for seed in dict.fromkeys(training_seeds):
            if (split := seeds.split_of(seed)) != "training":
                yield f"{name}: training seed {seed} overlaps the {split} seeds"


def _by_step(episodes: Iterable[Episode]) -> dict[int, list[Episode]]:
    steps = defaultdict(list)
    for episode in episodes:
        steps[episode.step or 0].append(episode)
    return steps


def _row_problems(folder: RunFolder, name: str, recomputed: Mapping[int, logs.LogRow]) -> Iterator[str]:
    rows = {logs.to_number(row.get("step")): row for row in logs.read_rows(folder / name)}
    for step, cells in recomputed.items():
        row = upgraded_log_row(rows.get(step, {}))
        written = {column: logs.to_number(row.get(column)) for column in cells}
        yield from (f"{name}, step {step}: {problem}" for problem in differences(written, cells, EXACT))


def _check_logs(folder: RunFolder, record: RunRecord, files: Mapping[str, list[Episode]], result: Verification) -> None:
    total = record.steps_done
    trained, checkpoints = (_by_step(files.get(name, ())) for name in (names.TRAIN_EPISODES, names.CHECKPOINT_EPISODES))
    baselines = [episode for who in ("pre", "random") for episode in files.get(names.EVALUATIONS[who], ())]
    terms = [*log_rows.logged_terms(folder), *log_rows.terms_in(files.get(names.TRAIN_EPISODES, ()))]
    if not logs_reward_terms(record.rules):
        terms = []
    recomputed = {
        names.TRAINING_LOG: {step: log_rows.episode_cells(each) for step, each in trained.items()},
        names.REWARD_COMPONENTS: {
            step: log_rows.components_row(step, each, record.training_rates, terms) for step, each in trained.items()
        },
        names.CHECKPOINT_EVALS: {
            step: log_rows.checkpoint_row(step, each, record, baselines) for step, each in checkpoints.items()
        },
    }
    for step, row in recomputed[names.CHECKPOINT_EVALS].items():
        is_todays = not any(_row_problems(folder, names.CHECKPOINT_EVALS, {step: row}))
        if not is_todays and (means := older_means(checkpoints[step], record.evaluation_rates, record.rules)):
            recomputed[names.CHECKPOINT_EVALS][step] = means
    for name, rows in recomputed.items():
        result.problems += _row_problems(folder, name, rows)
        written = [row.get("step") for row in logs.read_rows(folder / name)]
        if name != names.CHECKPOINT_EVALS and written != [str(step) for step in range(1, total + 1)]:
            result.problems.append(f"{name}: it should have one row for each of steps 1 to {total}")
        if rows:
            result.checked.append(f"{name}: {len(rows)} of {len(written)} rows recomputed from their episodes")
        if len(rows) < len(written):
            result.unchecked.append(f"{name}: {len(written) - len(rows)} rows, whose episodes were not kept")


def _without_wording(metrics: dict[str, Any]) -> dict[str, Any]:
    """Blank the sentences in the metrics, since another release may put the same finding in other words."""
    with contextlib.suppress(TypeError, KeyError):
        checks = [each | {"finding": None} for each in metrics["checks"]]
        return metrics | {"checks": checks, "reasons": [None] * len(metrics["reasons"])}
    return metrics


def _check_metrics(folder: RunFolder, files: Mapping[str, list[Episode]], result: Verification) -> None:
    evaluations = {who: files[name] for who, name in names.EVALUATIONS.items() if name in files}
    try:
        recorded = read_json(folder / names.METRICS)
    except RewardLabError as error:
        result.problems.append(str(error))
        return
    if not {"pre", "post"} <= evaluations.keys():
        return
    metrics, record = compute_metrics(folder, evaluations), folder.record()
    expected = metrics.to_dict()
    if has_older_statistics(recorded):
        expected = {who: older_means(each, record.evaluation_rates, record.rules) for who, each in evaluations.items()}
        summaries = {"pre": recorded.get("pre"), "post": recorded.get("post"), **recorded.get("baselines", {})}
        recorded = {
            who: {name: (summaries.get(who) or {}).get(name) for name in expected[who] or ()} for who in expected
        }
        result.checked.append(f"{names.METRICS}: means and rates recomputed. Today's verdict is {metrics.verdict}")
        result.unchecked.append(f"{names.METRICS}: its intervals are by older statistics; rewardlab report renews them")
    elif lacks_checks(recorded):
        expected = as_under_rules_2(expected, recorded, record.env_seeded)
        result.checked.append(f"{names.METRICS}: its figures recomputed. Today's verdict is {metrics.verdict}")
    else:
        recorded, expected = map(_without_wording, (recorded, expected))
        result.checked.append(f"{names.METRICS}: every figure recomputed")
    result.verdict = metrics.verdict
    result.problems += (f"{names.METRICS}: {problem}" for problem in differences(recorded, expected, 1e-9))


def trained_learner(folder: RunFolder, settings: Mapping[str, Any], make_env: EnvFactory) -> "Learner":
    """Load a run's model on this machine's device, to play as its evaluation did."""
    from rewardlab.learner.learner import Learner  # it loads torch, which the dashboard's process does without

    config = RunConfig.parse({**settings, "device": "auto"})
    learner = Learner(model_policy(trained_model(folder), config, folder.record().date), make_env)
    learner.clear_cache()
    return learner


def _regenerate(
    folder: RunFolder, make_env: EnvFactory, recorded: Sequence[Episode], count: int, result: Verification
) -> None:
    """Have the adapter play final episodes again, in the run's own batches, on which its rounding depends."""
    record = folder.record()
    precision = record.hardware.get("precision", "auto")
    learner = trained_learner(folder, record.config | {"precision": precision}, make_env)
    found = []
    played = learner.evaluate([each.seed for each in recorded], record.temperature_of("post"))
    for episode, again in zip(recorded[:count], played, strict=False):
        steps = (each.without_credentials().to_dict()["steps"] for each in (episode, again))
        said = [[{name: step[name] for name in ("prompt", "completion")} for step in each] for each in steps]
        if first := next(differences(said[0], said[1], EXACT, "steps"), None):
            found.append(f"{names.EVALUATIONS['post']}, seed {episode.seed}: played again by the adapter, {first}")
    count = min(count, len(recorded))
    result.checked.append(f"{count} episodes played again by the saved adapter")
    elsewhere = record.hardware != learner.hardware.describe() | {"processes": 1}
    other_batches = elsewhere or learner.spec.is_slow  # slow episodes meet in a batch by chance
    if record.hardware.get("sharded"):
        result.unchecked += (f"{line}; a rollout server played it first, and draws in its own way" for line in found)
    elif precision != "float32" and other_batches and len(found) <= math.ceil(count / 4) < count:
        result.unchecked += (f"{line}; {precision} rounds differently on other hardware" for line in found)
    else:
        result.problems += found


def _load_files(folder: RunFolder, record: RunRecord, result: Verification) -> dict[str, list[Episode]]:
    if record.kind == "collect":
        required, optional = [names.COLLECTED_EPISODES], []
    else:
        required = [names.EVALUATIONS["pre"], names.EVALUATIONS["post"]]
        optional = [
            *names.EVALUATIONS.values(),
            names.NO_GRAMMAR_EPISODES,
            names.CHECKPOINT_EPISODES,
            names.TRAIN_EPISODES,
        ]
    files = {}
    for name in dict.fromkeys([*required, *(name for name in optional if (folder / name).exists())]):
        try:
            files[name] = list(iter_episodes(folder / name))
        except RewardLabError as error:
            result.problems.append(str(error))
    return files


def _check_tasks(folder: RunFolder, named: Mapping[str, Any], result: Verification) -> None:
    """Check the run's copy of its tasks. A file that has changed is a problem only if the user named it."""
    try:
        result.problems += split_problems(folder)
        result.checked.append(f"{names.TASKS}: no task is on two sides")
        files = {name: named[name] for name in ("tasks", "eval_tasks") if name in named}
        if missing := next((name for name in files.values() if not local_file(name)), None):
            result.unchecked.append(f"{missing} is no file here, so it was not compared with the run's copy")
        if change := changed_file(folder, folder.config_with_secrets() | files):
            (result.problems if files else result.unchecked).append(change)
    except (RewardLabError, ValueError, KeyError) as error:
        result.problems.append(describe(error))


def verify(
    folder: RunFolder,
    named: Mapping[str, Any] | None = None,
    regenerate: int = 0,
    track: Track = lambda _, items, __: items,
) -> Verification:
    """Replay and recompute a run. `named` are the settings that the user gave again: its code and tasks."""
    record, result, named = folder.record(), Verification(), named or {}
    if record.kind == "external":
        raise RewardLabError(f"The run {folder.name} holds another trainer's log, and no episodes to verify.")
    if (state := read_status(folder).state) != "finished" and not (folder / names.METRICS).exists():
        raise RewardLabError(f"The run {folder.name} is {state}; only a finished run can be verified.")
    make_env = _replayable(folder, named)
    if regenerate:
        trained_model(folder)
        if isinstance(make_env, str):
            raise RewardLabError(f"Cannot regenerate episodes: {make_env}.")

    files = _load_files(folder, record, result)
    for name, episodes in files.items():
        for line, episode in enumerate(episodes, start=1):
            result.problems += (f"{name}, line {line} (seed {episode.seed}): {p}" for p in _sum_problems(episode))
        if name in (*names.EVALUATIONS.values(), names.COLLECTED_EPISODES):
            result.problems += _seed_problems(
                name, episodes, record.seed_range("collected") or record.seed_range("final")
            )
        if name == names.NO_GRAMMAR_EPISODES:
            result.problems += _seed_problems(name, episodes, record.seed_range("final")[: len(episodes)])
        if lost := sum(episode.error is not None for episode in episodes):
            result.unchecked.append(
                f"{name}: {plural(lost, 'episode')} marked as lost to errors, which cannot be repeated"
            )
        if name != names.TRAIN_EPISODES and not isinstance(make_env, str):
            _check_replay(make_env, name, episodes, record.rules, track, result)
    if isinstance(make_env, str):
        result.unchecked.append(f"Episodes were recomputed, not replayed: {make_env}")
    else:
        result.replayed = True
    if record.config.get("tasks") or record.config.get("eval_tasks"):
        _check_tasks(folder, named, result)
    if record.kind != "collect":
        _check_metrics(folder, files, result)
    secrets = secrets_in(folder.config_with_secrets().get("options"))
    for test in folder.tests():
        wanted = test.record().config.get("options", {})
        test.give_secrets({name: value for name, value in secrets.items() if wanted.get(name) == PLACEHOLDER})
        theirs, ours = (outside_code(each) for each in (test.record().config, with_named(record.config, named)))
        found = verify(test, {k: v for k, v in named.items() if k in theirs and theirs[k] == ours.get(k)}, 0, track)
        for name in ("problems", "checked", "unchecked"):
            getattr(result, name).extend(f"{names.TESTS}/{test.name}: {line}" for line in getattr(found, name))
    if record.kind == "train":
        _check_logs(folder, record, files, result)
        result.problems += _overlap_problems(folder, record, files.get(names.TRAIN_EPISODES, []))
        result.checked.append("Training, checkpoint and final seeds compared")
    if regenerate and not isinstance(make_env, str):
        _regenerate(folder, make_env, files.get(names.EVALUATIONS["post"], []), regenerate, result)
    return result
