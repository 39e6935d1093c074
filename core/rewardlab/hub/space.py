"""Making a Space from the installed copy of Reward Lab, and pausing it."""

import importlib.metadata
import os
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, SpaceHardware
from packaging.requirements import Requirement

from rewardlab.analysis.templating import render
from rewardlab.envs.registry import env_factory, is_built_in
from rewardlab.errors import RewardLabError, unknown
from rewardlab.files import MEGABYTE, read_text
from rewardlab.hub.client import hub, repo_id, require_token

FREE_HARDWARE = "cpu-basic"
ZERO_GPU = (
    "ZeroGPU lends a GPU for one function call at a time, so it cannot host a training worker. "
    "Choose CPU hardware or a dedicated GPU."
)
_PACKAGE = Path(__file__).parents[1]
_SOURCES = (".py", ".js", ".css", ".jinja")


@dataclass(frozen=True)
class SpacePlan:
    space: str
    hardware: str | None = None
    env: str | None = None
    requirements: Path | None = None
    public: bool = False
    share_token: bool = False
    pause_when_done: bool = False

    @property
    def is_paid(self) -> bool:
        return self.hardware not in (None, FREE_HARDWARE)


def on_zero_gpu() -> bool:
    named = os.environ.get("SPACES_ZERO_GPU", "").lower() in ("1", "t", "true")
    return named or "zero" in os.environ.get("ACCELERATOR", "").lower()


def _pinned_requirements() -> list[str]:
    """Ours, at the versions installed here, since those are the ones that the user has seen work."""
    lines = []
    try:
        for needed in map(Requirement, importlib.metadata.requires("rewardlab") or ()):
            if needed.name == "pydantic":  # a Space installs gradio[mcp], which holds it down
                lines.append(f"pydantic{needed.specifier}")
            elif needed.marker is None:
                lines.append(f"{needed.name}=={importlib.metadata.version(needed.name).partition('+')[0]}")
            elif needed.marker.evaluate({"extra": "stellarator"}):
                lines.append(f"{needed.name}{needed.specifier}")
    except importlib.metadata.PackageNotFoundError as error:
        raise RewardLabError(f"Deploying needs Reward Lab installed with its dependencies ({error}).") from error
    return lines


def space_files(plan: SpacePlan) -> dict[str, bytes]:
    """Everything is checked here, before anything is sent or confirmed."""
    repo_id(plan.space)
    if plan.hardware and "zero" in plan.hardware:
        raise RewardLabError(ZERO_GPU)
    if plan.hardware not in (None, *(offered := [each.value for each in SpaceHardware])):
        raise unknown("hardware", plan.hardware, offered)
    if plan.pause_when_done and not plan.share_token:
        raise RewardLabError("--pause-when-done needs --share-token: the Space saves its runs before it pauses.")
    sources = sorted(path for path in _PACKAGE.rglob("*") if path.suffix in _SOURCES)
    files = {f"core/rewardlab/{path.relative_to(_PACKAGE).as_posix()}": path.read_bytes() for path in sources}
    env = plan.env
    if env and not is_built_in(env):
        env_factory(env)
        source, _, env_class = env.rpartition(":")
        if source.endswith(".py"):
            files[f"envs/{Path(source).name}"] = Path(source).expanduser().read_bytes()
            env = f"envs/{Path(source).name}:{env_class}"
    extra = read_text(plan.requirements, MEGABYTE).splitlines() if plan.requirements else []
    if local := [line for line in extra if line.strip().startswith((".", "/", "-e", "-r", "-c"))]:
        raise RewardLabError(f"A Space installs requirements before it has any files, so {local[0]!r} cannot work.")
    texts = {
        "app.py": render(__package__, "space_app.py", env=repr(env) if env else None),
        "README.md": render(__package__, "space_card.md", gradio=importlib.metadata.version("gradio")),
        "requirements.txt": "\n".join([*_pinned_requirements(), *extra, ""]),
    }
    return files | {name: text.encode() for name, text in texts.items()}


def deploy(plan: SpacePlan, files: dict[str, bytes]) -> str:
    """Create or update the Space, and return its URL. Hardware comes last, so that a failure costs nothing."""
    with hub(plan.space, token := require_token()) as api:
        url = api.create_repo(
            repo_id(plan.space), repo_type="space", space_sdk="gradio", private=not plan.public, exist_ok=True
        )
        held = api.list_repo_files(url.repo_id, repo_type="space")
        stale = [
            CommitOperationDelete(path) for path in held if path.startswith("core/rewardlab/") and path not in files
        ]
        added = [CommitOperationAdd(path, content) for path, content in files.items()]
        api.create_commit(url.repo_id, [*stale, *added], repo_type="space", commit_message="Deploy Reward Lab")
        if plan.share_token:
            api.add_space_secret(url.repo_id, "HF_TOKEN", token)
        if plan.pause_when_done:
            api.add_space_variable(url.repo_id, "REWARDLAB_PAUSE_WHEN_DONE", "1")
        if plan.hardware:
            api.request_space_hardware(url.repo_id, SpaceHardware(plan.hardware))
    return str(url)


def space_to_pause() -> str | None:
    wanted = os.environ.get("REWARDLAB_PAUSE_WHEN_DONE", "").lower() in ("1", "true", "yes")
    return os.environ.get("SPACE_ID") if wanted else None


def pause(space: str) -> None:
    with hub(space, require_token()) as api:
        api.pause_space(space)
