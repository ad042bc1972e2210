"""What `solve`, `solve_model` and their kin return."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.data.data import read_offset
from sparclur_pyomo.data.design import as_matrix, gather
from sparclur_pyomo.data.equations import Equations, per_class, require_finite
from sparclur_pyomo.data.features import Features, columns_labelled
from sparclur_pyomo.oracle.base import Cut

T = TypeVar("T")


class Status(StrEnum):
    """How a solve ended. Each member equals its string."""

    OPTIMAL = "optimal"
    TIME_LIMIT = "time_limit"
    INTERRUPTED = "interrupted"
    FEASIBLE = "feasible"
    INFEASIBLE = "infeasible"
    UNBOUNDED = "unbounded"


class HistoryEntry(NamedTuple):
    """One entry of `Result.history`."""

    time: float
    iteration: int
    nodes: int
    incumbent: float
    bound: float


@dataclass(kw_only=True)
class Presolve:
    """What happened before the search, and what screening and logic rules did.

    Attributes
    ----------
    root_bound, root_gap
        The relaxation's bound, and its gap from the first incumbent. The gap is NaN if no presolve ran.
    fixed_in, fixed_out
        Positions in s.
    cliques, largest_clique
        The number of cliques, and the size of the largest.
    time, screening_time, rules_time
        Seconds.
    """

    root_bound: float = 0.0
    root_gap: float = float("nan")
    fixed_in: list[int] = field(default_factory=list)
    fixed_out: list[int] = field(default_factory=list)
    cliques: int = 0
    largest_clique: int = 0
    time: float = 0.0
    screening_time: float = 0.0
    rules_time: float = 0.0


@dataclass(kw_only=True, eq=False, repr=False)
class _Certificate:
    """What a solve proved, and what that took."""

    objective: float
    bound: float
    gap: float
    status: Status
    method: str
    solver: str | None
    iterations: int
    nodes: int
    oracle_nodes: int
    time: float
    history: list[HistoryEntry]
    presolve: Presolve

    def _report(self, *details: str) -> str:
        proved = not np.isnan(self.bound)  # A block's result has no bound of its own.
        engine, nodes = self.method, f"{self.nodes} nodes"
        if self.solver:
            engine += f" on {self.solver}"
            nodes += f" and {self.oracle_nodes} by the oracle" if self.oracle_nodes else ""
        lines = [
            f"status     {self.status.value}" + f" (gap {self.gap:.4%})" * proved,
            f"objective  {self.objective:.10g}",
            *[f"bound      {self.bound:.10g}"] * proved,
            *details,
            f"method     {engine}: {self.iterations} iterations, {nodes}, {self.time:.3g} s",
        ]
        if self.status == Status.INFEASIBLE:
            lines.append("cause      find_conflict(model) lists constraints that cannot all hold")
        return "\n".join(lines)


@dataclass(kw_only=True, eq=False, repr=False)
class Result(_Certificate):
    """A model, and the proof of how good it is: no allowed support has an objective below ``bound``.

    Attributes
    ----------
    support, feature_names, groups
        The chosen columns' sorted positions, their names, and their groups.
    coef, intercept
        J × p and J. For multinomial loss, J × classes × p and J × classes.
    clusters, classes
        The labels along the axes of ``coef``. ``classes`` is None for regression.
    objective, bound, gap, status
        The certificate. ``gap`` is ``(objective − bound) / objective``, and ``status`` is a `Status`.
    method, solver
        What ran. ``solver`` is None for ``"bnb"`` and ``"relaxation"``.
    iterations, time
        Master solves (for ``"lazy"``, integer points cut off), and seconds.
    nodes, oracle_nodes
        The nodes of the MIP solver or ``"bnb"``, and those of our own search, for subtree cuts or ``"bnb"``.
    history
        Named tuples ``(time, iteration, nodes, incumbent, bound)``.
    presolve
        A `.Presolve`.
    """

    support: list[int]
    feature_names: list[str]
    groups: list[Hashable]
    clusters: list[Hashable]
    coef: Floats
    intercept: Floats
    classes: list[Hashable] | None
    _features: Features
    _log_link: bool = False
    _has_offset: bool = False

    def decision_function(self, X: Any, clusters: Any = None, *, offset: Any = None) -> Floats:
        """``xᵀw_j + b_j`` for each row, plus any offset; for multinomial loss, for each row and class."""
        if not np.isfinite(self.objective):
            raise ValueError(f"this result holds no model: its status is {self.status.value!r}")
        if self._features.scaled:
            raise ValueError("this result is on an estimator's scaled features: predict with that estimator")
        if self._has_offset and offset is None:
            raise ValueError(
                "the problem had an offset: pass these rows' offset too, or offset=0 for an exposure of one"
            )
        values, equations = require_finite(self._chosen_columns(X), self.feature_names), self._equations()
        scores = equations.scores(values, equations.owners(clusters, len(values)))
        return (
            scores if offset is None else scores + read_offset(offset, len(scores), log_link=self._log_link)
        )

    def predict(self, X: Any, clusters: Any = None, *, offset: Any = None) -> np.ndarray:
        """The mean response, the most likely class, or for Cox loss the log relative hazard.

        A table's columns are matched by name. A problem that had an ``offset`` needs one; zero gives rates.
        """
        scores = self.decision_function(X, clusters, offset=offset)
        if self.classes is None:
            return np.exp(scores) if self._log_link else scores
        return pd.Series(self.classes).to_numpy()[per_class(scores).argmax(axis=1)]

    def to_frame(self) -> pd.DataFrame:
        """The support's coefficients, one row a cluster (and class), after any intercepts."""
        with_intercept = bool(self.intercept.any())
        return self._equations().to_frame(self.feature_names, self.classes, with_intercept=with_intercept)

    def __str__(self) -> str:
        names = ", ".join(self.feature_names) or "none"
        return self._report(f"features   {names}", f"clusters   {len(self.clusters)}")

    def __repr__(self) -> str:
        return (
            f"Result(status={self.status.value!r}, support={self.support}, "
            f"objective={self.objective:.10g}, gap={self.gap:.3g})"
        )

    def _equations(self) -> Equations:
        support = np.array(self.support, dtype=np.intp)
        return Equations(self.clusters, support, self.coef[..., support], self.intercept.astype(float))

    def _chosen_columns(self, X: Any) -> Floats:
        if isinstance(X, pd.DataFrame) and self._features.named:
            return gather(as_matrix(columns_labelled(X, self.feature_names)), np.arange(len(self.support)))
        matrix = as_matrix(X)
        if matrix.shape[1] != self.coef.shape[-1]:
            raise ValueError(f"X has {matrix.shape[1]} columns, but the model has {self.coef.shape[-1]}")
        return gather(matrix, np.array(self.support, dtype=np.intp))


@dataclass(frozen=True, kw_only=True, eq=False)
class Step:
    """One master solve; in a single tree, one report of progress.

    Attributes
    ----------
    iteration, support, objective
        The master's answer and its true value. Where the master gave none, the incumbent's.
    incumbent, bound
        The best objective and bound so far.
    cuts
        The cuts that this step added.
    result
        A `.Result` as of now. For a model it is a `.Solution`, and ``support`` is the first block's.
    master
        The live Pyomo model, not a copy. None where there is none.
    master_time, oracle_time
        This step's seconds in the solver, and outside it.
    """

    iteration: int
    support: list[int]
    objective: float
    incumbent: float
    bound: float
    cuts: list[Cut]
    result: Result
    master: Any = field(repr=False)
    master_time: float
    oracle_time: float


@dataclass(kw_only=True, eq=False, repr=False)
class Solution(_Certificate):
    """The best solution of a model, and the proof of how good it is: none is better than ``bound``.

    ``objective``, ``bound``, ``gap`` and ``status`` are about the model's own objective, and in its sense.
    ``method``, ``solver``, ``iterations``, ``nodes``, ``oracle_nodes``, ``time``, ``history`` and
    ``presolve`` are as in a `Result`.

    ``solution[block]`` is the fitted model of one loss block, as a `Result` whose objective is c(s). Its
    bound and gap are NaN, since the proof is about the model's objective.
    """

    _results: dict[Any, Result]

    def __getitem__(self, block: Any) -> Result:
        return _of_block(self._results, block)

    def __str__(self) -> str:
        details = (
            f"{block.name:<10} loss {result.objective:.10g}: {', '.join(result.feature_names) or 'none'}"
            for block, result in self._results.items()
        )
        return self._report(*details)

    def __repr__(self) -> str:
        return f"Solution(status={self.status.value!r}, objective={self.objective:.10g}, gap={self.gap:.3g})"


@dataclass(frozen=True, eq=False)
class Relaxation:
    """A relaxation's ``s``, ``bound`` and ``status``. For a model, ``[block]`` has that block's own."""

    s: Floats
    bound: float
    support: list[int]
    """The columns that rounding s chooses."""
    status: Status
    _blocks: dict[Any, "Relaxation"] = field(default_factory=dict, repr=False)

    def __getitem__(self, block: Any) -> "Relaxation":
        return _of_block(self._blocks, block)


def _of_block(by_block: dict[Any, T], block: Any) -> T:
    if block not in by_block:
        raise KeyError(f"{getattr(block, 'name', block)!r} is not one of the model's loss blocks")
    return by_block[block]
