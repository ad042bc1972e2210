"""scikit-learn estimators, their stability, and saving."""

from sparclur_pyomo.estimators.classification import (
    SparClurClassifier,
    SparClurClassifierCV,
    SparClurTreeClassifier,
    SparClurTreeClassifierCV,
)
from sparclur_pyomo.estimators.cox import SparClurCox, SparClurCoxCV
from sparclur_pyomo.estimators.regression import (
    SparClurRegressor,
    SparClurRegressorCV,
    SparClurTreeRegressor,
    SparClurTreeRegressorCV,
)
from sparclur_pyomo.estimators.resampling import stability
from sparclur_pyomo.estimators.saving import load, save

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
    "load",
    "save",
    "stability",
]
