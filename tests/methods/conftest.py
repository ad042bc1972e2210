"""The ways to solve a problem."""

import pytest

EVERY = [("oa", name) for name in ("highs", "glpk", "cbc", "scip", "gurobi", "cplex")]
EVERY += [("lazy", name) for name in ("scip", "gurobi", "cplex")] + [("bnb", None)]


@pytest.fixture(params=EVERY, ids=lambda engine: "-".join(filter(None, engine)))
def engine(request, need):
    """`solve`'s options for each exact method on each of its solvers."""
    method, solver = request.param
    return {"method": method, "solver": solver and need(solver)}


@pytest.fixture(params=["oa", "lazy", "bnb"])
def method(request):
    return request.param
