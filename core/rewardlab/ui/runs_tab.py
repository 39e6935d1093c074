"""The list of runs, and what can be done with the selected one."""

import tempfile
import zipfile
from pathlib import Path
from typing import Any

import gradio as gr

from rewardlab.analysis.overview import overview
from rewardlab.hub.pull import pull_run
from rewardlab.jobs.preparation import prepare_again
from rewardlab.jobs.workers import check_resumable, delete_run, start_worker, stop_worker
from rewardlab.ui.parts import QUIET, Page, explained, notice, panel, render


def build(page: Page, stop_button: gr.Button, stop_message: gr.HTML) -> None:
    sources, archives = page.sources, tempfile.TemporaryDirectory(prefix="rewardlab-")

    def listing(run: str) -> str:
        return render("runs", runs=[overview(folder) for folder in sources.runs().values()], selected=run)

    def pick(event: gr.EventData) -> Any:
        return page.run_choices(event._data.get("run"))

    @explained()
    def stop(request: gr.Request, run: str) -> str:
        page.access.require_operator(request)
        stop_worker(sources.run(run))
        return ""

    @explained()
    def resume(request: gr.Request, run: str) -> str:
        page.access.require_operator(request)
        check_resumable(folder := sources.run(run))
        start_worker(folder)
        return notice(f"Resumed {run}.")

    @explained(outputs=2)
    def again(request: gr.Request, run: str) -> tuple[str, Any]:
        page.access.require_operator(request)
        start_worker(folder := prepare_again(sources.run(run)))
        return notice(f"Started {folder.name}, with the settings of {run}."), page.run_choices(folder.name)

    @explained(outputs=2)
    def delete(request: gr.Request, run: str, confirmed: bool) -> tuple[str, Any]:
        page.access.require_operator(request)
        if not confirmed:
            return "", gr.skip()
        delete_run(sources.run(run))
        return notice(f"Deleted {run}."), page.run_choices(None)

    @explained(outputs=2)
    def download(run: str) -> tuple[str, Any]:
        folder = sources.run(run)
        path = Path(archives.name) / f"{run.replace('/', '-')}.zip"
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name, file in folder.published_files().items():
                archive.write(file, f"{path.stem}/{name}")
        return "", gr.update(value=str(path), visible=True)

    @explained(outputs=2)
    def open_repo(request: gr.Request, repo: str) -> tuple[str, Any]:
        page.access.require_operator(request)
        folder = pull_run(repo)
        return notice(f"Opened {repo} as {folder.name}."), page.run_choices(folder.name)

    table = panel(elem_id="runs")
    with gr.Row():
        labels = ("Stop", "Resume", "Run again", "Download as a zip", "Delete")
        stopper, resumer, repeater, packer, deleter = (gr.Button(label, min_width=120) for label in labels)
    message = panel(elem_id="runs-message")
    archive = gr.File(label="Zip", visible=False, interactive=False, elem_id="zip")
    repo = gr.Textbox(label="Open a run from the Hub", placeholder="owner/name", max_lines=1, submit_btn="Open")
    confirmed = gr.Checkbox(visible=False)

    page.on_run_change(listing, [page.run], [table])
    table.select(pick, None, page.run, **QUIET)
    stop_button.click(stop, page.run, stop_message, api_name="stop", **QUIET)
    stopper.click(stop, page.run, message, **QUIET)
    resumer.click(resume, page.run, message, api_name="resume", show_progress="hidden")
    repeater.click(again, page.run, [message, page.run], api_name="again", show_progress="hidden")
    packer.click(download, page.run, [message, archive], api_name="download", show_progress="hidden")
    repo.submit(open_repo, repo, [message, page.run], api_name="open", show_progress="hidden")
    ask = "(run) => [run, confirm(`Delete ${run} and all its files? This cannot be undone.`)]"
    deleter.click(delete, [page.run, confirmed], [message, page.run], js=ask, api_name="delete", show_progress="hidden")
