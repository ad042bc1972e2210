"""scikit-learn estimators, what is read from them, and saving."""

from sparclur_pyomo.estimators.classes import (
    SparClurClassifier,
    SparClurClassifierCV,
    SparClurCox,
    SparClurCoxCV,
    SparClurRegressor,
    SparClurRegressorCV,
    SparClurTreeClassifier,
    SparClurTreeClassifierCV,
    SparClurTreeRegressor,
    SparClurTreeRegressorCV,
)
from sparclur_pyomo.estimators.loading import load
from sparclur_pyomo.estimators.saving import save
from sparclur_pyomo.estimators.statistics.intervals import inference
from sparclur_pyomo.estimators.statistics.resampling import stability
from sparclur_pyomo.estimators.statistics.sizes import best_by_size

__all__ = [
    "SparClurClassifier",
    "SparClurClassifierCV",
    "SparClurCox",
    "SparClurCoxCV",
    "SparClurRegressor",
    "SparClurRegressorCV",
    "SparClurTreeClassifier",
    "SparClurTreeClassifierCV",
    "SparClurTreeRegressor",
    "SparClurTreeRegressorCV",
    "best_by_size",
    "inference",
    "load",
    "save",
    "stability",
]
