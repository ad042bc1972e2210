"""One proof, with more or less help. ``model`` is "cut master", for HiGHS, or "MIQP", for SCIP."""

from collections import deque
from typing import Any

import pyomo.environ as pyo

import sparclur_pyomo as sp
from benchmarks.suite import Row, timed
from benchmarks.suites.papers._conflicts import covering_cliques, probed_conflicts
from sparclur_pyomo.master.solvers import make_solver


def shared_model(model: str, problem: sp.Problem, best: sp.Result, limit: float) -> Any:
    """The model that every arm starts from, with a cutoff 1e-4 below the optimum."""
    if model == "cut master":
        steps = sp.outer_approximation(
            problem, screening=False, logic_rules=False, warm_start=best, time_limit=limit
        )
        return deque((step.master.clone() for step in steps), maxlen=1)[0]
    miqp = sp.build_miqp(problem)
    miqp.cutoff = pyo.Constraint(expr=miqp.objective.expr <= best.objective * (1 - 1e-4))
    return miqp


def prove(shared: Any, model: str, arm: str, rules: Any, limit: float) -> Row:
    """No support beats the cutoff, so the proof is that the model is infeasible."""
    helped = _with_help(shared.clone(), arm, rules)
    solver = make_solver("highs" if model == "cut master" else "scip", None)
    binaries = list(helped.s.values())
    answer, seconds = timed(lambda: solver.solve(helped, binaries, time_limit=limit, rel_gap=0))
    status = "optimal" if answer.outcome is sp.Outcome.INFEASIBLE else answer.outcome.name.lower()
    return {"status": status, "nodes": answer.nodes, "time": seconds}


def _with_help(model: Any, arm: str, rules: Any) -> Any:
    if arm != "no help":
        rules.add_to(model)
        model.logic_rules.guard.deactivate()  # The arms add only what the same upper bound implies.
    if arm == "screening":
        for rows in model.logic_rules.component_objects(pyo.Constraint):
            if rows is not model.logic_rules.fixings:
                rows.deactivate()
    if arm == "several cuts":
        model.conflicts = pyo.ConstraintList()
        for clique in covering_cliques(probed_conflicts(rules)):
            model.conflicts.add(sum(model.s[feature] for feature in clique) <= 1)
    return model
