"""Sending a run's log and verdict to TensorBoard, W&B or Trackio, through each one's own client.

Each lives in a worker, and nothing waits for it during a run, so that it can fail, hang or crash by itself.
"""

import functools
import hashlib
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from rewardlab.errors import RewardLabError, for_setting, require_installed, unknown
from rewardlab.files import compact_json
from rewardlab.stats.results import Metrics
from rewardlab.store.folder import RunFolder
from rewardlab.store.local_paths import with_file_names
from rewardlab.user_code.pool import Pending, Pool
from rewardlab.user_code.worker import Failure

PROJECT = "rewardlab"
LIMIT_S = 60.0  # for one call to a client


@dataclass(frozen=True)
class Tracked:
    name: str
    key: str  # the same when the run is resumed
    folder: str
    config: dict[str, Any]


class Client(Protocol):
    def log(self, step: int, numbers: Mapping[str, float]) -> None: ...

    def finish(self, step: int, texts: Mapping[str, str]) -> None: ...


class _TensorBoard:
    def __init__(self, run: Tracked) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._writer = SummaryWriter(Path(run.folder, "tensorboard"))
        self._writer.add_text("config", compact_json(run.config), 0)

    def log(self, step: int, numbers: Mapping[str, float]) -> None:
        for name, value in numbers.items():
            self._writer.add_scalar(name, value, step)
        self._writer.flush()

    def finish(self, step: int, texts: Mapping[str, str]) -> None:
        for name, text in texts.items():
            self._writer.add_text(name, text, step)
        self._writer.close()


class _Wandb:
    def __init__(self, run: Tracked) -> None:
        import wandb

        # Left to itself, it also sends what is printed, the command, the git state and the machine's particulars.
        only_logs = wandb.Settings(
            console="off", silent=True, disable_git=True, disable_code=True, x_disable_meta=True, x_disable_stats=True
        )
        project = os.environ.get("WANDB_PROJECT") or PROJECT
        self._run = wandb.init(
            project=project,
            name=run.name,
            id=run.key,
            resume="allow",
            dir=run.folder,
            config=run.config,
            settings=only_logs,
        )
        self._run.define_metric("*", step_metric="step")  # its own count cannot go back, as a resumed run does

    def log(self, step: int, numbers: Mapping[str, float]) -> None:
        self._run.log({"step": step, **numbers})

    def finish(self, step: int, texts: Mapping[str, str]) -> None:
        self._run.summary.update(dict(texts))
        self._run.finish()


class _Trackio:
    def __init__(self, run: Tracked) -> None:
        import trackio

        project, space = os.environ.get("TRACKIO_PROJECT") or PROJECT, os.environ.get("TRACKIO_SPACE_ID")
        name = f"{run.name}-{run.key[:6]}"  # by which it resumes
        self._run = trackio.init(project=project, name=name, space_id=space, config=run.config, resume="allow")

    def log(self, step: int, numbers: Mapping[str, float]) -> None:
        self._run.log(dict(numbers), step=step)

    def finish(self, step: int, texts: Mapping[str, str]) -> None:
        if texts:
            self._run.log(dict(texts), step=step)
        self._run.finish()


CLIENTS: dict[str, Callable[[Tracked], Client]] = {"tensorboard": _TensorBoard, "wandb": _Wandb, "trackio": _Trackio}


def require_trackers(names: Iterable[str]) -> None:
    with for_setting("report_to"):
        for name in map(str.lower, names):
            if name not in CLIENTS:
                raise unknown("tracker", name, CLIENTS)
            require_installed(name, f"The tracker {name}")


class Trackers:
    """Sends a run's numbers to its trackers. One that fails is reported once, and gets no more."""

    def __init__(self, folder: RunFolder, say: Callable[[str], None]) -> None:
        record = with_file_names(folder.record())
        key = hashlib.sha256(record.created_at_utc.encode()).hexdigest()[:16]
        run = Tracked(folder.name.replace("/", "-"), key, str(folder.path.absolute()), record.config)
        names = (name for name in map(str.lower, record.config.get("report_to", ())) if name in CLIENTS)
        self._pools = {name: Pool(functools.partial(CLIENTS[name], run), name) for name in names}
        self._pending: dict[str, list[Pending]] = {name: [] for name in self._pools}
        self._say, self._step = say, 0
        self._texts: dict[str, str] = {}
        for pool in self._pools.values():
            pool.most_workers = 1

    def log(self, step: int, prefix: str, row: Mapping[str, Any]) -> None:
        numbers = {f"{prefix}/{k}": float(v) for k, v in row.items() if k != "step" and isinstance(v, int | float)}
        self._step = step
        self._send("log", step, numbers, waits=False)

    def conclude(self, metrics: Metrics) -> None:
        for who, summary in metrics.players.items():
            self.log(self._step, f"final/{who}", summary.measures)
        self.log(self._step, "final/change", metrics.comparison.model_dump(exclude={"paired"}))
        self._texts = {"verdict": metrics.verdict} | ({"reasons": " ".join(metrics.reasons)} if metrics.reasons else {})

    def close(self) -> None:
        self._send("finish", self._step, self._texts, waits=True)
        for pool in self._pools.values():
            pool.close()

    def _send(self, method: str, *arguments: Any, waits: bool) -> None:
        for name, pool in list(self._pools.items()):
            pending = self._pending[name]
            pending.append(pool.start(method, *arguments, limit_s=LIMIT_S))
            try:
                while pending and pending[0].ends_within(LIMIT_S if waits else 0):
                    if isinstance(outcome := pending.pop(0).result(), Failure):
                        raise RewardLabError(f"It {outcome.reason}.")
                if waits and pending:
                    raise RewardLabError(f"It did not answer in {LIMIT_S:g} s.")
            except RewardLabError as error:
                self._say(f"Note: the tracker {name} gets no more of this run. {error}")
                self._pools.pop(name).close()
