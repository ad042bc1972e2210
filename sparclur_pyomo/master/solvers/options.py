"""The options that a certificate depends on: those that we set, and those that the user may not."""

import math
import re
import warnings
from collections.abc import Mapping
from fnmatch import fnmatchcase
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
    # SCIP hangs, past its time limit, once its log fills a pipe.
    "scip": {"display/verblevel": 0},
    # Gurobi also takes a cutoff from its environment, and from a file gurobi.env.
    "gurobi": {"MIPGapAbs": 0.0, "FeasibilityTol": 1e-9, "OptimalityTol": 1e-9, "Cutoff": 1e100},
    "cplex": {
        "mip_tolerances_absmipgap": 0.0,
        "simplex_tolerances_feasibility": 1e-9,
        "simplex_tolerances_optimality": 1e-9,
    },
}

SAFE_SEARCH: dict[str, dict[str, Any]] = {
    # A solver cannot see the lazy rows, so it must not reason from the absence of a row.
    "scip": {
        "misc/allowstrongdualreds": False,
        "misc/allowweakdualreds": False,
        "misc/usesymmetry": 0,
        "presolving/maxrestarts": 0,
        "estimation/restarts/restartpolicy": "n",
    },
    "gurobi": {"LazyConstraints": 1, "DualReductions": 0, "Symmetry": 0},
    "cplex": {"preprocessing_reduce": 1, "preprocessing_reformulations": 0, "preprocessing_symmetry": 0},
}

# Under these options a solver prunes nodes that may hold the optimum, or solves another model, and its
# bound does not show it. The part of a name in brackets may be left off.
_FORBIDDEN = {
    "highs": "objective_bound infinite_bound infinite_cost large_matrix_value user_objective_scale "
    "user_bound_scale",
    "glpk": "max minisat objbnd",
    "cbc": "cuto(ff) fix(OnDj) tighten(Factor) maxIt(erations) max(imize) direction reverse dualB(ound) "
    "objective(Scale) reallyO(bjectiveScale) rhs(Scale)",
    "scip": "numerics/infinity",
    "gurobi": "Cutoff",
    "cplex": "upp(ercutoff) upperobj lowerobj",
}
# These do the same once they are larger than the value beside them.
_LARGEST: dict[str, dict[str, float]] = {
    "highs": {
        "mip_feasibility_tolerance": 1e-9,
        "small_matrix_value": 1e-9,
        "primal_feasibility_tolerance": 1e-7,
        "dual_feasibility_tolerance": 1e-7,
        "kkt_tolerance": 1e-7,
    },
    "cbc": {
        "inc(rement)": 0,
        "integerT(olerance)": 1e-9,
        "primalT(olerance)": 1e-9,
        "dualT(olerance)": 1e-9,
        "preT(olerance)": 1e-8,
        "zeroT(olerance)": 1e-20,
    },
    "scip": {
        "numerics/epsilon": 1e-9,
        "numerics/sumepsilon": 1e-6,
        "numerics/feastol": 1e-6,
        "numerics/dualfeastol": 1e-7,
    },
    "gurobi": {"FeasibilityTol": 1e-9, "OptimalityTol": 1e-9},
    "cplex": {"obj(difference)": 0, "rel(objdifference)": 0, "feas(ibility)": 1e-9, "opt(imality)": 1e-9},
}


def without_unsafe(solver: str, options: Mapping[str, Any], *, search: bool = False) -> dict[str, Any]:
    """The user's options, less those that could make a bound false. Each of those gets a warning."""
    kept = {}
    for name, value in options.items():
        if _is_unsafe(solver, name, value) or (search and _undoes_search(solver, name, value)):
            warnings.warn(
                f"{solver}'s option {name}={value!r} is ignored, since it could make the bound false. "
                "To stop sooner, use rel_gap or time_limit.",
                stacklevel=2,
            )
        else:
            kept[name] = value
    return kept


def spells(solver: str, name: str, option: str) -> bool:
    """Whether the solver would take the user's `name` for an option, given as "cuto(ff)" or in full."""
    word, shortest = _bare(solver, name), _bare(solver, option.partition("(")[0])
    full = _bare(solver, option)
    return fnmatchcase(full, word) or (word.startswith(shortest) and full.startswith(word))


def as_number(name: str, value: Any) -> float:
    """An option's value, which CBC also takes as "name=value". NaN if it is no number."""
    try:
        return float(name.partition("=")[2] or value)
    except (TypeError, ValueError):
        return math.nan


def _is_unsafe(solver: str, name: str, value: Any) -> bool:
    if solver not in _FORBIDDEN:
        return "cutoff" in name.lower()
    exceeded = [option for option, most in _LARGEST.get(solver, {}).items() if as_number(name, value) > most]
    return any(spells(solver, name, option) for option in _FORBIDDEN[solver].split() + exceeded)


def _undoes_search(solver: str, name: str, value: Any) -> bool:
    return any(spells(solver, name, option) and value != ours for option, ours in SAFE_SEARCH[solver].items())


def _bare(solver: str, name: str) -> str:
    """A name without its case and punctuation, but with Gurobi's wildcards."""
    name = name.partition("=")[0].strip().lower()
    if solver == "cplex":  # Its interfaces write the path to a parameter differently, or leave it out.
        name = re.split(r"[_. ]", name)[-1]
    return re.sub(r"[^a-z0-9*?]", "", name)
