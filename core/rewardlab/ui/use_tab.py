"""Using the selected run's model: a prompt before and after training, a file of prompts, and its weights."""

import functools
import shlex
import shutil
import tempfile
import threading
import zipfile
from pathlib import Path
from typing import Any

import gradio as gr

from rewardlab import api
from rewardlab.errors import RewardLabError
from rewardlab.serving.weights import has_weights, weights_of
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder
from rewardlab.tables.writing import WRITERS
from rewardlab.ui.components import QUIET, Page, busy, explained, notice, panel, render
from rewardlab.user_code.pool import Pool
from rewardlab.user_code.worker import Failure
from rewardlab.words import plural
from rewardlab.workers.apart import call_apart
from rewardlab.workers.using import ModelAtHand

REPLY_LIMIT_S, FILE_LIMIT_S = 900, 4 * 3600
MOST_PROMPT_CHARACTERS = 100_000


class _Loaded:
    """One model at a time stays in a worker, until that has been idle for some minutes."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._worker: tuple[object, Pool] | None = None

    def ask(self, folder: RunFolder, method: str, *arguments: Any, limit_s: float) -> Any:
        files = (
            folder / names.CHECKPOINT,
            folder / names.ADAPTER / "adapter_model.safetensors",
            folder / names.METRICS,
        )
        version = folder, [file.exists() and file.stat().st_mtime_ns for file in files]
        with self._lock:
            if not self._worker or self._worker[0] != version:
                if self._worker:
                    self._worker[1].close()
                make = functools.partial(ModelAtHand, RunFolder(folder.path.absolute()))
                self._worker = version, Pool(make, f"the model of {folder.name}")
            found = self._worker[1].start(method, *arguments, limit_s=limit_s).result()
        if isinstance(found, Failure):
            raise RewardLabError(*found.refusal or [f"The model {found.reason}."])
        return found


def _zipped(model: Path) -> Path:
    with zipfile.ZipFile(path := model.with_name(f"{model.name}.zip"), "w") as archive:  # weights do not compress
        for file in sorted(model.rglob("*")):
            archive.write(file, file.relative_to(model.parent))
    shutil.rmtree(model)
    return path


def build(page: Page) -> None:
    loaded, downloads = _Loaded(), tempfile.TemporaryDirectory(prefix="rewardlab-")

    def usable(request: gr.Request, run: str) -> tuple[RunFolder, list[str]]:
        page.access.require_operator(request)
        if (folder := page.sources.run(run)).record().kind != "train":
            raise RewardLabError(f"{run} is no training run, so it has no model.")
        return folder, list(filter(None, [weights_of(folder).remark]))

    def fresh_folder(kind: str) -> Path:
        """Replace the folder for a kind of download with a new one, since Gradio and browsers know a file by path."""
        for stale in Path(downloads.name).glob(f"{kind}*"):
            shutil.rmtree(stale, ignore_errors=True)
        return Path(tempfile.mkdtemp(dir=downloads.name, prefix=kind))

    @explained()
    def ask(request: gr.Request, run: str, text: str) -> str:
        folder, remarks = usable(request, run)
        if not 0 < len(text.strip()) <= MOST_PROMPT_CHARACTERS:
            raise RewardLabError(f"Type a prompt, of up to {MOST_PROMPT_CHARACTERS:,} characters.")
        replies = loaded.ask(folder, "before_and_after", text, limit_s=REPLY_LIMIT_S)
        return render("replies", run=run, replies=zip(("Untrained", "Trained"), replies, strict=True), remarks=remarks)

    @explained(outputs=2)
    def predict(request: gr.Request, run: str, upload: str) -> tuple[str, Any]:
        (folder, remarks), file = usable(request, run), Path(upload)
        suffix = file.suffix if file.suffix.lower() in WRITERS else ".csv"
        out = fresh_folder("replies") / f"{file.stem}-replies{suffix}"
        try:
            count, found = loaded.ask(folder, "predict", file, out, limit_s=FILE_LIMIT_S)
        except RewardLabError as error:
            raise RewardLabError(str(error).replace(upload, file.name)) from error
        said = " ".join([f"{run} answered {plural(count, 'row')}.", *found, *remarks])
        return notice(said), gr.update(value=str(out), visible=True)

    @explained(outputs=2)
    def export(request: gr.Request, run: str) -> tuple[str, Any]:
        folder, remarks = usable(request, run)
        model = fresh_folder("model") / f"{run.replace('/', '-')}-model"
        call_apart(functools.partial(api.Run(folder.path.absolute()).export, model, False), FILE_LIMIT_S)
        return notice(" ".join([f"Exported {run}.", *remarks])), gr.update(value=str(_zipped(model)), visible=True)

    def serving(run: str) -> str:
        if (folder := page.sources.shown(run)) is None or not has_weights(folder):
            return render("serving", command=None)
        return render("serving", command=shlex.join(["rewardlab", "serve", folder.name]))

    with gr.Row():
        with gr.Column(scale=3, min_width=300):
            hint = "It is put to the model as the run's own tasks were."
            prompt = gr.Textbox("", label="Your prompt", info=hint, lines=3, elem_id="use-prompt")
            asker, replies = gr.Button("Ask", variant="primary"), panel(elem_id="use-replies")
        with gr.Column(scale=2, min_width=280):
            gr.Markdown("### Answer a file\nEvery row keeps its columns, and gets one more: `reply`.")
            uploader, predicted = gr.UploadButton("Upload prompts"), panel(elem_id="predict-message")
            predictions = gr.File(label="Predictions", visible=False, interactive=False, elem_id="predictions")
            gr.Markdown("### Take the model\nMerged weights, with the system prompt and decoding of the run.")
            exporter, exported = gr.Button("Export"), panel(elem_id="export-message")
            weights = gr.File(label="Model", visible=False, interactive=False, elem_id="exported")
            command = panel(elem_id="serving")

    page.on_run_change(serving, [page.run], [command])
    hidden = gr.update(value=None, visible=False)
    outputs = [replies, predicted, exported, predictions, weights]
    page.run.change(lambda: ["", "", "", hidden, hidden], None, outputs, **QUIET)
    private: dict[str, Any] = {"api_visibility": "undocumented", "show_progress": "hidden"}
    gr.on(
        [asker.click, prompt.submit],
        lambda: busy("Answering. The first prompt loads the model"),
        None,
        replies,
        **QUIET,
    ).then(ask, [page.run, prompt], replies, **private)
    uploader.upload(lambda: [busy("Answering"), hidden], None, [predicted, predictions], **QUIET).then(
        predict, [page.run, uploader], [predicted, predictions], **private
    )
    exporter.click(lambda: [busy("Exporting"), hidden], None, [exported, weights], **QUIET).then(
        export, page.run, [exported, weights], **private
    )
