"""Showing work to the person who waits for it: in a terminal, in a notebook, or not at all."""

import contextlib
import html
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import rich.console
import rich.progress
import typer

from rewardlab.errors import RewardLabError, Unconfirmed
from rewardlab.labels import surface
from rewardlab.words import printable

NOTEBOOK_REFRESH_S = 0.5

Item = TypeVar("Item")
Bar = Callable[[str, float | None], None]  # takes what is being done, and the share of it that is done


@dataclass(frozen=True)
class Display:
    is_shown: bool = True

    def say(self, line: str) -> None:
        if self.is_shown:
            print(printable(line), file=sys.stdout if _is_notebook() else sys.stderr)

    def agree(self, terms: str, yes: bool | str, cost: str | None = None) -> None:
        """Return only if the user agrees to spend money, or to publish or replace something."""
        may_ask = surface() == "terminal" and sys.stdin.isatty()
        yes = yes == terms if isinstance(yes, str) else yes
        if not (yes or may_ask):
            raise Unconfirmed(terms, f"Confirm: at most {cost}" if cost else "Confirm")
        self.say(terms)
        if not (yes or typer.confirm("Go on?", err=True)):
            raise RewardLabError("Nothing was done.")

    @contextlib.contextmanager
    def bar(self) -> Iterator[Bar]:
        with _notebook_bar() if self.is_shown and _is_notebook() else _terminal_bar(self.is_shown) as show:
            yield show

    def track(self, description: str, items: Iterable[Item], total: int) -> Iterator[Item]:
        with self.bar() as show:
            show(description, 0)
            for count, item in enumerate(items, start=1):
                show(description, count / total)
                yield item


def _is_notebook() -> bool:
    return rich.console.Console().is_jupyter


@contextlib.contextmanager
def _terminal_bar(is_shown: bool) -> Iterator[Bar]:
    console = rich.console.Console(stderr=True)
    text = rich.progress.TextColumn("{task.description}", markup=False)
    columns = (text, rich.progress.BarColumn(), rich.progress.TaskProgressColumn())
    is_off = not (is_shown and console.is_terminal)
    with rich.progress.Progress(*columns, console=console, transient=True, refresh_per_second=2, disable=is_off) as bar:
        task = bar.add_task("", total=None)
        yield lambda what, share: bar.update(
            task, description=what, completed=share, total=None if share is None else 1
        )


@contextlib.contextmanager
def _notebook_bar() -> Iterator[Bar]:
    """Plain HTML, which needs no widgets."""
    from IPython.display import HTML, display

    handle = display(HTML("<progress></progress>"), display_id=True)
    due = 0.0

    def show(what: str, share: float | None) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + NOTEBOOK_REFRESH_S
            value = "" if share is None else f' value="{share}"'
            handle.update(HTML(f"<progress{value}></progress> {html.escape(what)}"))

    try:
        yield show
    finally:
        handle.update(HTML(""))
