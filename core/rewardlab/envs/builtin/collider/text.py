"""The observation's data in words."""

from typing import Any

from rewardlab.envs.builtin.collider.detector import LUMINOSITY_FB
from rewardlab.envs.builtin.collider.difficulty import Difficulty

DISCOVERY_SIGMA = 5.0


def instructions(difficulty: Difficulty) -> str:
    if difficulty.preset_beam_tev:
        return "Collect data until a channel has a peak (5σ). Fit its mass, measure its spin and claim it."
    return (
        "Search for a particle, which may not exist. Configure the beam and collect data "
        "(small, medium, large: 25, 50, 100/fb). At 5σ local, fit the mass, measure the spin and claim it. "
        f"Report null only after {difficulty.search_fb}/fb in every channel."
    )


def _brief(scan: dict[str, Any]) -> str:
    if scan["local_significance"] >= DISCOVERY_SIGMA:
        return "peak"
    if scan["candidate"]:
        return "hint"
    return "flat" if scan["luminosity_fb"] >= LUMINOSITY_FB["large"] else "unclear"


def _full(scan: dict[str, Any]) -> str:
    return (
        f"{scan['luminosity_fb']}/fb, {scan['local_significance']:.1f}σ local, "
        f"{scan['global_significance']:.1f}σ global at {scan['mass_gev']:.0f} GeV"
        + (", candidate" if scan["candidate"] else "")
    )


def observation_text(data: dict[str, Any], difficulty: Difficulty) -> str:
    """Describe the data. With a preset beam no budget runs out before the turns, so a word per channel is enough."""
    brief = bool(difficulty.preset_beam_tev)
    lines = [
        f"{name}: {(_brief if brief else _full)(scan) if scan else 'no data'}"
        for name, scan in data["channels"].items()
    ]
    if not brief:
        beam = f"{data['selected_beam_energy']} TeV" if data["selected_beam_energy"] else "off"
        lines.insert(0, f"beam: {beam}")
        lines.append(f"left: {data['luminosity_remaining_fb']}/fb, ${data['budget_remaining_musd']:g}M")
    if data["n_candidates"]:
        mass, spin = data["fitted_mass_gev"], data["measured_spin"]
        unsure = " (unsure)" if spin is not None and data["spin_probability"] < 0.9 else ""
        lines.append(f"spin: {'unknown' if spin is None else spin}{unsure}")
        lines.append(f"mass: {mass:.0f} GeV" if mass else "mass: unknown")
    # On easy, the count changes the best action only once it is down to a fit and a claim.
    if not brief or data["turns_left"] <= 2:
        lines.append(f"turns left: {data['turns_left']}")
    return "\n".join(lines)
