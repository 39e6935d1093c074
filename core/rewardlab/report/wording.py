"""The statistics in plain words, the same in the terminal, the page, the report and the model card."""

from collections.abc import Mapping, Sequence
from typing import Any

from rewardlab.config import COLDEST
from rewardlab.labels import label
from rewardlab.stats.amounts import amount, difference, with_interval
from rewardlab.stats.comparison import CLUSTERED
from rewardlab.stats.results import BeforeAfter, CollectionSummary, Comparison, Metrics, Unconstrained
from rewardlab.stats.scores import REWARD
from rewardlab.store.folder import RunRecord
from rewardlab.store.players import PLAYERS
from rewardlab.words import plural


def verdict_sentence(comparison: Comparison) -> str:
    if comparison.p_value is None:
        return "There is no verdict: an interval needs at least two different tasks on each side."
    change, low, high = (amount(REWARD, comparison[name], "+") for name in ("mean_difference", "ci_low", "ci_high"))
    p_value = "p < 0.001" if comparison.p_value < 0.001 else f"p = {comparison.p_value:.3f}"
    basis = f"{comparison.n} tasks, paired" if comparison.paired else f"unpaired, {comparison.n} or more tasks a side"
    text = f"Mean reward changed by {change} (95% interval {low} to {high}; {p_value}; {basis})."
    if comparison.verdict != "inconclusive":
        return text
    if needed := comparison.episodes_needed:
        return f"{text} If the true change is that large, about {needed:,} tasks a side would settle it."
    if comparison.mean_difference:  # it stands one way of counting, and not another
        return text
    return f"{text} With no change seen, no number of tasks can be named that would settle it."


def decoding(temperature: float) -> str:
    return "greedy" if temperature < COLDEST else f"sampled at temperature {temperature:g}"


def decodings(metrics: Metrics, record: RunRecord) -> str:
    before, after = (decoding(metrics.decoding[who]) for who in ("pre", "post"))
    said = (
        f"Both sides are {before}" if before == after else f"The untrained model is {before}, the trained one {after}"
    )
    is_chosen = any(record.players[who].checkpoint_rewards for who in ("pre", "post") if who in record.players)
    return f"{said}{', as suited each better on the checkpoint tasks' if is_chosen else ''}."


def _by_player(counts: Mapping[str, int]) -> str:
    """List counts by player; empty if all are zero. Before and after are always both named."""
    shown = [f"{n:,} ({PLAYERS[who].title.lower()})" for who, n in counts.items() if n or who in ("pre", "post")]
    return ", ".join(shown) if any(counts.values()) else ""


def _unconstrained(free: Unconstrained) -> str:
    share = free.valid_replies / max(free.replies, 1)
    text = f"Decoding was constrained. Without that, {share:.1%} of {free.replies:,} replies were valid"
    if free.successes is not None:
        text += f", and {free.successes} of the first {free.episodes} final episodes succeeded"
        text += f" ({free.successes_with_grammar} with it)"
    return f"{text}."


def caveats(metrics: Metrics, record: RunRecord) -> list[str]:
    """What a reader of a run's verdict should know beside it."""
    notes = []
    if record.warm_start_source != "none":
        source = {"explored": "the best of random play", "expert": "the expert"}.get(record.warm_start_source, "a file")
        untested = " Its part in this change was not measured." if record.kind == "test" else ""
        notes.append(f"The warm start imitated {source}.{untested}")
    episodes = metrics.post.n + metrics.lost_episodes["post"]
    if metrics.tasks.by_seed:
        notes.append("Tasks are counted by seed, since episodes that begin alike go on differently.")
    elif metrics.tasks.count < episodes:
        notes.append(
            f"The {episodes:,} final episodes met {plural(metrics.tasks.count, 'task')}, and each counts once."
        )
    if metrics.decoding["pre"] and "greedy" not in metrics.decoding:
        notes.append("The untrained model was not tried with greedy decoding. rewardlab test gives it that chance.")
    if lost := _by_player(metrics.lost_episodes):
        counting = "They count at the worst reward seen, and the verdict must also hold without them."
        notes.append(f"Episodes were lost to errors: {lost}. {counting}")
    if unscored := _by_player(metrics.unscored_episodes):
        counting = "They are in no mean, and the verdict must also hold with them at the worst reward seen."
        notes.append(f"Episodes got no score from the rewards: {unscored}. {counting}")
    if ranking := record.ranking_terms:
        notes.append(
            f"The verdict leaves out {' and '.join(ranking)}, which counted in training. A term that ranks the replies "
            "of a group says nothing about one reply."
        )
    if unearned := _by_player(metrics.fallback_wins):
        notes.append(
            f"Episodes were won by the fallback action, after an invalid reply: {unearned}. "
            "They count as failures, at the worst reward seen."
        )
    if truncated := metrics.cut_replies:
        counts = ", ".join(f"{n.cut:,} of {n.replies:,} ({PLAYERS[who].title.lower()})" for who, n in truncated.items())
        notes.append(f"Replies were truncated: {counts}. The setting max_tokens raises it.")
    if CLUSTERED in metrics.comparison.method:
        notes.append("In a change each task weighs the same, so it can differ from the gap between two means.")
    if not record.env_seeded:
        met = "are compared on the tasks that both met" if metrics.comparison.paired else "met different tasks"
        notes.append(f"This environment ignores seeds, so before and after {met}.")
    if free := metrics.no_grammar:
        notes.append(_unconstrained(free))
    if metrics.selected_step:
        rule = "the best" if record.keeps_checkpoint == "best" else "the latest within the interval of the best"
        notes.append(f"The adapter is that of step {metrics.selected_step}: of the checkpoints, {rule}.")
    return [
        *notes,
        "This is one training seed. The interval covers the draw of tasks and replies, not the luck of training.",
    ]


def results_table(metrics: BeforeAfter) -> list[list[str]]:
    """A header, then a row for each measure: every player's value, and the change from before to after."""
    players = {who: summary for who, summary in metrics.players.items() if not PLAYERS[who].is_rival}
    titles = list(map(metrics.title_of, players))
    rows = [["Measure (95% interval)", *titles, "Change"], ["Episodes", *(str(s.n) for s in players.values()), ""]]
    comparisons = {REWARD: metrics.comparison, **metrics.rate_comparisons}
    for measure, change in metrics.delta.items():
        if any(summary.measures.get(measure) is not None for summary in players.values()):
            cells = [
                with_interval(measure, summary.measures.get(measure), metrics.intervals[who].get(measure))
                for who, summary in players.items()
            ]
            tested = comparisons.get(measure)
            rows.append(
                [label(measure), *cells, difference(tested, measure) if tested else amount(measure, change, "+")]
            )
    return rows


def trials_table(trials: Sequence[Mapping[str, Any]]) -> list[list[str]]:
    """A header, then a row for each reply that the rewards were tried on, with every reward's score."""
    names = list(dict.fromkeys(each["reward"] for each in trials))
    rows: dict[tuple[str, str, str], dict[str, str]] = {}
    for each in trials:
        score = "no score" if each["score"] is None else f"{each['score']:z.3g}"
        case = (each["task"].rpartition(", ")[2], each["kind"], each["reply"])
        rows.setdefault(case, {})[each["reward"]] = "fails" if each["error"] else score
    body = [[*case, *(scores.get(name, "") for name in names)] for case, scores in rows.items()]
    return [["Task", "Given", "Reply", *names], *body]


def collection_sentence(summary: CollectionSummary) -> str:
    parts = [
        f"{label(name).lower()} {with_interval(name, summary[name], summary.intervals[name])}"
        for name in (REWARD, "success_rate")
        if summary[name] is not None
    ]
    fate = "was lost to an error, and counts" if summary.lost_episodes == 1 else "were lost to errors, and count"
    lost = f" {summary.lost_episodes} more {fate} as the worst." if summary.lost_episodes else ""
    unscored = f" {summary.unscored_episodes} more got no score." if summary.unscored_episodes else ""
    return f"{plural(summary.n, 'episode')}: {', '.join(parts) or 'none has a reward'}.{lost}{unscored}"
