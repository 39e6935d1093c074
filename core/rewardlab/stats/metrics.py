"""before_after_metrics.json, computed from a run's files and nothing else."""

import functools
from collections.abc import Mapping

from pydantic import ValidationError

from rewardlab.episode import Episode, first_fault, iter_episodes, replies
from rewardlab.errors import RewardLabError
from rewardlab.files import read_json
from rewardlab.stats.breakdown import Breakdown
from rewardlab.stats.comparison import compare, intervals
from rewardlab.stats.log_rows import logged_terms
from rewardlab.stats.results import FinalTasks, Metrics, Rival, Truncated, Unconstrained
from rewardlab.stats.scores import REWARD, Score, scores_of
from rewardlab.stats.tasks import Tasks
from rewardlab.stats.valid_replies import count_valid
from rewardlab.stats.verdict import with_checks
from rewardlab.store import folder as names
from rewardlab.store.folder import PlayerRecord, RunFolder, RunRecord
from rewardlab.store.logs import read_rows, to_number
from rewardlab.store.players import PLAYERS
from rewardlab.store.upgrade import lacks_checks

Evaluations = Mapping[str, list[Episode]]


def load_evaluations(folder: RunFolder) -> Evaluations:
    found = {
        who: list(iter_episodes(folder / name)) for who, name in names.EVALUATIONS.items() if (folder / name).exists()
    }
    for who in ("pre", "post"):
        if not found.get(who):
            raise RewardLabError(f"{folder.path} has no episodes in {names.EVALUATIONS[who]}, as a finished run has.")
    return found


def selected_step(folder: RunFolder) -> int | None:
    """The latest trained checkpoint whose mean reward is within the interval of the best.

    The best of many noisy means is often a lucky one, and training seldom ends worse unless it has collapsed.
    """
    rows = [
        [to_number(row.get(name)) for name in (REWARD, "step", f"{REWARD}_ci_low")]
        for row in read_rows(folder / names.CHECKPOINT_EVALS)
    ]
    if not (trained := [(reward, step, low) for reward, step, low in rows if reward is not None and step]):
        return None
    best, _, low = max(trained, key=lambda row: row[:2])
    least = best if low is None or folder.record().keeps_checkpoint == "best" else min(low, best)
    return int(max(step for reward, step, _ in trained if reward >= least))


def _truncated(episodes: list[Episode]) -> Truncated:
    written = replies(episodes)
    return Truncated(cut=sum(step.cut for step in written), replies=len(written))


def _unconstrained(free: list[Episode], constrained: list[Episode], record: RunRecord) -> Unconstrained:
    """Count the valid replies and successes without constrained decoding. A lost episode is no success."""
    counts = {
        "episodes": len(free),
        "replies": len(replies(free)),
        "valid_replies": count_valid(replies(free), record.text_constraint),
    }
    if any(episode.success is not None for episode in constrained):
        for name, episodes in (("successes", free), ("successes_with_grammar", constrained[: len(free)])):
            counts[name] = sum(bool(each.success) and not each.error for each in episodes)
    return Unconstrained(**counts)


def characters(episodes: list[Episode]) -> dict[str, int]:
    """Count what a model reads and writes in an episode."""
    written = replies(episodes)
    return {
        "prompt_characters": round(sum(len(step.prompt) for step in written) / max(len(episodes), 1)),
        "reply_characters": round(sum(len(step.completion) for step in written) / max(len(episodes), 1)),
    }


def _rival(who: str, episodes: list[Episode], record: RunRecord) -> Rival:
    played = record.players.get(who, PlayerRecord())
    times = played.model_dump(include={"training_s", "playing_s"}) if record.config.get("rival") else {}
    return Rival(name=played.name or PLAYERS[who].title, **characters(episodes), **times)


def compute_metrics(folder: RunFolder, evaluations: Evaluations) -> Metrics:
    record = folder.record()
    players = sorted(evaluations, key=lambda who: who != "pre")
    tasks = Tasks.among([evaluations[who] for who in players], seeded=record.env_seeded)
    scores = {who: scores_of(episodes, record.evaluation_rates, tasks) for who, episodes in evaluations.items()}

    def rest(*without: str) -> list[Score]:
        return [score for who, side in scores.items() if who not in without for score in side]

    against = {
        who: compare(scores[who], scores["post"], may_pair=tasks.may_pair, others=rest(who, "post"))
        for who in scores
        if who != "post"
    }
    fields = dict(against.pop("pre"))
    fields["intervals"] = {who: intervals(scores[who], rest(who)) for who in scores}
    if (folder / names.NO_GRAMMAR_EPISODES).exists():
        fields["no_grammar"] = _unconstrained(
            list(iter_episodes(folder / names.NO_GRAMMAR_EPISODES)), evaluations["post"], folder.record()
        )
    if any(score.unscored for score in rest()):
        fields["unscored_episodes"] = {who: sum(score.unscored for score in side) for who, side in scores.items()}
    trained_on = {row.get("task") for row in read_rows(folder / names.TRAINING_TASKS)}
    seen = [episode for episode in evaluations["post"] if episode.task in trained_on]
    truncated = {who: _truncated(episodes) for who, episodes in evaluations.items()}
    breakdown = Breakdown(evaluations["pre"], evaluations["post"], tasks)
    metrics = Metrics(
        **fields,
        **breakdown.fields_of_metrics(logged_terms(folder)),
        verdict=fields["comparison"].verdict,
        reasons=[],
        checks=[],
        decoding={who: record.temperature_of(who) for who in evaluations if not PLAYERS[who].function},
        rivals={who: _rival(who, each, record) for who, each in evaluations.items() if PLAYERS[who].is_rival},
        baselines={who: found.pre for who, found in against.items()},
        post_against={who: found.comparison for who, found in against.items()},
        selected_step=selected_step(folder),
        final_tasks_seen_in_training=len(seen),
        lost_episodes={who: sum(score.lost for score in side) for who, side in scores.items()},
        fallback_wins={who: sum(score.unearned for score in side) for who, side in scores.items()},
        tasks=FinalTasks(
            count=len({score.key for score in scores["post"]}),
            seen_in_training=len(set(map(tasks.key, seen))),
            by_seed=tasks.by_seed and len({each.task for each in evaluations["post"]}) < len(scores["post"]),
        ),
        rules=names.RULES,
        cut_replies={who: counts for who, counts in truncated.items() if counts.cut},
    )
    return with_checks(metrics, evaluations)


def read_metrics(folder: RunFolder) -> Metrics:
    if lacks_checks(stored := read_json(folder / names.METRICS)):
        return _computed_once(folder, (folder / names.METRICS).stat().st_mtime_ns)
    try:
        return Metrics.model_validate(stored)
    except ValidationError as error:
        fix = f"Rebuild it with: rewardlab report {folder.name}"
        raise RewardLabError(f"{folder / names.METRICS} is damaged ({first_fault(error)}). {fix}") from error


@functools.lru_cache(maxsize=64)
def _computed_once(folder: RunFolder, version: int) -> Metrics:
    return compute_metrics(folder, load_evaluations(folder))
