"""Rebuilding everything that a run derives from its episodes and logs."""

from typing import Any

from rewardlab.files import write_atomically, write_json
from rewardlab.report.figures import draw_curves, draw_results
from rewardlab.report.health import health_notes
from rewardlab.report.results_view import inline_figures, verdict_view
from rewardlab.report.samples import RULE, choose_samples
from rewardlab.report.task_table import task_rows
from rewardlab.report.templating import render
from rewardlab.stats.metrics import Evaluations, compute_metrics, load_evaluations
from rewardlab.stats.results import Metrics
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder


def write_report(folder: RunFolder) -> Metrics:
    """Write the metrics, the figures, the samples and report.html; return the metrics."""
    evaluations = load_evaluations(folder)
    metrics = compute_metrics(folder, evaluations)
    write_json(folder / names.METRICS, metrics.to_dict())
    draw_curves(folder)
    draw_results(folder, metrics, evaluations)
    write_pages(folder, metrics, evaluations)
    return metrics


def write_pages(folder: RunFolder, metrics: Metrics, evaluations: Evaluations) -> None:
    """The samples and report.html."""
    samples = {"samples": choose_samples(evaluations), "rule": RULE}
    write_atomically(folder / names.SAMPLES, render(__package__, "samples.md", **samples))
    view = verdict_view(folder, metrics)
    extras: dict[str, Any] = {"name": folder.name, "figures": inline_figures(folder), "notes": health_notes(folder)}
    extras["tasks"] = task_rows(folder, evaluations) if (folder / names.TASKS).exists() else []
    write_atomically(folder / names.REPORT, render(__package__, "report.html", **view, **samples, **extras))
