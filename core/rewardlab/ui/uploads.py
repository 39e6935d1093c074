"""The buttons that upload a run's files, and fill in their fields."""

import ast
import contextlib
from pathlib import Path
from typing import Any

import gradio as gr

from rewardlab.config import CODE_SETTINGS
from rewardlab.errors import RewardLabError
from rewardlab.store.uploads import keep
from rewardlab.ui.components import QUIET, Page, explained, notice


def _with_its_class(file: Path) -> str:
    """The last class that has a base is the likeliest to be the environment. The file is read, not run."""
    with contextlib.suppress(SyntaxError, ValueError, RecursionError):
        classes = [
            node.name for node in ast.parse(file.read_bytes()).body if isinstance(node, ast.ClassDef) and node.bases
        ]
        return f"{file}:{classes[-1] if classes else 'Class'}"
    return f"{file}:Class"


def upload_button(label: str, setting: str, **settings: Any) -> gr.UploadButton:
    return gr.UploadButton(label, size="sm", min_width=160, elem_id=f"upload-{setting}", **settings)


def fill_on_upload(page: Page, button: gr.UploadButton, setting: str, field: Any, message: gr.HTML) -> Any:
    """Returns the event, for what should follow it."""

    @explained(outputs=2)
    def upload(request: gr.Request, path: str) -> tuple[str, str]:
        page.access.require_operator(request)
        if setting in CODE_SETTINGS and not path.endswith(".py"):
            raise RewardLabError(f"{Path(path).name} is not a Python file, which ends in .py.")
        kept = keep(page.sources.root, Path(path))
        return notice(f"Uploaded {kept.name}."), _with_its_class(kept) if setting == "env" else str(kept)

    return button.upload(upload, button, [message, field], api_visibility="undocumented", **QUIET)
