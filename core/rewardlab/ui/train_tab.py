"""The first screen: a task, what `check` finds in it, and Start."""

import time
from typing import Any

import gradio as gr

from rewardlab.ui.components import QUIET, Page, busy, message, panel, render, widget
from rewardlab.ui.form.fields import OF_THE_TASK, Fields
from rewardlab.ui.form.launch import Launcher
from rewardlab.ui.form.readiness import Readiness
from rewardlab.ui.remembered import remember
from rewardlab.ui.uploads import fill_on_upload


def build(page: Page, opening: Any) -> Fields:
    """Lay out the tab. `opening` is the event of the page's loading."""
    fields = Fields()
    with gr.Row():
        with gr.Column(min_width=320):
            fields.task()
            upload_message = message("upload-message")
            readiness = Readiness(page)
        with gr.Column(min_width=320):
            fields.job()
            start = gr.Button("Start", variant="primary", elem_id="start")
            said = widget("formMessage", elem_id="launch-message")
            preview = widget("preview", elem_id="launch-preview")
            panel(render("terms"))
    with gr.Accordion("More settings", open=False, elem_id="more-settings"):
        fields.the_rest()

    launcher, inputs, uploaded = Launcher(page, fields), list(fields.by_name.values()), gr.State()
    reward = fields.by_name["reward"]
    for name, button in fields.uploads.items():
        upload = fill_on_upload(
            page, button, name, fields.by_name[name], upload_message if name in OF_THE_TASK else said
        )
        if name == "tasks":
            upload = upload.then(lambda given: given or "exact", reward, reward, **QUIET)
        upload.then(lambda: time.time(), None, uploaded, **QUIET)
    remember("form", opening, inputs, fields.to_keep, fields.to_show).then(lambda: time.time(), None, uploaded, **QUIET)
    readiness.follow(fields, opening, uploaded)
    launcher.confirmations.listen(said, inputs, [page.run])
    edits = [page.status.change, readiness.found.change, *(field.change for field in inputs)]
    gr.on(
        edits,
        launcher.preview,
        [readiness.found, *inputs],
        preview,
        trigger_mode="always_last",
        api_visibility="undocumented",
        **QUIET,
    )
    start.click(lambda: busy("Checking the settings"), None, said, **QUIET).then(
        launcher.press, inputs, [said, page.run, page.tabs], api_visibility="undocumented", show_progress="hidden"
    )

    return fields
