"""The log-probabilities of sampled tokens under the present weights, with their gradient."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rewardlab.learner.batch import LossFunction, TokenScores, WeightedSample
from rewardlab.model.hidden_states import Query
from rewardlab.model.network import Network
from rewardlab.rollout.policies.model import ModelPolicy
from rewardlab.sampling.distribution import allowed_logits, tempered
from rewardlab.sampling.grammar import TokenIds, has_few_options
from rewardlab.sampling.sample import Sample

HOST_LOGITS, GPU_LOGITS = 6 * 2**20, 2**26  # how many are held at once

Places = Sequence[tuple[int, TokenIds | None]]  # the chosen token, and those that were allowed


def query_of(sample: Sample) -> Query:
    return Query(sample.tokens[: sample.choices[-1].index], [choice.index - 1 for choice in sample.choices])


def score(policy: ModelPolicy, samples: Sequence[Sample]) -> tuple[Tensor, Tensor, Tensor]:
    """For every choice, its log-probability, and the entropy and the barrier there, as `TokenScores` has them."""
    network = policy.loaded.network
    hidden = policy.loaded.hidden_states.hidden([query_of(sample) for sample in samples])
    places = [(sample.tokens[choice.index], choice.allowed) for sample in samples for choice in sample.choices]
    few = np.array([has_few_options(allowed) for _, allowed in places])
    scores = torch.zeros((len(places), 3), device=hidden.device)
    for among, numbers in ((_among_few, np.flatnonzero(few)), (_among_many, np.flatnonzero(~few))):
        if len(numbers):
            rows = torch.as_tensor(numbers, device=hidden.device)
            found = among(
                network, hidden.index_select(0, rows), [places[at] for at in numbers], policy.training_temperature
            )
            scores = scores.index_copy(0, rows, found)
    return scores[:, 0], scores[:, 1], scores[:, 2]


@torch.no_grad()
def logprobs_of(policy: ModelPolicy, samples: Sequence[Sample]) -> list[float]:
    parts = policy.loaded.hidden_states.micro_batches([query_of(sample) for sample in samples])
    return [value for part in parts for value in score(policy, samples[part])[0].tolist()]


@torch.enable_grad()
def accumulate_gradient(
    policy: ModelPolicy, batch: Sequence[WeightedSample], loss: LossFunction, scale: float
) -> Counter[str]:
    """Set the gradient of `scale` times the weighted loss, one micro-batch at a time."""
    for trainable in policy.loaded.trainable.values():
        trainable.grad = None
    sums: Counter[str] = Counter()
    hidden_states = policy.loaded.hidden_states
    queries = [query_of(each.sample) for each in batch]
    for part in hidden_states.micro_batches(queries):
        with policy.loaded.memory.pass_of(hidden_states.tokens_in(queries[part])):
            sums.update(_backward(policy, batch[part], loss, scale))
    return sums


def _backward(
    policy: ModelPolicy, batch: Sequence[WeightedSample], loss: LossFunction, scale: float
) -> dict[str, float]:
    logprobs, entropy, barrier = score(policy, [each.sample for each in batch])
    rows = []
    for each in batch:
        for at, choice in enumerate(each.sample.choices):
            ref_logprob = each.ref_logprobs[at] if each.ref_logprobs else choice.logprob
            advantage = each.advantage * choice.correction
            is_few = has_few_options(choice.allowed)
            rows.append((each.weight, choice.logprob, ref_logprob, advantage, is_few, each.teaches_format))
    columns = torch.tensor(rows, device=entropy.device).T
    weights, old_logprobs, ref_logprobs, advantages, few_options, teaches_format = columns
    measures = loss(
        TokenScores(logprobs, entropy, barrier, old_logprobs, ref_logprobs, advantages, few_options, teaches_format)
    )
    measures |= {name: weights * values for name, values in measures.items() if name.endswith("loss")}
    (scale * measures["loss"].sum()).backward()
    return dict(zip(measures, torch.stack(list(measures.values())).sum(1).tolist(), strict=True))


def _logits(network: Network, hidden: Tensor, places: Places) -> tuple[Tensor, Tensor]:
    """Give the logits as [places, columns], and the chosen column of each as [places, 1]."""
    logits, columns = allowed_logits(network, hidden, [allowed for _, allowed in places])
    tokens = [token for token, _ in places]
    chosen = tokens if columns is None else np.searchsorted(columns, tokens)
    return logits, torch.as_tensor(chosen, device=hidden.device)[:, None]


def _among_few(network: Network, hidden: Tensor, places: Places, temperature: float) -> Tensor:
    logits, chosen = _logits(network, hidden, places)
    logs = tempered(logits, temperature).log_softmax(-1)
    finite, options = logs.masked_fill(logs.isneginf(), 0.0), logs.isfinite().sum(-1, keepdim=True)
    entropy = -(logs.exp() * finite).sum(-1, keepdim=True)
    barrier = -finite.sum(-1, keepdim=True) / options - options.log()
    return torch.cat([logs.gather(1, chosen), entropy, barrier], dim=1)


def _among_many(network: Network, hidden: Tensor, places: Places, temperature: float) -> Tensor:
    """Score choices among many tokens. Logits are by far the largest activations, so the backward pass keeps none.

    A log-probability depends on its own hidden state alone. Its slope there is taken at once, a few places at a time.
    """
    at_once = max(1, (HOST_LOGITS if hidden.is_cpu else GPU_LOGITS) // network.head_width)
    found = []
    for start, states in zip(range(0, len(places), at_once), hidden.split(at_once), strict=True):
        fixed = states.detach().requires_grad_(states.requires_grad)
        logits, chosen = _logits(network, fixed, places[start : start + at_once])
        logs = tempered(logits.detach(), temperature).log_softmax(-1)
        logprob, probabilities = logs.gather(1, chosen), logs.exp()
        entropy = -logs.mul_(probabilities).nansum(-1, keepdim=True)  # a forbidden token gives 0 × -∞
        if states.requires_grad:
            # d log p(chosen) / d logit = (1 for the chosen token, less p) / temperature
            surplus = probabilities.scatter_(1, chosen, logprob.expm1())
            (slope,) = torch.autograd.grad(logits, fixed, surplus.to(logits.dtype))
            change = ((states - fixed.detach()).float() * slope).sum(-1, keepdim=True)  # zero, but for its gradient
            logprob = logprob - change / temperature
        found.append(torch.cat([logprob, entropy, torch.zeros_like(entropy)], dim=1))
    return torch.cat(found)
