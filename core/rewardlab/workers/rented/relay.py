"""Live rows and status, by way of the job's output. The Hub allows too few commits for a chart that moves."""

import contextlib
import json
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

from pydantic import ValidationError

from rewardlab.redaction import redact
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder
from rewardlab.store.status import Status, status_as_written, write_status
from rewardlab.store.tail import LineTail

RELAYED = (names.TRAINING_LOG, names.REWARD_COMPONENTS, names.CHECKPOINT_EVALS)
_MARK = "::rewardlab::"
_PERIOD_S = 1.0
_LINE_BYTES = 2000  # a log's longer lines may be split
_SHOWN = ("state", "stage", "progress", "elapsed_s", "time_left_s", "sync")


@contextlib.contextmanager
def relaying(folder: RunFolder) -> Iterator[None]:
    """In the job: print what is new in the run's folder, while the body runs."""
    over = threading.Event()
    tails = {name: LineTail(folder / name) for name in RELAYED}
    out = sys.stdout

    def send(**event: object) -> None:
        out.write(f"{_MARK}{json.dumps(event)}\n")
        out.flush()

    def keep_up() -> None:
        last = None
        while not over.wait(_PERIOD_S):
            for name, tail in tails.items():
                for offset, chunk in tail.new_chunks():
                    for start in range(0, len(chunk), _LINE_BYTES):
                        send(file=name, at=offset + start, text=chunk[start : start + _LINE_BYTES].decode("latin-1"))
            status = status_as_written(folder)
            news = (status.stage, status.progress, status.sync)
            if news != last:
                last = news
                send(status=status.model_dump(include=set(_SHOWN)))

    threading.Thread(target=keep_up, daemon=True).start()
    try:
        yield
    finally:
        over.set()


def _write_at(path: Path, offset: int, content: bytes) -> None:
    """Write `content` at `offset`, unless it is there: output is read again from its start after each break."""
    with os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT | getattr(os, "O_BINARY", 0), 0o666), "r+b") as file:
        if offset <= file.seek(0, os.SEEK_END):
            file.seek(offset)
            if file.read(len(content)) != content:
                file.seek(offset)
                file.truncate()
                file.write(content)


def advance(folder: RunFolder, heard: Status) -> None:
    """Write a job's status, unless it is old news. That a run has ended is believed only once its files are here."""
    status = status_as_written(folder)
    if heard.state == "running" and (heard.progress, heard.elapsed_s) >= (status.progress, status.elapsed_s):
        write_status(folder, status.model_copy(update=heard.model_dump(include=set(_SHOWN))))


class Receiver:
    """At home: takes the job's output from its first line on. What is not for the charts goes to worker.log."""

    def __init__(self, folder: RunFolder, log_offset: int) -> None:
        self._folder, self._offset = folder, log_offset
        self.last_error = ""

    def take(self, line: str) -> str | None:
        """Apply one line of output, and return the text in it that is meant for people, if any."""
        text, marked, event = line.rstrip("\r\n").partition(_MARK)
        if marked:
            with contextlib.suppress(ValueError, KeyError, TypeError, OSError, ValidationError):
                self._apply(json.loads(event))
        if not text.strip():
            return None
        text = redact(text)
        content = f"{text}\n".encode(errors="replace")
        _write_at(self._folder / names.WORKER_LOG, self._offset, content)
        self._offset += len(content)
        if text.startswith("Error: "):
            self.last_error = text.removeprefix("Error: ")
        return text

    def _apply(self, event: dict) -> None:
        if "status" in event:
            advance(self._folder, Status.model_validate(event["status"]))
        elif event["file"] in RELAYED:
            _write_at(self._folder / event["file"], event["at"], event["text"].encode("latin-1"))
