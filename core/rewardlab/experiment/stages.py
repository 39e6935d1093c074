"""The stages of a training run, as data. `TrainingRun` carries them out, and the progress bar weighs them."""

from dataclasses import dataclass
from enum import IntEnum

from rewardlab.config import RunConfig
from rewardlab.envs.contract import EnvSpec
from rewardlab.experiment.rival_choice import may_add_few_shot
from rewardlab.recipe import likely_steps
from rewardlab.store.players import PLAYERS, named_rivals

EVALUATING = {who: f"Evaluating: {player.title[0].lower()}{player.title[1:]}" for who, player in PLAYERS.items()}
COLLECTING, IMITATING, FINE_TUNING_RIVAL = "Collecting episodes to imitate", "Warm start", "Fine-tuning a rival"
UNCONSTRAINED_EPISODES = 60
UNCONSTRAINED, REPORTING = "Evaluating: trained, unconstrained", "Writing the report"
# Their speed says little about the rest: no model plays, or an untrained one that rambles or gives up at once.
UNTYPICAL = (COLLECTING, EVALUATING["pre"], *(EVALUATING[who] for who, player in PLAYERS.items() if player.function))


class Phase(IntEnum):
    """The parts of a run, in order. A checkpoint holds how many are done, and GRPO also writes some as it goes."""

    BEFORE = 0
    WARM_START = 1
    GRPO = 2
    AFTER = 3


@dataclass(frozen=True)
class Stage:
    phase: Phase
    title: str
    work: float  # roughly, in evaluation episodes played by the model
    action: str | None  # the method of `TrainingRun` that does it. None: that of the next stage does
    arguments: tuple[str, ...] = ()


def stages_of(config: RunConfig, spec: EnvSpec) -> list[Stage]:
    final = config.eval_episodes
    scripted = 0.5 if spec.is_slow else 0.01  # the work of an episode with no model

    def baselines(phase: Phase) -> list[Stage]:
        return [
            Stage(phase, EVALUATING[who], scripted * final * player.cost_in(spec.is_slow), "evaluate_baseline", (who,))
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
    training = likely_steps(config) * per_step
    rivals = []
    for who, name in named_rivals(config.rival).items():
        if who == "sft":
            rivals.append(Stage(Phase.AFTER, FINE_TUNING_RIVAL, training, None))
        rivals.append(Stage(Phase.AFTER, EVALUATING[who], final, "evaluate_rival", (who, name)))
    if may_add_few_shot(config, spec):
        rivals.append(Stage(Phase.AFTER, EVALUATING["few_shot"], final, "evaluate_few_shot_if_cheap"))
    return [
        Stage(Phase.BEFORE, EVALUATING["pre"], final / 2 + config.checkpoint_episodes, "evaluate_untrained"),
        *baselines(Phase.BEFORE),
        *(warm_start if config.warm_start != "none" else []),
        Stage(Phase.WARM_START, "First checkpoint", 0, "begin_training"),
        Stage(Phase.GRPO, config.algorithm, training, "train"),
        Stage(Phase.AFTER, EVALUATING["post"], final + config.checkpoint_episodes, "evaluate_trained"),
        Stage(Phase.AFTER, UNCONSTRAINED, final / 3, "evaluate_unconstrained"),
        *baselines(Phase.AFTER),
        Stage(Phase.AFTER, EVALUATING["greedy"], final / 4, "evaluate_greedy"),
        *rivals,
        Stage(Phase.AFTER, REPORTING, 0, "report"),
    ]
