"""The copy of a run that leaves this machine. Every push, zip and sync sends one, and never the run's own files.

A run stored by an earlier release may hold keys, and columns that nothing reads. Its copy does not.
"""

import contextlib
import json
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from rewardlab.envs.tasks.task_set import ROWS
from rewardlab.episode import episode_line, parse_episode
from rewardlab.errors import RewardLabError
from rewardlab.files import read_json, write_json
from rewardlab.hub.columns import drop_columns
from rewardlab.hub.layout import detached
from rewardlab.redaction import known_secrets, redact, remember
from rewardlab.report.writing import write_pages
from rewardlab.secret_options import secrets_in
from rewardlab.stats.metrics import load_evaluations, read_metrics
from rewardlab.store import folder as names
from rewardlab.store.checkpoint import Checkpoint
from rewardlab.store.folder import RunFolder
from rewardlab.store.local_paths import with_file_names, without_folders
from rewardlab.store.status import Status, read_status, status_as_written

Offsets = dict[int, int]  # where each line of a file ended -> where it ends now


def shared_copy(folder: RunFolder, scratch: Path) -> RunFolder:
    """Copy a run for others to read: with the columns that were used, and with names in place of local paths."""
    copy = _copied(folder, folder.published_files(), scratch)
    _write_status(copy, detached(read_status(folder)))
    _clean(copy, shared=True)
    return copy


def backup_copy(folder: RunFolder, scratch: Path) -> RunFolder:
    """Copy a run for its owner, with all that it needs to go on.

    The checkpoint is copied first. Logs only grow, so those copied after it reach at least as far.
    """
    first = {name: folder / name for name in (names.STATUS, names.CHECKPOINT, names.WARM_START_CHATS)}
    first = {name: path for name, path in first.items() if not path.is_symlink()}
    copy = _copied(folder, first | folder.published_files() | folder.earlier_files(), scratch)
    _write_status(copy, status_as_written(copy))
    _clean(copy, shared=False)
    for step in copy.path.glob(f"{names.EARLIER}/*"):
        _clean_earlier(RunFolder(step))
    return copy


def files_in(copy: RunFolder) -> dict[str, Path]:
    return {path.relative_to(copy.path).as_posix(): path for path in sorted(copy.path.rglob("*")) if path.is_file()}


def _copied(folder: RunFolder, files: Mapping[str, Path], scratch: Path) -> RunFolder:
    for secret in secrets_in(folder.config_with_secrets().get("options")).values():
        remember(secret)  # so that it is masked in every episode
    copy = RunFolder(scratch / folder.path.resolve().name)
    for name, path in files.items():
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileNotFoundError):  # a checkpoint goes when its run finishes
            shutil.copyfile(path, copy / name)
    if not (copy / names.RUN).exists():
        raise RewardLabError(f"{folder / names.RUN} is gone.")
    return copy


def _write_status(copy: RunFolder, status: Status) -> None:
    error = status.last_error and without_folders(redact(status.last_error))
    write_json(copy / names.STATUS, status.model_dump() | {"last_error": error})


def _clean(copy: RunFolder, *, shared: bool) -> None:
    """Take out of a copy what may not leave. Its pages are made again, and no figure is computed again."""
    stored, record = read_json(copy / names.RUN), copy.record()
    secrets = secrets_in(stored["config"].get("options"))
    for secret in secrets.values():
        remember(secret)
    for test in copy.tests():
        _clean(test, shared=shared)
    if (copy / names.TASKS / ROWS).exists():
        drop_columns(copy, record, shared=shared)
    if shared:
        name_the_base_model(copy, with_file_names(record).model_id)
    sent = with_file_names(record) if shared else record
    if sent != record or secrets:
        copy.write_record(sent)
    offsets = {path.name: moved for path in _episode_files(copy) if (moved := _clean_episodes(path))}
    if offsets and (copy / names.CHECKPOINT).exists():
        _move_checkpoint(copy, offsets)
    for page in (names.REPORT, names.SAMPLES):
        (copy / page).unlink(missing_ok=True)
    if (copy / names.METRICS).exists():
        with contextlib.suppress(RewardLabError):  # a damaged run goes without its pages
            write_pages(copy, read_metrics(copy), load_evaluations(copy))


def _clean_earlier(step: RunFolder) -> None:
    """Clean an earlier verdict's folder. It has no record to make its report from, so that is left out."""
    (step / names.REPORT).unlink(missing_ok=True)
    for test in step.tests():
        _clean(test, shared=False)
    for path in _episode_files(step):
        _clean_episodes(path)


def name_the_base_model(copy: RunFolder, model_id: str | None) -> None:
    for name, field in (("adapter_config.json", "base_model_name_or_path"), ("tokenizer_config.json", "name_or_path")):
        path = copy / names.ADAPTER / name
        config = read_json(path) if path.exists() else {}
        if config.get(field, model_id) != model_id:
            write_json(path, config | {field: model_id})


def _episode_files(copy: RunFolder) -> Iterable[Path]:
    return (path for path in copy.path.glob("*.jsonl") if path.name != names.WARM_START_CHATS)


def _clean_line(line: bytes) -> bytes:
    try:
        episode = parse_episode(line.decode(errors="replace"))
    except ValueError:  # it is still being written
        return redact(line.decode(errors="replace")).encode()
    cleaned = episode_line(episode.model_copy(update={"error": episode.error and without_folders(episode.error)}))
    is_unchanged = json.loads(cleaned) == json.loads(line.decode(errors="replace"))
    return line if is_unchanged else cleaned.encode(errors="replace")


def _clean_episodes(path: Path) -> Offsets:
    """Redact an episode file in place, and give how its lines moved. Empty if no line had to change."""
    signs = [
        b'"error"',
        b"Error: ",
        *(json.dumps(each, ensure_ascii=False)[1:-1].encode(errors="replace") for each in known_secrets()),
    ]
    offsets, has_changed, draft = {0: 0}, False, path.with_suffix(".tmp")
    with path.open("rb") as lines, draft.open("wb") as cleaned:
        for line in lines:
            new = _clean_line(line) if any(sign in line for sign in signs) else line
            cleaned.write(new)
            has_changed |= new != line
            offsets[lines.tell()] = cleaned.tell()
    draft.replace(path)
    return offsets if has_changed else {}


def _move_checkpoint(copy: RunFolder, offsets: Mapping[str, Offsets]) -> None:
    """Update the sizes of the logs in the checkpoint, since resuming truncates them there."""
    checkpoint = Checkpoint.load(copy, "numpy")
    sizes = {name: offsets.get(name, {}).get(size, size) for name, size in checkpoint.place.sizes.items()}
    Checkpoint(checkpoint.weights, checkpoint.place.model_copy(update={"sizes": sizes})).save(copy / names.CHECKPOINT)
