"""Other people's runs: a chart of any log, and a verdict on any two episode files."""

import itertools
from pathlib import Path
from typing import Any

import gradio as gr

from rewardlab.errors import RewardLabError
from rewardlab.importers.pairing import compare_files
from rewardlab.report import wording
from rewardlab.ui.components import QUIET, Page, choice, explained, panel, render, widget
from rewardlab.ui.feed import Feed
from rewardlab.ui.remembered import remember


def build(page: Page, opening: Any) -> None:
    sources = page.sources

    def choices(uploads: list[tuple[str, str]]) -> list[tuple[str, str]]:
        return [*uploads, *((key.removeprefix("file:"), key) for key in sources.followed_logs())]

    def relist(uploads: list[tuple[str, str]], shown: str | None) -> list[Any]:
        found = choices(uploads)
        first = found[0][1] if found else None
        return [gr.update(choices=found, value=shown or first), gr.update(choices=found), gr.update(choices=found)]

    def upload(paths: list[str], uploads: list[tuple[str, str]]) -> list[Any]:
        new: list[tuple[str, str]] = []
        for path in map(Path, paths):
            taken = dict(choices([*new, *uploads]))
            labels = itertools.chain([path.name], (f"{path.name} ({number})" for number in itertools.count(2)))
            label = next(label for label in labels if label not in taken)
            new.append((label, sources.add_upload(path, label)))
        return [[*new, *uploads], *relist([*new, *uploads], new[0][1])]

    @explained()
    def compare(before: str, after: str, reward_column: str, pair_on: str) -> str:
        if not (before and after):
            raise RewardLabError("Choose a file for before, and one for after.")
        pre, post = sources.log_path(before), sources.log_path(after)
        result = compare_files(
            pre, post, reward_column.strip() or None, [pair_on], list(map(sources.log_label, (before, after)))
        )
        comparison = result.comparison
        caveats = [f"Method: {comparison.method}.", *result.warnings]
        view: dict[str, Any] = {
            "sentence": wording.verdict_sentence(comparison),
            "table": wording.results_table(result),
        }
        view["findings"] = [f"From {sources.log_label(before)} to {sources.log_label(after)}."]
        return render("verdict", verdict=comparison.verdict, caveats=caveats, **view)

    def to_keep(uploads: list[tuple[str, str]], *chosen: str) -> dict[str, Any]:
        return {"uploads": [key for _, key in uploads], "chosen": chosen}

    def to_show(kept: dict[str, Any]) -> list[Any]:
        """A restart of the app forgets the uploads."""
        uploads = [(sources.log_label(key), key) for key in kept["uploads"] if sources.has_upload(key)]
        found = choices(uploads)
        chosen = (key if key in dict(found).values() else None for key in kept["chosen"])
        return [uploads, *(gr.update(choices=found, value=key) for key, _ in zip(chosen, pickers, strict=True))]

    uploads = gr.State([])
    with gr.Row():
        with gr.Column(scale=1, min_width=280):
            uploader = gr.UploadButton("Upload logs or episode files", file_count="multiple", variant="primary")
            shown = choice("Log", [], info="CSV, Excel, JSON, Parquet, TensorBoard or console output.", elem_id="log")
            step_column, reward_column = (
                gr.Textbox(label=f"{kind} column", placeholder="guessed", max_lines=1) for kind in ("Step", "Reward")
            )
            gr.Markdown("### Compare two episode files")
            before, after = choice("Before", [], elem_id="before"), choice("After", [], elem_id="after")
            compared_column = gr.Textbox(label="Reward column to compare", placeholder="guessed", max_lines=1)
            pair_on = gr.Textbox(label="Pair on", placeholder="guessed", max_lines=1)
            button = gr.Button("Compare")
        with gr.Column(scale=3, min_width=300):
            compared = panel(elem_id="comparison")
            widget("logCharts", asks={"log_rows": Feed(sources).log_rows}, elem_id="log-charts")

    pickers, viewed = [shown, before, after], [shown, step_column, reward_column]
    uploader.upload(upload, [uploader, uploads], [uploads, *pickers], **QUIET)
    gr.on([page.status.change, page.tabs.change], relist, [uploads, shown], pickers, **QUIET)
    gr.on(
        [page.tabs.change, *(field.change for field in viewed)],
        None,
        viewed,
        js="(...log) => RewardLab.chartLog(...log)",
    )
    remember("logs", opening, [uploads, *pickers], to_keep, to_show)
    asked = [before, after, compared_column, pair_on]
    gr.on([field.input for field in asked], None, None, compared, js="() => ''")
    button.click(compare, asked, compared, api_name="compare", **QUIET)
