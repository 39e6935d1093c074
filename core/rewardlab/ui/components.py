"""What every tab is built from."""

import functools
import html
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gradio as gr

from rewardlab.envs.registry import BUILT_IN
from rewardlab.errors import RewardLabError, describe
from rewardlab.hub.hardware import KNOWN
from rewardlab.redaction import redact_credentials
from rewardlab.report import templating, wording
from rewardlab.secret_options import is_secret_option
from rewardlab.ui.access import Access
from rewardlab.ui.sources import Sources

STATIC = Path(__file__).parent / "static"
Handler = Callable[..., Any]
NO_RUN = "There is no run yet. Press Start on the Train tab."
TOKEN_HINT = "Default: the server's own. Never stored."
_USUAL_HARDWARE = {"t4-small": "16 GB GPU", "l4x1": "24 GB GPU", "a100-large": "80 GB GPU"}


@dataclass(frozen=True)
class Page:
    sources: Sources
    access: Access
    run: gr.Dropdown  # the run that every tab shows
    tabs: gr.Tabs
    status: gr.HTML  # fires `change` when a run appears, disappears or changes state

    def on_run_change(self, handler: Handler, inputs: list[Any], outputs: list[Any]) -> None:
        gr.on([self.run.change, self.status.change], handler, inputs, outputs, trigger_mode="always_last", **QUIET)

    def run_choices(self, selected: str | None) -> Any:
        runs = list(self.sources.runs())
        return gr.update(choices=runs, value=selected if selected in runs else next(iter(runs), None))


QUIET: dict[str, Any] = {"show_progress": "hidden", "concurrency_limit": 8}


def render(name: str, /, **values: Any) -> str:
    return templating.render(__package__, f"{name}.html", wording=wording, **values)


def notice(text: str, kind: str = "plain") -> str:
    return f'<p class="rl-notice rl-{kind}" role="status">{html.escape(redact_credentials(text))}</p>'


def busy(what: str, share: float | None = None) -> str:
    return render("busy", what=what, share=share)


def explanation(error: Exception, fixes: Mapping[str, str] | None = None) -> str:
    """Put an error in words. `fixes` says, by the setting at fault, where on this page to put it right."""
    if fixes and isinstance(error, RewardLabError) and (advice := fixes.get(error.setting or "")):
        return f"{error.reason} {advice}"
    return describe(error)


def failure(error: Exception, fixes: Mapping[str, str] | None = None) -> str:
    kind = "error rl-for-visitors" if getattr(error, "setting", None) == "access" else "error"
    return notice(explanation(error, fixes), kind)


def explained(outputs: int = 1, fixes: Mapping[str, str] | None = None) -> Callable[[Handler], Handler]:
    """On bad input, the handler's first output shows why and the others stay as they are."""

    def decorate(handler: Handler) -> Handler:
        @functools.wraps(handler)
        def guarded(*arguments: Any) -> Any:
            try:
                return handler(*arguments)
            except (RewardLabError, OSError) as error:
                shown = failure(error, fixes)
                return shown if outputs == 1 else (shown, *[gr.skip()] * (outputs - 1))

        return guarded

    return decorate


def _named(name: str, handler: Handler) -> Handler:
    """Wrap a handler as a function called `name`. Gradio takes no method, and serves a function under its own name."""
    function = functools.wraps(handler)(lambda *given: handler(*given))
    function.__name__ = name
    return function


def widget(mount: str, value: str = "", asks: Mapping[str, Handler] | None = None, **settings: Any) -> gr.HTML:
    """A component that the script `RewardLab.<mount>` fills. Its value is never run as a template.

    The script may call each of `asks` by its name, with one JSON object.
    """
    if asks:
        settings["server_functions"] = [_named(name, handler) for name, handler in asks.items()]
    script = (
        f"RewardLab.{mount}({{element, props, trigger, watch, server: typeof server === 'undefined' ? null : server}})"
    )
    return gr.HTML(value, html_template="<div></div>", js_on_load=script, apply_default_css=False, **settings)


def panel(value: str = "", **settings: Any) -> gr.HTML:
    """Shows HTML made here. A click on an element with `data-pick` fires `select`."""
    return widget("panel", value, **settings)


def message(elem_id: str) -> gr.HTML:
    """A panel for the answer to a press, which goes when the user does something else."""
    return widget("message", elem_id=elem_id)


def view(show: Handler, pictures: Handler, elem_id: str) -> gr.HTML:
    """A component that follows the page's address: `show` turns it into `parts` by id, and says if they are `live`."""
    return widget("view", asks={"show": show, "pictures": pictures}, elem_id=elem_id)


def choice(label: str, choices: list[Any], value: Any = None, **settings: Any) -> gr.Dropdown:
    """A dropdown. Its choices change from page to page, so handlers check the value themselves."""
    return gr.Dropdown(choices, value=value, label=label, allow_custom_value=True, interactive=True, **settings)


def env_choice(*others: str, **settings: Any) -> gr.Dropdown:
    """A dropdown of environments. REWARDLAB_ENV puts the owner's own environment first."""
    offered = list(dict.fromkeys([os.environ.get("REWARDLAB_ENV") or "collider", *BUILT_IN, *others]))
    return choice("Environment", offered, offered[0], **settings)


def hardware_choice(label: str, first: list[tuple[str, str]], **settings: Any) -> gr.Dropdown:
    """A dropdown of hardware. The Hub is not asked until a job is priced, so that the page never waits for it."""
    usual = [(f"{name}: {card}", name) for name, card in _USUAL_HARDWARE.items()]
    return choice(
        label, [*first, *usual, *(name for name in KNOWN if name not in _USUAL_HARDWARE)], first[0][1], **settings
    )


def token_field(label: str, **settings: Any) -> gr.Textbox:
    return gr.Textbox("", label=label, type="password", **{"info": TOKEN_HINT, **settings})


def option_lines(text: str) -> list[str]:
    return [line for line in re.split(r"\n|;(?=\s*(?:[\w.]+\s*=|$))", text or "") if line.strip()]


def without_secrets(options: str) -> str:
    lines = option_lines(options)
    kept = [line for line in lines if not is_secret_option(*map(str.strip, line.partition("=")[::2]))]
    return options if kept == lines else "\n".join(kept)
