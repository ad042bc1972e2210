"""The problem that every method solves."""

import copy
import math
import uuid
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sparclur_pyomo.data import checks
from sparclur_pyomo.data.arrays import Floats, Support
from sparclur_pyomo.data.data import Data
from sparclur_pyomo.data.design import Blocks
from sparclur_pyomo.data.features import Features
from sparclur_pyomo.oracle import Loss, make_oracle, response_reader
from sparclur_pyomo.oracle.base import Cut, Oracle
from sparclur_pyomo.oracle.bounds import read_bounds


class Problem:
    """Sparse regression in which every cluster has its own coefficients, on one shared support S::

        minimise   Σ_j Σ_{i in cluster j} ω_i · loss(y_i, x_iᵀw_j + b_j)
                   + Σ_j ‖w_j‖² / (2γ) + Σ_{k in S} μ_k
        subject to |S| ≤ q,  w_j = 0 outside S

    X is read where it lies, not copied, so leave it unchanged while the problem is in use.

    Parameters
    ----------
    X
        n × p numbers: an array, lists, a DataFrame, or a sparse, memory-mapped or Dask array.
    y
        n responses, counts or class labels. For Cox loss, n × 2: the time, and 1 for an event or else 0.
    clusters
        A hashable label for each row. None means one cluster.
    gamma
        The ridge's γ; ``math.inf`` for plain best-subset regression.
    q
        The most features, or groups, that may be chosen. Forced ones count.
    mu
        The price of a feature, or group: one number for all, a sequence with one for each, or a mapping
        from names in which the rest are free.
    loss
        ``"squared"`` is ½(y − ŷ)². ``"logistic"`` (two classes) and ``"multinomial"`` are the negative
        log-likelihood, ``"poisson"`` is half the deviance, and ``"cox"`` is minus Breslow's log partial
        likelihood, with clusters as strata. An instance of `Loss` or `Oracle` is your own.
    fit_intercept
        Give each cluster an unpenalised b_j that does not count in q. Cox loss has none.
    sample_weight
        ω. A weight counts as repeated rows, so a row of weight zero is absent.
    feature_groups
        A label for each column. Columns with one label enter together and count once.
    force_in, force_out
        Column positions or names. Naming a column names its group. More forced in than q is an error.
    feature_names
        By default a DataFrame's columns, or else ``x0``, ``x1``, ….
    offset
        For Poisson loss, a known part of the log mean, such as a log exposure: one number, or one a row.
    coef_bounds
        ``(lower, upper)`` for every cluster's coefficients, with lower ≤ 0 ≤ upper. Each is one number, one
        a column, or None for no bound. A mapping from columns to pairs leaves the rest free.
    common
        Give all clusters one w, which is penalised once. Each keeps its intercept or baseline hazard.
    coupling
        A mapping from pairs of clusters' labels to weights λ, each of which adds ``½ λ ‖w_j − w_k‖²``. For
        squared, logistic and Poisson loss.

    Attributes
    ----------
    gamma, q, loss, feature_names
        As given. For other values, make another problem or use `solve_path`.
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        clusters: Any = None,
        *,
        gamma: float,
        q: int | None = None,
        mu: Any = 0.0,
        loss: str | Loss | Oracle = "squared",
        fit_intercept: bool = False,
        sample_weight: Any = None,
        feature_groups: Any = None,
        force_in: Any = (),
        force_out: Any = (),
        feature_names: Any = None,
        offset: Any = None,
        coef_bounds: Any = None,
        common: bool = False,
        coupling: Any = None,
    ) -> None:
        data = X
        if not isinstance(data, Data):
            data = Data(
                X,
                y,
                clusters,
                fit_intercept=fit_intercept,
                sample_weight=sample_weight,
                feature_groups=feature_groups,
                feature_names=feature_names,
                offset=offset,
                read=response_reader(loss),
            )
        self.data: Data = data
        self.loss: Any = loss
        self.bounds = read_bounds(coef_bounds, data.features)
        self.forced_in: Support = data.features.resolve(force_in, "force_in")
        self.forced_out: Support = data.features.resolve(force_out, "force_out")
        for both in set(self.forced_in) & set(self.forced_out):
            raise ValueError(f"{data.features.label(both)!r} is in both force_in and force_out")
        self.common = checks.flag(common, "common")
        self.coupling: dict[tuple[int, int], float] = {}
        """The positive weights, by pairs of the clusters' positions."""
        self.constraints: tuple[Any, Floats] | None = None
        if coupling is not None:
            from sparclur_pyomo.oracle.linked import read_coupling

            self._require_plain_loss("coupling")
            self.coupling = read_coupling(coupling, data.clusters)
        if self.common and self.coupling:
            raise ValueError("coupling has no effect with common=True, which makes the coefficients equal")
        self._set_sizes(gamma, q, mu)
        self.oracle = self._make_oracle()

    @classmethod
    def from_blocks(cls, Xs: Sequence[Any], ys: Sequence[Any], **options: Any) -> "Problem":
        """One X and one y a cluster, labelled 0, 1, …. Weights and offsets may come in blocks too."""
        Xs, ys = list(Xs), list(ys)
        if len(Xs) != len(ys) or not Xs:
            raise ValueError(f"Xs and ys need one block a cluster, but hold {len(Xs)} and {len(ys)}")
        shapes = [np.shape(X) for X in Xs]
        for j, shape in enumerate(shapes):
            if len(shape) != 2 or shape[1:] != shapes[0][1:] or shape[0] == 0:
                raise ValueError(f"Xs[{j}] has shape {shape}: each block needs rows, and the same columns")
        if all(isinstance(X, pd.DataFrame) for X in Xs):
            for j, X in enumerate(Xs):
                if not X.columns.equals(Xs[0].columns):
                    raise ValueError(f"Xs[{j}] has other column names, or another order, than Xs[0]")
            options.setdefault("feature_names", Xs[0].columns)
        for name in ("sample_weight", "offset"):
            blocks = options.get(name)
            if isinstance(blocks, list | tuple) and blocks and np.ndim(blocks[0]) > 0:
                options[name] = _joined(blocks, name, shapes)
        clusters = np.repeat(np.arange(len(Xs)), [shape[0] for shape in shapes])
        return cls(Blocks(Xs), _joined(ys, "ys", shapes), clusters, **options)

    @classmethod
    def from_data(cls, data: Data, **options: Any) -> "Problem":
        """Pose a problem on data that is already validated, sharing its caches."""
        return cls(data, None, **options)

    def replace(self, **changes: Any) -> "Problem":
        """The same problem with another q, mu or gamma. It keeps the oracle unless gamma changes."""
        other = copy.copy(self)
        sizes: dict[str, Any] = {"gamma": self.gamma, "q": self.q, "mu": self.mu}
        other._set_sizes(**(sizes | changes))
        if other.gamma != self.gamma:
            other.oracle = other._make_oracle()
        return other

    def constrained(self, matrix: Any, sides: Floats) -> "Problem":
        """The same problem under ``matrix · w ≤ sides``, where cluster j's w_i is column ``i·J + j``."""
        self._require_plain_loss("a constraint on w")
        other = copy.copy(self)
        for cached in ("null_value", "loss_size"):
            vars(other).pop(cached, None)
        other.constraints = matrix, sides
        other.oracle = other._make_oracle()
        return other

    @property
    def gamma(self) -> float:
        return self._gamma

    @property
    def q(self) -> int | None:
        return self._q

    @property
    def mu(self) -> float | Floats:
        """The one price of all features, or else an array with a price for each entry of s."""
        return self._mu

    @property
    def prices(self) -> Floats:
        return np.broadcast_to(self._mu, self.data.features.grouping.size)

    @cached_property
    def null_value(self) -> float:
        """c(∅)."""
        return self.oracle.value(())

    @cached_property
    def loss_size(self) -> float:
        """The size of the loss, for scaling: c(∅), unless that is infinite."""
        return self.null_value if math.isfinite(self.null_value) else self.oracle.typical_value()

    @property
    def loss_unit(self) -> float:
        """The unit of η. It puts the loss near 1000, since solvers give false bounds on small objectives."""
        return max(self.loss_size, float(self.prices.min())) / 1000 or 1.0

    @property
    def n_features(self) -> int:
        """p, the number of columns."""
        return self.data.features.n_columns

    @property
    def feature_names(self) -> list[str]:
        return list(self.data.features.names)

    @property
    def groups(self) -> list[Hashable]:
        """A label for each entry of s, from the groups in order of appearance or else the columns' names."""
        features = self.data.features
        return [features.label(feature) for feature in range(features.grouping.size)]

    @property
    def clusters(self) -> list[Hashable]:
        """The clusters' labels, sorted if they can be, else in order of appearance."""
        return list(self.data.clusters)

    def objective(self, support: Any) -> float:
        """The objective at the best coefficients on some columns, whether or not q allows them."""
        chosen = self.data.features.support(support, "support")
        return self.oracle.value(chosen) + float(self.prices[list(chosen)].sum())

    def __repr__(self) -> str:
        data, mu = self.data, f"{self.mu:g}" if isinstance(self.mu, float) else "by feature"
        return (
            f"Problem(n={len(data.y)}, p={self.n_features}, clusters={len(data.clusters)}, "
            f"gamma={self.gamma:g}, q={self.q}, mu={mu}, loss={self.loss!r})"
        )

    def _require_plain_loss(self, what: str) -> None:
        if self.loss not in ("squared", "logistic", "poisson"):
            loss = repr(self.loss) if isinstance(self.loss, str) else type(self.loss).__name__
            raise ValueError(f"{what} needs loss='squared', 'logistic' or 'poisson', not {loss}")

    def _make_oracle(self) -> Oracle:
        n_clusters = len(self.data.clusters)
        basis = np.ones((n_clusters, 1)) if self.common and n_clusters > 1 else None
        if self.coupling:
            from sparclur_pyomo.oracle.linked import coupled_basis

            basis = coupled_basis(self.coupling, n_clusters, self.gamma)
        if self.constraints is None and not (self.coupling and self.bounds):
            return make_oracle(self.loss, self.data, self.gamma, self.bounds, basis)
        from sparclur_pyomo.oracle.constrained import constrained_oracle

        return constrained_oracle(self.loss, self.data, self.gamma, self.bounds, basis, self.constraints)

    def _set_sizes(self, gamma: float, q: int | None, mu: Any) -> None:
        self.identity = uuid.uuid4().hex
        self._gamma = checks.number(gamma, "gamma", positive=True, finite=False)
        self._q = None if q is None else checks.count(q, "q")
        self._mu = read_prices(mu, self.data.features)
        if self._q is not None and len(self.forced_in) > self._q:
            raise ValueError(f"force_in names {len(self.forced_in)} features, but q is only {q}")
        if math.isinf(self._gamma):
            self._check_determined()

    def _check_determined(self) -> None:
        data = self.data
        allowed = data.features.grouping.size - len(self.forced_out)
        needed = min(allowed, allowed if self.q is None else self.q)
        if self.coupling:
            raise ValueError("coupling needs a finite gamma; 1e6 is a very weak ridge")
        if self.common:
            needed += data.fit_intercept * len(data.clusters)
            if len(data.y) < needed:
                raise ValueError(
                    f"gamma=inf is not well posed: there are {len(data.y)} rows for up to {needed} "
                    "coefficients. Use a finite gamma"
                )
            return
        needed += data.fit_intercept
        smallest = int(data.rows.sizes.argmin())
        if data.rows.sizes[smallest] < needed:
            raise ValueError(
                f"gamma=inf is not well posed: cluster {data.clusters[smallest]!r} has "
                f"{data.rows.sizes[smallest]} rows for up to {needed} coefficients. Use a finite gamma"
            )


def require_problem(problem: Any) -> None:
    if not isinstance(problem, Problem):
        raise TypeError(f"problem must be a Problem, not {type(problem).__name__}")


def _joined(blocks: Sequence[Any], argument: str, shapes: list[tuple[int, ...]]) -> Any:
    """The clusters' blocks end to end. Each must have as many rows as its block of X."""
    if len(blocks) != len(shapes):
        raise ValueError(f"{argument} needs one block a cluster, but holds {len(blocks)} for {len(shapes)}")
    for j, (block, shape) in enumerate(zip(blocks, shapes, strict=True)):
        if np.shape(block)[:1] != shape[:1]:
            raise ValueError(f"{argument}[{j}] has shape {np.shape(block)}, but Xs[{j}] has {shape[0]} rows")
    return np.concatenate([np.ravel(block) if np.size(block) == len(block) else block for block in blocks])


def read_prices(mu: Any, features: Features) -> float | Floats:
    if isinstance(mu, str) or not isinstance(mu, Iterable):
        return checks.number(mu, "mu")
    if isinstance(mu, Mapping | pd.Series):
        prices = np.full(features.grouping.size, np.nan)
        for name, price in mu.items():
            [feature] = features.resolve(name, "mu")
            features.require_own_group(name, feature)
            if checks.number(price, f"mu[{name!r}]") != prices[feature] and not np.isnan(prices[feature]):
                raise ValueError(f"mu gives the group {features.label(feature)!r} two prices")
            prices[feature] = price
        prices = np.nan_to_num(prices)
    else:
        entry = "feature" if features.group_labels is None else "group"
        prices = checks.vector(mu, "mu", features.grouping.size, entry=entry)
        for feature in np.flatnonzero(prices < 0).tolist():
            raise ValueError(
                f"mu must be at least zero, but is {prices[feature]} for {features.label(feature)!r}"
            )
    prices.flags.writeable = False
    return prices


def tangent_cut(problem: Problem, s: Any) -> Cut:
    """The `Cut` that touches c at s in [0, 1]^p. Its ``value`` is c(s), and its ``gradient`` is ∇c(s)."""
    return problem.oracle.tangent_cut(_point(problem, s))


def diagonal_cut(problem: Problem, s: Any) -> Cut:
    """For squared loss, a `Cut` that equals c at a binary s, and beats the tangent under a weak ridge."""
    if problem.loss != "squared":
        raise ValueError("diagonal_cut needs loss='squared': use tangent_cut")
    point, oracle = _point(problem, s), problem.oracle.restrict(np.arange(problem.oracle.size))
    if not oracle.has_cuts:
        raise ValueError(
            "gamma=inf has no diagonal cut where a cluster's columns are linearly dependent or too many: "
            "use a finite gamma"
        )
    return oracle.expand(point, strong=True).cut


def _point(problem: Problem, s: Any) -> Floats:
    point = checks.vector(s, "s", problem.oracle.size, entry="feature")
    outside = (point < -1e-6) | (point > 1 + 1e-6)
    if outside.any():
        raise ValueError(f"s must lie in [0, 1], but s[{outside.argmax()}] is {point[outside.argmax()]}")
    return point.clip(0.0, 1.0)
