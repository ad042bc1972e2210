"""Studies that take many solves: solvers compared, their masters as a test set, and why a model fails."""

from sparclur_pyomo.study.comparison import compare
from sparclur_pyomo.study.export import export_masters
from sparclur_pyomo.study.infeasibility import find_conflict

__all__ = ["compare", "export_masters", "find_conflict"]
