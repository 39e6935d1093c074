"""Before and after, and pushing the run to the Hub."""

import gradio as gr

from rewardlab import api
from rewardlab.errors import Unconfirmed
from rewardlab.experiment.sweeps.folder import sweep_of
from rewardlab.experiment.sweeps.ranking import outcome_sentence, rank, ranking_table
from rewardlab.report import wording
from rewardlab.report.overview import collection_summary
from rewardlab.report.repeats import spread_table
from rewardlab.report.results_view import inline_figures, verdict_view
from rewardlab.stats.metrics import read_metrics
from rewardlab.store.folder import RunFolder
from rewardlab.store.players import PLAYERS
from rewardlab.store.status import read_status
from rewardlab.ui import other_tasks
from rewardlab.ui.components import NO_RUN, QUIET, Page, busy, explained, message, notice, panel, render, token_field
from rewardlab.ui.confirm import Confirmations

_FIXES = {
    "token": "Paste a token that may write into “Write token”, above.",
    "repo": "Fix “Repo”, above.",
    "public": "Tick “Public”, above, to publish the run; or choose another repo.",
}
_FIRST_COLUMNS = (PLAYERS["pre"].title, PLAYERS["post"].title, "Change")


def _outcome_first(table: list[list[str]]) -> list[list[str]]:
    """Move the result's columns to the front, so that a narrow screen hides a baseline, and never the result."""
    order = [0, *sorted(range(1, len(table[0])), key=lambda column: table[0][column] not in _FIRST_COLUMNS)]
    return [[row[column] for column in order] for row in table]


def _own_results(folder: RunFolder) -> str:
    record, state = folder.record(), read_status(folder).state
    if record.kind == "external":
        return notice(
            "This is another trainer's log. For a verdict, compare two of its evaluation files under Other logs."
        )
    if state != "finished":
        return notice(f"This run is {state}. Its results come when it has finished.")
    if record.kind == "collect":
        return notice(wording.collection_sentence(collection_summary(folder)))
    view = verdict_view(folder, read_metrics(folder))
    view["table"] = _outcome_first(view["table"])
    return render("results", **view, figures=inline_figures(folder), linked=True)


def _sweep_results(folder: RunFolder) -> str:
    if (sweep := sweep_of(folder)) is None:
        return ""
    result = rank(sweep)
    finals = spread_table(result["winner"]["runs"]) if result["winner"] else None
    words = {"sentence": outcome_sentence(result), "ranking": ranking_table(result), "finals": finals}
    return render("sweep", name=sweep.path.name, selected=folder.name, result=result, **words)


def build(page: Page) -> None:
    def results(run: str) -> str:
        if (folder := page.sources.shown(run)) is None:
            return notice(NO_RUN)
        return "".join(explained()(part)(folder) for part in (_sweep_results, _own_results))

    def send(run: str, repo: str, token: str, public: bool, agreed: bool) -> str:
        folder = page.sources.run(run)
        pushed = api.Run(folder.path).push(repo.strip() or folder.path.name, public=public, yes=agreed, token=token)
        return render("pushed", pushed=pushed, run=run)

    @explained(fixes=_FIXES)
    def push(request: gr.Request, run: str, repo: str, token: str, public: bool) -> str:
        page.access.require_operator(request)
        try:
            return send(run, repo, token, public, agreed=False)
        except Unconfirmed as question:
            asked = (run, repo, token, public)
            return confirmations.ask(question.terms, question.agreement, lambda: send(*asked, agreed=True), asked)

    confirmations = Confirmations(page.access, "Pushing", _FIXES)
    with gr.Row():
        with gr.Column(scale=3, min_width=300):
            shown = panel(elem_id="results")
        with gr.Column(scale=1, min_width=260):
            panel(render("terms"))
            gr.Markdown("### Push to the Hub")
            repo = gr.Textbox(label="Repo", placeholder="owner/name", info="Default: the run's name.", max_lines=1)
            token = token_field("Write token")
            public = gr.Checkbox(label="Public", info="Anyone can see the repo. You are first told what goes out.")
            button = gr.Button("Push", variant="primary")
            pushed = message("push-message")
            other_tasks.build(page).then(results, page.run, shown, **QUIET)
    page.on_run_change(results, [page.run], [shown])
    confirmations.listen(pushed, [page.run, repo, token, public])
    gr.on([page.run.change, repo.input], lambda: "", None, pushed, **QUIET)
    button.click(lambda: busy("Pushing"), None, pushed, show_progress="hidden").then(
        push, [page.run, repo, token, public], pushed, api_name="push", show_progress="hidden"
    )
