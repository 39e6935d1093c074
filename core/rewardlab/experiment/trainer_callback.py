"""A run folder for someone who trains with TRL, or any other `transformers.Trainer`."""

import os
import time
from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from rewardlab.config import TaskConfig
from rewardlab.experiment.preparation import fresh_path, new_record
from rewardlab.report.figures import draw_curves
from rewardlab.stats import log_rows
from rewardlab.store import folder as names
from rewardlab.store import logs
from rewardlab.store.folder import RunFolder, evidence_root, require_empty
from rewardlab.store.status import State, Status, Worker, write_status

# Our column -> TRL's name, where they differ.
_TRL_NAMES = {
    "equal_reward_groups": "frac_reward_zero_std",
    "clip_fraction": "clip_ratio/region_mean",
    "mean_reply_tokens": "completions/mean_length",
    "max_reply_tokens": "completions/max_length",
    "cut_replies": "completions/clipped_ratio",
}
# Named one by one, because the trainer's arguments also hold the Hub token.
_SETTINGS = (
    "learning_rate",
    "seed",
    "num_generations",
    "per_device_train_batch_size",
    "beta",
    "loss_type",
    "temperature",
)


class RewardLabCallback(TrainerCallback):
    """Add `callbacks=[RewardLabCallback()]` to a trainer, and watch its run in the dashboard.

    `out` is the run's folder; by default a new one under the evidence root.
    """

    def __init__(self, out: str | Path | None = None) -> None:
        self._folder = RunFolder(Path(out) if out else fresh_path(evidence_root(), TaskConfig(env="trl")))
        self._log, self._columns = self._folder / names.TRAINING_LOG, list(log_rows.TRAINING_COLUMNS)

    def on_train_begin(self, args: Any, state: Any, control: Any, model: Any = None, **kwargs: Any) -> None:
        if not state.is_world_process_zero:
            return
        self._began, self._first_step = time.monotonic(), state.global_step
        if state.global_step and (self._folder / names.RUN).exists() and self._folder.record().kind == "external":
            # The steps since the checkpoint will be done, and logged, again.
            self._rewrite([row for row in logs.read_rows(self._log) if int(row["step"]) <= state.global_step])
        else:
            require_empty(self._folder.path)
            self._folder.path.mkdir(parents=True, exist_ok=True)
            record = new_record(
                kind="external",
                config={"steps": state.max_steps} | {name: getattr(args, name, None) for name in _SETTINGS},
                env_id="external",
                model_id=getattr(model, "name_or_path", None),
            )
            self._folder.write_record(record)
        self._report(state, "running")

    def on_log(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        logged = {name: value for name, value in kwargs["logs"].items() if isinstance(value, int | float)}
        if state.is_world_process_zero and "loss" in logged:
            row = {name: logged.get(_TRL_NAMES.get(name, name)) for name in log_rows.TRAINING_COLUMNS}
            row |= {name: value for name, value in logged.items() if name != _TRL_NAMES["equal_reward_groups"]}
            row |= {"step": state.global_step, "wall_time_s": time.monotonic() - self._began}
            if row.keys() <= set(self._columns):
                logs.append_rows(self._log, [dict.fromkeys(self._columns) | row])
            else:  # a reward that was None until now gets its column
                self._rewrite([*logs.read_rows(self._log), row])
            self._report(state, "running")

    def _rewrite(self, rows: list[logs.LogRow]) -> None:
        self._columns = list(dict.fromkeys([*self._columns, *(name for row in rows for name in row)]))
        logs.write_rows(self._log, [dict.fromkeys(self._columns) | row for row in rows])

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if state.is_world_process_zero:
            draw_curves(self._folder)
            self._report(state, "finished")

    def _report(self, state: Any, standing: State) -> None:
        elapsed = time.monotonic() - self._began
        done = state.global_step - self._first_step
        running = standing == "running"
        status = Status(
            state=standing,
            stage=f"Step {state.global_step} of {state.max_steps}",
            progress=state.global_step / max(state.max_steps, 1),
            elapsed_s=elapsed,
            time_left_s=elapsed / done * (state.max_steps - state.global_step) if done and running else None,
            worker=Worker.of(os.getpid()) if running else None,
        )
        write_status(self._folder, status)
