"""The README of a pushed run."""

import hashlib
from typing import Any

import yaml

from rewardlab.envs.registry import unnamed_code
from rewardlab.report import wording
from rewardlab.report.command_line import command_line
from rewardlab.report.overview import collection_summary
from rewardlab.report.results_view import verdict_view
from rewardlab.report.templating import render
from rewardlab.secret_options import PLACEHOLDER
from rewardlab.stats.metrics import read_metrics
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder

_SEAL = "\n<!-- Written by Reward Lab: "


def _sealed(text: str) -> str:
    return f"{text}{_SEAL}{hashlib.sha256(text.encode()).hexdigest()[:16]} -->\n"


def is_untouched(card: str) -> bool:
    """Whether a card is one of ours that nobody has edited, by the checksum on its last line."""
    return card == _sealed(card.rpartition(_SEAL)[0])


def _card(metadata: dict[str, Any], template: str, **values: Any) -> str:
    text = f"---\n{yaml.safe_dump(metadata, sort_keys=False)}---\n\n{render(__package__, template, **values)}"
    return _sealed(text.replace("\r", ""))


def model_card(folder: RunFolder, repo_id: str) -> str:
    record = folder.record()
    metrics = read_metrics(folder)
    results = {
        "task": {"type": "reinforcement-learning"},
        "dataset": {"name": f"{record.env_id}, held-out seeds", "type": record.env_id},
        "metrics": [{"type": name, "value": v} for name, v in metrics.post.measures.items() if v is not None],
    }
    metadata: dict[str, Any] = {"library_name": "peft", "pipeline_tag": "text-generation"}
    if record.model_revision:  # the Hub refuses a base model that is a local path
        metadata |= {"base_model": record.model_id, "base_model_relation": "adapter"}
    metadata |= {
        "tags": [record.algorithm.lower(), "lora", "rewardlab"],
        "model-index": [{"name": repo_id, "results": [results]}],
    }
    return _card(
        metadata,
        "model_card.md",
        **verdict_view(folder, metrics),
        repo_id=repo_id,
        record=record,
        figures={name: caption for name, caption in names.CAPTIONS.items() if (folder / name).exists()},
        has_adapter=(folder / names.ADAPTER).is_dir(),
        has_tasks=(folder / names.TASKS).is_dir(),
        outside_code=unnamed_code(record.config, {}, for_a_command=True),
        secrets=[name for name, value in record.config.get("options", {}).items() if value == PLACEHOLDER],
    )


def dataset_card(folder: RunFolder, repo_id: str) -> str:
    record = folder.record()
    files = [{"split": "train", "path": names.COLLECTED_EPISODES}]
    metadata = {"tags": ["rewardlab"], "configs": [{"config_name": "default", "data_files": files}]}
    sentence = wording.collection_sentence(collection_summary(folder))
    command = command_line("collect", record.config)
    return _card(metadata, "dataset_card.md", repo_id=repo_id, record=record, sentence=sentence, command=command)
