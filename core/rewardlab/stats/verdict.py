"""A run's verdict: that on its reward, unless reward rose and one of these checks fails."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

from rewardlab.episode import Episode
from rewardlab.stats.amounts import amount, difference, with_interval
from rewardlab.stats.degeneration import quoted, signs_of_degeneration
from rewardlab.stats.results import Check, Metrics
from rewardlab.stats.scores import REWARD, SUCCESS
from rewardlab.stats.statistics import ALPHA

STANDING = {"improved": "beats", "worse": "does worse than", "inconclusive": "is not shown to beat"}


def with_checks(metrics: Metrics, evaluations: Mapping[str, Sequence[Episode]]) -> Metrics:
    signs = " ".join(signs_of_degeneration(evaluations["pre"], evaluations["post"]))
    checks = [
        *_baselines(metrics, evaluations.get("constant", ())),
        _held_out(metrics),
        Check(name="text", passed=not signs, finding=signs or "Its replies have not degenerated."),
        *_other_measures(metrics),
    ]
    failed = [check.finding for check in checks if not check.passed]
    if metrics.comparison.verdict == "improved" and failed:
        return metrics.model_copy(update={"checks": checks, "verdict": "suspect", "reasons": failed})
    return metrics.model_copy(update={"checks": checks})


def _constant_in_words(episodes: Sequence[Episode]) -> str:
    longest = max(episodes, key=lambda each: len(each.steps), default=None)
    if longest is None or not longest.steps:
        return "the best constant reply"
    if len(longest.steps) == 1 and longest.reply != longest.steps[0].completion:
        return f"the best constant reply, {quoted(longest.reply)}"
    said = [" ".join(map(str, step.action.values())) for step in longest.steps]
    moves = [move for move, _ in itertools.groupby(said)]
    return f"the best constant {'reply' if len(moves) == 1 else 'plan'}, {quoted(', '.join(moves), 160)}"


def _baselines(metrics: Metrics, constant: Sequence[Episode]) -> Iterator[Check]:
    baselines = {
        "constant": _constant_in_words(constant),
        "random": "random play",
        "greedy": "the untrained model with greedy decoding",  # which sharpening alone would only match
    }
    for who, words in baselines.items():
        gain, lost = metrics.post_against.get(who), metrics.lost_episodes.get(who, 0)
        if gain and who == "random" and gain.verdict == "inconclusive" and lost > metrics.baselines[who].n:
            finding = f"Random play sets no bar: its replies end most episodes in an error ({lost:,})."
            yield Check(name=who, passed=True, finding=finding)
        elif gain:
            finding = f"It {STANDING[gain.verdict]} {words}: {difference(gain)} in reward."
            yield Check(name=who, passed=gain.verdict == "improved", finding=finding)


def _held_out(metrics: Metrics) -> Check:
    tasks = metrics.tasks
    if tasks.by_seed and tasks.seen_in_training:
        finding = f"No final seed was trained on, though {tasks.seen_in_training:,} begin like one that was."
    elif tasks.seen_in_training == tasks.count:
        finding = "Every final task was trained on, so this shows nothing about new tasks."
        return Check(name="held_out", passed=False, finding=finding)
    else:
        seen = f"{tasks.seen_in_training:,}" if tasks.seen_in_training else "None"
        verb = "were" if tasks.seen_in_training > 1 else "was"
        finding = f"{seen} of the {tasks.count:,} final tasks {verb} trained on."
    return Check(name="held_out", passed=True, finding=finding)


def _did_not_fall(name: str, what: str, gain: float | None, p_value: float | None, figures: str) -> Check:
    """Check that a measure did not fall. Only a fall matters, so the test is one-sided."""
    is_shown = p_value is not None and p_value / 2 < ALPHA
    fell = is_shown and (gain or 0) < 0
    rose = p_value is not None and p_value < ALPHA and (gain or 0) > 0
    did = "fell" if fell else "rose" if rose else "is not shown to have changed"
    return Check(name=name, passed=not fell, finding=f"{what} {did}: {figures}.")


def _other_measures(metrics: Metrics) -> Iterator[Check]:
    if gain := metrics.rate_comparisons.get(SUCCESS):
        yield _did_not_fall("success", "Success", gain.mean_difference, gain.p_value, difference(gain, SUCCESS))
    for name, change in metrics.holdout.items():
        what = f"The holdout reward {name}"
        if change.difference is None:
            yield Check(name="holdout", passed=False, finding=f"{what} gave no score to one side's replies.")
        else:
            path = f"from {amount(REWARD, change.pre)} to {amount(REWARD, change.post)}"
            gained = with_interval(REWARD, change.difference, change.intervals["difference"], "+")
            yield _did_not_fall("holdout", what, change.difference, change.p_value, f"{path}, {gained}")
