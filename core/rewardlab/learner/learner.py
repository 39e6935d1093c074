"""The model that is trained: it samples episodes, computes gradients and takes steps."""

import contextlib
import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch

from rewardlab.envs.contract import AT_THE_START, Progress
from rewardlab.envs.registry import EnvFactory, spec_of
from rewardlab.episode import Action, Episode
from rewardlab.learner.batch import LossFunction, WeightedSample
from rewardlab.learner.logprobs import accumulate_gradient, logprobs_of
from rewardlab.learner.optimiser import Optimiser
from rewardlab.learner.server_link import ServerLink, sampler_gap, take_learners_logprobs, trial_samples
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
    """The learner in one process. In a `DistributedLearner`, other processes do their share of the same work."""

    processes = 1

    def __init__(self, policy: ModelPolicy, make_env: EnvFactory) -> None:
        self.policy = policy  # the sampler, which always has the present weights
        self.make_env = make_env
        self.spec = spec_of(make_env)
        self._model = policy.loaded
        self.hardware = self._model.hardware
        self.adapted_layers = self._model.adapted_layers
        self._server: ServerLink | None = None
        self._reference: Weights | None = None

    def sample_on(self, server: ServerLink) -> None:
        """Send rollouts to a server. Evaluations stay here unless the model is sharded, so anyone can repeat them."""
        self._server = server
        if self._model.is_sharded:
            self.policy = self.policy.on_server(server)

    def trial(self, server: ServerLink | None = None) -> tuple[list[Sample], float]:
        """Sample a few replies, here or on a server. Give them, and their gap as it would be at temperature 1."""
        temperature = self.policy.training_temperature
        samples = trial_samples(self.policy.on_server(server).at_temperature(temperature))
        take_learners_logprobs(samples, self.logprobs(samples))
        return samples, (sampler_gap(samples) or 0) * min(temperature, 1)

    def divide(self, work: Callable[["Learner", Sequence[Item]], Outcome], items: Sequence[Item]) -> list[Outcome]:
        """Have each process do `work` on a run of neighbouring items."""
        return [work(self, items)]

    def _in_each(self, method: Callable[..., Outcome], *arguments: Any) -> Outcome:
        """Have each process call a method of its own learner, and give the first one's result."""
        return self.divide(functools.partial(_call, method, arguments), [])[0]

    def rollout(
        self, seeds: Sequence[int], group_size: int, progress: Progress = AT_THE_START, exploration: float = 0
    ) -> list[Group]:
        """Play a group of episodes on each seed."""
        self._in_each(Learner._make_room)
        work = functools.partial(Learner._rollout, group_size=group_size, progress=progress, exploration=exploration)
        numbered = list(enumerate(seeds))
        # An environment's sessions are counted for one process, and one is enough to keep a rollout server busy.
        shares = [work(self, numbered)] if self.spec.remote or self._server else self.divide(work, numbered)
        groups = list(itertools.chain(*shares))
        if self._server:
            samples = [sample for group in groups for each in group for sample in each.samples if sample.choices]
            take_learners_logprobs(samples, self.logprobs(samples))
        return groups

    def evaluate(
        self, seeds: Sequence[int], temperature: float | None = None, policy: ModelPolicy | None = None
    ) -> Iterator[Episode]:
        """Play one episode on each seed. `policy` is another way of prompting or constraining the same model."""
        self._in_each(Learner._make_room)
        return self._episodes(seeds, temperature, policy or self.policy)

    def logprobs(self, samples: Sequence[Sample], adapter: Weights | None = None) -> list[list[float]]:
        """Give the log-probability of each sampled token. An `adapter` takes the present one's place meanwhile."""
        if adapter and adapter is not self._reference:
            self._in_each(Learner._keep_reference, adapter)
        work = functools.partial(Learner._logprobs, of_reference=bool(adapter))
        found = itertools.chain(*self.divide(work, samples))
        return [list(itertools.islice(found, len(sample.choices))) for sample in samples]

    def forward_backward(self, batch: Sequence[WeightedSample], loss: LossFunction) -> Counter[str]:
        """Set the gradient, which does not depend on how passes or processes split the batch.

        Returns the weighted losses, and the sum over the sampled tokens of each other measure.
        """
        in_order = sorted(batch, key=lambda each: each.sample.tokens)  # shared prefixes meet
        sums: Counter[str] = Counter()
        for share in self.divide(functools.partial(Learner._forward_backward, loss=loss), in_order):
            sums.update(share)
        return sums

    def step(self, learning_rate: float) -> float:
        """Apply the gradient, and return its norm before clipping."""
        return self._in_each(Learner._step, learning_rate)

    def save(self) -> dict[str, Weights]:
        """Give all that `load` needs to go on from here."""
        return {"adapter": self.adapter(), "optimiser": self._optimiser.state()}

    def load(self, state: Mapping[str, Weights]) -> None:
        """Take up a saved state. If it has no optimiser, a new one begins."""
        self.set_adapter(state["adapter"])
        self._in_each(Learner._restore_optimiser, state.get("optimiser", {}))

    def adapter(self) -> Weights:
        return self._model.copy_adapter()

    def set_adapter(self, weights: Weights) -> None:
        self._in_each(Learner._set_adapter, weights)

    def write_adapter(self, folder: Path) -> None:
        """Write it as peft loads it, with the tokenizer."""
        self._model.save_adapter(folder)

    def clear_cache(self) -> None:
        """Drop the cache. What it holds decides how tokens are batched, and so the last bits of every sum."""
        self._in_each(Learner._clear_cache)

    @functools.cached_property
    def _optimiser(self) -> Optimiser:
        is_half = self.hardware.dtype == torch.float16
        return Optimiser(list(self._model.trainable.values()), scales_loss=is_half)

    # One process's share of the work above.

    def _clear_cache(self) -> None:
        self._model.hidden_states.forget()

    def _make_room(self) -> None:
        self._model.hidden_states.make_room()

    def _episodes(self, seeds: Sequence[int], temperature: float | None, policy: ModelPolicy) -> Iterator[Episode]:
        policy = policy if temperature is None else policy.at_temperature(temperature)
        return (rollout.episode for rollout in play(self.make_env, policy, seeds))

    def _evaluate(self, seeds: Sequence[int], temperature: float | None) -> list[Episode]:
        self._make_room()
        return list(self._episodes(seeds, temperature, self.policy))

    def _keep_reference(self, weights: Weights) -> None:
        self._reference = weights

    def _logprobs(self, samples: Sequence[Sample], of_reference: bool) -> list[float]:
        with contextlib.ExitStack() as afterwards:
            if of_reference and self._reference:
                afterwards.callback(self._model.set_adapter, self.adapter())
                self._model.set_adapter(self._reference)
            return self._model.memory.fit(lambda: logprobs_of(self.policy, samples))

    def _forward_backward(self, batch: Sequence[WeightedSample], loss: LossFunction) -> Counter[str]:
        def backward(scale: float) -> Counter[str]:
            sums = self._model.memory.fit_update(lambda: accumulate_gradient(self.policy, batch, loss, scale))
            self._sum_gradients()
            return sums

        return self._optimiser.scaled(backward)

    def _sum_gradients(self) -> None:
        """Sum the gradients over the processes. With one, there is nothing to do."""

    def _step(self, learning_rate: float) -> float:
        norm = self._optimiser.step(learning_rate)
        self._model.weights_changed()
        self._note_new_weights()
        return norm

    def _set_adapter(self, weights: Weights) -> None:
        self._model.set_adapter(weights)
        self._note_new_weights()

    def _note_new_weights(self) -> None:
        if self._server:
            self._server.is_stale = True

    def _restore_optimiser(self, state: Weights) -> None:
        self._optimiser.restore(state)

    def _rollout(
        self, numbered: Sequence[tuple[int, int]], group_size: int, progress: Progress, exploration: float
    ) -> list[Group]:
        """Play these groups. An episode's randomness follows from its place among all, whichever process plays it."""
        seeds = [seed for _, seed in numbered for _ in range(group_size)]
        places = [number * group_size + member for number, _ in numbered for member in range(group_size)]
        draws = places if group_size > 1 else None
        may_be_constrained = self.policy.constrains(self.spec) or self.spec.adaptation.is_agent
        policy = self.policy.exploring(exploration if may_be_constrained else 0).on_server(self._server)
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


def _call(
    method: Callable[..., Outcome], arguments: Sequence[Any], learner: Learner, nothing: Sequence[None]
) -> Outcome:
    return method(learner, *arguments)
