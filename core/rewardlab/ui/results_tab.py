"""Before and after, and pushing the run to the Hub."""

import gradio as gr

from rewardlab.analysis import wording
from rewardlab.analysis.overview import collection_summary
from rewardlab.analysis.verdict import inline_figures, verdict_view
from rewardlab.errors import RewardLabError
from rewardlab.files import read_json
from rewardlab.hub.push import push_run
from rewardlab.hub.refusals import Unconfirmed
from rewardlab.store import folder as names
from rewardlab.store.status import read_status
from rewardlab.ui.parts import QUIET, Page, explained, notice, panel, render, token_field
from rewardlab.ui.questions import Questions

_MENDING = {
    "token": "Paste a token that may write into “Write token”, above.",
    "repo": "Mend “Repo”, above.",
    "public": "Tick “Public”, above, to publish the run; or choose another repo.",
}


def build(page: Page) -> None:
    @explained()
    def results(run: str) -> str:
        if not run:
            return notice("There is no run yet. Press Start on the Train tab.")
        folder = page.sources.run(run)
        record, state = folder.record(), read_status(folder).state
        if record.kind == "external":
            return notice(
                "This is another trainer's log. For a verdict, compare two of its evaluation files under Other logs."
            )
        if state != "finished":
            return notice(f"This run is {state}. Its results come when it has finished.")
        if record.kind == "collect":
            return notice(wording.collection_sentence(collection_summary(folder)))
        try:
            return render(
                "results", **verdict_view(folder, read_json(folder / names.METRICS)), figures=inline_figures(folder)
            )
        except (KeyError, TypeError, ValueError) as error:
            raise RewardLabError(f"{names.METRICS} is damaged. Rebuild it with: rewardlab report {run}") from error

    def send(run: str, repo: str, token: str, public: bool, overwrite: bool) -> str:
        folder = page.sources.run(run)
        url = push_run(folder, repo.strip() or folder.path.name, public=public, token=token, overwrite=overwrite)
        return render("pushed", url=url, run=run)

    @explained(mending=_MENDING)
    def push(request: gr.Request, run: str, repo: str, token: str, public: bool) -> str:
        page.access.require_operator(request)
        try:
            return send(run, repo, token, public, overwrite=False)
        except Unconfirmed as question:
            asked = (run, repo, token, public)
            return questions.ask(str(question), "Replace it", lambda: send(*asked, overwrite=True), asked)

    questions = Questions(page.access, "Pushing…", _MENDING)
    with gr.Row():
        with gr.Column(scale=3, min_width=300):
            shown = panel(elem_id="results")
        with gr.Column(scale=1, min_width=260):
            gr.Markdown("### Push to the Hub")
            repo = gr.Textbox(label="Repo", placeholder="owner/name", info="Default: the run's name.", max_lines=1)
            token = token_field("Write token")
            public = gr.Checkbox(label="Public", info="Make a new repo public, or push to one that is.")
            button = gr.Button("Push", variant="primary")
            pushed = panel(elem_id="push-message")
    page.on_run_change(results, [page.run], [shown])
    questions.listen(pushed, [page.run, repo, token, public])
    gr.on([page.run.change, repo.input], lambda: "", None, pushed, **QUIET)
    button.click(lambda: notice("Pushing…"), None, pushed, show_progress="hidden").then(
        push, [page.run, repo, token, public], pushed, api_name="push", show_progress="hidden"
    )
