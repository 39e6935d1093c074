"""The buttons that upload a run's files, and fill in their fields. A field shows an upload as NAME#MARK."""

import ast
import contextlib
import re
from pathlib import Path
from typing import Any

import gradio as gr

from rewardlab.config import CODE_SETTINGS, REWARD_SETTINGS
from rewardlab.errors import RewardLabError
from rewardlab.store.folder import evidence_root
from rewardlab.store.uploads import UPLOADS, keep
from rewardlab.ui.components import QUIET, Page, explained, notice
from rewardlab.words import name_places

_SHOWN_UPLOAD = re.compile(r"(?m)^(\w[\w.-]*)#([\da-f]{10})(?=:|\s*$)")


def with_paths(text: str) -> str:
    """Put each upload's path in the place of the name that its field shows."""
    return _SHOWN_UPLOAD.sub(lambda found: str(evidence_root().absolute() / UPLOADS / found[2] / found[1]), text)


def _definitions(file: Path) -> list[ast.stmt]:
    """Parse a file's top-level statements, without running it."""
    with contextlib.suppress(SyntaxError, ValueError, RecursionError):
        return ast.parse(file.read_bytes()).body
    return []


def _environment_in(file: Path) -> str:
    """Name the last class that descends from something called an environment, or else that can be stepped."""
    classes, environments = [node for node in _definitions(file) if isinstance(node, ast.ClassDef)], []
    for node in classes:
        bases = [ast.unparse(base) for base in node.bases]
        if any(re.search(r"Env(ironment)?(\[.*)?$", base) or base in environments for base in bases):
            environments.append(node.name)
    steppable = [node.name for node in classes if any(getattr(each, "name", "") == "step" for each in node.body)]
    others = [
        node.name for node in classes if node.bases and not re.search(r"(Error|Exception)$", ast.unparse(node.bases[0]))
    ]
    return (environments or steppable or others or ["Class"])[-1]


def _functions_in(file: Path) -> str:
    functions = (node for node in _definitions(file) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef))
    names = [node.name for node in functions if not node.name.startswith("_")]
    return f" It defines {name_places(names, most=8)}." if names else ""


def upload_button(label: str, setting: str) -> gr.UploadButton:
    return gr.UploadButton(label, size="sm", min_width=160, elem_id=f"upload-{setting}")


def fill_on_upload(page: Page, button: gr.UploadButton, setting: str, field: Any, message: gr.HTML) -> Any:
    """Fill `field` on an upload, and return that event. A reward joins the others, but for an older copy."""

    @explained(outputs=2)
    def upload(request: gr.Request, path: str, earlier: str) -> tuple[str, str]:
        page.access.require_operator(request)
        if setting in CODE_SETTINGS and not path.endswith(".py"):
            raise RewardLabError(f"{Path(path).name} is not a Python file, which ends in .py.")
        kept = keep(page.sources.root, Path(path))
        shown = f"{kept.name}#{kept.parent.name}"
        if setting == "env":
            return notice(f"Uploaded {kept.name}."), f"{shown}:{_environment_in(kept)}"
        others = (earlier or "").splitlines() if setting in REWARD_SETTINGS else []
        lines = [line for line in others if line.strip() and not line.startswith(f"{kept.name}#")]
        found = _functions_in(kept) if setting in CODE_SETTINGS else ""
        return notice(f"Uploaded {kept.name}.{found}"), "\n".join([*lines, shown])

    return button.upload(upload, [button, field], [message, field], api_visibility="undocumented", **QUIET)
