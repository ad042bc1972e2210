"""scikit-learn's validation of X, without its copies."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import assert_all_finite, check_array
from sklearn.utils.validation import validate_data

from sparclur_pyomo.estimators.schema import Schema, require_distinct_names


def training_input(estimator: Any, X: Any, y: Any) -> tuple[Any, list[str] | None]:
    """X as a table or a numeric matrix, and the names of its columns if it has any."""
    if y is None:
        raise ValueError(f"{type(estimator).__name__} requires y to be passed, but the target y is None")
    require_distinct_names(X)
    checked = _checked(estimator, X, mixed=getattr(estimator, "cluster_column", None) is not None)
    validate_data(estimator, X if hasattr(X, "columns") else checked, skip_check_array=True)
    return checked, list(estimator.feature_names_in_) if hasattr(estimator, "feature_names_in_") else None


def prediction_input(estimator: Any, X: Any, schema: Schema) -> Any:
    """X in a form that the schema can read. A table with labels needs only the columns in use."""
    if schema.matches_by_label(X):
        return X
    checked = _checked(estimator, X, mixed=bool(schema.levels or schema.cluster_columns))
    validate_data(estimator, X if hasattr(X, "columns") else checked, reset=False, skip_check_array=True)
    if type(checked) is np.ndarray:
        assert_all_finite(checked, allow_nan=bool(schema.fills), input_name="X")
    return pd.DataFrame(checked) if schema.levels else checked


def _checked(estimator: Any, X: Any, *, mixed: bool) -> Any:
    if isinstance(X, pd.DataFrame):
        if X.empty:
            raise ValueError(f"X needs at least one row and one column, but has shape {X.shape}")
        return X
    if hasattr(X, "__dask_graph__"):
        return X
    if mixed and (isinstance(X, list) or (isinstance(X, np.ndarray) and X.dtype.kind in "OUS")):
        return pd.DataFrame(X).infer_objects()
    checked = check_array(X, accept_sparse=True, ensure_all_finite=False, estimator=estimator, input_name="X")
    # The core reads a memory map in blocks, so it must stay one.
    return X if isinstance(X, np.memmap) else checked
