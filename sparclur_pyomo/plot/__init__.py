"""Pictures of models and searches. Each function draws on ``ax``, or a new figure, and returns the Axes."""

from sparclur_pyomo.plot.conflicts import conflict_graph
from sparclur_pyomo.plot.models import coefficients, survival, tree
from sparclur_pyomo.plot.searches import bounds, path, profile
from sparclur_pyomo.plot.selection import best_by_size, cv_curve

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
