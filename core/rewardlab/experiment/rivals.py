"""Other ways to a good model, on the same final tasks: a few examples, plain fine-tuning, or another model."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from rewardlab.addresses import is_address
from rewardlab.algorithms.demonstrations import expert_demonstrations
from rewardlab.algorithms.few_shot import few_shot_policy
from rewardlab.algorithms.sft import fine_tune
from rewardlab.envs.registry import EnvFactory, spec_of
from rewardlab.episode import Episode
from rewardlab.errors import RewardLabError, describe
from rewardlab.experiment.evaluation import Evaluator, plays_of
from rewardlab.experiment.rival_choice import SFT_CHECKPOINTS, endpoint_rival
from rewardlab.experiment.stages import FINE_TUNING_RIVAL
from rewardlab.learner.learner import Learner
from rewardlab.model.source import find_policy_model
from rewardlab.rollout.held_out import begun
from rewardlab.rollout.loop import play
from rewardlab.rollout.policies.choice import model_policy
from rewardlab.stats.comparison import summarise
from rewardlab.stats.scores import scores_of
from rewardlab.store import folder as names
from rewardlab.store.folder import PlayerRecord, RunFolder
from rewardlab.store.local_paths import rival_name, without_folders
from rewardlab.store.logs import read_columns
from rewardlab.store.run_tasks import tasks_of

MOST_ROWS, MOST_EXPERT_EPISODES = 20_000, 1000
MOST_UPDATES = 100_000  # the time ends it, and not this


@dataclass(frozen=True)
class Teaching:
    """What a rival may learn from, and for how long."""

    make_env: EnvFactory
    seeds: Sequence[int]
    seconds: float
    is_held_out: Callable[[str | None], bool]  # of a task

    def allowed_seeds(self) -> list[int]:
        if tasks := tasks_of(self.make_env):
            first = self.seeds[: min(tasks.info.counts["training"], MOST_ROWS)]
            return [seed for seed in first if not self.is_held_out(tasks.task(seed).key)]
        first = self.seeds[: MOST_EXPERT_EPISODES // (5 if spec_of(self.make_env).is_slow else 1)]
        return [seed for seed in first if not self.is_held_out(begun(self.make_env, seed).episode.task)]


def training_seconds(run: RunFolder) -> float:
    """Count the time of a run's warm start and steps, without its evaluations."""
    log, warm_start = read_columns(run / names.TRAINING_LOG), run.record().players.get("warm_start", PlayerRecord())
    return warm_start.training_s + sum(cell or 0 for name in ("rollout_s", "update_s") for cell in log.get(name, ()))


@dataclass(frozen=True)
class Rivals:
    evaluator: Evaluator
    make_env: EnvFactory
    untrained: Callable[[], Learner]  # with a new optimiser
    teaching: Callable[[], Teaching]

    def play(self, who: str, name: str) -> list[Episode]:
        """Evaluate a rival. One that fails has no episodes and its record says why, so the run keeps its verdict."""
        try:
            if who == "few_shot":
                return self._few_shot()
            return self._sft() if who == "sft" else self._other(who, name)
        except Exception as error:
            shown = rival_name(name) if who.startswith("rival") else None
            self.evaluator.note(who, PlayerRecord(name=shown, error=without_folders(describe(error))))
            return []

    def _few_shot(self) -> list[Episode]:
        learner, teaching = self.untrained(), self.teaching()
        policy = few_shot_policy(learner.policy, teaching.make_env, teaching.allowed_seeds())
        return self.evaluator.model("few_shot", plays_of(learner, policy)).episodes

    def _sft(self) -> list[Episode]:
        learner, teaching = self.untrained(), self.teaching()
        list(self.evaluator.track(FINE_TUNING_RIVAL, self._fine_tune(learner, teaching), SFT_CHECKPOINTS))
        return self.evaluator.model("sft", plays_of(learner), training_s=round(teaching.seconds, 1)).episodes

    def _fine_tune(self, learner: Learner, teaching: Teaching) -> Iterator[None]:
        """Run SFT, yielding at each checkpoint. As in RL, the weights that do best on the checkpoint tasks are kept."""
        if not (samples := expert_demonstrations(teaching.make_env, teaching.allowed_seeds(), learner.policy)):
            raise RewardLabError("No training task has an answer to imitate.")
        config, seeds = self.evaluator.config, self.evaluator.checkpoint_seeds
        updates = fine_tune(
            samples, learner, config.model_copy(update={"warm_start_updates": MOST_UPDATES}), teaching.seconds
        )
        best, kept, spent_s = -math.inf, learner.adapter(), 0.0
        for number in range(1, SFT_CHECKPOINTS + 1):
            began, due_s = time.monotonic(), teaching.seconds * number / SFT_CHECKPOINTS - spent_s
            for _ in updates:
                if time.monotonic() - began >= due_s:
                    break
            spent_s += time.monotonic() - began
            reward = summarise(scores_of(learner.evaluate(seeds, config.eval_temperature or 0.0), {})).mean_reward
            if not seeds or (reward is not None and reward >= best):
                best, kept = reward or 0.0, learner.adapter()
            yield
        learner.set_adapter(kept)

    def _other(self, who: str, name: str) -> list[Episode]:
        """Evaluate another model. An endpoint may be paid for, so its decoding is not chosen on checkpoint tasks."""
        evaluator, config = self.evaluator, self.evaluator.config
        if not is_address(name):
            policy = model_policy(find_policy_model(name), config, evaluator.folder.record().date)
            return evaluator.model(who, plays_of(Learner(policy, self.make_env)), name=rival_name(name)).episodes
        temperature = config.eval_temperature or 0.0
        endpoint, model = endpoint_rival(name, config, temperature)

        def plays(seeds: Sequence[int], temperature: float) -> Iterator[Episode]:
            return (rollout.episode for rollout in play(self.make_env, endpoint, seeds))

        return evaluator.model(who, plays, temperature, name=rival_name(model)).episodes
