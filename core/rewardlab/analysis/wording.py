"""The statistics in plain words, the same in the terminal, the page, the report and the model card."""

import shlex
from collections.abc import Mapping
from typing import Any

from rewardlab.analysis.comparison import REWARD
from rewardlab.analysis.metrics import summaries
from rewardlab.config import CollectConfig, RunConfig
from rewardlab.store.folder import PLAYERS, RunRecord

Metrics = Mapping[str, Any]


def label(name: str) -> str:
    return "KL penalty" if name == "kl" else name.replace("_acc", " accuracy").replace("_", " ").capitalize()


def amount(measure: str, value: float | None, sign: str = "") -> str:
    if value is None:
        return "–"
    if not measure.endswith("reward"):
        return f"{value:{sign}.0%}"
    return f"{value:{sign}.3f}" if value == 0 or 0.001 <= abs(value) < 1e6 else f"{value:{sign}.2e}"


def with_interval(measure: str, value: float | None, bounds: Any, sign: str = "") -> str:
    text = amount(measure, value, sign)
    if not bounds or bounds[0] is None:
        return text
    return f"{text} ({amount(measure, bounds[0], sign)} to {amount(measure, bounds[1], sign)})"


def difference(comparison: Metrics, measure: str = REWARD) -> str:
    return with_interval(measure, comparison["mean_difference"], (comparison["ci_low"], comparison["ci_high"]), "+")


def verdict_sentence(comparison: Metrics) -> str:
    if comparison["ci_low"] is None:
        return "There is no verdict: an interval needs at least two independent episodes on each side."
    change, low, high = (amount(REWARD, comparison[name], "+") for name in ("mean_difference", "ci_low", "ci_high"))
    p_value = "p < 0.001" if comparison["p_value"] < 0.001 else f"p = {comparison['p_value']:.3f}"
    basis = f"{comparison['n']} pairs" if comparison["paired"] else f"unpaired, {comparison['n']} or more a side"
    text = f"Mean reward changed by {change} (95% interval {low} to {high}; {p_value}; {basis})."
    if comparison["verdict"] != "inconclusive":
        return text
    if needed := comparison.get("episodes_needed"):
        return f"{text} If the true change is that large, about {needed:,} episodes a side would settle it."
    return f"{text} With no change seen, no number of episodes can be named that would settle it."


def caveats(metrics: Metrics, record: RunRecord) -> list[str]:
    """What a reader of a run's verdict should know beside it."""
    notes = []
    if gain := metrics["post_against"].get("warm_start"):
        source = {"explored": "the best of random play", "expert": "the expert"}.get(record.warm_start_source, "a file")
        notes.append(
            f"The warm start imitated {source}. GRPO's own gain over it is {difference(gain)}: {gain['verdict']}."
        )
    if (chance := metrics["post_against"].get("random")) and chance["verdict"] != "improved":
        notes.append(f"The trained model is not shown to beat random play: {difference(chance)}.")
    success = metrics["rate_comparisons"].get("success_rate")
    if success and metrics["comparison"]["verdict"] == "improved" and success["verdict"] != "improved":
        notes.append(f"Reward rose, but success is not shown to: {difference(success, 'success_rate')}.")
    if lost := sum(metrics["lost_episodes"].values()):
        notes.append(f"{lost} evaluation episodes were lost to errors in the environment, and are left out.")
    if cut := metrics.get("cut_replies"):
        counts = ", ".join(f"{n['cut']:,} of {n['replies']:,} ({PLAYERS[who].lower()})" for who, n in cut.items())
        notes.append(f"Replies were cut at the limit on their length: {counts}. The setting max_tokens raises it.")
    if not record.env_seeded:
        notes.append("This environment ignores seeds, so before and after met different tasks.")
    return [
        *notes,
        f"The adapter is that of step {metrics['selected_step']}, chosen on the checkpoint seeds. "
        f"{metrics['final_tasks_seen_in_training']} of the {metrics['post']['n']} final tasks came up in training.",
        "This is one training seed. The interval covers the draw of tasks and replies, not the luck of training.",
    ]


def results_table(metrics: Metrics) -> list[list[str]]:
    """A header, then a row for each measure: every player's value, and the change from before to after."""
    players = summaries(metrics)
    titles = [PLAYERS[who] for who in players] if "baselines" in metrics else ["Before", "After"]
    rows = [["Measure (95% interval)", *titles, "Change"], ["Episodes", *(str(s["n"]) for s in players.values()), ""]]
    comparisons = {REWARD: metrics["comparison"], **metrics["rate_comparisons"]}
    for measure, change in metrics["delta"].items():
        if any(summary.get(measure) is not None for summary in players.values()):
            cells = [
                with_interval(measure, summary.get(measure), metrics["intervals"][who].get(measure))
                for who, summary in players.items()
            ]
            tested = comparisons.get(measure)
            rows.append(
                [label(measure), *cells, difference(tested, measure) if tested else amount(measure, change, "+")]
            )
    return rows


def command_words(kind: str, settings: Mapping[str, Any]) -> list[str]:
    """The command that runs with these settings. Those left as None follow the hardware, and are omitted."""
    words = ["rewardlab", kind]
    for name in (RunConfig if kind == "train" else CollectConfig).model_fields:
        if name == "options":
            words += [word for pair in settings.get(name, {}).items() for word in ("--option", f"{pair[0]}={pair[1]}")]
        elif settings.get(name) is not None:
            words += [f"--{name.replace('_', '-')}", str(settings[name])]
    return words


def command_line(kind: str, settings: Mapping[str, Any]) -> str:
    return shlex.join(command_words(kind, settings))


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def collection_sentence(summary: Metrics) -> str:
    parts = [
        f"{label(name).lower()} {with_interval(name, summary[name], summary['intervals'][name])}"
        for name in (REWARD, "success_rate")
        if summary[name] is not None
    ]
    lost = (
        f" {summary['lost_episodes']} more were lost to errors in the environment." if summary["lost_episodes"] else ""
    )
    return f"{summary['n']:,} episodes: {', '.join(parts) or 'none was played'}.{lost}"
