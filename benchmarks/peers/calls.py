"""How each peer is called. This script runs in the peer's environment, so it imports nothing of ours.

It reads the path of a job from each line of its input, and answers each with a line of JSON. A job holds
centred arrays and the terms of ``f = loss + ‖w‖²/(2γ) + μ|S|``. An answer holds the support, whether the peer
claims to have proved it, and the peer's lower bound on f.
"""

import json
import os
import sys
import time
from functools import partial
from types import SimpleNamespace

import numpy as np

Answer = tuple[np.ndarray, bool, float]


def okridge(job: SimpleNamespace) -> Answer:
    from okridge.node import Node
    from okridge.tree import BNBTree

    # Version 0.1.1 calls this missing method when p > n.
    Node.lower_solve = Node.lower_solve_fast
    tolerance = _shifted_gap(job)
    start = time.perf_counter()
    tree = BNBTree(job.X, job.y, lambda2=1 / job.gamma, max_memory_GB=8)
    left = max(job.time_limit - (time.perf_counter() - start), 0.0)  # its own clock skips the set-up
    _, w, gap, bound, _ = tree.solve(job.q, gap_tol=tolerance, time_limit=left)
    return np.flatnonzero(w), gap <= tolerance, (bound + job.y @ job.y) / 2


def l0bnb(job: SimpleNamespace) -> Answer:
    from l0bnb import BNBTree

    tree = BNBTree(job.X, job.y)
    found = tree.solve(
        l0=job.mu, l2=0.5 / job.gamma, m=_largest_weight(job), gap_tol=job.rel_gap, time_limit=job.time_limit
    )
    # It does not update its gap when the last node closes.
    exhausted = tree.bfs_queue.empty() and tree.dfs_queue.empty()
    gap = 0.0 if exhausted else found.gap
    return np.flatnonzero(found.beta), gap <= job.rel_gap, found.cost * (1 - gap)


def el0ps(job: SimpleNamespace) -> Answer:
    import pybnb
    from el0ps.datafit import Leastsquares, Logistic
    from el0ps.penalty import L2norm
    from el0ps.solver import BnbSolver, Status

    class Solver(BnbSolver):
        def package_results(self, problem, results):  # its own result leaves out the bound
            return super().package_results(problem, results), results.bound

    pybnb.Solver = partial(pybnb.solver.Solver, comm=None)
    signs = np.where(job.y == job.y.max(), 1.0, -1.0)
    loss = Logistic(signs) if job.loss == "logistic" else Leastsquares(job.y)
    solver = Solver(relative_gap=job.rel_gap, time_limit=job.time_limit)
    found, bound = solver.solve(loss, L2norm(0.5 / job.gamma), job.X, job.mu)
    return np.flatnonzero(found.x), found.status == Status.OPTIMAL, bound


def sparse_lm(job: SimpleNamespace) -> Answer:
    from cvxpy import SolverError
    from sparselm.model import RidgedBestSubsetSelection

    # Clusters become a block-diagonal X, whose copies of a feature form a group.
    p, n_clusters = job.X.shape[1], job.clusters.max() + 1
    X = np.hstack([job.X * (job.clusters == j)[:, None] for j in range(n_clusters)])
    model = RidgedBestSubsetSelection(
        groups=np.tile(np.arange(p), n_clusters),
        sparse_bound=job.q,
        eta=1 / (2 * len(X) * job.gamma),
        big_M=_largest_weight(job),
        solver="SCIP",
        solver_options={"scip_params": {"limits/time": job.time_limit, "limits/gap": _shifted_gap(job)}},
    )
    try:
        model.fit(X, job.y)
    except SolverError:  # CVXPY's way to say that the limit came before an incumbent
        return np.arange(0), False, 0.0
    problem = model.canonicals_.problem
    scip = problem.solver_stats.extra_stats["model"]
    chosen = np.flatnonzero(model.canonicals_.auxiliaries.z0.value > 0.5)
    bound = (problem.value - scip.getPrimalbound() + scip.getDualbound() + job.y @ job.y) / 2
    return chosen, scip.getStatus() in ("optimal", "gaplimit"), bound


def abess(job: SimpleNamespace) -> Answer:
    from abess import CoxPHSurvivalAnalysis, LinearRegression

    if job.loss == "poisson":
        return _abess_poisson(job), False, np.nan
    if job.loss == "cox":
        # Its exact Newton steps are far slower on a few thousand rows.
        model = CoxPHSurvivalAnalysis(support_size=[job.q], approximate_Newton=True)
    else:
        model = LinearRegression(support_size=[job.q], fit_intercept=False)
    return np.flatnonzero(model.fit(job.X, job.y).coef_), False, np.nan


def _abess_poisson(job: SimpleNamespace) -> np.ndarray:
    """A feature's copies in a block-diagonal X are a group. The clusters' intercepts are a forced one."""
    from abess import PoissonRegression

    (n, p), n_clusters = job.X.shape, job.clusters.max() + 1
    member = np.eye(n_clusters)[job.clusters]
    X = np.hstack([(job.X[:, :, None] * member[:, None, :]).reshape(n, -1), member[:, 1:]])
    group, forced = np.arange(X.shape[1]) // n_clusters, [p] * int(n_clusters > 1)
    model = PoissonRegression(support_size=[job.q + len(forced)], group=group, always_select=forced)
    return np.setdiff1d(group[model.fit(X, job.y).coef_ != 0], forced)


def _shifted_gap(job: SimpleNamespace) -> float:
    """Our tolerance on f, for a peer that minimises 2f − yᵀy and takes its gap relative to that."""
    return job.rel_gap * 2 * job.estimate / (job.y @ job.y - 2 * job.estimate)


def _largest_weight(job: SimpleNamespace) -> float:
    """A valid big M: an optimum has ``‖w‖²/(2γ) ≤ f(0) = yᵀy/2``."""
    return float(np.sqrt(job.gamma * (job.y @ job.y)))


def main() -> None:
    call = {f.__name__.replace("_", "-"): f for f in (okridge, l0bnb, el0ps, sparse_lm, abess)}[sys.argv[1]]
    # Peers print, from C too, so the answers keep the real output to themselves.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        with np.load(line.rstrip("\n")) as file:
            job = SimpleNamespace(**{k: v if v.ndim else v.item() for k, v in file.items()})
        start = time.perf_counter()
        support, proved, bound = call(job)
        seconds = time.perf_counter() - start
        answer = {"support": support.tolist(), "proved": bool(proved), "bound": float(bound), "time": seconds}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
