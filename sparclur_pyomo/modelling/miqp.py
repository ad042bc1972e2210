"""The compact perspective formulation, for solvers that handle cones."""

import math
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pyomo.environ as pyo

from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.modelling.block import add_indicators, require_indexable
from sparclur_pyomo.modelling.variables import CoefficientVar
from sparclur_pyomo.problem import Problem
from sparclur_pyomo.program import Program
from sparclur_pyomo.runtime.expressions import linear
from sparclur_pyomo.search.ledger import Ledger
from sparclur_pyomo.search.options import SearchSettings
from sparclur_pyomo.search.presolve import presolve
from sparclur_pyomo.search.subproblem import subproblems_of

_MAX_COEFFICIENTS = 2e7
_MAX_LOSS = 1e11
"""Beyond this, Gurobi and SCIP seldom finish, and CPLEX can call a wrong support optimal."""
_MIN_OBJECTIVE = 1e-3
"""SCIP and CPLEX take objectives within 1e-6 for equal, which is a thousandth of this."""


def build_miqp(problem: Problem) -> pyo.ConcreteModel:
    """The whole problem as one model, for SCIP, Gurobi or CPLEX. Its objective is the problem's::

        minimise    ½ Σ residual²  +  Σ t_i / (2γ)  +  Σ μ_i s_i
        subject to  residual_j = y_j − X_j w_j,   Σ_j w_ji² ≤ s_i t_i,   w_ji = 0 or s_i = 1,   Σ s ≤ q

    ``w`` is indexed as in a `loss_block`, and obeys ``coef_bounds``, ``common`` and ``coupling``. Nothing
    else bounds it, so any constraint may be added. The observations are centred, weighted and rotated, to at
    most p + 1 a cluster.
    """
    require_indexable(problem)
    _require_solvable(problem)
    data, p = problem.data, problem.n_features
    panel, y = data.compressed
    clusters, grouping = range(panel.rows.n_clusters), data.features.grouping
    penalised, owner = clusters[:1] if problem.common else clusters, grouping.owner.tolist()
    y_unit, units = _units(problem)

    model = pyo.ConcreteModel(name="perspective")
    add_indicators(model, problem, np.arange(grouping.size))
    model.w = CoefficientVar(problem)
    w = [[model.w[key, column] for column in range(p)] for key in model.w.cluster_keys]
    own = model.formulation = pyo.Block()
    own.v = pyo.Var(clusters, range(p))  # It is w, in the units of its feature.
    own.t = pyo.Var(range(grouping.size), domain=pyo.NonNegativeReals)
    own.unused = pyo.Var(range(grouping.size), domain=pyo.Binary)
    own.residual = pyo.Var(range(len(y) + len(problem.coupling) * p))

    own.fit, own.perspective, own.links = (pyo.ConstraintList() for _ in range(3))
    for j, rows in enumerate(panel.rows.slices):
        for row in range(rows.start, rows.stop):
            x = panel.matrix[row] * units[grouping.owner] / y_unit
            variables = [own.residual[row], *(own.v[j, column] for column in np.flatnonzero(x).tolist())]
            own.fit.add(linear([1.0, *x[x != 0]], variables) == float(y[row] / y_unit))
    # Each difference between coupled coefficients is one more residual.
    for row, (((j, k), weight), i) in enumerate(product(problem.coupling.items(), range(p)), len(y)):
        own.fit.add(own.residual[row] == math.sqrt(weight) / y_unit * (w[j][i] - w[k][i]))
    for i, s in model.s.items():
        entries = product(penalised, grouping.columns([i]).tolist())
        own.perspective.add(sum(own.v[entry] ** 2 for entry in entries) <= s * own.t[i])
        own.links.add(s + own.unused[i] == 1)
    ends = np.abs([*(problem.bounds or np.full((2, p), np.inf))]).T.tolist()
    for (j, column), v in own.v.items():
        unit = float(units[owner[column]])
        own.links.add(w[j][column] / unit == v)
        if j not in penalised:
            own.links.add(v == own.v[0, column])
        for sign, end in zip((-1, 1), ends[column], strict=True):
            if end < math.inf:
                own.links.add(sign * v <= end / unit * model.s[owner[column]])
    # The cone alone lets a coefficient through where s is zero only to within a tolerance. A big M would be
    # a guess, which the user's constraints could prove wrong. A special ordered set needs none.
    own.switches = pyo.SOSConstraint(penalised, range(p), rule=partial(_switch, owner), sos=1)
    model.objective = pyo.Objective(
        expr=y_unit**2 / 2 * sum(residual**2 for residual in own.residual.values())
        + linear(units**2 / (2 * problem.gamma), list(own.t.values()))
        + linear(problem.prices, list(model.s.values()))
    )
    return model


def _require_solvable(problem: Problem) -> None:
    """The objective is the problem's own, so no choice of units can bring it into the solvers' range."""
    if problem.loss != "squared" or math.isinf(problem.gamma):
        raise ValueError("build_miqp needs loss='squared' and a finite gamma")
    if problem.null_value > _MAX_LOSS:
        raise ValueError(
            f"a loss of {problem.null_value:.1e} is too large for build_miqp's solvers: rescale y"
        )
    p = problem.n_features
    if float(p) * np.minimum(problem.data.rows.sizes, p + 1).sum() > _MAX_COEFFICIENTS:
        raise ValueError(f"build_miqp would need over {_MAX_COEFFICIENTS:,.0f} coefficients: use solve")
    # A close fit has a tiny objective however large y is, so it takes an incumbent to tell.
    ledger = Ledger(Program.of(problem), rel_gap=0.1)
    presolve(subproblems_of(ledger, SearchSettings()))
    if 0 < ledger.incumbent < _MIN_OBJECTIVE:
        factor = 10 ** math.ceil(-math.log10(ledger.incumbent) / 2)
        raise ValueError(
            f"an objective of {ledger.incumbent:.1e} is too small for build_miqp's solvers, whose tolerances "
            f"are absolute: rescale y by {factor:g}, and any mu by the square of that, or use solve"
        )


def _units(problem: Problem) -> tuple[float, Floats]:
    """The unit of the residuals, and of each feature's coefficients. A solver's tolerances are absolute.

    A small y makes neither of them smaller, since a constraint such as Σw = 1 takes no heed of y.
    A large y's size is shared between the residuals and their cost: solvers fail where either is huge.
    """
    (panel, y), n, grouping = problem.data.compressed, len(problem.data.y), problem.data.features.grouping
    y_size = math.sqrt(y @ y / n)
    x_sizes = np.sqrt(grouping.total((panel.matrix**2).sum(axis=0)) / n + 1 / problem.gamma)
    return math.sqrt(max(y_size, 1.0)), np.maximum(y_size, np.minimum(x_sizes, 1.0)) / x_sizes


def _switch(owner: list[int], block: Any, cluster: int, column: int) -> list[Any]:
    """At most one of these is nonzero. Neither is w or s, since some interfaces refuse one that is fixed."""
    return [block.unused[owner[column]], block.v[cluster, column]]
