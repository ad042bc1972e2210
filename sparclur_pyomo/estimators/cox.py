"""The estimators for times to an event."""

from dataclasses import dataclass, field
from typing import Any, cast

from sparclur_pyomo.data import checks
from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.data.rows import encode
from sparclur_pyomo.estimators.base import CVForm, PlainForm, model_of, scores_of
from sparclur_pyomo.estimators.table.inputs import as_table, prediction_input
from sparclur_pyomo.estimators.table.sample import read_weights
from sparclur_pyomo.estimators.tasks.survival import Survival, concordance
from sparclur_pyomo.oracle.losses.cox import Cox


@dataclass(kw_only=True, eq=False, repr=False)
class CoxModel:
    """What the two Cox estimators add to their forms."""

    fit_intercept: bool = field(default=False, init=False)

    _task = Survival

    def predict(self, X: Any, clusters: Any = None) -> Floats:
        """Each row's log relative hazard ``xᵀw_j``. It compares the rows of one stratum only."""
        return scores_of(self, X, clusters)

    def predict_survival(self: Any, X: Any, times: Any, clusters: Any = None) -> Floats:
        """Rows × times: the chance of no event up to and at each time, from the stratum's Breslow baseline.

        A curve stays level after its stratum's last event.
        """
        model = model_of(self)
        X, times = prediction_input(self, X, model.schema), cast(Survival, model.task).read_times(times)
        clip = checks.flag(self.clip, "clip")
        return model.survival(X, times, clusters, allow_unseen=self.unseen == "pooled", clip=clip)

    def score(self: Any, X: Any, y: Any, clusters: Any = None, sample_weight: Any = None) -> float:
        """Harrell's concordance over the pairs of rows that share a stratum; NaN if none can be ordered."""
        scores, schema = self.predict(X, clusters), model_of(self).schema
        labels = schema.clusters(prediction_input(self, X, schema), as_table(clusters))
        owner = encode([0] * len(scores) if labels is None else labels, "clusters")[0]
        return concordance(
            scores, Cox.read(as_table(y), len(scores)).values, read_weights(sample_weight, len(scores)), owner
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.target_tags.required = True
        return tags


@dataclass(kw_only=True, eq=False, repr=False)
class SparClurCox(CoxModel, PlainForm):
    """A Cox model for each stratum, all on the same few features, chosen with a proof of optimality.

    y has two columns: the time, and 1 for an event or 0 for a censored row. Each cluster is a stratum, with
    a baseline hazard and coefficients of its own. Tied times are treated by Breslow's method.

    The arguments are `SparClurRegressor`'s, without ``loss`` and ``fit_intercept``.
    """


@dataclass(kw_only=True, eq=False, repr=False)
class SparClurCoxCV(CoxModel, CVForm):
    """`SparClurCox`, with q and γ chosen by the partial likelihood of the held-out rows.

    It takes `SparClurRegressorCV`'s arguments. A number of folds is stratified by cluster and event.
    """
