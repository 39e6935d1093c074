"""Proving on rented hardware that a run can train at all, before its evaluations are paid for."""

import math

from rewardlab.algorithms.sft import sft_loss
from rewardlab.errors import RewardLabError
from rewardlab.learner.batch import WeightedSample
from rewardlab.learner.learner import Learner
from rewardlab.learner.server_link import MOST_GAP


def prove_learner(learner: Learner) -> None:
    """Sample, score and take one small step, which is then undone."""
    if (why := learner.policy.loaded.why_uncached) and learner.hardware.device == "cuda":
        raise RewardLabError(f"{why}, which would waste the GPU. Choose another model, or precision float32.")
    samples, gap = learner.trial()
    if not gap < MOST_GAP:
        raise RewardLabError(
            f"Sampling and training differ by {gap:.2f} a token on this hardware. Try precision float32."
        )
    adapter = learner.adapter()
    learner.forward_backward([WeightedSample(each, 1.0, 1 / len(samples)) for each in samples], sft_loss)
    if not 0 < learner.step(1e-6) < math.inf:
        raise RewardLabError("A trial update has no gradient on this hardware. Try precision float32.")
    learner.load({"adapter": adapter})
