"""Changing several of a run's files at once: a process that is killed leaves the run as it was, or as it was to be.

New files are written beside the run. Then a journal lists the renames that put them in place, and whoever reads the
run next carries out those that are left.
"""

import contextlib
import json
import shutil
from collections.abc import Sequence
from pathlib import Path

from rewardlab.files import replace, write_atomically

_STAGING, _JOURNAL = ".change", "journal.json"

Rename = tuple[str, str]  # from and to, within the run's folder


def finish_change(run: Path) -> None:
    """Carry out the journal, if there is one. In a folder that cannot be written to, nothing is done."""
    journal = run / _STAGING / _JOURNAL
    with contextlib.suppress(OSError, ValueError, TypeError):
        _rename(run, json.loads(journal.read_bytes()))
        journal.unlink()


def _rename(run: Path, renames: Sequence[Rename]) -> None:
    for source, target in ((run / source, run / target) for source, target in renames):
        # A folder may come from anyone, and its journal with it.
        if all(path.resolve().is_relative_to(run.resolve()) for path in (source, target)) and source.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileNotFoundError):  # another reader was faster
                replace(source, target)


class Change:
    """Drafts and renames, made by the holder of the run's lock. Nothing in the run changes before `apply`."""

    def __init__(self, run: Path) -> None:
        self._run = run
        self.drafts = run / _STAGING / "new"
        self._renames: list[Rename] = []
        self._undoing: list[Rename] = []

    def draft(self, name: str) -> Path:
        """Where to write what takes the place of a file. Files are put in place in the order of their drafts."""
        self.remember(name)
        self._renames.append((f"{_STAGING}/new/{name}", name))
        (self.drafts / name).parent.mkdir(parents=True, exist_ok=True)
        return self.drafts / name

    def move(self, name: str, to: str) -> None:
        self._renames.append((name, to))
        self._undoing.append((to, name))

    def remember(self, name: str) -> None:
        """Note a file, so that `undo` puts it back as it is now, or takes it away if there is none."""
        (copy := self._run / _STAGING / "old" / name).parent.mkdir(parents=True, exist_ok=True)
        if (self._run / name).exists():
            shutil.copy2(self._run / name, copy)
            self._undoing.append((f"{_STAGING}/old/{name}", name))
        else:
            self._undoing.append((name, f"{_STAGING}/old/{name}"))

    def apply(self) -> None:
        self._carry_out(self._renames)

    def undo(self) -> None:
        self._carry_out(self._undoing[::-1])
        for _, target in self._renames:
            for folder in Path(target).parents[:-1]:
                with contextlib.suppress(OSError):  # it is not empty
                    (self._run / folder).rmdir()

    def _carry_out(self, renames: Sequence[Rename]) -> None:
        write_atomically(journal := self._run / _STAGING / _JOURNAL, json.dumps(renames), durable=True)
        _rename(self._run, renames)
        journal.unlink(missing_ok=True)


def begin_change(run: Path) -> Change:
    """Begin a change, with the run's lock in hand. What a killed process had only drafted is thrown away."""
    finish_change(run)
    end_change(run)
    (run / _STAGING).mkdir()
    return Change(run)


def end_change(run: Path) -> None:
    """Throw away the drafts, and with them the means to undo. A journal that is not carried out yet stays."""
    if not (run / _STAGING / _JOURNAL).exists():
        shutil.rmtree(run / _STAGING, ignore_errors=True)
