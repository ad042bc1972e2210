"""Studying solvers: several of them on a family of problems, and their masters as a test set."""

from sparclur_pyomo.study.comparison import compare
from sparclur_pyomo.study.export import export_masters

__all__ = ["compare", "export_masters"]
