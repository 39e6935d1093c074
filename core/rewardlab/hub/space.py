"""Making a Space from the installed copy of Reward Lab."""

import contextlib
import importlib.metadata
import re
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import HfApi, SpaceHardware, errors
from pydantic import ValidationError

from rewardlab.addresses import is_address
from rewardlab.envs.registry import env_factory, file_named
from rewardlab.errors import RewardLabError, Unconfirmed, unknown
from rewardlab.hub import backup, packages, pausing
from rewardlab.hub.client import expires, full_name, hub, require_token
from rewardlab.hub.reach import SPACE_PORTS, require_reachable
from rewardlab.hub.refusals import HubError
from rewardlab.hub.repos import Snapshot, commit, repo_id
from rewardlab.hub.user_code import needs_of
from rewardlab.report.templating import render
from rewardlab.store import folder as names
from rewardlab.store.status import Status

FREE_HARDWARE = "cpu-basic"
ZERO_GPU = (
    "ZeroGPU lends a GPU for one function call at a time, so it cannot host a training worker. "
    "Choose CPU hardware or a dedicated GPU."
)
SLEEP_AFTER_S = 6 * 3600  # without a visitor. The Hub cannot see a run, so this must outlast one
LAST_HEARD_S = 3600  # a backup that says "running" is believed for this long
_NEEDS_A_PLAN = "A free account cannot create a Gradio Space. For a GPU with credit alone, use: rewardlab train --on"
_CARD = "README.md"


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

    @property
    def cost(self) -> str:
        billed = f"{self.hardware} is billed for every minute that the Space is up."
        if self.share_token:
            return f"{billed} It pauses itself after {pausing.IDLE_MINUTES} idle minutes."
        return f"{billed} Without --share-token it only sleeps after {SLEEP_AFTER_S // 3600} hours with no visitor."


def _own_env(env: str) -> tuple[str, dict[str, bytes], set[str]]:
    """Its name on the Space, its files there, and the packages that it imports."""
    if is_address(env):
        require_reachable(env, "Space", SPACE_PORTS)
    env_factory(env)
    code = needs_of(env, Path.cwd().resolve())
    there, files = env, dict(code.at_top)
    if code.entry:
        # A package keeps its folder's name, by which it may import itself.
        base = code.root if code.entry.parent == code.root else code.root.parent
        files |= {f"envs/{path.relative_to(base).as_posix()}": path for path in code.beside}
        there = env.replace(str(file_named(env)), f"envs/{code.entry.relative_to(base).as_posix()}", 1)
    return there, {name: path.read_bytes() for name, path in files.items()}, code.packages


def space_files(plan: SpacePlan) -> dict[str, bytes]:
    """Give the Space's files. All that needs no Hub is checked here, before anything is sent or confirmed."""
    repo_id(plan.space)
    if plan.hardware and "zero" in plan.hardware:
        raise RewardLabError(ZERO_GPU)
    offered = [each.value for each in SpaceHardware]
    if plan.hardware not in (None, *offered):
        raise unknown("hardware", plan.hardware, offered)
    if plan.pause_when_done and not plan.share_token:
        raise RewardLabError("--pause-when-done needs --share-token: the Space saves its runs before it pauses.")
    env, files, imported = _own_env(plan.env) if plan.env else (None, {}, set())
    texts = {
        "app.py": render(__package__, "space_app.py", env=repr(env) if env else None),
        _CARD: render(__package__, "space_card.md", gradio=importlib.metadata.version("gradio")),
        "requirements.txt": "\n".join([*packages.space_requirements(imported, plan.requirements), ""]),
    }
    return files | packages.own_sources() | {name: text.encode() for name, text in texts.items()}


def _is_up(space: Snapshot) -> bool:
    runtime = space.info.runtime
    with contextlib.suppress(errors.EntryNotFoundError):
        runtime = runtime or space.api.get_space_runtime(space.repo)
    return runtime is not None and str(runtime.stage).startswith("RUNNING")


def _under_way(backups: Snapshot, scratch: Path) -> list[str]:
    found = []
    for path in backups.files:
        if match := re.fullmatch(rf"[\da-f]{{8}}_([^/]+)/{names.STATUS}", path):
            with contextlib.suppress(ValidationError):
                status = Status.model_validate_json(backups.text(path, scratch))
                if status.active and not status.is_away and time.time() - status.heartbeat < LAST_HEARD_S:
                    found.append(match[1])
    return found


def _would_be_lost(space: Snapshot, scratch: Path) -> str | None:
    if not space.under("core/rewardlab/"):
        theirs = [name for name in ("app.py", "Dockerfile", "index.html", _CARD) if name in space.files]
        return f"{space.repo} holds something else, whose {theirs[0]} would be replaced." if theirs else None
    if (backups := Snapshot.find(space.api, f"{space.repo}-runs", [backup.REPO_TYPE])) is None:
        unsaved = f"Deploying restarts {space.repo}, which ends any run under way and wipes those that are not synced."
        return unsaved if _is_up(space) else None
    runs = _under_way(backups, scratch)
    return f"Deploying restarts {space.repo}, which ends {', '.join(runs)}: it is under way there." if runs else None


def _card(space: Snapshot | None, fresh: bytes, scratch: Path) -> bytes:
    """Give the README. The owner may have written in an earlier one, so only its Gradio version is updated."""
    version = re.compile(r"^sdk_version:.*$", re.MULTILINE)
    kept = space.text(_CARD, scratch) if space and space.under("core/rewardlab/") else ""
    return version.sub(version.findall(fresh.decode())[0], kept).encode() if version.search(kept) else fresh


def _create(api: HfApi, name: str, public: bool) -> None:
    try:
        with hub(name, str(api.token)):
            api.create_repo(name, repo_type="space", space_sdk="gradio", private=not public, exist_ok=True)
    except HubError as error:
        if error.status == 402 or (error.status == 403 and re.search(r"(?i)\b(pro|plan|subscri|paid)", error.hub_said)):
            said = f": {error.hub_said}" if error.hub_said else ""
            raise HubError(f"The Hub did not create {name}{said}.", error.status, _NEEDS_A_PLAN) from error
        raise


def _configure(api: HfApi, name: str, plan: SpacePlan) -> None:
    """Set the Space's secret, variables and hardware. Hardware comes last, so that a failure costs nothing."""
    if plan.share_token:
        api.add_space_secret(name, "HF_TOKEN", str(api.token))
    if plan.pause_when_done:
        api.add_space_variable(name, pausing.WHEN_DONE_VARIABLE, "1")
    if plan.is_paid and plan.share_token:
        api.add_space_variable(name, pausing.IDLE_VARIABLE, str(pausing.IDLE_MINUTES))
    if plan.hardware:
        sleep_time = SLEEP_AFTER_S if plan.is_paid and not plan.share_token else None
        api.request_space_hardware(name, SpaceHardware(plan.hardware), sleep_time=sleep_time)


def deploy(plan: SpacePlan, files: dict[str, bytes], *, overwrite: bool = False) -> str:
    """Create or update the Space, and return its URL."""
    with hub(name := repo_id(plan.space), require_token()) as api, tempfile.TemporaryDirectory() as scratch:
        if plan.share_token and expires(api):
            raise RewardLabError(
                "Your token comes from a sign-in and expires, and the Space would then stop saving its runs. "
                "Make a write token at https://huggingface.co/settings/tokens, and set HF_TOKEN to it."
            )
        name = full_name(api, name)
        space = Snapshot.find(api, name, ["space"])
        if space is None:
            _create(api, name, plan.public)
        elif space.is_public and not plan.public:
            space.refuse_if_public("Add --public to deploy to it all the same.")
        elif not overwrite and (loss := _would_be_lost(space, Path(scratch))):
            raise Unconfirmed(loss, "Replace it")
        stale = set(space.under("core/rewardlab/").values() if space else ()) - files.keys()
        card = _card(space, files[_CARD], Path(scratch))
        commit(api, name, "space", "Deploy Reward Lab", files | {_CARD: card}, stale)
        _configure(api, name, plan)
    return f"{api.endpoint}/spaces/{name}"
