"""What the report, the dashboard and the model card all show of a finished run."""

import base64
import shlex
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from rewardlab.config import TaskConfig, as_names
from rewardlab.report import headline, wording
from rewardlab.report.breakdown_view import breakdown_tables, changes_in_order, players_chart, rivals_table
from rewardlab.report.command_line import command_line, command_words
from rewardlab.stats.metrics import read_metrics
from rewardlab.stats.results import Metrics
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder, RunRecord
from rewardlab.store.local_paths import with_file_names
from rewardlab.words import plural

_CODE = {"Rewards and tools": ("reward", "tools"), "Agent": ("agent",), "Holdout rewards": ("holdout_reward",)}


def _environment(record: RunRecord) -> str:
    options = ", ".join(f"{name}={value}" for name, value in record.config.get("options", {}).items())
    return record.env_id + (f" ({options})" if options else "")


def describe_setup(record: RunRecord, metrics: Metrics) -> dict[str, str]:
    config, final = record.config, record.seed_range("final")
    asked = "the whole plan" if config.get("mode") == "plan" else "one action"
    constraint = ", constrained to the action schema" if metrics.no_grammar else ""
    code = {
        title: ", ".join(PurePath(name).name for setting in settings for name in as_names(config.get(setting)))
        for title, settings in _CODE.items()
    }
    steps = f"{plural(record.steps_done, 'step')} of {plural(config.get('tasks_per_step') or 0, 'task')}"
    if record.algorithm == "GRPO":
        steps += " × {group_size} episodes, with the {loss} loss".format(**config)
    layers = plural(config.get("adapted_layers") or 0, "layer")
    return {
        "Environment": _environment(record),
        **{title: named for title, named in code.items() if named},
        "Model": f"{record.model_id}" + (f" at {record.model_revision[:10]}" if record.model_revision else ""),
        "Adapter": f"LoRA of rank {config.get('lora_rank')} on the top {layers}",
        "Warm start": record.warm_start_source,
        record.algorithm: steps,
        "Decoding": f"{wording.decodings(metrics, record)} A reply is {asked}{constraint}.",
        "Held-out seeds": f"{final.start:,} to {final.stop - 1:,}",
        "Hardware": ", ".join(f"{name.replace('_', ' ')} {value}" for name, value in record.hardware.items()),
        "Packages": ", ".join(f"{name} {version}" for name, version in record.packages.items()),
    }


def other_tasks(folder: RunFolder) -> Iterator[dict[str, str]]:
    """Describe each test that is stored with the run."""
    for test in folder.tests():
        metrics, record = read_metrics(test), test.record()
        said = [headline.sentence(metrics, record), wording.verdict_sentence(metrics.comparison)]
        yield {
            "name": test.path.name,
            "title": f"On {_environment(with_file_names(record))}: {metrics.verdict}",
            "verdict": metrics.verdict,
            "text": " ".join([*said, *headline.findings(metrics, record)]),
        }


def _history(record: RunRecord) -> Iterator[str]:
    if record.parent:
        yield f"This run went on from {record.parent}, so the model called untrained is that run's."
    if record.extended_at:
        steps = ", ".join(map(str, record.extended_at))
        yield f"It had a verdict at step {steps}, and went on. Each such look makes a false verdict likelier."
    if record.ended:
        yield record.ended.reason


def verdict_view(folder: RunFolder, metrics: Metrics) -> dict[str, Any]:
    record = with_file_names(folder.record())
    return {
        "verdict": metrics.verdict,
        "headline": headline.sentence(metrics, record),
        "chart": players_chart(metrics),
        "decoding": wording.decodings(metrics, record),
        "checks": sorted(metrics.checks, key=lambda check: check.passed),
        "findings": [*headline.findings(metrics, record), *_history(record)],
        "tests": list(other_tasks(folder)),
        "rivals": rivals_table(folder, metrics),
        "changes": changes_in_order(metrics),
        "breakdown": list(breakdown_tables(metrics)),
        "confusion": metrics.confusion,
        "sentence": wording.verdict_sentence(metrics.comparison),
        "method": metrics.comparison.method,
        "caveats": wording.caveats(metrics, record),
        "table": wording.results_table(metrics),
        "setup": describe_setup(record, metrics),
        "command": _command(folder, record),
        "example": record.example,
    }


def _command(folder: RunFolder, record: RunRecord) -> str:
    if record.kind != "test":
        return command_line(record.kind, record.config)
    own = (*TaskConfig.model_fields, "eval_temperature", "rival")
    flags = command_words("train", {name: record.config[name] for name in own if name in record.config})[2:]
    episodes = ["--episodes", str(record.config["eval_episodes"])]
    return shlex.join(["rewardlab", "test", folder.path.absolute().parents[1].name, *flags, *episodes])


def inline_figures(folder: RunFolder) -> list[tuple[str, str]]:
    """Each figure's caption and data URL, without the one that the chart of players stands for."""
    return [
        (caption, "data:image/png;base64," + base64.b64encode((folder / name).read_bytes()).decode())
        for name, caption in names.CAPTIONS.items()
        if (folder / name).is_file() and name != "before_after_summary.png"
    ]
