"""What a job is sent: this copy of Reward Lab, and the user's files that the settings name."""

import hashlib
import os
import zipfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rewardlab.addresses import is_address
from rewardlab.config import REWARD_SETTINGS
from rewardlab.envs.registry import file_named
from rewardlab.errors import RewardLabError, for_setting
from rewardlab.files import pretty_json, read_json
from rewardlab.hub import packages
from rewardlab.hub.reach import require_reachable
from rewardlab.hub.user_code import files_below, needs_of
from rewardlab.model.source import find_policy_model
from rewardlab.rewards.registry import is_built_in_reward, reward_model_in
from rewardlab.store import folder as names
from rewardlab.store.players import named_rivals
from rewardlab.workers.trust import code_names

MAX_BYTES = 5_000_000_000
MANIFEST = "manifest.json"
ADAPTER_CONFIG = f"{names.ADAPTER}/adapter_config.json"


def renamed_in(value: Any, renames: Mapping[str, str]) -> Any:
    """JSON data, with every string that is one of the names replaced."""
    if isinstance(value, dict):
        return {key: renamed_in(each, renames) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [renamed_in(each, renames) for each in value]
    return renames.get(value, value) if isinstance(value, str) else value


@dataclass
class Bundle:
    """The files for a job. A relative path means the same there; any other is given a place, and is in `renames`."""

    working_folder: Path
    files: dict[str, Path] = field(default_factory=dict)  # by their path from the job's working folder
    renames: dict[str, str] = field(default_factory=dict)  # a setting here -> in the job
    imported: set[str] = field(default_factory=set)
    warm_start: set[str] = field(default_factory=set)  # of `files`; not needed by a run that has its chats

    @property
    def size(self) -> int:
        return sum(path.stat().st_size for path in self.files.values())

    def _find(self, given: str) -> Path:
        return self.working_folder / os.path.expanduser(given)  # noqa: PTH111 (it never raises)

    def _place(self, given: str, named: Path, root: Path, files: Sequence[Path]) -> str:
        """Send `files`, which lie below `root`, and return the job's path for `named`."""
        plain = not (Path(given).anchor or given.startswith("~")) and ".." not in Path(given).parts
        if plain and self._find(given) == named and root.is_relative_to(self.working_folder):
            self.files |= {path.relative_to(self.working_folder).as_posix(): path for path in files}
            return given if "\\" not in given else Path(given).as_posix()
        place = Path("sent", hashlib.sha256(bytes(root)).hexdigest()[:8], root.name)
        self.files |= {(place / path.relative_to(root)).as_posix(): path for path in files}
        return (place / named.relative_to(root)).as_posix()

    def _rename(self, here: str, there: str) -> None:
        if here != there:
            self.renames[here] = there

    def add_code(self, setting: str) -> None:
        code = needs_of(setting, self.working_folder)
        self.files |= code.at_top
        self.imported |= code.packages
        if code.entry and (source := file_named(setting)):
            there = self._place(source, code.entry, code.root, sorted(code.beside))
            self._rename(setting, setting.replace(source, there, 1))

    def add_path(self, given: str, path: Path | None = None, only: Sequence[Path] = ()) -> None:
        path = Path(os.path.normpath(path or self._find(given)))
        if not path.exists():
            raise RewardLabError(f"There is no {given} to send to the job.")
        files = only or (list(files_below(path)) if path.is_dir() else [path])
        self._rename(given, self._place(given, path, path if path.is_dir() else path.parent, files))

    def add_if_here(self, given: object) -> None:
        """Add a path if it exists, for a setting that may also be a name on the Hub."""
        if isinstance(given, str) and given and os.path.exists(self._find(given)):  # noqa: PTH110 (false if too long)
            self.add_path(given)

    def add_model(self, name: str) -> None:
        if os.path.isfile(self._find(name) / "config.json"):  # noqa: PTH113
            self.add_path(name)
            if name in self.renames:
                self._rename(str(Path(name).expanduser()), self.renames[name])  # as run.json's model_id has it

    def add_reward_model(self, setting: str, model: str) -> None:
        self.add_model(model)
        self._rename(setting, setting.replace(model, self.renames.get(model, model)))

    def add_policy(self, policy: str) -> None:
        if is_address(policy):
            raise RewardLabError(
                "An endpoint needs no rented hardware, and its key stays here. Collect on this machine."
            )
        if policy.lower() in ("random", "expert"):
            return
        if os.path.isdir(self._find(policy)) or names.folder_with(names.RUN, policy):  # noqa: PTH112
            source = find_policy_model(str(self._find(policy)) if self._find(policy).is_dir() else policy)
            self.add_model(source.name if source.adapter else policy)
            if source.adapter:
                run = source.adapter.parent.absolute() if names.folder_with(names.RUN, policy) else None
                files = [*files_below(source.adapter.absolute()), *([run / names.RUN] if run else [])]
                self.add_path(policy, run or source.adapter.absolute(), files)

    def add_episodes(self, given: str) -> None:
        run = None if self._find(given).is_file() else names.folder_with(names.RUN, given)
        others = set(self.files)
        self.add_path(given, run.absolute() / names.COLLECTED_EPISODES if run else None)
        self.warm_start = self.files.keys() - others

    def write(self, path: Path, manifest: Mapping[str, Any], without: Collection[str] = ()) -> None:
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive:
            archive.writestr(MANIFEST, pretty_json({**manifest, "renames": self.renames}))
            for name, content in packages.own_sources().items():
                archive.writestr(name, content)
            for name, file in self.files.items():
                if name in without:
                    continue
                if file.name in (names.RUN, Path(ADAPTER_CONFIG).name):  # a policy's, which names its base model
                    archive.writestr(f"work/{name}", pretty_json(renamed_in(read_json(file), self.renames)))
                else:
                    archive.write(file, f"work/{name}")


def _looks_like_a_path(value: object) -> bool:
    return isinstance(value, str) and bool(Path(value).suffix or ("/" in value.strip("/.") and Path(value).name))


def gather(config: Mapping[str, Any], working_folder: Path, extra_files: Sequence[str] = ()) -> Bundle:
    """Find the files that a job needs. A file of tasks stays here: the run has its own copy of what it uses."""
    bundle = Bundle(working_folder)
    with for_setting("env"):
        if is_address(env := config.get("env") or ""):
            require_reachable(env, "job")
        bundle.add_code(env)
    for code in code_names(config, (*REWARD_SETTINGS, "tools", "agent")):
        if model := reward_model_in(code):
            bundle.add_reward_model(code, model)
        elif code.strip().lower() == "code":
            raise RewardLabError("A rented job has no sandbox for the reward code. Train on a machine of your own.")
        elif not is_built_in_reward(code):
            bundle.add_code(code)
    if judge := config.get("options", {}).get("judge_url"):
        with for_setting("options"):
            require_reachable(judge, "job")
    for value in filter(_looks_like_a_path, config.get("options", {}).values()):
        bundle.add_if_here(value)
    if model := config.get("model"):
        bundle.add_model(model)
    if policy := config.get("policy"):
        with for_setting("policy"):
            bundle.add_policy(policy)
    for who, rival in named_rivals(config.get("rival", ())).items():
        with for_setting("rival"):
            if is_address(rival):
                raise RewardLabError("An endpoint's key stays on this machine. Add that rival afterwards, with test.")
            if who.startswith("rival"):
                bundle.add_policy(rival)
    if config.get("report_to"):
        message = "A rented job has no key for a tracker. Its log comes here, and shows in the dashboard."
        raise RewardLabError(message, setting="report_to")
    if episodes := config.get("warm_start_file"):
        with for_setting("warm_start_file"):
            bundle.add_episodes(episodes)
    for path in extra_files:
        bundle.add_path(path)
    if bundle.size > MAX_BYTES:
        raise RewardLabError(f"The files to send are over {MAX_BYTES // 10**9} GB. Push the model, and give its id.")
    return bundle
