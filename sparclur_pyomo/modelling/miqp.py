"""The compact perspective formulation, for solvers that handle cones."""

import math
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.core.base.var import IndexedVar

from sparclur_pyomo.modelling.block import add_indicators
from sparclur_pyomo.problem import Problem, require_problem
from sparclur_pyomo.runtime.expressions import linear

_MAX_COEFFICIENTS = 2e7


class CoefficientVar(IndexedVar):
    """Coefficients that iterate over (cluster, column) positions, and can also be indexed by names."""

    positions: dict[str, dict[Any, int]]
    """The position of each cluster's label, and of each column's name."""

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, tuple) and len(index) == 2:
            index = tuple(map(self._position, ("cluster", "column"), index))
        return super().__getitem__(index)

    def _position(self, kind: str, item: Any) -> Any:
        if not isinstance(item, str):
            return item
        if item not in self.positions[kind]:
            raise KeyError(f"there is no {kind} named {item!r}")
        return self.positions[kind][item]


def build_miqp(problem: Problem) -> Any:
    """The whole problem as one model, for SCIP, Gurobi or CPLEX. Its objective is the problem's::

        minimise    ½ Σ residual²  +  Σ t_i / (2γ)  +  Σ μ_i s_i
        subject to  residual_j = y_j − X_j w_j,   Σ_j w_ji² ≤ s_i t_i,   Σ s ≤ q

    ``w`` is indexed by cluster and column, each a position or a name, and obeys ``coef_bounds``. Rows are
    centred, weighted and rotated, so that a cluster has at most p + 1 residuals.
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
    limits = np.sqrt(problem.gamma * panel.rows.sums(y * y))[:, None, None] * np.tile([[-1.0], [1.0]], p)
    limits = (limits if problem.bounds is None else problem.bounds.clip(limits)).transpose(0, 2, 1).tolist()
    model.w = CoefficientVar(clusters, range(p), bounds=lambda _, j, column: tuple(limits[j][column]))
    labels = {label: j for j, label in enumerate(data.clusters)}
    model.w.positions = {"cluster": labels, "column": data.features.positions}
    model.t = pyo.Var(range(grouping.size), bounds=(0, problem.gamma * float(y @ y)))
    model.residual = pyo.Var(range(len(y)))

    model.fit, model.perspective, model.switches = (pyo.ConstraintList() for _ in range(3))
    for j, rows in enumerate(panel.rows.slices):
        for row in range(rows.start, rows.stop):
            columns = np.flatnonzero(panel.matrix[row]).tolist()
            variables = [model.residual[row], *(model.w[j, column] for column in columns)]
            model.fit.add(linear([1.0, *panel.matrix[row, columns]], variables) == float(y[row]))
    for i, s in model.s.items():
        weights = [model.w[j, column] for j in clusters for column in grouping.columns([i]).tolist()]
        model.perspective.add(sum(w**2 for w in weights) <= s * model.t[i])
        # The cone alone lets a weight as large as the square root of the solver's tolerance through.
        for w in weights:
            model.switches.add(w <= w.ub * s)
            model.switches.add(-w <= -w.lb * s)
    model.objective = pyo.Objective(
        expr=0.5 * sum(residual**2 for residual in model.residual.values())
        + linear(0.5 / problem.gamma, list(model.t.values()))
        + linear(problem.prices, list(model.s.values()))
    )
    # A cone holds at any support, so a feasibility check may pass over these rows.
    model._cones = list(model.perspective.values())
    return model
