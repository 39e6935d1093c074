"""From what `--tasks` names to files: on this machine, or a data set's on the Hub."""

import fnmatch
import logging
import os
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import httpx2
import huggingface_hub
from huggingface_hub import errors

from rewardlab.errors import RewardLabError, describe, unknown
from rewardlab.labels import option
from rewardlab.user_code.objects import given_file, is_object, not_given

TIMEOUT_S = 30
_SUFFIXES = (".parquet", ".jsonl", ".jsonl.gz", ".json", ".json.gz", ".csv", ".tsv")
_NOT_DATA = ("dataset_infos.json", "dataset_info.json", "dataset_dict.json", "state.json", "config.json")
_SPLITS = {"train": "train|training", "validation": "validation|valid|val|dev", "test": "test|testing|eval"}
_DATA_SET = re.compile(r"(?:(?:https?://(?:huggingface|hf)\.co/|hf://)datasets/)?(\w[\w.-]*/\w[\w.-]*)/?")


@dataclass(frozen=True)
class Origin:
    name: str  # for messages and the environment's id
    files: tuple[Path, ...]
    revision: str | None = None


def local_file(name: str) -> Path | None:
    path = given_file(name) or Path(name).expanduser()
    return path if os.path.isfile(path) else None  # noqa: PTH113 (false for a name that is too long)


def names_a_data_set(name: str) -> str | None:
    """The Hub id that the name stands for, if it is not that of a file."""
    repo = _DATA_SET.fullmatch(name)
    return repo[1] if repo and not (name.lower().endswith((*_SUFFIXES, ".txt", ".xlsx")) or local_file(name)) else None


def find_origin(name: str, subset: str | None, splits: tuple[str, ...]) -> Origin:
    """Find a local file, or download the first of `splits` that a data set on the Hub has."""
    if file := local_file(name):
        return Origin(name, (file,))
    if is_object(name):
        raise not_given(name)
    if os.path.isdir(name):  # noqa: PTH112
        raise RewardLabError(f"{name} is a folder. Name the file of tasks in it.")
    if not (repo := names_a_data_set(name)):
        raise RewardLabError(f"There is no file {name}.")
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        api = huggingface_hub.HfApi(os.environ.get("HF_ENDPOINT"))
        info = api.dataset_info(repo, timeout=TIMEOUT_S)
        chosen = _split_files(repo, info, subset, splits)
        fetched = (api.hf_hub_download(repo, each, repo_type="dataset", revision=info.sha) for each in chosen)
        return Origin(repo, tuple(map(Path, fetched)), info.sha)
    except errors.GatedRepoError as error:
        raise RewardLabError(f"The data set {name} is gated. Accept its terms on the Hub, and set HF_TOKEN.") from error
    except errors.RepositoryNotFoundError as error:
        raise RewardLabError(f"{name} is neither a file nor a Hub data set. A private one needs HF_TOKEN.") from error
    except (OSError, ValueError, httpx2.HTTPError) as error:
        raise RewardLabError(f"{name} is no file, and the Hub did not hand it over ({describe(error)}).") from error


def _split_files(repo: str, info: Any, subset: str | None, wanted: tuple[str, ...]) -> list[str]:
    files = sorted(each.rfilename for each in info.siblings or ())
    files = [name for name in files if name.endswith(_SUFFIXES) and PurePosixPath(name).name not in _NOT_DATA]
    if not files:
        raise RewardLabError(f"The data set {repo} has no Parquet, JSON or CSV files.")
    configs = (info.card_data and info.card_data.get("configs")) or []
    splits = _declared(repo, configs, files, subset) if configs else _by_name(files, subset)
    if (split := next((name for name in wanted if splits.get(name)), None)) is None:
        raise RewardLabError(
            f"{repo}: {unknown('split', wanted[0], filter(splits.get, splits))} Use {option('split=NAME')}."
        )
    suffix = next(each for each in _SUFFIXES if any(name.endswith(each) for name in splits[split]))
    return [name for name in splits[split] if name.endswith(suffix)]


def _declared(repo: str, configs: list[Any], files: list[str], subset: str | None) -> dict[str, list[str]]:
    """Give each split's files, as the `configs` of the data set's card declare them."""
    by_name = {str(each.get("config_name")): each for each in configs}
    usual = (name for name, each in by_name.items() if each.get("default") or name in ("default", "main"))
    if (subset := subset or next(usual, next(iter(by_name)) if len(by_name) == 1 else None)) not in by_name:
        raise RewardLabError(f"{repo} has several subsets: {', '.join(by_name)[:300]}. Add {option('subset=NAME')}.")
    if not (given := by_name[subset].get("data_files")):
        return _by_name(files, by_name[subset].get("data_dir"))
    entries = given if isinstance(given, list) and isinstance(given[0], dict) else [{"split": "train", "path": given}]
    patterns = {each["split"]: each["path"] if isinstance(each["path"], list) else [each["path"]] for each in entries}
    return {
        split: [name for each in paths for name in fnmatch.filter(files, each)] for split, paths in patterns.items()
    }


def _by_name(files: list[str], folder: str | None) -> dict[str, list[str]]:
    within = [name for name in files if not folder or name.startswith(f"{folder.rstrip('/')}/")]
    words = {split: re.compile(rf"(^|[/_.-])({names})[/_.\d-]") for split, names in _SPLITS.items()}
    found = {split: list(filter(word.search, within)) for split, word in words.items()}
    return found if any(found.values()) else {"train": within}
