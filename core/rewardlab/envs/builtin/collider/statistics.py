"""The bump hunt: profile-likelihood significance, the look-elsewhere effect, mass and spin fits."""

import functools
import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from rewardlab.envs.builtin.collider.detector import Array, Channel

# Density of cos θ for each spin, as coefficients of 1, cos²θ and cos⁴θ. Spin 1 is the decay to
# leptons and spin 2 that from gluons to photons; they stand for every channel.
ANGULAR_SHAPES = {0: (1, 0, 0), 1: (1, 1, 0), 2: (1, 6, 1)}


@dataclass(frozen=True)
class Fit:
    log_likelihood: float
    weights: Array  # one for each template
    expected: Array  # one for each bin


@dataclass(frozen=True)
class Bump:
    """The most significant excess in a spectrum."""

    mass_gev: float
    local_significance: float
    global_p_value: float

    @property
    def global_significance(self) -> float:
        return float(np.clip(-ndtri(self.global_p_value), 0.0, self.local_significance))


def fit_templates(counts: Array, templates: Array, start: Array) -> Fit:
    """Maximise the Poisson likelihood of `weights @ templates`, which is concave, by Newton's method."""

    def at(weights: Array) -> Fit:
        expected = weights @ templates
        value = counts @ np.log(expected) - expected.sum() if expected.min() > 0 else -math.inf
        return Fit(float(value), weights, expected)

    best = at(start)
    for _ in range(60):
        ratio = counts / best.expected
        gradient = templates @ (ratio - 1)
        # The floor keeps the curvature positive where a template covers only empty bins.
        curvature = (templates * (np.maximum(ratio, 1e-6) / best.expected)) @ templates.T
        move = np.linalg.solve(curvature, gradient)
        if gradient @ move < 1e-7:
            break
        trials = (at(best.weights + move / 2**halvings) for halvings in range(30))
        better = next((trial for trial in trials if trial.log_likelihood > best.log_likelihood), None)
        if better is None:
            break
        best = better
    return best


class Spectrum:
    """Observed counts with their background model.

    The background's normalisation is a free nuisance, and so is its tilt if `free_shape`.
    """

    def __init__(self, channel: Channel, counts: Array, background: Array, free_shape: bool = False) -> None:
        self.channel, self.counts, self.background = channel, counts, background
        nuisances = 2 if free_shape else 1
        self._templates = np.array([background, background * channel.lever][:nuisances])
        start = np.array([counts.sum() / background.sum(), 0.0][:nuisances])
        self.null_fit = fit_templates(counts, self._templates, start)

    def signal_fit(self, mass_gev: float) -> Fit:
        """Background plus a peak, whose yield is the last weight."""
        templates = np.vstack([self._templates, self.channel.peak(mass_gev)])
        return fit_templates(self.counts, templates, np.append(self.null_fit.weights, 0.0))

    def significance(self, mass_gev: float) -> float:
        """√q0, which is zero for a deficit (Cowan, Cranmer, Gross and Vitells, arXiv:1007.1727)."""
        fit = self.signal_fit(mass_gev)
        q0 = 2 * (fit.log_likelihood - self.null_fit.log_likelihood)
        return math.sqrt(max(q0, 0.0)) if fit.weights[-1] > 0 else 0.0

    @functools.cached_property
    def bump(self) -> Bump:
        """Scan the masses. A matched filter finds the place, and the likelihood gives its significance."""
        masses, filters = _scan_grid(self.channel)
        # Anscombe's transform gives Poisson residuals unit variance and little skew.
        residuals = np.sqrt(self.counts + 3 / 8) - np.sqrt(self.null_fit.expected + 1 / 8)
        mass = float(masses[np.argmax(filters @ residuals)])
        local = self.significance(mass)
        return Bump(mass, local, global_p_value(self.channel, local))

    @functools.cached_property
    def fitted_mass_gev(self) -> float:
        """The mass of greatest likelihood.

        The scan lands within a fraction of the peak's width, over which a shift of the peak is linear.
        """
        near, nudge = self.bump.mass_gev, self.channel.resolution / 2
        shift = (self.channel.peak(near * math.exp(nudge)) - self.channel.peak(near * math.exp(-nudge))) / 2
        templates = np.vstack([self._templates, self.channel.peak(near), shift])
        *_, events, shifted = fit_templates(self.counts, templates, np.append(self.null_fit.weights, [0, 0])).weights
        return near * math.exp(nudge * float(np.clip(shifted / events, -2, 2)))


@functools.cache
def _scan_grid(channel: Channel) -> tuple[Array, Array]:
    """Masses half a resolution apart, and for each its peak shape with unit norm."""
    margin = 2 * channel.resolution
    masses = np.exp(np.arange(channel.edges[0] + margin, channel.edges[-1] - margin, channel.resolution / 2))
    peaks = np.array([channel.peak(mass) for mass in masses])
    return masses, peaks / np.linalg.norm(peaks, axis=1, keepdims=True)


def global_p_value(channel: Channel, local_significance: float) -> float:
    """The chance of so large an excess anywhere in the scan (Gross and Vitells, arXiv:1005.1891).

    Their bound adds the expected number of upcrossings to the local p-value. Rice's formula gives
    that number for Gaussian peaks, and taking it as a Poisson mean extends the bound to large p.
    """
    masses, _ = _scan_grid(channel)
    width = channel.resolution * math.sqrt(1 + 1 / 12)  # binning widens the peak
    at_zero = math.log(masses[-1] / masses[0]) / (2 * math.pi * math.sqrt(2) * width)
    upcrossings = at_zero * math.exp(-(local_significance**2) / 2)
    local_p = float(ndtr(-local_significance))
    return -math.expm1(-upcrossings) + local_p * math.exp(-upcrossings)


def angular_density(spin: int, cos_theta: Array) -> Array:
    flat, square, fourth = ANGULAR_SHAPES[spin]
    return (flat + square * cos_theta**2 + fourth * cos_theta**4) / (2 * (flat + square / 3 + fourth / 5))


_COS_THETA = np.linspace(-0.975, 0.975, 40)
_ANGLE_SHARES = {spin: (d := angular_density(spin, _COS_THETA)) / d.sum() for spin in ANGULAR_SHAPES}


def sample_angles(spin: int, events: float, rng: np.random.RandomState) -> Array:
    """Counts in bins of cos θ."""
    return np.asarray(rng.poisson(events * _ANGLE_SHARES[spin]), dtype=float)


def fit_spin(angles: Array) -> tuple[int, float]:
    """The likeliest spin, and its probability if all three were equally likely beforehand."""
    log_likelihoods = np.array([angles @ np.log(shares) for shares in _ANGLE_SHARES.values()])
    return int(log_likelihoods.argmax()), float(1 / np.exp(log_likelihoods - log_likelihoods.max()).sum())
