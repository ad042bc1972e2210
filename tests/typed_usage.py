"""What a user's type checker sees. `make lint` runs mypy on this file, and nothing executes it.

mypy reports an ignore that is not needed, so each one asserts that its line is an error.
"""

from typing import assert_type

from matplotlib.axes import Axes

import sparclur_pyomo as sp

data = sp.datasets.make_clustered(60, 8, q=2, n_clusters=2)
problem = sp.Problem(data.X, data.y, data.clusters, gamma=1.0, q=2)
result = sp.solve(problem, method="bnb")

assert_type(result, sp.Result)
assert_type(result.status, sp.Status)
assert_type(result.support, list[int])
assert_type(sp.solve_path(problem, q=[1, 2]), list[sp.Result])
assert_type(sp.tangent_cut(problem, [0] * 8), sp.Cut)
assert_type(sp.metrics.accuracy(data.support, result.support), float)
assert_type(sp.plot.bounds(result), Axes)
assert_type(sp.SparClurRegressor(q=2).fit(data.X, data.y), sp.SparClurRegressor)

sp.slove(problem)  # type: ignore[attr-defined]
sp.solve(3)  # type: ignore[arg-type]
sp.solve(problem, metod="bnb")  # type: ignore[call-arg]
sp.save(result, "model.json")  # type: ignore[arg-type]
sp.plot.bonds(result)  # type: ignore[attr-defined]
print(result.suport)  # type: ignore[attr-defined]
