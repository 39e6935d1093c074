"""A whole training run: evaluate, collect, warm start, GRPO with checkpoints, evaluate, report."""

import contextlib
import functools
import math
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from rewardlab.algorithms.algorithm import StepState
from rewardlab.algorithms.sft import fine_tune
from rewardlab.algorithms.step import StepReport, train_step
from rewardlab.checks.env_drift import require_no_env_drift
from rewardlab.config import RunConfig
from rewardlab.episode import Episode, iter_episodes, save_episodes
from rewardlab.errors import RewardLabError
from rewardlab.experiment.baselines import Help
from rewardlab.experiment.early_stopping import WARM_START_SHARE, Pace
from rewardlab.experiment.evaluation import Decoding, Evaluator, play_unconstrained, plays_of
from rewardlab.experiment.imitation import to_imitate
from rewardlab.experiment.plateau import why_done
from rewardlab.experiment.reporter import Reporter
from rewardlab.experiment.reward_calls import search_budget
from rewardlab.experiment.rival_choice import FEW_SHOT_SHARE, few_shot_is_cheap, few_shot_work, may_add_few_shot
from rewardlab.experiment.rivals import Rivals, Teaching, training_seconds
from rewardlab.experiment.stages import (
    IMITATING,
    REPORTING,
    UNCONSTRAINED,
    UNCONSTRAINED_EPISODES,
    Phase,
    stages_of,
)
from rewardlab.experiment.trackers import Trackers
from rewardlab.files import MEGABYTE
from rewardlab.learner.learner import Learner
from rewardlab.model.loading import Weights
from rewardlab.recipe import likely_steps
from rewardlab.report import headline, wording
from rewardlab.report.figures import draw_curves
from rewardlab.report.health import health_notes
from rewardlab.report.writing import write_report
from rewardlab.rollout.held_out import HeldOutTasks
from rewardlab.sampling.sample import Sample
from rewardlab.stats import log_rows
from rewardlab.stats.comparison import summarise
from rewardlab.stats.metrics import selected_step
from rewardlab.stats.scores import REWARD, scores_of
from rewardlab.store import folder as names
from rewardlab.store import logs
from rewardlab.store.checkpoint import Checkpoint, Place
from rewardlab.store.folder import PlayerRecord, RunFolder
from rewardlab.store.players import PLAYERS, named_rivals
from rewardlab.store.upgrade import logs_reward_terms

# Past this size, train_episodes.jsonl keeps only the steps that have a checkpoint evaluation.
THIN_AFTER_BYTES = 200 * MEGABYTE
REDRAW_S = 120.0  # the curves are drawn at checkpoints, but no more often than this


class TrainingRun:
    """Carries out the stages of `stages.py`. A resumed run repeats only what followed its last checkpoint."""

    def __init__(self, folder: RunFolder, progress: Reporter, learner: Learner, deadline: float | None = None) -> None:
        """With a `deadline`, in Unix time, it ends its training early enough to have a verdict by then."""
        self._deadline = deadline
        self._folder = folder
        self._progress = progress
        self._learner = learner
        self._record = folder.record()
        self._config = RunConfig.parse(self._record.config)
        self._demonstrations: list[Sample] = []
        self._best: Weights = {}
        self._starting: Weights = {}  # as GRPO found it, where it is needed again
        self._parent: Weights = {}  # as the run found it, if it began from another's adapter
        self._new_adapter = learner.adapter()
        self._evaluator = Evaluator(folder, progress.track, self._record.seed_range("checkpoint"))
        self._tried = Decoding(0.0)  # of the model that was evaluated last
        self._imitating_s = 0.0
        self._trackers = Trackers(folder, progress.log)
        self._step = 0  # the last that is done
        self._pace = Pace(budget_s=60 * self._config.minutes if self._config.minutes else None)

    def run(self) -> None:
        with contextlib.closing(self._trackers):
            phases_done = self._restore()
            if self._deadline:
                left_s = (self._deadline - time.time()) / (2 if "sft" in named_rivals(self._config.rival) else 1)
                self._pace.limit_s = self._progress.elapsed_s + left_s
            for phase in list(Phase)[phases_done:]:
                self._learner.clear_cache()
                self._do(phase)
                if phase < Phase.GRPO:
                    self._save(phases_done=phase + 1)

    def _do(self, phase: Phase) -> None:
        for stage in stages_of(self._config, self._learner.spec):
            if stage.phase == phase and stage.action:
                getattr(self, stage.action)(*stage.arguments)

    def evaluate_baseline(self, who: str) -> None:
        """One that plays last may try what the trained model does."""
        played = [*self._selected_checkpoint(), *self._tried.greedy] if PLAYERS[who].plays_last else []
        helped = Help(played, search_budget(self._config, self._learner.spec, self._step))
        began = self._progress.elapsed_s
        episodes = self._evaluator.baseline(who, self._learner.make_env, helped)
        if who == "random":
            cost = sum(each.cost_in(self._learner.spec.is_slow) for each in PLAYERS.values() if each.plays_last)
            self._pace.constant_s = (self._progress.elapsed_s - began) * cost
        self._progress.log(f"  {_in_brief(episodes)}")

    def evaluate_untrained(self) -> None:
        is_copied = self._record.untrained_from and (self._folder / names.EVALUATIONS["pre"]).exists()
        if not (is_copied and self._learner.spec.seeded):
            self._evaluate_model("pre")

    def collect(self) -> None:
        began = self._progress.elapsed_s
        self._demonstrations, tasks = to_imitate(
            self._folder, self._learner, self._progress, self._held_out, self._time_s
        )
        self._imitating_s = self._progress.elapsed_s - began
        if self._demonstrations:
            self._log_tasks("warm_start", tasks)
        else:
            self._progress.log("  none was good enough to imitate, so training starts from the untrained model")
            self._folder.update_record(warm_start_source="none")

    def fine_tune(self) -> None:
        if self._demonstrations:
            seconds = WARM_START_SHARE * self._time_s
            began = self._progress.elapsed_s
            losses = fine_tune(self._demonstrations, self._learner, self._config, seconds)
            list(self._progress.track(IMITATING, losses, self._config.warm_start_updates))
            self._learner.load({"adapter": self._learner.adapter()})  # GRPO begins with a new optimiser
            self._imitating_s += self._progress.elapsed_s - began

    def evaluate_warm_start(self) -> None:
        if self._demonstrations:
            self._evaluate_model("warm_start", training_s=round(self._imitating_s, 1))

    def begin_training(self) -> None:
        if self._config.kl or not self._learner.spec.is_repeatable:
            self._starting = self._learner.adapter()
        self._evaluate_checkpoint(self._tried.sampled)
        self._pace.began_s = self._progress.elapsed_s

    def train(self) -> None:
        if self._config.kl and not self._starting:  # a finished run that was given more steps
            self._starting = self._learner.adapter()
        told: set[str] = set()
        drawn_at = self._progress.elapsed_s
        with ThreadPoolExecutor(1) as drawing:
            while self._step < self._config.steps and not self._pace.ended:
                self._learner.clear_cache()
                if self._config.ends_by_itself:
                    self._pace.note_checkpoint(self._step, self._why_done(), self._config)
                self._train_to_the_next_checkpoint()
                self._evaluate_checkpoint()
                self._save(phases_done=Phase.GRPO)
                for note in health_notes(self._folder):
                    if note.name not in told:
                        told.add(note.name)
                        self._progress.log(f"Note: {note.finding} {note.advice}")
                if self._progress.elapsed_s - drawn_at > REDRAW_S:
                    drawn_at = self._progress.elapsed_s
                    drawing.submit(draw_curves, self._folder)
        # A server can change while a run goes on.
        require_no_env_drift(self._folder, self._learner.make_env, is_under_way=True)
        self._folder.update_record(ended=self._pace.ended)

    def evaluate_trained(self) -> None:
        self._learner.set_adapter(self._best or self._learner.adapter())
        self._learner.write_adapter(self._folder / names.ADAPTER)
        seconds = round(training_seconds(self._folder), 1)
        self._evaluate_model("post", sampled=self._selected_checkpoint(), training_s=seconds)

    def evaluate_unconstrained(self) -> None:
        if self._learner.policy.constrains(self._learner.spec):
            first = list(iter_episodes(self._folder / names.EVALUATIONS["post"]))[:UNCONSTRAINED_EPISODES]
            playing = play_unconstrained(self._learner, first, self._tried.temperature)
            played = list(self._progress.track(UNCONSTRAINED, playing, len(first)))
            save_episodes(played, self._folder / names.NO_GRAMMAR_EPISODES)
            self._progress.log(f"  {_in_brief(played)}")

    def evaluate_greedy(self) -> None:
        if self._evaluator.needs_greedy and self._has_untrained:
            self._untrained()
            self._evaluate_model("greedy", temperature=0.0)

    def evaluate_rival(self, who: str, name: str) -> None:
        if (self._folder / names.EVALUATIONS[who]).exists():
            return
        if episodes := Rivals(self._evaluator, self._learner.make_env, self._untrained, self._teaching).play(who, name):
            self._progress.log(f"  {_in_brief(episodes)}")
        else:
            self._progress.log(f"The rival {name} failed: {self._folder.record().players[who].error}")

    def evaluate_few_shot_if_cheap(self) -> None:
        if few_shot_is_cheap(self._config, self._learner.spec, self._step) and self._has_untrained:
            self.evaluate_rival("few_shot", "few-shot")

    def report(self) -> None:
        self._progress.advance(REPORTING, 1)
        metrics = write_report(self._folder)
        self._progress.log(f"Verdict: {metrics.verdict}. {headline.sentence(metrics, self._record)}", show=False)
        self._trackers.conclude(metrics)
        (self._folder / names.CHECKPOINT).unlink()
        if self._pace.ended:  # only now, since a checkpoint knows the logs by their sizes
            for name, rows in log_rows.as_shares_of(self._folder, self._step).items():
                logs.write_rows(self._folder / name, rows)

    def _evaluate_model(self, who: str, **settings: Any) -> None:
        done = self._evaluator.model(who, plays_of(self._learner), **settings)
        self._tried = self._tried if who == "greedy" else done.decoding
        self._note_speed(done.seconds / len(done.episodes))
        self._progress.log(f"  {_in_brief(done.episodes)}, {wording.decoding(done.decoding.temperature)}")

    def _selected_checkpoint(self) -> list[Episode]:
        chosen = selected_step(self._folder)
        return [each for each in iter_episodes(self._folder / names.CHECKPOINT_EPISODES) if each.step == chosen]

    @property
    def _time_s(self) -> float:
        """That the whole run may take."""
        return min(self._pace.budget_s or math.inf, self._pace.limit_s or math.inf)

    @property
    def _has_untrained(self) -> bool:
        """A run that went on from another, and was then given more steps, has lost that one's weights."""
        return bool(self._parent or not self._record.parent)

    def _untrained(self) -> Learner:
        if not self._has_untrained:
            raise RewardLabError(f"The weights of {self._record.parent}, from which it would begin, were not kept.")
        self._learner.load({"adapter": self._parent or self._new_adapter})
        return self._learner

    def _teaching(self) -> Teaching:
        seeds = self._record.seed_range("training")
        return Teaching(self._learner.make_env, seeds, training_seconds(self._folder), self._held_out.forbids)

    @functools.cached_property
    def _held_out(self) -> HeldOutTasks:
        final = list(iter_episodes(self._folder / names.EVALUATIONS["pre"]))
        return HeldOutTasks(self._learner.make_env, final, self._record.seed_range("checkpoint"))

    def _why_done(self) -> str | None:
        def play_greedily() -> list[Episode]:
            return list(self._learner.evaluate(self._record.seed_range("checkpoint"), 0.0))

        why = why_done(self._folder, play_greedily if self._config.checks_greedily else None)
        has_room = self._pace.has_room_for(self._progress.elapsed_s, 2, self._step, self._config)
        return why or (None if has_room or not self._deadline else "its time was nearly up")

    def _train_to_the_next_checkpoint(self) -> None:
        config, every = self._config, self._config.eval_every_steps
        last = min((self._step // every + 1) * every, config.steps)
        while self._step < last and not self._pace.ended:
            step, began = self._step + 1, self._progress.elapsed_s
            is_open_ended = config.minutes or config.ends_by_itself
            self._advance(f"step {step}" if is_open_ended else f"step {step} of {config.steps}")
            report = train_step(self._next_step(), self._learner, config, self._held_out.training_seed)
            if step < config.steps or self._pace.last:
                next_ends = 2 * self._progress.elapsed_s - began
                self._pace.note_step(step, report.episodes, report.measures["equal_reward_groups"], next_ends)
            self._step = step
            self._log_step(step, report, has_checkpoint=step == last)
        if self._pace.ended:
            self._progress.log(self._pace.ended.reason)

    def _next_step(self) -> StepState:
        return StepState(
            self._step + 1,
            self._share_done(),
            self._starting if self._config.kl else None,
            log_rows.log_history(self._folder) if self._learner.spec.adaptation.reads_log_history else [],
            cooled=self._pace.cooled(self._step),
            optimiser_began=max(self._record.extended_at, default=0),
            taper=self._pace.taper,
        )

    def _log_step(self, step: int, report: StepReport, has_checkpoint: bool) -> None:
        folder, episodes = self._folder, report.episodes
        kept = folder / names.TRAIN_EPISODES
        if has_checkpoint or not kept.exists() or kept.stat().st_size < THIN_AFTER_BYTES:
            logs.append_episodes(kept, episodes)
        self._log_tasks("grpo", [{"seed": e.seed, "task": e.task} for e in episodes[:: self._config.group_size]])
        if logs_reward_terms(self._record.rules):
            terms = [*log_rows.logged_terms(folder), *report.terms]
            components = log_rows.components_row(step, episodes, self._record.training_rates, terms)
            logs.append_widening(folder / names.REWARD_COMPONENTS, components, earlier=0)
        else:
            components = log_rows.components_row(step, episodes, self._record.training_rates)
            logs.append_rows(folder / names.REWARD_COMPONENTS, [components])
        cells: logs.LogRow = {"step": step, "epoch": self._share_done(), "wall_time_s": self._progress.elapsed_s}
        cells |= report.measures | log_rows.episode_cells(episodes)
        logs.append_rows(folder / names.TRAINING_LOG, [{name: cells[name] for name in log_rows.TRAINING_COLUMNS}])
        self._trackers.log(step, "train", cells | components)
        self._progress.log(f"Step {step}: {_in_brief(episodes)}")

    def _log_tasks(self, stage: str, rows: Sequence[logs.LogRow]) -> None:
        logs.append_rows(self._folder / names.TRAINING_TASKS, [{"stage": stage, **row} for row in rows])

    def _share_done(self) -> float:
        """Of GRPO: by the steps that it is likely to take or, with `minutes`, by the clock."""
        config, by_the_clock = self._config, self._pace.spent(self._progress.elapsed_s) if self._step else 0
        likely = min(max(likely_steps(config), self._step + 2 * config.eval_every_steps), config.steps)
        return min(max(self._step / (self._pace.last.step if self._pace.last else likely), by_the_clock), 1)

    def _advance(self, detail: str) -> None:
        self._progress.advance(self._config.algorithm, self._share_done(), detail)

    def _note_speed(self, episode_s: float) -> None:
        """Keep time for the last checkpoint, the choice of decoding, and the final evaluations."""
        config, spec = self._config, self._learner.spec
        episodes = 2 * config.checkpoint_episodes + config.eval_episodes
        if self._learner.policy.constrains(spec):
            episodes += min(UNCONSTRAINED_EPISODES, config.eval_episodes)
        if self._evaluator.needs_greedy:
            episodes += config.eval_episodes
        episodes += len(named_rivals(config.rival)) * (2 * config.checkpoint_episodes + config.eval_episodes)
        self._pace.closing_s = episode_s * episodes
        if may_add_few_shot(config, spec):
            self._pace.closing_s += min(episode_s * few_shot_work(config, spec), FEW_SHOT_SHARE * self._time_s)

    def _evaluate_checkpoint(self, played: Sequence[Episode] = ()) -> None:
        """`played` are its episodes, if the choice of decoding has played them already."""
        step, began = self._step, self._progress.elapsed_s
        self._advance(f"checkpoint at step {step}")
        if not played:
            seeds = self._record.seed_range("checkpoint")
            played = list(self._learner.evaluate(seeds, self._config.checkpoint_temperature))
            self._note_speed((self._progress.elapsed_s - began) / len(played))
        episodes = [episode.model_copy(update={"step": step}) for episode in played]
        logs.append_episodes(self._folder / names.CHECKPOINT_EPISODES, episodes)
        baselines = [each for who in ("pre", "random") for each in iter_episodes(self._folder / names.EVALUATIONS[who])]
        row = {"step": step, "fraction_done": self._share_done()}
        row |= log_rows.checkpoint_row(step, episodes, self._record, baselines)
        logs.append_rows(self._folder / names.CHECKPOINT_EVALS, [row])
        self._trackers.log(step, "checkpoint", row)
        self._progress.log(f"Checkpoint at step {step}: {_in_brief(episodes)}")
        if selected_step(self._folder) == step:
            self._best = self._learner.adapter()

    def _save(self, phases_done: int) -> None:
        weights = self._learner.save() | {"best": self._best, "starting": self._starting, "parent": self._parent}
        place = Place(
            legs_done=phases_done,
            step=self._step,
            sizes=logs.appended_sizes(self._folder),
            elapsed_s=self._progress.elapsed_s,
            pace=self._pace.model_dump(),
        )
        Checkpoint(weights, place).save(self._folder / names.CHECKPOINT)

    def _restore(self) -> int:
        """Go back to the last checkpoint, cutting the logs to where they stood; return the phases done."""
        place = Place()
        if (self._folder / names.CHECKPOINT).exists():
            checkpoint = Checkpoint.load(self._folder)
            place = checkpoint.place
            self._best = checkpoint.weights.get("best", {})
            self._starting = checkpoint.weights.get("starting", {})
            self._parent = checkpoint.weights.get("parent", {})
            if place.legs_done and not self._learner.spec.is_repeatable and self._has_untrained:
                self._evaluate_baselines_again()
            self._learner.load(checkpoint.weights)
            self._pace = Pace.model_validate(place.pace or self._pace)
            self._step = place.step
            self._progress.restart_clock(place.elapsed_s)
            self._progress.log("Resuming from the last checkpoint." if place.legs_done else "Starting from the parent.")
        logs.cut_back(self._folder, place.sizes, place.step)
        return place.legs_done

    def _evaluate_baselines_again(self) -> None:
        """Where episodes cannot be replayed, drift in the environment would not show."""
        self._learner.set_adapter(self._parent or self._learner.adapter())
        self._do(Phase.BEFORE)
        if self._starting and (self._folder / names.EVALUATIONS["warm_start"]).exists():
            self._learner.set_adapter(self._starting)
            earlier = self._record.players.get("warm_start", PlayerRecord())
            self._evaluate_model("warm_start", training_s=earlier.training_s)


def _in_brief(episodes: Sequence[Episode]) -> str:
    summary = summarise(scores_of(episodes, {}))
    success = "" if summary.success_rate is None else f", success {summary.success_rate:.0%}"
    return f"reward {wording.amount(REWARD, summary.mean_reward)}{success}"
