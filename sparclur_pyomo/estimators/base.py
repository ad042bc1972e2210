"""The scikit-learn face of a fit. An estimator holds its arguments, and then their `FittedModel`."""

import sys
import traceback
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import assert_all_finite, check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from sparclur_pyomo.data import checks
from sparclur_pyomo.data.arrays import Floats, Ints
from sparclur_pyomo.data.design import as_matrix
from sparclur_pyomo.data.features import as_items
from sparclur_pyomo.estimators import text
from sparclur_pyomo.estimators.fitting import fit_model
from sparclur_pyomo.estimators.model import FittedModel
from sparclur_pyomo.estimators.settings import SAVED_AS, CommonOptions, FitSettings, SearchOptions
from sparclur_pyomo.estimators.table import Sample
from sparclur_pyomo.estimators.table.columns import as_table


class Estimator(CommonOptions, BaseEstimator):
    """Subclasses are dataclasses, which write the flat ``__init__`` that scikit-learn needs."""

    _task: Any
    """The subclass of `Task` that reads y."""
    _model: FittedModel
    _coef: Floats

    def summary(self) -> str:
        """The certificate, and each cluster's size, fit and equation in the user's units."""
        return text.summary(model_of(self))

    def to_frame(self) -> pd.DataFrame:
        """The intercepts and the support's coefficients, one row a cluster (and class)."""
        model = model_of(self)
        names = [model.schema.feature_names[feature] for feature in model.equations.support]
        return model.equations.to_frame(names, model.task.classes, with_intercept=model.task.has_intercept)

    @property
    def required_columns_(self) -> list[str]:
        """The columns of a table that ``predict`` reads."""
        model = model_of(self)
        return [model.schema.column_names[column] for column in model.required_columns()]

    @property
    def coef_(self) -> Floats:
        """The coefficients, with a column for each of ``feature_names_``."""
        schema, coef = model_of(self).schema, self._coef
        # scikit-learn's selectors take any ``coef_`` for a matrix over the columns of X, and no tag turns
        # that off. They read ``feature_importances_`` only if there is none.
        for_selector = sys._getframe(1).f_globals.get("__name__", "").startswith("sklearn.feature_selection")
        if for_selector and (coef.ndim > 2 or not np.array_equal(schema.source, range(schema.n_columns))):
            raise AttributeError("coef_ is not a matrix over the columns of X: use feature_importances_")
        return coef

    @property
    def feature_importances_(self) -> Floats:
        """A share for each column of X, which is zero unless the column is chosen."""
        return model_of(self).importances()

    def __getstate__(self) -> dict[str, Any]:
        """A pickle leaves out the problems, which hold the training data."""
        state = {name: value for name, value in super().__getstate__().items() if name != "problem_"}
        return state | ({"_model": replace(self._model, problems=())} if "_model" in state else {})

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.target_tags.required = True
        tags.input_tags.allow_nan = self.missing == "median"
        return tags


# The four forms differ only in their arguments. Clusters are either given or grown as the leaves of a tree,
# and q and γ are either given or cross-validated.


@dataclass(kw_only=True, eq=False, repr=False)
class PlainForm(Estimator):
    q: int | None = field(default=10, kw_only=False)
    gamma: float | str = "auto"
    cluster_column: Any = None

    def fit(
        self, X: Any, y: Any, clusters: Any = None, sample_weight: Any = None, *, offset: Any = None
    ) -> Self:
        """Choose the features and fit every cluster.

        Parameters
        ----------
        X : DataFrame, array or sparse matrix
            A DataFrame's text and categories become indicators, one group for each column.
        y : array-like
            Responses, counts, class labels, or times and events.
        clusters : array-like, optional
            A label for each row, unless ``cluster_column`` gives it. With neither, all rows are one cluster.
        sample_weight : array-like, optional
            A weight counts as repeated rows.
        offset : float or array-like, optional
            For Poisson loss, a known part of the log mean, such as the logarithm of each row's exposure.
        """
        return train(self, X, y, clusters, sample_weight, offset=offset)


@dataclass(kw_only=True, eq=False, repr=False)
class CVForm(SearchOptions, Estimator):
    cluster_column: Any = None

    def fit(
        self,
        X: Any,
        y: Any,
        clusters: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        offset: Any = None,
    ) -> Self:
        """Choose q and γ, then fit on all rows. Rows that share a label in ``groups`` stay in one fold."""
        return train(self, X, y, clusters, sample_weight, groups, offset)


@dataclass(kw_only=True, eq=False, repr=False)
class TreeEstimator(Estimator):
    tree: Any = "linear"
    min_samples_leaf: float = 30

    def apply(self, X: Any) -> Any:
        """The leaf of each row: one of ``clusters_``."""
        return model_of(self).leaves(prediction_input(self, X), allow_unseen=self.unseen == "pooled")

    def export_text(self) -> str:
        """The tree, with each leaf's rule and equation."""
        return text.tree_text(model_of(self))


@dataclass(kw_only=True, eq=False, repr=False)
class TreeForm(TreeEstimator):
    q: int | None = field(default=10, kw_only=False)
    gamma: float | str = "auto"
    max_depth: int = 3

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> Self:
        """Grow the tree, then choose the features and fit every leaf."""
        return train(self, X, y, None, sample_weight, offset=offset)


@dataclass(kw_only=True, eq=False, repr=False)
class TreeCVForm(SearchOptions, TreeEstimator):
    max_depths: Any = (0, 1, 2, 3, 4)

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, *, offset: Any = None
    ) -> Self:
        """Choose the depth, q and γ together, then fit on all rows. Each fold grows its own tree."""
        return train(self, X, y, None, sample_weight, groups, offset)


E = TypeVar("E", bound=Estimator)


def train(
    estimator: E,
    X: Any,
    y: Any,
    clusters: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    offset: Any = None,
    checkpoint: Any = None,
) -> E:
    """What every ``fit`` does."""
    try:
        _refuse_columns_under_selectors(estimator)
        sample, settings = read_inputs(estimator, X, y, clusters, sample_weight, offset)
        return adopt(estimator, fit_model(sample, replace(settings, checkpoint=checkpoint), groups))
    except BaseException:
        # A fit that fails must not leave the certificate of the one before.
        for name in [name for name in vars(estimator) if name in ("_model", "_coef") or name.endswith("_")]:
            delattr(estimator, name)
        raise


def _refuse_columns_under_selectors(estimator: Any) -> None:
    """These selectors pass some of the columns, with no labels, so a position would mean another column.

    Such a call of ``fit`` is just like a user's own with a narrower array. Only the callers tell them apart.
    """
    callers = {frame.f_code.co_qualname.partition(".")[0] for frame, _ in traceback.walk_stack(None)}
    for selector in callers & {"RFE", "SequentialFeatureSelector"}:
        for name in ("cluster_column", "force_in", "force_out", "mu", "coef_bounds", "interactions"):
            if _names_columns(name, getattr(estimator, name, None)):
                raise ValueError(
                    f"{name} names columns, but {selector} drops and renumbers them: use SelectFromModel"
                )


def _names_columns(option: str, given: Any) -> bool:
    if option == "coef_bounds" and isinstance(given, tuple | list):
        return any(_names_columns("mu", side) for side in given)
    if option in ("mu", "coef_bounds"):
        return isinstance(given, Mapping | pd.Series) and len(given) > 0
    return not isinstance(given, bool | np.bool_ | None) and len(as_items(given, option)) > 0


def settings_of(estimator: Estimator) -> FitSettings:
    names = [option.name for option in fields(FitSettings)]
    given = {name: getattr(estimator, name) for name in names if hasattr(estimator, name)}
    kind = {"task": estimator._task, "has_tree": "tree" in given, "cross_validated": "qs" in given}
    return FitSettings(**given | kind)


def read_inputs(
    estimator: Estimator, X: Any, y: Any, clusters: Any = None, sample_weight: Any = None, offset: Any = None
) -> tuple[Sample, FitSettings]:
    """The data and the settings of a fit, validated."""
    settings = settings_of(estimator).checked()
    for name in ("loss", "constraints"):
        if getattr(settings, name) == SAVED_AS:
            raise ValueError(
                f"a saved model does not hold your own {name}: set {name} to it again before a fit"
            )
    X = _validated(estimator, as_table(X), mixed=settings.cluster_column is not None, y=y)
    return Sample.read(X, y, clusters, sample_weight, offset, settings), settings


def prediction_input(estimator: Any, X: Any) -> Any:
    """X in a form that the schema can read. A table with labels needs only the columns in use."""
    X, schema = as_table(X), model_of(estimator).schema
    if schema.matches_by_label(X):
        return X
    X = _validated(estimator, X, mixed=bool(schema.levels or schema.cluster_columns), reset=False)
    if type(X) is np.ndarray:
        assert_all_finite(X, allow_nan=bool(schema.fills), input_name="X")
    return pd.DataFrame(X) if schema.levels else X


def _validated(estimator: Any, X: Any, *, mixed: bool, **options: Any) -> Any:
    """scikit-learn's validation of X, without its copies. If X may be ``mixed``, its rows may hold text."""
    if hasattr(X, "__dask_graph__"):
        as_matrix(X)  # This refuses a Dask frame, with advice.
    elif mixed and (isinstance(X, list) or (isinstance(X, np.ndarray) and X.dtype.kind in "OUS")):
        X = pd.DataFrame(X).infer_objects()
    elif not isinstance(X, pd.DataFrame):
        array = check_array(
            X, accept_sparse=True, ensure_all_finite=False, estimator=estimator, input_name="X"
        )
        X = X if isinstance(X, np.memmap) else array  # The core reads a memory map in blocks.
    elif X.empty:
        raise ValueError(f"X needs at least one row and one column, but has shape {X.shape}")
    elif repeated := [name for name in X.columns[X.columns.duplicated()] if isinstance(name, str)]:
        raise ValueError(f"X has several columns named {repeated[0]!r}")
    validate_data(estimator, X, skip_check_array=True, **options)
    return X


def require_estimator(model: Any) -> None:
    if not isinstance(model, Estimator):
        raise TypeError(f"model must be a SparClur estimator, not {type(model).__name__}")


def model_of(estimator: Estimator) -> FittedModel:
    check_is_fitted(estimator)
    return estimator._model


def rows_of(estimator: Any, X: Any, clusters: Any) -> tuple[Floats, Ints]:
    """`FittedModel.read`, under the estimator's options as they are now."""
    X, clip = prediction_input(estimator, X), checks.flag(estimator.clip, "clip")
    return model_of(estimator).read(X, clusters, allow_unseen=estimator.unseen == "pooled", clip=clip)


def scores_of(estimator: Any, X: Any, clusters: Any) -> Floats:
    return model_of(estimator).scores(*rows_of(estimator, X, clusters))


def adopt(estimator: Any, model: FittedModel) -> Any:
    """Give an estimator its fitted attributes, after a fit or from a file. None aliases the model."""
    schema, report = model.schema, model.report
    equations, levels, trials = deepcopy((model.equations, schema.levels, model.trials))
    estimator._model = model
    estimator.n_features_in_ = schema.n_columns
    if schema.header is not None:
        estimator.feature_names_in_ = np.array(schema.header, dtype=object)
    estimator.feature_names_ = np.array(schema.feature_names, dtype=object)
    estimator.categories_ = {schema.column_names[column]: found for column, found in levels.items()}
    estimator.support_, estimator.selected_features_ = equations.support, schema.names_of(equations.support)
    estimator.clusters_, estimator.intercept_ = equations.clusters, equations.intercept
    estimator._coef = np.zeros((*equations.intercept.shape, len(schema.source)))
    estimator._coef[..., equations.support] = equations.coef
    estimator.q_, estimator.gamma_, estimator.refit_ = report.q, report.gamma, report.refit
    estimator.certificate_ = model.certificate
    if model.problems:
        estimator.problem_ = model.problems[0] if model.settings.coordinated else model.problems
        estimator.result_ = model.results[0] if model.settings.coordinated else model.results
    if model.task.classes is not None:
        estimator.classes_ = model.task.classes.copy()
    if model.baselines and model.baselines[-1]:
        estimator.event_times_ = model.baselines[-1].times.copy()
    if model.tree is not None:
        estimator.tree_ = model.tree
    if trials:
        estimator.cv_results_ = trials.table | {"params": trials.params}
        estimator.best_index_, estimator.best_params_ = trials.best, trials.params[trials.best]
        estimator.best_score_ = trials.best_score
        if model.tree is not None:
            estimator.max_depth_ = estimator.best_params_["max_depth"]
    return estimator
