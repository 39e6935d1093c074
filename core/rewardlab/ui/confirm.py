"""Asking an operator before money is spent or something is replaced."""

import functools
import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import gradio as gr

from rewardlab.errors import RewardLabError, Unconfirmed
from rewardlab.store.folder import RunFolder
from rewardlab.store.status import read_status
from rewardlab.ui.access import Access
from rewardlab.ui.components import QUIET, busy, failure, notice, render

LASTS_S = 900.0


@dataclass(frozen=True)
class _Open:
    act: Callable[[], Any]  # returns the message, or that and the other outputs
    form: Sequence[Any]
    expires: float


class Confirmations:
    """The open questions of a message panel. What a yes does stays on the server, and is done once at most."""

    def __init__(self, access: Access, doing: str, fixes: Mapping[str, str]) -> None:
        self._access, self._busy, self._fixes = access, doing, fixes
        self._open: dict[str, _Open] = {}
        self._answered: set[str] = set()

    def ask(self, text: str, agreement: str, act: Callable[[], Any], form: Sequence[Any]) -> str:
        """Render a question. `form` holds the values of the inputs, which must be the same when the answer comes."""
        for key, each in list(self._open.items()):
            if each.expires < time.monotonic():
                self._open.pop(key, None)
        key = secrets.token_urlsafe(16)
        self._open[key] = _Open(act, form, time.monotonic() + LASTS_S)
        return render("question", text=text, agreement=agreement, key=key)

    def listen(self, panel: gr.HTML, inputs: list[Any], outputs: Sequence[Any] = ()) -> None:
        def padded(shown: Any) -> Any:
            return [shown, *[gr.skip()] * len(outputs)] if outputs and not isinstance(shown, tuple) else shown

        def answer(request: gr.Request, event: gr.EventData, *form: Any) -> Iterator[Any]:
            try:
                self._access.require_operator(request)
                key = str(event._data.get("question"))
                asked = self._open.pop(key, None)
                if key in self._answered:  # a double click
                    yield padded(gr.skip())
                elif not event._data.get("agreed"):
                    yield padded(notice("Nothing was done."))
                elif asked is None or asked.expires < time.monotonic() or _typed(asked.form) != _typed(form):
                    raise RewardLabError("That question is out of date, so nothing was done. Press the button again.")
                else:
                    self._answered.add(key)
                    yield padded(busy(self._busy))
                    yield padded(asked.act())
            except (RewardLabError, OSError) as error:
                yield padded(failure(error, self._fixes))

        panel.select(answer, inputs, [panel, *outputs], api_visibility="undocumented", **QUIET)

    def priced(self, start: Callable[[str], tuple[str, Any]], form: Sequence[Any]) -> tuple[str, Any]:
        """Call `start` with the terms that are agreed to: none at first, and then any that it asks for."""

        def attempt(terms: str) -> tuple[str, Any]:
            try:
                return start(terms)
            except Unconfirmed as asked:
                agreed = functools.partial(attempt, asked.terms)
                return self.ask(asked.terms, asked.agreement, agreed, form), gr.skip()

        return attempt("")


def _typed(form: Sequence[Any]) -> list[Any]:
    return [cell or "" for cell in form]


def started(name: str, run: RunFolder) -> str:
    if job := read_status(run).job:
        return notice(f"Started {name} on {job.hardware}. It goes on if you close this page, or this app.")
    return notice(f"Started {name}. It goes on if you close this page.")
