"""``sparclur-pyomo demo``."""

from argparse import Namespace

import sparclur_pyomo as sp
from sparclur_pyomo.datasets import _diabetes

_INTRODUCTION = """\
Diabetes progression (y) in 442 patients, from Efron, Hastie, Johnstone and Tibshirani (2004).
Each sex gets its own equation, and both must use the same 4 of the 9 measurements.
"""
_ENDING = """
No choice of 4 features has an objective below the bound. For a table of your own:
  sparclur-pyomo fit FILE --target COL --cluster COL -q 4"""


def run(args: Namespace) -> str:
    model = sp.SparClurRegressor(q=4, cluster_column="sex", method="oa", solver=args.solver)
    return "\n".join([_INTRODUCTION, model.fit(*_diabetes()).summary(), _ENDING])
