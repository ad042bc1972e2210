"""Pictures of models and searches. Each function draws on ``ax``, or a new figure, and returns the Axes."""

from sparclur_pyomo.plot.models import best_by_size, coefficients, cv_curve, survival, tree
from sparclur_pyomo.plot.searches import bounds, conflict_graph, path, profile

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
