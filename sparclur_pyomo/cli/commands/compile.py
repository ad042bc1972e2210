"""``sparclur-pyomo compile``."""

import math
from argparse import Namespace

import numpy as np

from sparclur_pyomo.methods.branch_and_bound.engines import choose_engine
from sparclur_pyomo.methods.branch_and_bound.worker import Worker
from sparclur_pyomo.methods.options import Options
from sparclur_pyomo.presolve.node import Node
from sparclur_pyomo.presolve.search import Subproblem
from sparclur_pyomo.problem import Problem

_COLUMNS = 6
_EXAMPLES = [("squared", 12), ("squared", 4), ("logistic", 4), ("logistic", 24)]
"""For each kernel, the loss and the number of rows of a problem that uses it."""


def run(args: Namespace) -> str:
    features, lines = np.arange(_COLUMNS), []
    root = Node(features < 0, features >= 0, _COLUMNS, np.ones(_COLUMNS))
    for loss, n in _EXAMPLES:
        X = np.random.default_rng(0).normal(size=(n, _COLUMNS))
        oracle = Problem(X, np.arange(n) % 2, gamma=1.0, loss=loss).oracle.restrict(features)
        engine = choose_engine(Subproblem(features, oracle, root), math.inf, with_diagonal=False)
        assert engine is not None
        Worker(engine, Options())  # A new worker loads or compiles its kernel.
        folder = engine.kernel.stats.cache_path
        if folder is None:
            raise OSError("the cache of kernels cannot be written: set NUMBA_CACHE_DIR to a writable folder")
        lines.append(f"{engine.kernel.__name__} is cached in {folder}")
    return "\n".join(lines)
