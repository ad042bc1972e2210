"""The options without which a solver's answer cannot be trusted, under any of its interfaces."""

from typing import Any

SAFE: dict[str, dict[str, Any]] = {
    # The absolute gaps and increments count as zero only beside a large objective. Beside a small
    # one they prune the optimum, and the bound comes out too high.
    "highs": {"mip_abs_gap": 0.0, "mip_feasibility_tolerance": 1e-9},
    "cbc": {
        "increment": 0,
        "allowableGap": 0,
        "integerTolerance": 1e-9,
        "primalTolerance": 1e-9,
        "dualTolerance": 1e-9,
        "scaling": "off",
    },
    "glpk": {},
    # SCIP hangs, past its time limit, once its log fills a pipe.
    "scip": {"display/verblevel": 0},
    "gurobi": {"MIPGapAbs": 0.0, "FeasibilityTol": 1e-9, "OptimalityTol": 1e-9},
    "cplex": {
        "mip_tolerances_absmipgap": 0.0,
        "simplex_tolerances_feasibility": 1e-9,
        "simplex_tolerances_optimality": 1e-9,
    },
}
