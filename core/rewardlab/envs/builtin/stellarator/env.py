"""The rules and the reward of the stellarator design task."""

import dataclasses

from rewardlab.chat.schemas.parts import action_variant
from rewardlab.envs.builtin.stellarator import picture
from rewardlab.envs.builtin.stellarator.design import KNOBS, MAGNITUDES, Design
from rewardlab.envs.builtin.stellarator.equilibrium import Evaluation, Metrics
from rewardlab.envs.builtin.stellarator.expert import expert
from rewardlab.envs.builtin.stellarator.solver import shared_solver, solver_version
from rewardlab.envs.builtin.stellarator.starts import start_of
from rewardlab.envs.builtin.stellarator.text import INSTRUCTIONS, KNOB_GUIDE, observation_text
from rewardlab.envs.contract import Env, EnvSpec, Figure, Observation, Result, TraceNames, Transition
from rewardlab.episode import Action
from rewardlab.errors import RewardLabError
from rewardlab.processes import usable_cores

BUDGET = 6
STEP_COST = 0.01
FAILED_SOLVE_COST = 0.1
FEASIBLE_GRADE = 0.3
SCORE_WEIGHT = 2.0
UNSUBMITTED_SHARE = 0.5  # of the grade, when the budget ends on a design that was never submitted

EVALUATION_RATES = {
    "constraints_satisfied": "feasible_rate",
    "submitted": "submitted_rate",
    "evaluation_failed": "evaluation_failed_rate",
}

_RUN = action_variant(
    "intent",
    "run",
    parameter={"enum": list(KNOBS)},
    direction={"enum": ["increase", "decrease"]},
    magnitude={"enum": list(MAGNITUDES), "default": "small"},
)
SPEC = EnvSpec(
    id="stellarator-v1",
    instructions=INSTRUCTIONS,
    action_guide=KNOB_GUIDE,
    action_schema={"anyOf": [_RUN, action_variant("intent", "restore_best"), action_variant("intent", "submit")]},
    fallback_action={"intent": "restore_best"},
    max_turns=BUDGET,
    is_final=lambda action: action["intent"] == "submit",
    needs_history=False,
    expert=expert,
    summary_fields=("max_elongation", "average_triangularity", "edge_iota_over_nfp", "p1_feasibility", "p1_score"),
    training_rates=EVALUATION_RATES,
    evaluation_rates=EVALUATION_RATES,
    trace=TraceNames(
        step_fields={
            "fidelity": "evaluation_fidelity",
            "feasible": "constraints_satisfied",
            "score": "p1_score",
            "feasibility": "p1_feasibility",
        },
        action_flags=("clamped", "no_op"),
        counted={
            "constraints_satisfied": "feasible",
            "submitted": "submitted",
            "evaluation_failed": "evaluation_failed",
        },
        averaged=("final_score", "final_feasibility"),
        correlated={"final_score": "final_score", "constraints_satisfied": "feasible"},
    ),
    replay_tolerance=2e-4,
    threads=max(8, 4 * usable_cores()),  # more than the solvers: many only wait for a design being solved
    # At about a second an episode, random play finds too few feasible designs to learn from.
    training_defaults={
        "warm_start": "expert",
        "expert_episodes": 90,
        "explore_episodes": 300,
        "warm_start_updates": 180,
        "steps": 8,
        "tasks_per_step": 5,
        "group_size": 4,
        "updates_per_step": 3,
        "learning_rate": 1e-4,
        "eval_episodes": 60,
        "checkpoint_episodes": 24,
        "eval_every_steps": 4,
    },
)


def _knob_value(name: str, given: object) -> float:
    knob = KNOBS[name]
    try:
        if knob.low <= (value := float(str(given).replace(",", "."))) <= knob.high:
            return value
    except ValueError:
        pass
    raise RewardLabError(f"The option {name} should be a number from {knob.low} to {knob.high}, but is {given!r}.")


def _rank(metrics: Metrics) -> tuple[bool, float]:
    return metrics.feasible, -metrics.max_elongation if metrics.feasible else -metrics.feasibility


class Stellarator(Env):
    """Move four knobs until the boundary meets three constraints, with as little elongation as can be.

    A knob given as an option replaces that knob in every seed's start.
    """

    spec = SPEC

    def __init__(
        self,
        aspect_ratio: float | None = None,
        elongation: float | None = None,
        rotational_transform: float | None = None,
        triangularity_scale: float | None = None,
    ) -> None:
        solver_version()
        given = zip(KNOBS, (aspect_ratio, elongation, rotational_transform, triangularity_scale), strict=True)
        self._set_knobs = {name: _knob_value(name, value) for name, value in given if value is not None}

    def reset(self, seed: int) -> Observation:
        self._best: Evaluation | None = None
        self._potential: float | None = None
        self._turns_left, self._submitted, self._tally = BUDGET, False, 0.0
        self._evaluate(start_of(seed)._replace(**self._set_knobs), "fast")
        return self._observe(clamped=False, no_op=False)

    def step(self, action: Action) -> Transition:
        before, potential = self._now.design, self._potential
        design, clamped = before, False
        if action["intent"] == "run":
            design, clamped = before.moved(action["parameter"], action["direction"], action.get("magnitude", "small"))
        elif action["intent"] == "restore_best" and self._best:
            design = self._best.design
        self._submitted = action["intent"] == "submit"
        self._evaluate(design, "benchmark" if self._submitted else "fast")
        self._turns_left -= 1
        done = self._submitted or self._turns_left == 0
        transition = Transition(
            self._observe(clamped=clamped, no_op=design == before and not self._submitted),
            shaping={
                "progress": 0.0 if potential is None or self._potential is None else self._potential - potential,
                "step_cost": 0.0 if self._submitted else -STEP_COST,
                "failed_solve": -FAILED_SOLVE_COST if self._now.metrics is None else 0.0,
            },
            grade=self._grade() if done else {},
            done=done,
        )
        self._tally += transition.reward
        return transition

    def result(self) -> Result:
        now = self._now
        outcomes = {
            "final_score": round(now.score, 5),
            "final_feasibility": now.metrics and round(now.metrics.feasibility, 5),
            "constraints_satisfied": now.feasible,
            "evaluation_failed": now.metrics is None,
            "final_evaluation_fidelity": now.fidelity,
            "submitted": self._submitted,
        }
        return Result(success=now.feasible, outcomes=outcomes, tally=self._tally)

    def picture(self) -> list[Figure]:
        return [picture.cross_sections(self._now.design), picture.surface(self._now.design)]

    def _evaluate(self, design: Design, fidelity: str) -> None:
        """Solve a design. A failure leaves the potential where it was, so no way out and back can gain anything."""
        self._now = shared_solver().evaluate(design, fidelity)
        if metrics := self._now.metrics:
            self._potential = -sum(max(violation, 0.0) for violation in metrics.violations.values())
            if not (self._best and self._best.metrics) or _rank(metrics) > _rank(self._best.metrics):
                self._best = self._now

    def _grade(self) -> dict[str, float]:
        if not self._now.feasible:
            return {"feasible": 0.0, "score": 0.0}
        share = 1.0 if self._submitted else UNSUBMITTED_SHARE
        return {"feasible": share * FEASIBLE_GRADE, "score": share * SCORE_WEIGHT * self._now.score}

    def _observe(self, *, clamped: bool, no_op: bool) -> Observation:
        now, metrics, best = self._now, self._now.metrics, self._best and self._best.metrics
        unknown = dict.fromkeys(field.name for field in dataclasses.fields(Metrics))
        violations = metrics.violations if metrics and metrics.feasibility > 0 else {}
        data = {
            **(dataclasses.asdict(metrics) if metrics else unknown),
            "p1_feasibility": metrics and round(metrics.feasibility, 5),
            "p1_score": round(now.score, 5),
            "constraints_satisfied": now.feasible,
            "evaluation_failed": metrics is None,
            "evaluation_fidelity": now.fidelity,
            "budget_remaining": self._turns_left,
            "dominant_constraint": max(violations, key=violations.__getitem__, default=None),
            "knobs": now.design._asdict(),
            "best_feasibility": best and round(best.feasibility, 5),
            "clamped": clamped,
            "no_op": no_op,
        }
        return Observation(observation_text(now, self._best, self._turns_left), data)
