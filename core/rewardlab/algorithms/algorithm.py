"""What an algorithm is: groups of episodes in, and weighted samples and a loss out."""

import pkgutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

from rewardlab.config import ALGORITHMS, RunConfig
from rewardlab.learner.batch import LossFunction, WeightedSample
from rewardlab.learner.learner import Group, Learner
from rewardlab.model.loading import Weights

Advantages = list[list[float | None]]  # by group and episode; None for one that is left out


@dataclass(frozen=True)
class StepState:
    number: int  # from 1
    progress: float = 0.0  # the share of training that is done, by steps or by time
    reference: Weights | None = None  # the adapter as training found it, where there is a KL penalty
    log_history: Sequence[Mapping[str, float]] = ()  # where a reward reads it
    cooled: float = 0.0  # the share of the last stretch that is done, where a run ends on a plateau
    optimiser_began: int = 0  # after this step
    taper: float = 1.0  # the share of the learning rate that the model's failures still call for

    def decay(self, config: RunConfig) -> float:
        """Give the share that is left of the learning rate, and of whatever falls with it."""
        left = 1 - self.cooled
        shares = {"linear": 1 - self.progress, "plateau": left, "tapered": left * self.taper, "constant": 1}
        return shares[config.lr_schedule]

    def learning_rate(self, config: RunConfig, update: int) -> float:
        """`update` counts from 1 within the step."""
        in_all = (self.number - self.optimiser_began - 1) * config.updates_per_step + update
        return config.learning_rate * self.decay(config) * min(in_all / max(config.warmup_updates, 1), 1)


@dataclass(frozen=True)
class Update:
    """One step of the optimiser."""

    batch: Sequence[WeightedSample]
    loss: LossFunction
    learning_rate: float


class Algorithm(Protocol):
    """Made from a run's settings and its learner. `config.ALGORITHMS` registers it."""

    compares_tries: ClassVar[bool]  # so a group with equal rewards teaches it nothing

    def groups_wanted(self, groups: Sequence[Group], rounds_done: int) -> int:
        """Say how many more groups the step needs, given those of its latest round of sampling."""

    def exploration(self, step: StepState) -> float:
        """Give the share of choices among few tokens that the step draws uniformly."""

    def updates(self, groups: Sequence[Group], step: StepState) -> tuple[Advantages, list[Update]]: ...


def algorithm_for(config: RunConfig, learner: Learner) -> Algorithm:
    return pkgutil.resolve_name(ALGORITHMS[config.loss])(config, learner)
