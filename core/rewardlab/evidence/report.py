"""Rebuilding everything that a run derives from its episodes and logs."""

import base64
from typing import Any

from rewardlab.evidence import folder as names
from rewardlab.evidence import wording
from rewardlab.evidence.figures import draw_curves, draw_results
from rewardlab.evidence.folder import RunFolder, RunRecord
from rewardlab.evidence.health import health_notes
from rewardlab.evidence.metrics import compute_metrics, load_evaluations
from rewardlab.evidence.samples import RULE, choose_samples
from rewardlab.evidence.templating import render
from rewardlab.files import write_atomically, write_json


def describe_setup(record: RunRecord) -> dict[str, str]:
    config, final = record.config, record.seed_range("final")
    options = ", ".join(f"{name}={value}" for name, value in config.get("options", {}).items())
    asked = "a whole plan" if config.get("mode") == "plan" else "one action"
    return {
        "Environment": record.env_id + (f" ({options})" if options else ""),
        "Model": f"{record.model_id}" + (f" at {record.model_revision[:10]}" if record.model_revision else ""),
        "Adapter": f"LoRA of rank {config.get('lora_rank')} on the top {config.get('adapted_layers')} layers",
        "Warm start": record.warm_start_source,
        "GRPO": "{steps} steps of {tasks_per_step} tasks × {group_size} episodes".format(**config),
        "Decoding": f"Sampled at temperature {config.get('temperature')}, {asked} a reply, held to the action schema",
        "Held-out seeds": f"{final.start:,} to {final.stop - 1:,}",
        "Hardware": ", ".join(f"{name.replace('_', ' ')} {value}" for name, value in record.hardware.items()),
        "Packages": ", ".join(f"{name} {version}" for name, version in record.packages.items()),
    }


def verdict_view(record: RunRecord, metrics: dict[str, Any]) -> dict[str, Any]:
    """What the report, the dashboard and the model card all say of a finished run."""
    return {
        "verdict": metrics["comparison"]["verdict"],
        "sentence": wording.verdict_sentence(metrics["comparison"]),
        "method": metrics["comparison"]["method"],
        "caveats": wording.caveats(metrics, record),
        "table": wording.results_table(metrics),
        "setup": describe_setup(record),
        "command": wording.command_line(record.kind, record.config),
        "example": record.example,
    }


def inline_figures(folder: RunFolder) -> list[tuple[str, str]]:
    """Each figure's caption and data URL."""
    return [
        (caption, "data:image/png;base64," + base64.b64encode((folder / name).read_bytes()).decode())
        for name, caption in names.CAPTIONS.items()
        if (folder / name).is_file()
    ]


def write_report(folder: RunFolder) -> dict[str, Any]:
    """Write the metrics, the figures, the samples and report.html; return the metrics."""
    evaluations = load_evaluations(folder)
    metrics = compute_metrics(folder, evaluations)
    write_json(folder / names.METRICS, metrics)
    draw_curves(folder)
    draw_results(folder, metrics, evaluations)
    samples = {"samples": choose_samples(evaluations), "rule": RULE}
    write_atomically(folder / names.SAMPLES, render(__package__, "samples.md", **samples))
    view = verdict_view(folder.record(), metrics)
    extras = {"name": folder.name, "figures": inline_figures(folder), "notes": health_notes(folder)}
    write_atomically(folder / names.REPORT, render(__package__, "report.html", **view, **samples, **extras))
    return metrics
