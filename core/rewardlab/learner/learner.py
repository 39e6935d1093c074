"""The model that is trained: it samples episodes, computes gradients and takes steps."""

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import torch

from rewardlab.envs.contract import AT_THE_START, Progress
from rewardlab.envs.registry import EnvFactory, spec_of
from rewardlab.episode import Action, Episode
from rewardlab.learner.batch import LossFunction, WeightedSample
from rewardlab.learner.logprobs import accumulate_gradient, logprobs_of
from rewardlab.learner.optimiser import Optimiser
from rewardlab.model.loading import Weights
from rewardlab.rollout.loop import play
from rewardlab.rollout.policies.model import ModelPolicy
from rewardlab.sampling.sample import Sample

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


@dataclass(frozen=True)
class Trajectory:
    episode: Episode
    samples: list[Sample]  # one for each reply
    actions: list[Action]  # all that the environment was sent
    broke_env: bool = False  # it was lost through its own actions, and not to an outage
    terms: tuple[str, ...] = ()  # of its reward, also those that were zero


Group = Sequence[Trajectory]  # on one task


class Learner:
    """In one process. In a `DistributedLearner`, other processes do their share of the same work."""

    processes = 1

    def __init__(self, policy: ModelPolicy, make_env: EnvFactory) -> None:
        self.policy = policy  # the sampler, which always has the present weights
        self.make_env = make_env
        self.spec = spec_of(make_env)
        self._model = policy.loaded
        self.hardware = self._model.hardware
        self.adapted_layers = self._model.adapted_layers

    def divide(self, work: Callable[["Learner", Sequence[Item]], Outcome], items: Sequence[Item]) -> list[Outcome]:
        """Have each process do `work` on a run of neighbouring items. Gradients that it leaves are added up here."""
        return [work(self, items)]

    def rollout(
        self, seeds: Sequence[int], group_size: int, progress: Progress = AT_THE_START, exploration: float = 0
    ) -> list[Group]:
        """Play a group of episodes on each seed."""
        self.divide(Learner._make_room, [])
        work = functools.partial(Learner._rollout, group_size=group_size, progress=progress, exploration=exploration)
        numbered = list(enumerate(seeds))
        # A server's sessions are counted for one process, so the first takes them all.
        shares = [work(self, numbered)] if self.spec.remote else self.divide(work, numbered)
        return list(itertools.chain(*shares))

    def evaluate(
        self, seeds: Sequence[int], temperature: float | None = None, policy: ModelPolicy | None = None
    ) -> Iterator[Episode]:
        """Play one episode on each seed. `policy` is another way of prompting or constraining the same model."""
        self.divide(Learner._make_room, [])
        return self._episodes(seeds, temperature, policy or self.policy)

    def logprobs(self, samples: Sequence[Sample], adapter: Weights | None = None) -> list[list[float]]:
        """Give the log-probability of each sampled token. An `adapter` takes the present one's place meanwhile."""
        present = self.adapter()
        self.set_adapter(adapter or present)
        try:
            found = itertools.chain(*self.divide(Learner._logprobs, samples))
        finally:
            self.set_adapter(present)
        return [list(itertools.islice(found, len(sample.choices))) for sample in samples]

    def forward_backward(self, batch: Sequence[WeightedSample], loss: LossFunction) -> Counter[str]:
        """Set the gradient, which does not depend on how passes or processes split the batch.

        Returns the weighted losses, and the sum over the sampled tokens of each other measure.
        """
        in_order = sorted(batch, key=lambda each: each.sample.tokens)  # shared prefixes meet

        def backward(scale: float) -> list[Counter[str]]:
            return self.divide(functools.partial(Learner._backward, loss=loss, scale=scale), in_order)

        sums: Counter[str] = Counter()
        for share in self._optimiser.scaled(backward):
            sums.update(share)
        return sums

    def step(self, learning_rate: float) -> float:
        """Apply the gradient, and return its norm before clipping."""
        norm = self._optimiser.step(learning_rate)
        self._model.weights_changed()
        return norm

    def save(self) -> dict[str, Weights]:
        """Give all that `load` needs to go on from here."""
        return {"adapter": self.adapter(), "optimiser": self._optimiser.state()}

    def load(self, state: Mapping[str, Weights]) -> None:
        """Take up a saved state. If it has no optimiser, a new one begins."""
        self.set_adapter(state["adapter"])
        self._optimiser.restore(state.get("optimiser", {}))

    def adapter(self) -> Weights:
        return self._model.copy_adapter()

    def set_adapter(self, weights: Weights) -> None:
        self._model.set_adapter(weights)

    def write_adapter(self, folder: Path) -> None:
        """Write it as peft loads it, with the tokenizer."""
        self._model.save_adapter(folder)

    def clear_cache(self) -> None:
        """What is cached decides how tokens are batched, and so the last bits of every sum."""
        self.divide(Learner._clear_cache, [])

    @functools.cached_property
    def _optimiser(self) -> Optimiser:
        is_half = self.hardware.dtype == torch.float16
        return Optimiser(list(self._model.trainable.values()), scales_loss=is_half)

    # One process's share of the work above.

    def _clear_cache(self, nothing: Sequence[None]) -> None:
        self._model.hidden_states.forget()

    def _make_room(self, nothing: Sequence[None]) -> None:
        self._model.hidden_states.make_room()

    def _episodes(self, seeds: Sequence[int], temperature: float | None, policy: ModelPolicy) -> Iterator[Episode]:
        policy = policy if temperature is None else policy.at_temperature(temperature)
        return (rollout.episode for rollout in play(self.make_env, policy, seeds))

    def _evaluate(self, seeds: Sequence[int], temperature: float | None) -> list[Episode]:
        self._make_room([])
        return list(self._episodes(seeds, temperature, self.policy))

    def _logprobs(self, samples: Sequence[Sample]) -> list[float]:
        return self._model.memory.fit(lambda: logprobs_of(self.policy, samples))

    def _backward(self, batch: Sequence[WeightedSample], loss: LossFunction, scale: float) -> Counter[str]:
        return self._model.memory.fit(lambda: accumulate_gradient(self.policy, batch, loss, scale))

    def _rollout(
        self, numbered: Sequence[tuple[int, int]], group_size: int, progress: Progress, exploration: float
    ) -> list[Group]:
        """An episode's randomness follows from its place among all groups, whichever process plays it."""
        seeds = [seed for _, seed in numbered for _ in range(group_size)]
        places = [number * group_size + member for number, _ in numbered for member in range(group_size)]
        draws = places if group_size > 1 else None
        may_be_constrained = self.policy.constrains(self.spec) or self.spec.adaptation.is_agent
        policy = self.policy.exploring(exploration if may_be_constrained else 0)
        played = [
            Trajectory(
                rollout.episode,
                [reply.sample for reply in rollout.replies if reply.sample],
                rollout.actions,
                terms=tuple(name for each in rollout.transitions for name in each.terms),
            )
            for rollout in play(self.make_env, policy, seeds, draws=draws, group_size=group_size, progress=progress)
        ]
        return [played[start : start + group_size] for start in range(0, len(played), group_size)]
