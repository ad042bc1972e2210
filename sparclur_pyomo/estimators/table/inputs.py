"""scikit-learn's validation of X, without its copies."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from sklearn.utils import assert_all_finite, check_array
from sklearn.utils.validation import validate_data

from sparclur_pyomo.data.design import as_matrix
from sparclur_pyomo.estimators.table.schema import Schema, require_distinct_names


def training_input(estimator: Any, X: Any, y: Any) -> tuple[Any, list[str] | None]:
    """X as a table or a numeric matrix, and the names of its columns if it has any."""
    if y is None:
        raise ValueError(f"{type(estimator).__name__} requires y to be passed, but the target y is None")
    X = as_table(X)
    require_distinct_names(X)
    checked = _checked(estimator, X, mixed=getattr(estimator, "cluster_column", None) is not None)
    validate_data(estimator, X if hasattr(X, "columns") else checked, skip_check_array=True)
    return checked, list(estimator.feature_names_in_) if hasattr(estimator, "feature_names_in_") else None


def prediction_input(estimator: Any, X: Any, schema: Schema) -> Any:
    """X in a form that the schema can read. A table with labels needs only the columns in use."""
    X = as_table(X)
    if schema.matches_by_label(X):
        return X
    checked = _checked(estimator, X, mixed=bool(schema.levels or schema.cluster_columns))
    validate_data(estimator, X if hasattr(X, "columns") else checked, reset=False, skip_check_array=True)
    if type(checked) is np.ndarray:
        assert_all_finite(checked, allow_nan=bool(schema.fills), input_name="X")
    return pd.DataFrame(checked) if schema.levels else checked


def as_table(X: Any) -> Any:
    """A table of Polars, Arrow or the like as one of pandas. Anything else stays as it is."""
    if isinstance(X, pd.DataFrame) or hasattr(X, "__dask_graph__"):
        return X
    table = nw.from_native(X, pass_through=True)
    if isinstance(table, nw.LazyFrame):
        raise TypeError("a lazy table has no rows yet: collect it first")
    if not isinstance(table, nw.DataFrame):
        return X
    # `to_pandas` would need PyArrow, which users of Polars may not have.
    return pd.DataFrame({column.name: _cells(column) for column in table.iter_columns()}, copy=False)


def _cells(column: Any) -> Any:
    if column.dtype not in (nw.Categorical, nw.Enum):
        return column.to_numpy()
    # Polars keeps no order for the levels of a Categorical.
    ordered = column.dtype == nw.Enum or not column.implementation.is_polars()
    return pd.Categorical(column.to_list(), column.cat.get_categories().to_list() if ordered else None)


def _checked(estimator: Any, X: Any, *, mixed: bool) -> Any:
    if isinstance(X, pd.DataFrame):
        if X.empty:
            raise ValueError(f"X needs at least one row and one column, but has shape {X.shape}")
        return X
    if hasattr(X, "__dask_graph__"):
        as_matrix(X)  # This refuses a Dask frame, with advice.
        return X
    if mixed and (isinstance(X, list) or (isinstance(X, np.ndarray) and X.dtype.kind in "OUS")):
        return pd.DataFrame(X).infer_objects()
    checked = check_array(X, accept_sparse=True, ensure_all_finite=False, estimator=estimator, input_name="X")
    # The core reads a memory map in blocks, so it must stay one.
    return X if isinstance(X, np.memmap) else checked
