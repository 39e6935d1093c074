"""What a run shows and what did the work, in the few sentences that come first."""

from rewardlab.stats.amounts import amount, difference
from rewardlab.stats.results import Metrics
from rewardlab.stats.scores import REWARD, SUCCESS
from rewardlab.stats.verdict import STANDING
from rewardlab.store.folder import RunRecord
from rewardlab.store.players import PLAYERS
from rewardlab.words import plural

_FAILURES = {  # by check, the gravest first
    "holdout": "a holdout reward does not bear it out",
    "success": "success fell",
    "text": "its text has degenerated",
    "held_out": "every final task was trained on",
    "greedy": "it {} the untrained model with greedy decoding",
    "constant": "it {} a constant reply",
    "random": "it {} random play",
}
_RIVALS = {"few_shot": "the untrained model with a few examples", "sft": "plain fine-tuning for the same time"}


def _failures(metrics: Metrics) -> str:
    failed = {check.name for check in metrics.checks if not check.passed}
    standing = {who: STANDING[gain.verdict] for who, gain in metrics.post_against.items()}
    return " and ".join([words.format(standing.get(name)) for name, words in _FAILURES.items() if name in failed][:2])


def _is_the_warm_starts(metrics: Metrics) -> bool:
    gain = metrics.post_against.get("warm_start")
    return metrics.verdict == "improved" and gain is not None and gain.verdict != "improved"


def _trained_on(metrics: Metrics) -> int:
    return 0 if metrics.tasks.by_seed else metrics.tasks.seen_in_training


def title(metrics: Metrics) -> str:
    """Give the verdict, with what a list of runs should say beside it."""
    if metrics.verdict == "suspect":
        return f"suspect, since {_failures(metrics)}"
    said = "improved, by its warm start" if _is_the_warm_starts(metrics) else metrics.verdict
    is_partly = metrics.verdict == "improved" and _trained_on(metrics)
    return f"{said}, partly on tasks that it trained on" if is_partly else said


def sentence(metrics: Metrics, record: RunRecord) -> str:
    """Say what changed in one sentence, which speaks of success where that tells the same story as the reward."""
    success = metrics.rate_comparisons.get(SUCCESS)
    measure = SUCCESS if success and success.verdict == metrics.verdict else REWARD
    went = {"improved": "rose", "worse": "fell", "inconclusive": "went"}[metrics.comparison.verdict]
    path = f"from {amount(measure, metrics.pre[measure])} to {amount(measure, metrics.post[measure])}"
    seen = _trained_on(metrics)
    tasks = plural(metrics.tasks.count, "final task" if seen else "held-out task")
    if 0 < seen < metrics.tasks.count:
        tasks += f", {seen:,} of them trained on"
    said = f"{'Success' if measure == SUCCESS else 'Reward'} {went} {path} on {tasks}"
    if metrics.verdict == "suspect":
        return f"{said}, but {_failures(metrics)}."
    if metrics.verdict == "inconclusive":
        return f"{said}, which does not show a change."
    if _is_the_warm_starts(metrics):
        return f"{said}, but {record.algorithm} is not shown to have added to the warm start."
    return f"{said}."


def findings(metrics: Metrics, record: RunRecord) -> list[str]:
    return [*filter(None, [_own_part(metrics, record.algorithm)]), *_rivals(metrics, record)]


def _own_part(metrics: Metrics, algorithm: str) -> str | None:
    if not (gain := metrics.post_against.get("warm_start")):
        return f"There was no warm start, so the change is {algorithm}'s own." if metrics.selected_step else None
    warm = metrics.baselines["warm_start"]
    reached = f"a reward of {amount(REWARD, warm.mean_reward)}"
    if warm.success_rate is not None:
        reached = f"{amount(SUCCESS, warm.success_rate)} success and {reached}"
    did = {
        "improved": "added to that",
        "worse": "made that worse",
        "inconclusive": "is not shown to have added to that",
    }
    return f"The warm start alone reached {reached}. {algorithm} {did[gain.verdict]}: {difference(gain)} in reward."


def _rivals(metrics: Metrics, record: RunRecord) -> list[str]:
    compared = [
        f"It {STANDING[gain.verdict]} {_RIVALS.get(who, metrics.title_of(who))}: {difference(gain)} in reward."
        for who, gain in metrics.post_against.items()
        if who in metrics.rivals
    ]
    failed = [
        f"The rival {each.name or PLAYERS[who].title} has no result. {each.error}"
        for who, each in record.players.items()
        if each.error and who in PLAYERS
    ]
    return [*compared, *failed]
