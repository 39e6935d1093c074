"""The list of runs, and what can be done with the selected one."""

import functools
import os
import shutil
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gradio as gr

from rewardlab import api
from rewardlab.config import REWARD_SETTINGS, parse_options
from rewardlab.envs.registry import outside_code
from rewardlab.errors import RewardLabError
from rewardlab.experiment.sweeps.folder import sweep_of
from rewardlab.hub.client import account, hub, lend_token, require_token
from rewardlab.hub.outgoing import shared_copy
from rewardlab.hub.sync import sync_repo
from rewardlab.secret_options import PLACEHOLDER
from rewardlab.store.folder import RunFolder
from rewardlab.store.status import read_status
from rewardlab.ui import open_repo
from rewardlab.ui.components import (
    QUIET,
    Page,
    busy,
    explained,
    hardware_choice,
    message,
    notice,
    option_lines,
    token_field,
    view,
)
from rewardlab.ui.confirm import Confirmations, started
from rewardlab.ui.run_views import RunViews
from rewardlab.words import ungrouped
from rewardlab.workers.control import check_resumable, delete_run, deletion_question
from rewardlab.workers.rented import order
from rewardlab.workers.sweeps import untrusted_in
from rewardlab.workers.trust import untrusted_code

KEPT_ZIPS = 4
_FIXES = {
    "token": "Paste a token into “Token”, under Runs.",
    "on": "Fix “Resume or run again on”, below.",
    "secret_options": "Type it into “Secret options”, under Runs, as NAME=VALUE.",
}

_Start = Callable[[dict[str, Any]], tuple[str, Any]]  # from the API's flags to the message and the selected run


class _Restarts:
    """Resume and Run again. `form` is the run, hardware, time limit, token, steps and secret options."""

    def __init__(self, page: Page) -> None:
        self._page, self.confirmations = page, Confirmations(page.access, "Starting", _FIXES)

    def _started(self, start: _Start, foreign: list[str], form: tuple[str, ...]) -> Any:
        """Ask first about code that nobody here has named, and then about any price."""
        run, on, time_limit, token, *_ = form
        job = read_status(self._page.sources.run(run)).job
        on = on or (job.hardware if job else "local")
        flags = {"on": on, "detach": True, "progress": False}
        flags |= {} if order.is_local(on) else {"time_limit": time_limit or None, "token": token}
        priced = functools.partial(self.confirmations.priced, lambda terms: start(flags | {"yes": terms}), form)
        if not foreign:
            return priced()
        question = f"{run} was not started here, and it runs outside code: {', '.join(foreign)}."
        return self.confirmations.ask(question, "I trust that code", priced, form), gr.skip()

    def _with_secrets(self, form: tuple[str, ...]) -> RunFolder:
        folder = self._page.sources.run(form[0])
        for run in sweep.runs() if (sweep := sweep_of(folder)) else [folder]:
            own = run.record().config.get("options", {})
            given = parse_options(option_lines(form[-1]))  # the field may still hold another run's
            run.give_secrets({name: value for name, value in given.items() if own.get(name) == PLACEHOLDER})
        return folder

    def resume(self, *form: str) -> Any:
        folder = self._with_secrets(form)
        others = untrusted_in(sweep) if (sweep := sweep_of(folder)) else []
        foreign = list(dict.fromkeys([*untrusted_code(folder), *others]))
        steps = ungrouped((form[-2] or "").strip())
        if steps and not (steps.isdecimal() and len(steps) < 7):
            raise RewardLabError(f"“Steps in all” should be a whole number, but is {steps[:60]}.")
        if not steps:
            check_resumable(folder, *foreign)
        run = _with_its_code(folder)

        def start(flags: dict[str, Any]) -> tuple[str, Any]:
            if sweep and order.is_local(flags["on"]) and not steps:
                api.sweep(resume=sweep.path, reward=foreign, **flags)
                return notice(f"Resumed {run.name}, and the rest of its sweep."), self._page.run_choices(run.name)
            run.resume(int(steps) if steps else None, **flags)
            said = started(run.name, folder) if read_status(folder).job else notice(f"Resumed {run.name}.")
            return said, self._page.run_choices(run.name)

        return self._started(start, foreign, form)

    def again(self, *form: str) -> Any:
        earlier = self._with_secrets(form)
        run = _with_its_code(earlier)

        def start(flags: dict[str, Any]) -> tuple[str, Any]:
            new = RunFolder(run.again(**flags).path)
            here = notice(f"Started {new.name}, with the settings of {run.name}.")
            return started(new.name, new) if read_status(new).job else here, self._page.run_choices(new.name)

        return self._started(start, untrusted_code(earlier), form)


def _with_its_code(folder: RunFolder) -> api.Run:
    """Name the code that it has now. That is what the operator is asked about, whatever run.json says later."""
    code = outside_code(folder.record().config) if untrusted_code(folder) else {}
    return api.load(folder.path, **{name: each if name in REWARD_SETTINGS else each[0] for name, each in code.items()})


def build(page: Page, stop_button: gr.Button, resume_button: gr.Button, stop_message: gr.HTML) -> None:
    sources, archives = page.sources, tempfile.TemporaryDirectory(prefix="rewardlab-")
    restarts, views = _Restarts(page), RunViews(page.sources)

    @explained(fixes=_FIXES)
    def stop(request: gr.Request, run: str, token: str = "") -> str:
        page.access.require_operator(request)
        api.Run(sources.run(run).path).stop(token)
        return ""

    @explained(outputs=2, fixes=_FIXES)
    def resume(request: gr.Request, *form: str) -> tuple[str, Any]:
        page.access.require_operator(request)
        return restarts.resume(*form)

    @explained(outputs=2, fixes=_FIXES)
    def again(request: gr.Request, *form: str) -> tuple[str, Any]:
        page.access.require_operator(request)
        return restarts.again(*form)

    @explained(fixes=_FIXES)
    def lend(request: gr.Request, token: str) -> str:
        page.access.require_operator(request)
        with hub("", checked := require_token(token)) as api:
            owner = account(api)["name"]
        jobs = (read_status(folder).job for folder in sources.runs().values())
        for repo in filter(None, {sync_repo(), order.JOBS_REPO, *(job.repo for job in jobs if job)}):
            lend_token(repo, checked)
        return notice(f"Sync and the jobs here use {owner}'s token, until the app is closed.")

    @explained(outputs=2)
    def delete(request: gr.Request, run: str, confirmed: str) -> tuple[str, Any]:
        page.access.require_operator(request)
        if not confirmed:
            return "", gr.skip()
        trouble = delete_run(sources.run(run))
        later = f" Its copy on the Hub is deleted later. {trouble}" if trouble else ""
        return notice(f"Deleted {run}.{later}"), page.run_choices(None)

    def question(run: str) -> str:
        folder = sources.runs().get(run)
        return deletion_question(folder) if folder else ""

    def version(run: str) -> object:
        folder = sources.runs(fresh=False).get(run)
        return folder and (run, (status := read_status(folder)).state, status.active or status.heartbeat)

    def withdraw_zip(run: str, packed: object) -> Any:
        return gr.skip() if version(run) == packed else gr.update(value=None, visible=False)

    @explained(outputs=3)
    def download(run: str) -> tuple[str, Any, object]:
        folder = sources.run(run)
        for stale in sorted(Path(archives.name).iterdir(), key=os.path.getmtime)[:-KEPT_ZIPS]:
            shutil.rmtree(stale, ignore_errors=True)
        # Gradio and browsers know a file by its path, so each zip has a new one.
        path = Path(tempfile.mkdtemp(dir=archives.name)) / f"{run.replace('/', '-')}.zip"
        with (
            tempfile.TemporaryDirectory() as scratch,
            zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        ):
            for name, file in shared_copy(folder, Path(scratch)).published_files().items():
                archive.write(file, f"{path.stem}/{name}")
        return "", gr.update(value=str(path), visible=True), version(run)

    view(views.listing, views.episodes.pictures, "run-list")
    with gr.Row():
        labels = ("Stop", "Resume", "Run again", "Download as a zip", "Delete")
        stopper, resumer, repeater, packer, deleter = (gr.Button(label, min_width=120) for label in labels)
    said = message("runs-message")
    archive = gr.File(label="Zip", visible=False, interactive=False, elem_id="zip")
    view(views.comparison, views.episodes.pictures, "two-runs")
    with gr.Row(equal_height=True):
        on = hardware_choice(
            "Resume or run again on", [("As before", ""), ("This machine", "local")], elem_id="resume-on"
        )
        time_limit = gr.Textbox("", label="Time limit", placeholder="as before", max_lines=1)
        steps = gr.Textbox("", label="Steps in all", placeholder="to resume a finished run", max_lines=1)
        token = token_field("Token", info=None, placeholder="the server's own; never stored", elem_id="runs-token")
        lender = gr.Button("Use for sync and jobs", scale=0, min_width=120)
    hint = "NAME=VALUE; NAME=VALUE, such as api_key, for a run that had them. Never stored."
    secret_options = token_field("Secret options", info=hint)
    open_repo.build(page, token, said)
    asked, packed = gr.Textbox(visible=False), gr.State()

    page.on_run_change(withdraw_zip, [page.run, packed], [archive])
    lender.click(lend, token, said, api_visibility="undocumented", **QUIET)
    form, outputs = [page.run, on, time_limit, token, steps, secret_options], [said, page.run]
    for button, shown in ((stop_button, stop_message), (stopper, said)):
        button.click(stop, [page.run, token], shown, api_visibility="undocumented", **QUIET)
    for button, handler, shown in (
        (resumer, resume, said),
        (repeater, again, said),
        (resume_button, resume, stop_message),
    ):
        button.click(lambda: busy("Checking"), None, shown, **QUIET).then(
            handler, form, [shown, page.run], api_visibility="undocumented", show_progress="hidden"
        )
    for shown in (said, stop_message):
        restarts.confirmations.listen(shown, form, [page.run])
    packer.click(download, page.run, [said, archive, packed], api_name="download", show_progress="hidden")
    ask = "(run, question) => [run, !question || confirm(question) ? 'yes' : '']"
    deleter.click(question, page.run, asked, api_visibility="undocumented", **QUIET).then(
        delete, [page.run, asked], outputs, js=ask, api_visibility="undocumented", show_progress="hidden"
    )
