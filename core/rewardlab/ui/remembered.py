"""What the user has filled in outlasts a reload, and so a restart of the app. The browser keeps it, for its tab."""

import contextlib
import json
from collections.abc import Callable, Sequence
from typing import Any

import gradio as gr

from rewardlab.ui.components import QUIET


def remember(
    key: str,
    opening: Any,
    fields: Sequence[Any],
    to_keep: Callable[..., dict[str, Any]],
    to_show: Callable[[dict[str, Any]], list[Any]],
) -> Any:
    """Keep the fields' values in the browser, and return the event of restoring them.

    `to_keep` turns the values into JSON, and `to_show` turns that back.
    """
    kept, name = gr.Textbox("", visible=False), json.dumps(f"rewardlab-{key}")
    private: dict[str, Any] = {"api_visibility": "undocumented", **QUIET}

    def restore(text: str) -> Any:
        with contextlib.suppress(ValueError, TypeError, KeyError, AttributeError, RecursionError):
            return to_show(json.loads(text))
        return gr.skip()

    changes = [field.change for field in fields]
    gr.on(
        changes, lambda *values: json.dumps(to_keep(*values)), fields, kept, trigger_mode="always_last", **private
    ).then(None, kept, js=f"(text) => RewardLab.keep({name}, text)")
    return opening(restore, kept, fields, js=f"() => RewardLab.kept({name})", **private)
