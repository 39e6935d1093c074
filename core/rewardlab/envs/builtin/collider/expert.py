"""A scripted physicist who sees only what any policy sees."""

from collections.abc import Sequence
from typing import Any

from rewardlab.envs.builtin.collider.detector import COST_PER_FB, LUMINOSITY_FB, REFERENCE_TEV
from rewardlab.envs.builtin.collider.difficulty import Difficulty
from rewardlab.envs.builtin.collider.text import DISCOVERY_SIGMA
from rewardlab.envs.contract import Observation
from rewardlab.episode import Action

_LIKELIEST_SPIN = {"diphoton": 2, "four_lepton": 0, "bb": 0}


def expert(difficulty: Difficulty, observations: Sequence[Observation]) -> Action:
    """Survey the channels, follow up the best excess, and claim it at 5σ."""
    seen = observations[-1].data
    if seen["selected_beam_energy"] is None:
        return {"action_type": "configure_beam", "energy_tev": REFERENCE_TEV}
    scans = {name: scan for name, scan in seen["channels"].items() if scan}
    if (seen["best_significance"] or 0) >= DISCOVERY_SIGMA:
        return _conclude(seen, max(scans, key=lambda name: scans[name]["local_significance"]))

    affordable_fb = min(
        seen["luminosity_remaining_fb"], seen["budget_remaining_musd"] / COST_PER_FB[REFERENCE_TEV] + 1e-6
    )
    unseen = [name for name in seen["channels"] if name not in scans]
    roomy = difficulty.luminosity_fb > LUMINOSITY_FB["large"] * len(difficulty.channels)
    survey = "large" if roomy else "medium"
    spare_fb = affordable_fb - len(unseen) * difficulty.search_fb
    if seen["turns_left"] > 2:
        if unseen and not (seen["n_candidates"] and spare_fb >= LUMINOSITY_FB["large"]):
            size = survey if affordable_fb >= len(unseen) * LUMINOSITY_FB[survey] else "medium"
            return {"action_type": "collect", "channel": unseen[0], "luminosity": size}
        if sizes := [size for size, fb in LUMINOSITY_FB.items() if fb <= spare_fb]:
            best = max(scans, key=lambda name: _promise(scans[name]))
            return {"action_type": "collect", "channel": best, "luminosity": sizes[-1]}
    return {"action_type": "report_null"}


def _promise(scan: dict[str, Any]) -> float:
    """Rate a channel for more data. A real peak grows with the data, so an excess means more where there is less."""
    return float((scan["global_significance"] + 0.3) / scan["luminosity_fb"] ** 0.5)


def _conclude(seen: dict[str, Any], channel: str) -> Action:
    if seen["fitted_mass_gev"] is None:
        return {"action_type": "fit_mass"}
    spin = seen["measured_spin"]
    if spin is None and seen["turns_left"] > 1:
        return {"action_type": "measure_spin"}
    return {
        "action_type": "claim",
        "channel": channel,
        "spin": _LIKELIEST_SPIN.get(channel, 1) if spin is None else spin,
    }
