"""The problems that the suites share."""

import os
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import sparclur_pyomo as sp
from benchmarks.suite import Skip


@dataclass(frozen=True, eq=False, kw_only=True)
class Instance:
    """Plain arrays, so that a suite can time the building of the problem too."""

    X: np.ndarray
    y: np.ndarray
    clusters: np.ndarray | None = None
    gamma: float
    q: int | None
    mu: float = 0.0
    fit_intercept: bool = False
    loss: str = "squared"
    optimum: float | None = None
    """The reference optimum, where one is known."""

    def problem(self) -> "sp.Problem":
        options = {name: getattr(self, name) for name in ("gamma", "q", "mu", "fit_intercept", "loss")}
        return sp.Problem(self.X, self.y, self.clusters, **options)

    def but(self, **changes: Any) -> "Instance":
        return replace(self, **({"optimum": None} | changes))

    def under(self, loss: str) -> "Instance":
        """The instance with its numeric y turned into a response for a loss."""
        y = self.y if loss == "squared" else (self.y > 0).astype(float)
        return self.but(y=np.c_[np.exp(self.y), np.ones(len(y))] if loss == "cox" else y, loss=loss)

    def warm_up(self, **options: Any) -> None:
        """Load the solver and the compiled code that a solve with these options uses, once a process."""
        _warm_up(self.loss, **options)


@cache
def _warm_up(loss: str, **options: Any) -> None:
    tall = medical(120, 14, 2).but(q=4)
    sp.solve(tall.under(loss).problem(), **options)
    # Subtree cuts use the kernels too. Wide clusters have their own, for problems too large to enumerate.
    for small in (tall, wide(0.2, 1, n=15, p=300, q=2)):
        sp.solve(small.under(loss).problem(), method="bnb")


def read(name: str) -> pd.DataFrame:
    """A real data set. Where it is absent, the case is skipped."""
    folder = Path(os.environ.get("SPARCLUR_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))
    path = folder / f"{name}.csv.gz"
    if not path.is_file():
        raise Skip(f"{path.name} is absent: set SPARCLUR_DATA to the folder of the real data sets")
    return _read(path)


_read = cache(pd.read_csv)

HOUSING_OPTIMA = {(0, 1): 1639.0109, (5, 0.03): 906.4839, (5, 1): 712.4876, (5, 100): 697.3190}


def housing(depth: int, gamma: float, *, split: int = 1, train: bool = True) -> Instance:
    """The paper's Table 4.4: z-scored columns after a penalised column of ones; tree leaves as clusters."""
    table = read("kc_house_data").drop(columns=["id", "date", "zipcode"])
    table = (table - table.mean()) / table.std(ddof=1)
    leaves = read("kc_house_paper_leaves")
    rows = (leaves[f"s{split}_train"] == int(train)).to_numpy()
    return Instance(
        X=np.column_stack([np.ones(len(table)), table.drop(columns="price")])[rows],
        y=table["price"].to_numpy()[rows],
        clusters=leaves[f"s{split}_leaf_d{depth}"].to_numpy()[rows],
        gamma=gamma,
        q=10,
        optimum=HOUSING_OPTIMA.get((depth, gamma)) if split == 1 and train else None,
    )


def standardised(
    name: str, target: str, *, cluster: str | None = None, drop: tuple[str, ...] = (), **options: Any
) -> Instance:
    """A real table with its features z-scored over all rows (ddof 0), and intercepts."""
    table = read(name)
    X = table.drop(columns=[target, *drop, *([cluster] if cluster else [])]).to_numpy(float)
    spread = X.std(axis=0)
    return Instance(
        X=np.ascontiguousarray((X - X.mean(axis=0)) / np.where(spread > 0, spread, 1.0)),
        y=table[target].to_numpy(float),
        clusters=pd.factorize(table[cluster], sort=True)[0] if cluster else None,
        fit_intercept=True,
        **options,
    )


def riboflavin(q: int, r: float, p: int | None = None) -> Instance:
    """71 × 4,088 genomic data, or its p genes of largest variance, with γ = 1/(n·r)."""
    if p is not None:
        quiet = read("riboflavin").drop(columns="y").var().sort_values().index[:-p]
        return standardised("riboflavin", "y", drop=tuple(quiet), q=q, gamma=1 / (71 * r))
    optimum = {(5, 0.2): 6.9878, (10, 0.75): 8.4244}.get((q, r))
    return standardised("riboflavin", "y", q=q, gamma=1 / (71 * r), optimum=optimum)


REAL = {
    "housing": lambda: housing(5, 1.0),
    "diabetes64": lambda: standardised("diabetes64", "y", q=10, gamma=1.0, optimum=593656.67),
    "ibk_temperature": lambda: standardised("ibk_temperature", "temp", q=12, gamma=1.0, optimum=7196.5945),
    "prostate": lambda: standardised("prostate", "lpsa", drop=("train",), q=4, gamma=1.0),
    "parkinsons": lambda: standardised(
        "parkinsons", "total_UPDRS", cluster="subject", drop=("motor_UPDRS",), q=6, gamma=1, optimum=5368.4093
    ),
    "school_ilea": lambda: standardised(
        "school_ilea", "score", cluster="school", q=8, gamma=1.0, optimum=697099.6
    ),
    "riboflavin-q5": lambda: riboflavin(5, 0.2),
    "riboflavin-q10": lambda: riboflavin(10, 0.75),
    "communities_crime": lambda: standardised(
        "communities_crime", "ViolentCrimesPerPop", cluster="state", q=5, gamma=1.0
    ),
    "communities_crime-q6": lambda: named("communities_crime").but(q=6),
}


def wide(r: float, snr: float, seed: int = 0, *, n: int = 100, p: int = 1000, q: int = 10) -> Instance:
    """The poster's family: q equally spaced ones, noise of variance q/SNR, and γ = 1/(n·r)."""
    rng = np.random.default_rng(seed)
    X = _correlated(n, p, rng)
    y = X[:, :: p // q][:, :q].sum(axis=1) + rng.normal(scale=np.sqrt(q / snr), size=n)
    return Instance(X=X, y=y, gamma=1 / (n * r), q=q)


def medical(n: int, p: int, n_clusters: int, seed: int = 0) -> Instance:
    """Synthetic data in the shape of one of the paper's private medical tables, with q = 10 and γ = 1.

    Twenty true features have mean weights ±0.85^k, which vary between clusters by half their size.
    The noise is as large as the signal.
    """
    rng = np.random.default_rng(seed)
    X = _correlated(n, p, rng)
    clusters = rng.permutation(np.arange(n) % n_clusters)
    true = rng.choice(p, min(20, p), replace=False)
    sizes = rng.choice([-1.0, 1.0], len(true)) * 0.85 ** np.arange(len(true))
    weights = sizes * rng.normal(1.0, 0.5, (n_clusters, len(true)))
    signal = np.einsum("nk,nk->n", X[:, true], weights[clusters])
    return Instance(
        X=X, y=signal + rng.normal(scale=signal.std(), size=n), clusters=clusters, gamma=1.0, q=10
    )


def named(name: str, seed: int = 0) -> Instance:
    """An instance from its name in a case.

    That is a key of `REAL`, ``medical-N-P-J``, or a function with its arguments, as in
    ``wide-r2-snr1-p200`` and ``riboflavin-q3-r2``.
    """
    if name in REAL:
        return REAL[name]()
    family, *parts = name.split("-")
    if family == "medical":
        n, p, n_clusters = map(int, parts)
        return medical(n, p, n_clusters, seed)
    options: dict[str, Any] = {}
    for part in parts:
        key = part.rstrip("0123456789.")
        options[key] = (float if key in ("r", "snr") else int)(part.removeprefix(key))
    if family == "riboflavin":
        return riboflavin(**options)
    if family == "wide":
        return wide(seed=seed, **options)
    raise ValueError(f"no instance is named {name!r}")


def _correlated(n: int, p: int, rng: np.random.Generator) -> np.ndarray:
    """Rows N(0, Σ) with Σ_ik = 0.5^|i − k|."""
    return sp.datasets.make_clustered(n, p, 1, 1, correlation=0.5, random_state=rng).X
