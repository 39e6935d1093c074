"""The solver's own process: it reads a request a line, runs VMEC++, and answers in a line."""

import json
import math
import os
import sys
from typing import Any

import numpy as np
import vmecpp

from rewardlab.envs.builtin.stellarator import geometry
from rewardlab.envs.builtin.stellarator.design import FIELD_PERIODS, Design, fourier_modes
from rewardlab.envs.builtin.stellarator.equilibrium import Grids

MPOL, NTOR = 4, 3
NOT_CONVERGED = {"failure": "the equilibrium did not converge"}


def solve(design: Design, grids: Grids) -> dict[str, Any]:
    """A fixed-boundary vacuum equilibrium with no net current."""
    rbc, zbs = np.zeros((2, MPOL, 2 * NTOR + 1))
    for (m, n), coefficients in fourier_modes(design).items():
        rbc[m, NTOR + n], zbs[m, NTOR + n] = coefficients
    problem = vmecpp.VmecInput(
        nfp=FIELD_PERIODS,
        mpol=MPOL,
        ntor=NTOR,
        ntheta=14,
        nzeta=10,
        ns_array=np.array(grids.ns),
        ftol_array=np.array(grids.ftol),
        niter_array=np.array(grids.niter),
        delt=0.7,
        ncurr=1,
        phiedge=math.pi / design.aspect_ratio**2,
        am=np.array([1.0, -1.0]),
        pres_scale=0.0,
        rbc=rbc,
        zbs=zbs,
        raxis_c=rbc[0, NTOR:].copy(),
        zaxis_s=zbs[0, NTOR:].copy(),
    )
    try:
        wout = vmecpp.run(problem, max_threads=1, verbose=False).wout
        metrics = {
            "max_elongation": geometry.max_elongation(wout),
            "aspect_ratio": float(wout.aspect),
            "average_triangularity": geometry.average_triangularity(design),
            "edge_iota_over_nfp": abs(float(wout.iotaf[-1])) / FIELD_PERIODS,
            "vacuum_well": geometry.vacuum_well(wout),
        }
    except (RuntimeError, ValueError):
        return NOT_CONVERGED
    if not all(map(math.isfinite, metrics.values())):
        return NOT_CONVERGED
    return {"metrics": {name: round(value, 5) for name, value in metrics.items()}}


def serve() -> None:
    """Answer requests until the input ends, so as never to outlive the process that started this one."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever the solver prints must not mix with the answers
    for line in sys.stdin:
        request = json.loads(line)
        print(json.dumps(solve(Design(*request["design"]), Grids(**request["grids"]))), file=answers, flush=True)


if __name__ == "__main__":
    serve()
