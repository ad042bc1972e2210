"""The compact perspective formulation, for solvers that handle cones."""

import math

import numpy as np
import pyomo.environ as pyo

from sparclur_pyomo.modelling.block import add_indicators
from sparclur_pyomo.modelling.coefficients import CoefficientVar
from sparclur_pyomo.problem import Problem, require_problem
from sparclur_pyomo.runtime.expressions import linear

_MAX_COEFFICIENTS = 2e7


def build_miqp(problem: Problem) -> pyo.ConcreteModel:
    """The whole problem as one model, for SCIP, Gurobi or CPLEX. Its objective is the problem's::

        minimise    ½ Σ residual²  +  Σ t_i / (2γ)  +  Σ μ_i s_i
        subject to  residual_j = y_j − X_j w_j,   Σ_j w_ji² ≤ s_i t_i,   Σ s ≤ q

    ``w`` is indexed by cluster and column, each a position or a name, and obeys ``coef_bounds``, ``common``
    and ``coupling``. Constraints are centred, weighted and rotated, to at most p + 1 a cluster.
    """
    require_problem(problem)
    if problem.loss != "squared" or math.isinf(problem.gamma):
        raise ValueError("build_miqp needs loss='squared' and a finite gamma")
    data, p = problem.data, problem.n_features
    if float(p) * np.minimum(data.rows.sizes, p + 1).sum() > _MAX_COEFFICIENTS:
        raise ValueError(f"build_miqp would need over {_MAX_COEFFICIENTS:,.0f} coefficients: use solve")
    panel, y = data.compressed
    clusters, grouping = range(panel.rows.n_clusters), data.features.grouping

    model = pyo.ConcreteModel(name="perspective")
    add_indicators(model, problem, np.arange(grouping.size))
    # On any support, the best w has a ridge term of at most c(∅).
    squares = np.full(len(clusters), y @ y) if problem.common or problem.coupling else panel.rows.sums(y * y)
    limits = np.sqrt(problem.gamma * squares)[:, None, None] * np.tile([[-1.0], [1.0]], p)
    limits = (limits if problem.bounds is None else problem.bounds.clip(limits)).transpose(0, 2, 1).tolist()
    model.w = CoefficientVar(problem, bounds=lambda _, j, column: tuple(limits[j][column]))
    model.t = pyo.Var(range(grouping.size), bounds=(0, problem.gamma * float(y @ y)))
    model.residual = pyo.Var(range(len(y)))

    model.fit, model.perspective, model.switches = (pyo.ConstraintList() for _ in range(3))
    for j, rows in enumerate(panel.rows.slices):
        for row in range(rows.start, rows.stop):
            columns = np.flatnonzero(panel.matrix[row]).tolist()
            variables = [model.residual[row], *(model.w[j, column] for column in columns)]
            model.fit.add(linear([1.0, *panel.matrix[row, columns]], variables) == float(y[row]))
    penalised = clusters[:1] if problem.common else clusters
    if problem.common:
        model.common = pyo.Constraint(clusters[1:], range(p), rule=lambda m, j, i: m.w[j, i] == m.w[0, i])
    for i, s in model.s.items():
        weights = [model.w[j, column] for j in penalised for column in grouping.columns([i]).tolist()]
        model.perspective.add(sum(w**2 for w in weights) <= s * model.t[i])
        # The cone alone lets a weight as large as the square root of the solver's tolerance through.
        for w in weights:
            model.switches.add(w <= w.ub * s)
            model.switches.add(-w <= -w.lb * s)
    model.objective = pyo.Objective(
        expr=0.5 * sum(residual**2 for residual in model.residual.values())
        + linear(0.5 / problem.gamma, list(model.t.values()))
        + linear(problem.prices, list(model.s.values()))
        + sum(
            weight / 2 * (model.w[j, i] - model.w[k, i]) ** 2
            for (j, k), weight in problem.coupling.items()
            for i in range(p)
        )
    )
    # A cone holds at any support, so a feasibility check may pass over these constraints.
    model._cones = list(model.perspective.values())
    return model
