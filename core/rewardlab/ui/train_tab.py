"""Starting a run, and watching it."""

import gradio as gr

from rewardlab.ui.feed import MAX_OVERLAID, Feed
from rewardlab.ui.launch_form import LaunchForm
from rewardlab.ui.parts import Page, choice, widget


def build(page: Page) -> gr.HTML:
    """Returns the charts, which fire `select` when a point is clicked."""
    with gr.Row():
        with gr.Column(scale=1, min_width=280):
            LaunchForm(page)
            overlay = choice(
                "Overlay other runs", [], [], multiselect=True, max_choices=MAX_OVERLAID - 1, elem_id="overlay"
            )
        with gr.Column(scale=4, min_width=300):
            charts = widget("runCharts", asks=Feed(page.sources).run_rows, elem_id="charts")
    overlay.change(None, overlay, js="(runs) => RewardLab.select({overlay: runs})")
    page.on_run_change(
        lambda run: gr.update(choices=[name for name in page.sources.runs() if name != run]), [page.run], [overlay]
    )
    return charts
