"""The stages of a training run, as data. `TrainingRun` carries them out, and the progress bar weighs them."""

from dataclasses import dataclass
from enum import IntEnum

from rewardlab.config import RunConfig
from rewardlab.envs.contract import EnvSpec
from rewardlab.recipe import likely_steps
from rewardlab.store.players import PLAYERS

EVALUATING = {who: f"Evaluating: {player.title.lower()}" for who, player in PLAYERS.items()}
COLLECTING, IMITATING, GRPO = "Collecting episodes to imitate", "Warm start", "GRPO"
UNCONSTRAINED_EPISODES = 60
UNCONSTRAINED, REPORTING = "Evaluating: trained, unconstrained", "Writing the report"
# Their speed says little about the rest: no model plays, or an untrained one that rambles or gives up at once.
UNTYPICAL = (COLLECTING, EVALUATING["pre"], *(EVALUATING[who] for who, player in PLAYERS.items() if player.function))


class Phase(IntEnum):
    """A checkpoint holds how many are done. GRPO writes its own as it goes."""

    BEFORE = 0
    WARM_START = 1
    GRPO = 2
    AFTER = 3


@dataclass(frozen=True)
class Stage:
    phase: Phase
    title: str
    work: float  # roughly, in evaluation episodes played by the model
    action: str  # the method of `TrainingRun` that does it
    arguments: tuple[str, ...] = ()


def stages_of(config: RunConfig, spec: EnvSpec) -> list[Stage]:
    final = config.eval_episodes
    scripted = 0.5 if spec.is_slow else 0.01  # the work of an episode with no model

    def baselines(phase: Phase) -> list[Stage]:
        return [
            Stage(phase, EVALUATING[who], scripted * final * player.cost_in(spec.is_slow), "evaluate", (who,))
            for who, player in PLAYERS.items()
            if player.function and player.plays_last == (phase == Phase.AFTER)
            if spec.expert or not player.needs_expert
        ]

    warm_start = [
        Stage(Phase.WARM_START, COLLECTING, scripted * config.warm_start_episodes, "collect"),
        Stage(Phase.WARM_START, IMITATING, config.warm_start_updates * (3 if spec.is_slow else 8), "fine_tune"),
        Stage(Phase.WARM_START, EVALUATING["warm_start"], final, "evaluate_warm_start"),
    ]
    per_step = 1.2 * config.tasks_per_step * config.group_size + config.checkpoint_episodes / config.eval_every_steps
    return [
        Stage(Phase.BEFORE, EVALUATING["pre"], final / 2, "evaluate_untrained"),
        *baselines(Phase.BEFORE),
        *(warm_start if config.warm_start != "none" else []),
        Stage(Phase.WARM_START, "First checkpoint", 0, "begin_training"),
        Stage(Phase.GRPO, GRPO, likely_steps(config) * per_step, "train"),
        *baselines(Phase.AFTER),
        Stage(Phase.AFTER, EVALUATING["post"], final, "evaluate_trained"),
        Stage(Phase.AFTER, UNCONSTRAINED, final / 3, "evaluate_unconstrained"),
        Stage(Phase.AFTER, REPORTING, 0, "report"),
    ]
