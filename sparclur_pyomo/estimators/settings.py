"""Everything but the data that a fit depends on. `SparClurRegressor` gives each option's meaning."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from sparclur_pyomo.data import checks
from sparclur_pyomo.data.features import as_items
from sparclur_pyomo.search.options import Method

SAVED_AS = "custom"
"""What a file holds in place of the user's own loss or constraints, which are code."""


@dataclass(kw_only=True, eq=False, repr=False)
class CommonOptions:
    """The arguments of every estimator. A field added here reaches them all, and saved models."""

    mu: Any = "auto"
    coef_bounds: Any = None
    coordinated: bool = True
    common: bool = False
    coupling: Any = None
    force_in: Any = ()
    force_out: Any = ()
    feature_groups: Any = None
    constraints: Callable[[Any], Any] | None = None
    fit_intercept: bool = True
    standardize: bool = True
    refit: str | None = "auto"
    method: Method = "auto"
    solver: Any = None
    rel_gap: float = 1e-4
    time_limit: float | None = 60
    threads: int | None = None
    solver_options: dict[str, Any] | None = None
    verbose: bool = False
    unseen: str = "error"
    missing: str = "error"
    clip: bool = False
    interactions: Any = False
    hierarchy: str | None = "strong"


@dataclass(kw_only=True, eq=False, repr=False)
class SearchOptions:
    """The further arguments of an estimator that cross-validates."""

    qs: Any = field(default=tuple(range(1, 11)), kw_only=False)
    gammas: Any = "auto"
    cv: Any = 5
    scoring: Any = None
    one_standard_error: bool = False
    n_jobs: int | None = None
    progress: bool = False
    random_state: Any = 0


@dataclass(kw_only=True, eq=False, repr=False)
class FitSettings(SearchOptions, CommonOptions):
    """A copy of an estimator's arguments. Those that it does not take keep the defaults here."""

    task: Any
    """The subclass of `Task` that reads y."""
    checkpoint: Any = None
    """The final fit's checkpoint. It is an argument of `train`, and no option of an estimator."""
    has_tree: bool = False
    cross_validated: bool = False
    q: int | None = None
    gamma: float | str = "auto"
    gamma_from_auto: bool = False
    """Whether cross-validation chose γ from the automatic grid."""
    cluster_column: Any = None
    tree: Any = None
    min_samples_leaf: float = 0
    max_depth: int | None = None
    max_depths: Any = None
    loss: Any = None
    class_weight: Any = None

    @property
    def automatic(self) -> bool:
        """Whether γ was left to us, which turns on the automatic prices and refit."""
        return isinstance(self.gamma, str) or self.gamma_from_auto

    def checked(self) -> "FitSettings":
        """The settings with their forced columns in lists. Most options are checked where they are used."""
        for name in ("coordinated", "common", "fit_intercept", "standardize", "one_standard_error", "clip"):
            checks.flag(getattr(self, name), name)
        checks.choice(self.unseen, "unseen", ["error", "pooled"])
        if self.missing is not None:
            checks.choice(self.missing, "missing", ["error", "median"])
        if self.hierarchy is not None:
            checks.choice(self.hierarchy, "hierarchy, unless it is None,", ["strong", "weak"])
        if self.refit is not None:
            checks.choice(self.refit, "refit, unless it is None,", ["auto", "shared", self.task.unpenalised])
        if self.refit == "shared" and not self.coordinated:
            raise ValueError("refit='shared' needs one support for all clusters: set coordinated=True")
        if not self.coordinated and (self.common or self.coupling is not None):
            option = "common=True" if self.common else "coupling"
            raise ValueError(f"{option} needs one support for all clusters: set coordinated=True")
        if self.has_tree and self.coupling is not None:
            raise ValueError("coupling names clusters, but a tree's leaves are not known before the fit")
        if isinstance(self.mu, str):
            checks.choice(self.mu, "mu, unless it holds numbers,", ["auto"])
        if self.constraints not in (None, SAVED_AS) and not callable(self.constraints):
            raise TypeError(f"constraints must be a function of the master, not {self.constraints!r}")
        force_in, force_out = as_items(self.force_in, "force_in"), as_items(self.force_out, "force_out")
        return replace(self, force_in=force_in, force_out=force_out)
