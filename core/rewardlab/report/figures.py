"""The five PNG figures of a run."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from PIL import Image

from rewardlab.files import write_atomically
from rewardlab.labels import label
from rewardlab.report import headline
from rewardlab.report.palette import COLOURS
from rewardlab.stats.amounts import amount, difference
from rewardlab.stats.log_rows import TERM
from rewardlab.stats.metrics import Evaluations
from rewardlab.stats.results import Metrics
from rewardlab.stats.scores import REWARD, SUCCESS
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder
from rewardlab.store.logs import read_columns
from rewardlab.store.players import PLAYERS

Columns = Mapping[str, Sequence[float | None]]
_DASHES = ("-", "--", "-.", ":")


def _panels(*y_labels: str, x_label: str = "", share_y: bool = False) -> tuple[Figure, list[Axes]]:
    rows, columns = (2, 2) if len(y_labels) == 4 else (1, len(y_labels))
    figure = Figure(figsize=(min(max(4.8 * columns, 6), 11), 3.9 * rows), layout="constrained")
    panels = list(figure.subplots(rows, columns, squeeze=False, sharey=share_y).flat)
    for axes, y_label in zip(panels, y_labels, strict=True):
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="#e8e8e8")
        axes.set(xlabel=x_label, ylabel=y_label, axisbelow=True)
        if x_label == "Training step":
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    return figure, panels


def _save(figure: Figure, path: Path) -> None:
    for axes in figure.axes:
        if axes.get_legend_handles_labels()[0]:
            legend = axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False, fontsize=9)
            for text in legend.get_texts():
                text.set_parse_math(False)
    drawn, packed = io.BytesIO(), io.BytesIO()
    figure.savefig(drawn, format="png", dpi=150)
    # A palette makes the file a third of the size.
    Image.open(drawn).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(packed, format="png")
    write_atomically(path, packed.getvalue())


def _column(columns: Columns, name: str) -> np.ndarray:
    return np.array(columns.get(name, [None] * len(columns["step"])), dtype=float)


def _lines(axes: Axes, columns: Columns, labels: Mapping[str, str]) -> None:
    steps = _column(columns, "step")
    shown = [name for name in labels if not np.isnan(_column(columns, name)).all()]
    for index, name in enumerate(shown):
        style = {"color": COLOURS[index % len(COLOURS)], "linestyle": _DASHES[index % 4], "label": labels[name]}
        axes.plot(steps, _column(columns, name), marker="." if len(steps) < 15 else "", **style)  # type: ignore[arg-type]


def _as_rate(axes: Axes) -> None:
    axes.set_ylim(-0.03, 1.03)
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _training_curve(log: Columns) -> Figure:
    lengths = ["Tokens in a reply"] if np.nansum(_column(log, "mean_reply_tokens")) else []
    truncated = ["Share of replies"] if np.nansum(_column(log, "cut_replies")) else []
    figure, (reward, entropy, *rest) = _panels(
        "Episode reward", "Entropy per choice (nats)", *lengths, *truncated, x_label="Training step"
    )
    mean, std = _column(log, "reward"), _column(log, "reward_std")
    _lines(reward, log, {"reward": "Mean of the step"})
    band = (_column(log, "step"), mean - std, mean + std)
    reward.fill_between(*band, color=COLOURS[0], alpha=0.15, linewidth=0, label="± 1 standard deviation")
    _lines(entropy, log, {"entropy": "Entropy"})
    entropy.set_ylim(bottom=0)
    if lengths:
        _lines(rest[0], log, {"mean_reply_tokens": "Mean", "max_reply_tokens": "Longest"})
        rest[0].set_ylim(0, 1.08 * rest[0].get_ylim()[1])
    if truncated:
        _lines(rest[-1], log, {"cut_replies": "Truncated"})
        _as_rate(rest[-1])
    return figure


def _reward_components(components: Columns) -> Figure:
    figure, (terms, rates) = _panels("Mean reward", "Share of training episodes", x_label="Training step")
    named = {name: name.removeprefix(TERM) for name in components if name.startswith(TERM)}
    largest = sorted(named, key=lambda name: -np.nansum(np.abs(_column(components, name))))[: len(COLOURS) - 1]
    parts = {name: named[name] for name in largest} or {"mean_terminal": "Final grade", "mean_step_shaping": "Shaping"}
    _lines(terms, components, {"mean_cumulative": "Total"} | parts)
    outcomes = [name for name in components if name.endswith("_rate") and name not in (SUCCESS, *named)]
    _lines(rates, components, {name: label(name.removesuffix("_rate")) for name in (SUCCESS, *outcomes)})
    _as_rate(rates)
    return figure


def _checkpoint_progression(checkpoints: Columns) -> Figure:
    measures = [name for name in (REWARD, SUCCESS) if not np.isnan(_column(checkpoints, name)).all()] or [REWARD]
    figure, panels = _panels(*map(label, measures), x_label="Training step")
    for axes, name in zip(panels, measures, strict=True):
        value, low, high = (_column(checkpoints, f"{name}{end}") for end in ("", "_ci_low", "_ci_high"))
        reach = np.abs([value - low, high - value])
        legend = "Checkpoint seeds, 95% interval"
        axes.errorbar(_column(checkpoints, "step"), value, reach, fmt="o-", color=COLOURS[0], capsize=3, label=legend)
        if name == SUCCESS:
            _as_rate(axes)
    return figure


def _before_after(metrics: Metrics) -> Figure:
    players = metrics.players
    measures = [name for name in (REWARD, SUCCESS) if metrics.post[name] is not None] or [REWARD]
    figure, panels = _panels(*[""] * len(measures), share_y=True)
    for axes, name in zip(panels, measures, strict=True):
        for place, (who, summary) in enumerate(players.items()):
            if (value := summary[name]) is not None:
                reach = np.abs(np.subtract(metrics.intervals[who][name] or [value, value], value))[:, None]
                axes.errorbar(value, place, xerr=reach, fmt="o", color=PLAYERS[who].colour, capsize=4, markersize=7)
                offset = {"xytext": (0, 7), "textcoords": "offset points", "ha": "center", "fontsize": 8}
                axes.annotate(amount(name, value), (value, place), **offset)  # type: ignore[arg-type]
        axes.set_yticks(range(len(players)), [metrics.title_of(who)[-30:] for who in players], parse_math=False)
        axes.set(ylim=(len(players) - 0.5, -0.7), xlabel=f"{label(name)} (95% interval)")
        axes.grid(axis="y", visible=False)
        if name == SUCCESS:
            axes.set_xlim(-0.05, 1.05)
            axes.xaxis.set_major_formatter(PercentFormatter(1))
    comparison = metrics.comparison
    title, change = headline.title(metrics), f"Reward {difference(comparison)} on {comparison.n} tasks"
    figure.suptitle(f"{title[0].upper()}{title[1:]}\n{change}", fontsize=10, wrap=True)
    return figure


def _reward_distribution(evaluations: Evaluations, paired: bool) -> Figure:
    pre, post = ({e.seed: e.total_reward for e in evaluations[who] if e.is_scored} for who in ("pre", "post"))
    y_labels = ["Held-out episodes", "Held-out seeds"] if paired else ["Held-out episodes"]
    figure, panels = _panels(*y_labels, x_label="Episode reward")
    bins = np.histogram_bin_edges([*pre.values(), *post.values()], bins=20).tolist()
    colours, labels = [PLAYERS["pre"].colour, PLAYERS["post"].colour], [PLAYERS["pre"].title, PLAYERS["post"].title]
    panels[0].hist([list(pre.values()), list(post.values())], bins, color=colours, label=labels)
    if paired:
        panels[1].hist([post[seed] - pre[seed] for seed in pre if seed in post], 20, color=COLOURS[2], rwidth=0.9)
        panels[1].axvline(0, color="black", linewidth=1, linestyle="--", label="No change")
        panels[1].set_xlabel("Trained minus untrained reward, on the same seed")
    for axes in panels:
        axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def draw_curves(folder: RunFolder) -> None:
    for log, draw, name in (
        (names.TRAINING_LOG, _training_curve, "training_curve.png"),
        (names.REWARD_COMPONENTS, _reward_components, "reward_components.png"),
        (names.CHECKPOINT_EVALS, _checkpoint_progression, "checkpoint_progression.png"),
    ):
        if "step" in (columns := read_columns(folder / log)):
            _save(draw(columns), folder / name)


def draw_results(folder: RunFolder, metrics: Metrics, evaluations: Evaluations) -> None:
    _save(_before_after(metrics), folder / "before_after_summary.png")
    _save(_reward_distribution(evaluations, metrics.comparison.paired), folder / "reward_distribution.png")
