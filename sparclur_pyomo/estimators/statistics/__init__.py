"""What explains a model: its rivals of each size, its stability, and its intervals."""

from dataclasses import replace
from typing import Any

from sklearn.base import clone

from sparclur_pyomo.estimators.base import Estimator, model_of, read_inputs, train
from sparclur_pyomo.estimators.settings import FitSettings
from sparclur_pyomo.estimators.table import Sample


def read_settled(
    estimator: Any, X: Any, y: Any, clusters: Any, sample_weight: Any, offset: Any, groups: Any = None
) -> tuple[Sample, FitSettings]:
    """`read_inputs`, with what cross-validation chose or would choose. The estimator is left as it is."""
    sample, settings = read_inputs(clone(estimator), X, y, clusters, sample_weight, offset)
    if settings.has_tree and clusters is not None:
        raise ValueError("a tree finds each row's cluster itself: leave clusters out")
    if settings.cross_validated:
        if not hasattr(estimator, "best_params_"):
            estimator = train(clone(estimator), X, y, clusters, sample_weight, groups, offset)
        automatic = isinstance(settings.gammas, str) or model_of(estimator).settings.gamma_from_auto
        settings = replace(settings, cv=None, gamma_from_auto=automatic, **estimator.best_params_)
    return sample, settings


def require_estimator(model: Any) -> None:
    if not isinstance(model, Estimator):
        raise TypeError(f"model must be a SparClur estimator, not {type(model).__name__}")
