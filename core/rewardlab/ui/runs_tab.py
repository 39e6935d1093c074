"""The list of runs, and what can be done with the selected one."""

import functools
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gradio as gr

from rewardlab.analysis.overview import overview
from rewardlab.hub.client import account, hub, lend_token, require_token
from rewardlab.hub.sync import sync_repo
from rewardlab.hub.transport import time_limits
from rewardlab.jobs.preparation import prepare_again
from rewardlab.jobs.rented import order
from rewardlab.jobs.trust import untrusted_code
from rewardlab.jobs.workers import check_resumable, delete_run, start_worker, stop_worker
from rewardlab.store.folder import RunFolder
from rewardlab.store.status import read_status
from rewardlab.ui import open_repo
from rewardlab.ui.parts import QUIET, Page, explained, hardware_choice, notice, panel, render, token_field
from rewardlab.ui.questions import Questions, ask_to_rent

_MENDING = {"token": "Paste a token into “Token”, under Runs.", "on": "Mend “Resume or run again on”, below."}


class _Restarts:
    """Resume and Run again. `form` is the run, the hardware, the time limit and the token, as the tab has them."""

    def __init__(self, page: Page) -> None:
        self._page, self.questions = page, Questions(page.access, "Starting…", _MENDING)

    def _start(self, form: tuple[str, ...], prepared: Callable[[], RunFolder], said: str) -> Any:
        run, on, time_limit, token = form
        earlier = self._page.sources.run(run)
        job = read_status(earlier).job
        if order.is_local(on := on or (job.hardware if job else "")):
            with time_limits():
                start_worker(folder := prepared())
            return notice(said.format(new=folder.name, run=run)), self._page.run_choices(folder.name)
        rental = order.Rental(on, time_limit or None, sync_repo()).resuming(earlier)
        quote = order.quote(earlier.record().config, rental, token)
        return ask_to_rent(self.questions, self._page, quote, prepared, form), gr.skip()

    def resume(self, *form: str) -> Any:
        folder = self._page.sources.run(run := form[0])
        foreign = untrusted_code(folder)

        def checked() -> RunFolder:
            check_resumable(folder, *foreign)
            return folder

        checked()
        if not foreign:
            return self._start(form, checked, "Resumed {run}.")
        question = f"{run} was not started here, and resuming it runs outside code: {', '.join(foreign)}."
        trusting = functools.partial(self._start, form, checked, "Resumed {run}.")
        return self.questions.ask(question, "I trust that code", trusting, form), gr.skip()

    def again(self, *form: str) -> Any:
        earlier = self._page.sources.run(form[0])
        return self._start(form, lambda: prepare_again(earlier), "Started {new}, with the settings of {run}.")


def build(page: Page, stop_button: gr.Button, stop_message: gr.HTML) -> None:
    sources, archives = page.sources, tempfile.TemporaryDirectory(prefix="rewardlab-")
    restarts = _Restarts(page)

    def listing(run: str) -> str:
        return render("runs", runs=[overview(folder) for folder in sources.runs().values()], selected=run)

    def pick(event: gr.EventData) -> Any:
        return page.run_choices(event._data.get("run"))

    @explained(mending=_MENDING)
    def stop(request: gr.Request, run: str, token: str = "") -> str:
        page.access.require_operator(request)
        stop_worker(sources.run(run), token)
        return ""

    @explained(outputs=2, mending=_MENDING)
    def resume(request: gr.Request, run: str, on: str = "", time_limit: str = "", token: str = "") -> tuple[str, Any]:
        page.access.require_operator(request)
        return restarts.resume(run, on, time_limit, token)

    @explained(outputs=2, mending=_MENDING)
    def again(request: gr.Request, run: str, on: str = "", time_limit: str = "", token: str = "") -> tuple[str, Any]:
        page.access.require_operator(request)
        return restarts.again(run, on, time_limit, token)

    @explained(mending=_MENDING)
    def lend(request: gr.Request, token: str) -> str:
        page.access.require_operator(request)
        with hub("", checked := require_token(token)) as api:
            owner = account(api)["name"]
        jobs = (read_status(folder).job for folder in sources.runs().values())
        for repo in filter(None, {sync_repo(), *(job.repo for job in jobs if job)}):
            lend_token(repo, checked)
        return notice(f"Sync and the jobs here use {owner}'s token, until the app is closed.")

    def resume_as_before(request: gr.Request, run: str) -> str:
        return resume(request, run)[0]

    @explained(outputs=2)
    def delete(request: gr.Request, run: str, confirmed: bool) -> tuple[str, Any]:
        page.access.require_operator(request)
        if not confirmed:
            return "", gr.skip()
        later = f" Its copy on the Hub is deleted later. {trouble}" if (trouble := delete_run(sources.run(run))) else ""
        return notice(f"Deleted {run}.{later}"), page.run_choices(None)

    @explained(outputs=2)
    def download(run: str) -> tuple[str, Any]:
        folder = sources.run(run)
        path = Path(archives.name) / f"{run.replace('/', '-')}.zip"
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name, file in folder.published_files().items():
                archive.write(file, f"{path.stem}/{name}")
        return "", gr.update(value=str(path), visible=True)

    table = panel(elem_id="runs")
    with gr.Row():
        labels = ("Stop", "Resume", "Run again", "Download as a zip", "Delete")
        stopper, resumer, repeater, packer, deleter = (gr.Button(label, min_width=120) for label in labels)
    message = panel(elem_id="runs-message")
    archive = gr.File(label="Zip", visible=False, interactive=False, elem_id="zip")
    with gr.Row(equal_height=True):
        on = hardware_choice(
            "Resume or run again on", [("As before", ""), ("This machine", "local")], elem_id="resume-on"
        )
        time_limit = gr.Textbox("", label="Time limit", placeholder="as before", max_lines=1)
        token = token_field("Token", info=None, placeholder="the server's own; never stored", elem_id="runs-token")
        lender = gr.Button("Use for sync and jobs", scale=0, min_width=120)
    open_repo.build(page, token, message)
    confirmed = gr.Checkbox(visible=False)

    page.on_run_change(listing, [page.run], [table])
    table.select(pick, None, page.run, **QUIET)
    lender.click(lend, token, message, api_visibility="undocumented", **QUIET)
    form, outputs = [page.run, on, time_limit, token], [message, page.run]
    unseen = gr.Button(visible=False)  # programs call these routes with the run alone
    unseen.click(stop, page.run, stop_message, api_name="stop", **QUIET)
    unseen.click(resume_as_before, page.run, message, api_name="resume")
    unseen.click(again, page.run, outputs, api_name="again")
    for button, shown in ((stop_button, stop_message), (stopper, message)):
        button.click(stop, [page.run, token], shown, api_visibility="undocumented", **QUIET)
    for button, handler in ((resumer, resume), (repeater, again)):
        button.click(lambda: notice("Checking…"), None, message, **QUIET).then(
            handler, form, outputs, api_visibility="undocumented", show_progress="hidden"
        )
    restarts.questions.listen(message, form, [page.run])
    packer.click(download, page.run, [message, archive], api_name="download", show_progress="hidden")
    ask = "(run) => [run, confirm(`Delete ${run} and all its files? This cannot be undone.`)]"
    deleter.click(delete, [page.run, confirmed], [message, page.run], js=ask, api_name="delete", show_progress="hidden")
