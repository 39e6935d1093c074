"""The page as a whole, and its server."""

import html
import importlib.resources
import os
import secrets
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote

import gradio as gr

from rewardlab import labels
from rewardlab.errors import RewardLabError, describe
from rewardlab.hub.pausing import on_zero_gpu
from rewardlab.hub.space import ZERO_GPU
from rewardlab.hub.sync import sync_repo
from rewardlab.importers.reader import MAX_BYTES
from rewardlab.store.folder import evidence_root
from rewardlab.store.status import read_status
from rewardlab.ui import logs_tab, play_tab, results_tab, runs_tab, train_tab, trajectories_tab, use_tab
from rewardlab.ui.access import Access
from rewardlab.ui.background import Background
from rewardlab.ui.components import (
    QUIET,
    STATIC,
    Page,
    choice,
    message,
    notice,
    panel,
    render,
    widget,
    without_secrets,
)
from rewardlab.ui.feed import Feed
from rewardlab.ui.sources import Sources

PLOTLY = Path(str(importlib.resources.files("plotly") / "package_data" / "plotly.min.js"))
_SCRIPTS = ("page.js", "pictures.js", "widgets.js", "series.js", "charts.js")
_STYLES = (Path(__file__).parents[1] / "report" / "templates" / "report.css", STATIC / "page.css")
_TABS = {
    "train": "Train",
    "charts": "Charts",
    "results": "Results",
    "trajectories": "Trajectories",
    "use": "Use",
    "play": "Play",
    "runs": "Runs",
    "logs": "Other logs",
}
DAY_S = 86_400
_SIGN_IN = "Sign in with Hugging Face"


def _tab(name: str) -> gr.Tab:
    tab = gr.Tab(_TABS[name], id=name)
    tab.select(None, js=f"() => RewardLab.openTab('{name}')")
    return tab


def _follow_the_address(page: Page, opening: Any) -> None:
    """Keep Gradio's run picker and tabs in step with the address, which the page's script tells the server."""

    def visit(event: gr.EventData) -> list[Any]:
        run, tab = event._data.get("run"), str(event._data.get("tab"))
        if run and str(run) not in page.sources.runs():
            gr.Warning(html.escape(f"The link names the run {str(run)[:100]}, which is not here."))
        return [page.run_choices(str(run)) if run else gr.skip(), gr.Tabs(selected=tab) if tab in _TABS else gr.skip()]

    def relist(name: str) -> Any:
        """Refresh the list of runs. A choice that still exists is not sent back, which could undo a newer one."""
        choices = page.run_choices(name)
        return gr.update(choices=choices["choices"]) if choices["value"] == name else choices

    page.status.select(visit, None, [page.run, page.tabs], trigger_mode="multiple", **QUIET)
    named = "(run) => run ?? RewardLab.place().run ?? null"
    opening(page.run_choices, page.run, page.run, js=named, **QUIET)
    page.status.change(relist, page.run, page.run, js=named, trigger_mode="always_last", **QUIET)
    page.run.change(None, page.run, js="(run) => RewardLab.pickRun(run)")


def _clear_secrets_on_signing_out(blocks: gr.Blocks, status: gr.HTML) -> None:
    """Empty the tokens and secret options when the status fires `clear`: the page's user is no longer an operator."""
    boxes = [block for block in blocks.blocks.values() if isinstance(block, gr.Textbox)]
    tokens = [box for box in boxes if box.type == "password"]
    options = [box for box in boxes if box not in tokens and str(box.label).lower().endswith("options")]
    status.clear(None, None, tokens, js=f"() => Array({len(tokens)}).fill('')")
    status.clear(
        lambda *texts: list(map(without_secrets, texts)), options, options, api_visibility="undocumented", **QUIET
    )


def build(sources: Sources, access: Access, warnings: list[str], troubles: Callable[[], list[str]] = list) -> gr.Blocks:
    """Build the page. `warnings` are always shown; `troubles` come and go."""
    feed, launch_id = Feed(sources), secrets.token_hex(8)

    def status(request: gr.Request, asked: dict[str, Any]) -> dict[str, Any]:
        """Give the run's status, and who is signed in, which can change behind the page's back."""
        operates, user = not access.refusal(request), access.hub_user(request).get("preferred_username")
        account = render("account", password=access.password, operates=operates, user=user)
        warned = "".join(notice(text, "error") for text in warnings + troubles())
        return feed.status(asked) | {"operates": operates, "account": account, "warnings": warned, "launch": launch_id}

    def login_label(request: gr.Request) -> Any:
        user = access.hub_user(request.request).get("preferred_username")
        return gr.update(value=f"Sign out ({user})" if user else _SIGN_IN)

    with gr.Blocks(title="Reward Lab", analytics_enabled=False, fill_width=True, delete_cache=(3600, DAY_S)) as blocks:
        with gr.Row(elem_id="header"):
            gr.HTML(render("title", space_id=access.space_id), apply_default_css=False, min_width=200, scale=4)
            widget("account", elem_id="account", min_width=300, scale=0)
            if access.space_id:
                login = gr.LoginButton(_SIGN_IN, "Sign out ({})", size="sm", scale=0, min_width=220)
        panel(elem_id="warnings")
        with gr.Row(elem_id="run-bar"):
            run = choice("Run", [], scale=1, min_width=240, show_label=False, container=False, elem_id="run")
            bar = widget("status", asks={"status": status}, scale=4, min_width=260, elem_id="status")
            stop = gr.Button("Stop", variant="stop", scale=0, min_width=90, visible=False, elem_id="stop")
            resume = gr.Button("Resume run", scale=0, min_width=130, visible=False, elem_id="resume")
        stop_message = message("stop-message")
        with gr.Tabs(selected=_first_tab(sources.followed)) as tabs:
            page = Page(sources, access, run, tabs, bar)
            with _tab("train"):
                fields = train_tab.build(page, blocks.load)
            with _tab("charts"):
                widget("runCharts", asks={"run_rows": feed.run_rows}, elem_id="charts")
                panel(render("terms"))
            with _tab("results"):
                results_tab.build(page)
            with _tab("trajectories"):
                trajectories_tab.build(page)
            with _tab("use"):
                use_tab.build(page)
            with _tab("play"):
                play_tab.build(page, fields)
            with _tab("runs"):
                runs_tab.build(page, stop, resume, stop_message)
            with _tab("logs"):
                logs_tab.build(page, blocks.load)

        def offered(name: str) -> list[Any]:
            folder = sources.runs(fresh=False).get(name)
            state = read_status(folder).state if folder else None
            return [gr.update(visible=state in states) for states in (("queued", "running"), ("stopped", "failed"))]

        _follow_the_address(page, blocks.load)
        _clear_secrets_on_signing_out(blocks, bar)
        if access.space_id:
            bar.change(login_label, None, login, trigger_mode="always_last", **QUIET)
        page.on_run_change(offered, [run], [stop, resume])
    # Gradio looks at its empty queue a thousand times a second, on cores that training needs. These are its
    # own settings for Windows.
    blocks._queue.sleep_when_free, blocks._queue.progress_update_sleep_when_free = 0.05, 0.1
    return blocks


def _first_tab(followed: Path | None) -> str:
    return "logs" if followed else "train"


def _head(followed: Path | None) -> str:
    scripts = "".join(f"<script>{(STATIC / name).read_text(encoding='utf-8')}</script>" for name in _SCRIPTS)
    plotly = f'<meta name="rewardlab-plotly" content="gradio_api/file={quote(PLOTLY.as_posix())}">'
    return f'{plotly}<meta name="rewardlab-tab" content="{_first_tab(followed)}">{scripts}'


def _space_warnings() -> list[str]:
    unsaved = "This Space's disk is wiped on restart, and its runs are not saved. Its owner can add an HF_TOKEN secret."
    warnings = [ZERO_GPU] if on_zero_gpu() else []
    return warnings if sync_repo() else [*warnings, unsaved]


def launch(followed: Path | None = None) -> None:
    if followed and not followed.is_dir():
        raise RewardLabError(f"{followed} is not a folder.")
    os.environ[labels.VARIABLE] = "page"
    background = Background(evidence_root(), sync_repo())
    access = Access.from_environment(background.touch)
    lasting = _space_warnings() if access.space_id else []
    background.start()
    gr.set_static_paths([PLOTLY])
    fonts = {"font": ["system-ui", "sans-serif"], "font_mono": ["ui-monospace", "monospace"]}  # none from a CDN
    try:
        build(Sources(evidence_root(), followed), access, lasting, background.troubles).launch(
            server_name=access.host,
            inbrowser=sys.stdout.isatty() and not access.space_id and "SSH_CONNECTION" not in os.environ,
            app_kwargs={"routes": access.password.routes()} if access.password else None,
            theme=gr.themes.Default(primary_hue="blue", **fonts),
            css_paths=list(_STYLES),
            head=_head(followed),
            max_file_size=MAX_BYTES,
            footer_links=[],
            run_history=False,
            ssr_mode=False,
            _frontend=False,  # else Gradio gives up if its own first request takes 3 s, as on a busy machine
        )
    except OSError as error:
        raise RewardLabError(
            f"Cannot open the dashboard's port. Set GRADIO_SERVER_PORT ({describe(error)[:80]})."
        ) from error
