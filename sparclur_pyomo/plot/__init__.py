"""Pictures of models and searches. Each function draws on ``ax``, or a new figure, and returns the Axes."""

from sparclur_pyomo.plot.conflicts import conflict_graph
from sparclur_pyomo.plot.criteria import best_by_size
from sparclur_pyomo.plot.curves import bounds, cv_curve, path
from sparclur_pyomo.plot.dendrogram import tree
from sparclur_pyomo.plot.heatmap import coefficients
from sparclur_pyomo.plot.performance import profile
from sparclur_pyomo.plot.risks import survival

__all__ = [
    "best_by_size",
    "bounds",
    "coefficients",
    "conflict_graph",
    "cv_curve",
    "path",
    "profile",
    "survival",
    "tree",
]
