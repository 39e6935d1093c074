"""The uploaded files that a run names, in its backup. Without them it could not go on once the disk is wiped."""

import contextlib
import hashlib
import re
import tempfile
from pathlib import Path

from rewardlab.hub.columns import columns_to_send, with_columns
from rewardlab.hub.repos import Snapshot
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder, evidence_root
from rewardlab.store.run_tasks import stored_tasks
from rewardlab.store.uploads import UPLOADS, keep, uploads_in, with_uploads

IN_BACKUP = "uploads/"
_UPLOAD = re.compile(rf"{IN_BACKUP}([\da-f]{{10}})/\w[\w.-]*")


def _tasks_to_send(file: Path, folder: RunFolder) -> Path | None:
    """Give the file without the columns that nothing reads. It is made once, and kept beside the upload.

    The first split rule reads every column, so a file with fewer would be refused as changed, and none is sent.
    """
    info, record = stored_tasks(folder).info, folder.record()
    if (columns := columns_to_send(info, record, shared=False)) is None:
        return file
    made = file.parent / f".{hashlib.sha256(repr(sorted(columns)).encode()).hexdigest()[:10]}"
    shorter = made / f"{file.name.partition('.')[0]}.jsonl"
    if not made.exists():
        with tempfile.TemporaryDirectory(dir=file.parent, prefix=".") as scratch:
            (draft := Path(scratch, "made")).mkdir()
            if not with_columns(file, columns, record, draft / shorter.name):
                (draft / shorter.name).unlink()
            with contextlib.suppress(OSError):  # another run has just made the same
                draft.rename(made)
    if not shorter.exists():
        return file
    return shorter if info.rule.version > 1 else None


def uploads_to_send(folder: RunFolder) -> dict[str, Path]:
    """Give the uploads that a run names, by their names in the backup."""
    sent = {}
    for setting, file in uploads_in(folder.record().config):
        if not (file.is_file() and file.resolve().is_relative_to((evidence_root() / UPLOADS).resolve())):
            continue
        source: Path | None = file
        if setting in ("tasks", "eval_tasks"):
            source = _tasks_to_send(file, folder)
        elif setting == "warm_start_file" and (folder / names.WARM_START_CHATS).exists():
            source = folder / names.WARM_START_CHATS
        if source:
            sent[f"{IN_BACKUP}{file.parent.name}/{source.name}"] = source
    return sent


def restore_uploads(snapshot: Snapshot, prefix: str, draft: RunFolder, root: Path) -> None:
    """Put them among this machine's uploads, and their new places in the run's record. Nothing in them is run."""
    record, moved = draft.record(), {}
    missing = {file.parent.name for _, file in uploads_in(record.config) if not file.is_file()}
    with tempfile.TemporaryDirectory() as scratch:
        for name, path in snapshot.under(prefix).items():
            if (found := _UPLOAD.fullmatch(name)) and found[1] in missing:
                moved[found[1]] = keep(root, snapshot.download(path, Path(scratch)))
    if (config := with_uploads(record.config, moved)) != record.config:
        draft.write_record(record.model_copy(update={"config": config}))
