"""Give an instance to a peer or to our own solver, and score both alike."""

import atexit
import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from joblib import Memory
from threadpoolctl import threadpool_limits

import sparclur_pyomo as sp
from benchmarks.instances import Instance, wide
from benchmarks.peers.environments import folder
from benchmarks.peers.worker import PeerError, Worker
from benchmarks.suite import Row, timed

REL_GAP = 1e-4
GRACE = 5.0
"""Seconds past the limit in which a peer may still hand in its incumbent and bound."""
_REPEATS, _REPEAT_SECONDS = 7, 1.0

_warm: dict[tuple[str, str], Worker] = {}


def _can_express(peer: str, instance: Instance) -> bool:
    in_its_form = instance.q is None if peer in ("l0bnb", "el0ps") else instance.mu == 0
    if peer == "abess" and instance.loss == "poisson":
        return in_its_form and instance.fit_intercept
    # Centring removes the intercepts of the squared loss only.
    has_its_loss = instance.loss == "squared" or (
        (peer, instance.loss) in [("el0ps", "logistic"), ("abess", "cox")] and not instance.fit_intercept
    )
    return in_its_form and has_its_loss and (instance.clusters is None or peer == "sparse-lm")


def run_peer(peer: str, instance: Instance, time_limit: float) -> Row:
    """A peer's run, warm and on one thread. It is killed `GRACE` seconds past the limit."""
    if not _can_express(peer, instance):
        raise ValueError(f"{peer} cannot express this instance")
    worker = _worker(peer, instance)
    estimate = best_known(instance) if peer in ("okridge", "sparse-lm") else math.nan
    job = _job(instance, time_limit, estimate)
    packages = {"peer_versions": " ".join((folder(peer) / "installed.txt").read_text().split())}
    try:
        answer = _median(lambda: worker.ask(job, time_limit + GRACE))
    except (TimeoutError, PeerError) as error:
        status = "killed" if isinstance(error, TimeoutError) else "crashed"
        return _score(instance, None, math.nan, status, time_limit) | {"error": str(error)} | packages
    proved = answer["proved"] and answer["time"] <= time_limit
    status = "optimal" if proved else "time_limit" if answer["time"] >= time_limit else "feasible"
    return _score(instance, answer["support"], answer["bound"], status, answer["time"]) | packages


def run_ours(instance: Instance, time_limit: float, method: str = "bnb") -> Row:
    """Our run, warm and on one thread, from arrays to certificate."""
    instance.warm_up(method=method)
    options = {"rel_gap": REL_GAP, "time_limit": time_limit, "threads": 1 if method == "bnb" else None}

    def solve() -> Row:
        result, seconds = timed(lambda: sp.solve(instance.problem(), method=method, **options))
        if result.status == "interrupted":
            raise KeyboardInterrupt
        return {"result": result, "time": seconds}

    with threadpool_limits(1):
        result, seconds = _median(solve).values()
    row = _score(instance, result.support, result.bound, result.status.value, seconds)
    return row | {"nodes": result.nodes}


def _median(run: Callable[[], Row]) -> Row:
    """One run of a few milliseconds is mostly noise, so a short one is repeated. Returns the middle one."""
    runs = [run()]
    while len(runs) < _REPEATS and sum(each["time"] for each in runs) < _REPEAT_SECONDS:
        runs.append(run())
    return sorted(runs, key=lambda each: each["time"])[(len(runs) - 1) // 2]


def mu_form(instance: Instance) -> Instance:
    """The instance with no q, and μ halfway between the gains of its q-th and (q+1)-th features."""
    assert instance.q is not None
    fewer, more = (best_known(instance.but(q=instance.q + step)) for step in (-1, 1))
    return instance.but(q=None, mu=(fewer - more) / 2)


def best_known(instance: Instance) -> float:
    """The best objective within ten seconds. It is kept on disk, so that every solver gets the same value."""
    return _remembered_search()(instance)


@cache
def _remembered_search() -> Any:
    return Memory(folder("best-known"), verbose=0).cache(_search)


def _search(instance: Instance) -> float:
    return sp.solve(instance.problem(), method="bnb", time_limit=10).objective


def _score(instance: Instance, support: list[int] | None, bound: float, status: str, seconds: float) -> Row:
    """The objective is recomputed from the support alone; no solver's own value is used."""
    row: Row = {"mu": instance.mu, "status": status, "time": seconds, "objective": math.inf, "gap": math.inf}
    if support is None or (instance.q is not None and len(support) > instance.q):
        return row | {"bound": math.nan, "support": ""}
    objective = instance.problem().objective(support)
    gap = float(np.clip(1 - bound / objective, 0, 1))
    return row | {"objective": objective, "bound": bound, "gap": gap, "support": " ".join(map(str, support))}


def _job(instance: Instance, time_limit: float, estimate: float) -> dict[str, Any]:
    X, y = np.asarray(instance.X, float), np.asarray(instance.y, float)
    clusters = np.zeros(len(y), int) if instance.clusters is None else pd.factorize(instance.clusters)[0]
    if instance.fit_intercept and instance.loss == "squared":
        X, y = (
            a - pd.DataFrame(a).groupby(clusters).mean().to_numpy()[clusters].reshape(a.shape) for a in (X, y)
        )
    arrays = {"X": np.ascontiguousarray(X), "y": y, "clusters": clusters}
    terms = {"gamma": float(instance.gamma), "q": instance.q or 0, "mu": float(instance.mu)}
    limits = {"rel_gap": REL_GAP, "time_limit": float(time_limit), "estimate": estimate}
    return arrays | terms | limits | {"loss": instance.loss}


def _worker(peer: str, instance: Instance) -> Worker:
    """A process that has already solved a small problem of this kind. Only one is kept, to spare memory."""
    key = (peer, instance.loss)
    if key not in _warm or not _warm[key].alive:
        _close_workers()
        small = wide(0.2, 1, n=30, p=12, q=3).under(instance.loss)
        small = small.but(mu=0.3 if instance.loss == "logistic" else 1.0)
        worker = Worker.of(peer)
        worker.ask(_job(small, 300, estimate=np.square(small.y).sum() / 4), patience=600)
        _warm[key] = worker
    return _warm[key]


@atexit.register
def _close_workers() -> None:
    while _warm:
        _warm.popitem()[1].close()
