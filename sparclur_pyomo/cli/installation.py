"""``demo``, ``solvers`` and ``compile``: the commands that try an installation, or prepare it.

Each imports what it needs, since scikit-learn, Pyomo and numba are all slow to load.
"""

from argparse import Namespace

import numpy as np

import sparclur_pyomo as sp

_INTRODUCTION = """\
Diabetes progression (y) in 442 patients, from Efron, Hastie, Johnstone and Tibshirani (2004).
Each sex gets its own equation, and both must use the same 4 of the 9 measurements.
"""
_ENDING = """
No choice of 4 features has an objective below the bound. For a table of your own:
  sparclur-pyomo fit FILE --target COL --cluster COL -q 4"""
_COLUMNS = 6
_EXAMPLES = [("logistic", 4), ("logistic", 24), ("squared", 4), ("squared", 12)]
"""For each kernel, the loss and the number of rows of a problem that uses it. The largest kernel is first."""


def demo(args: Namespace) -> str:
    from sparclur_pyomo.datasets import _diabetes

    model = sp.SparClurRegressor(q=4, cluster_column="sex", method="oa", solver=args.solver)
    return "\n".join([_INTRODUCTION, model.fit(*_diabetes()).summary(), _ENDING])


def solvers(args: Namespace) -> str:
    from sparclur_pyomo.master.solvers import INSTALL_HINTS, TREE_SOLVERS, available_solvers

    installed = available_solvers()
    lines = [f"{'solver':8}{'methods':10}status"]
    for name, hint in INSTALL_HINTS.items():
        methods = "oa, lazy" if name in TREE_SOLVERS else "oa"
        lines.append(f"{name:8}{methods:10}{'installed' if name in installed else f'missing: {hint}'}")
    return "\n".join(lines)


def compile_kernels(args: Namespace) -> str:
    from joblib import Parallel, cpu_count, delayed

    # numba lets one thread of a process compile at a time, so the kernels get processes.
    run = Parallel(n_jobs=min(cpu_count(), len(_EXAMPLES)), batch_size=1)
    return "\n".join(sorted(run(delayed(_compile_kernel)(loss, n) for loss, n in _EXAMPLES)))


def _compile_kernel(loss: str, n: int) -> str:
    from sparclur_pyomo.problem import Problem
    from sparclur_pyomo.program import Program
    from sparclur_pyomo.search.ledger import Ledger
    from sparclur_pyomo.search.options import SearchSettings
    from sparclur_pyomo.search.subproblem import subproblems_of
    from sparclur_pyomo.tree import compiled_tree
    from sparclur_pyomo.tree.kernels.constraints import NodeConstraints

    X = np.random.default_rng(0).normal(size=(n, _COLUMNS))
    program = Program.of(Problem(X, np.arange(n) % 2, gamma=1.0, mu=1.0, loss=loss))
    [whole] = subproblems_of(Ledger(program, rel_gap=0.0), SearchSettings())
    tree = compiled_tree(whole.restrict(whole.features), with_diagonal=False)  # This compiles its kernel.
    assert tree is not None
    worker, kernel = tree.worker, tree.engine.kernel
    worker.constraints = NodeConstraints(*worker.constraints)  # Side constraints need a version of their own.
    worker.step(0.0, 0)
    if kernel.stats.cache_path is None:
        raise OSError("the cache of kernels cannot be written: set NUMBA_CACHE_DIR to a writable folder")
    return f"{kernel.__name__} is cached in {kernel.stats.cache_path}"
