"""What users call to solve one problem, or one model."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

from sparclur_pyomo.data import checks
from sparclur_pyomo.data.arrays import Floats
from sparclur_pyomo.problem import Problem
from sparclur_pyomo.runtime.threads import blas_threads_for
from sparclur_pyomo.search.options import Options
from sparclur_pyomo.search.result import Result, Solution, Step
from sparclur_pyomo.search.rounding import round_relaxation
from sparclur_pyomo.search.run import Run
from sparclur_pyomo.start import start, start_model


def solve(
    problem: Problem,
    *,
    method: str = "oa",
    solver: Any = None,
    master: Any = None,
    rel_gap: float = 1e-4,
    time_limit: float | None = None,
    cuts: str | Callable[..., Any] = "strong",
    screening: bool = True,
    logic_rules: bool = True,
    warm_start: Any = None,
    solver_options: Mapping[str, Any] | None = None,
    callback: Callable[[Step], Any] | None = None,
    write_masters: str | PathLike[str] | None = None,
    verbose: bool = False,
    threads: int | None = None,
    executor: Any = None,
    checkpoint: str | PathLike[str] | None = None,
) -> Result:
    """Find the best support, and prove how close to optimal it is.

    Args:
        method: ``"oa"`` re-solves the Pyomo master with new cuts; ``"lazy"`` searches it in one tree;
            ``"bnb"`` is the built-in branch and bound; ``"relaxation"`` rounds the convex relaxation;
            ``"auto"`` takes the fastest that the other options allow.
        solver: A solver's name, or a Pyomo solver object. By default HiGHS, and SCIP for ``"lazy"``.
        master: A model from `build_master`, with side constraints if you like.
        rel_gap: Stop once the bound is within this fraction of the objective.
        time_limit: Seconds. At the limit, as on Ctrl-C, the result has the incumbent and a valid bound.
        cuts: ``"strong"``, ``"tangent"``, or a function ``(problem, s)`` that returns valid cuts.
        screening: Fix the features that reduced costs decide.
        logic_rules: Use the conflicts between pairs of features.
        warm_start: A support or a `Result`. It becomes the first incumbent if it is feasible.
        solver_options: Under the solver's own names. They override ours.
        callback: Gets each step. Returning True stops the solve. So that there is a step to see, ``"oa"``
            then solves one master even if presolve has finished the proof.
        write_masters: A path such as ``"m{iteration}.mps"``, to save each master.
        verbose: Print the incumbent, the bound and the gap as they move.
        threads: For ``"bnb"``. None is the cores available, or one inside a parallel cross-validation.
            With an executor it is for each worker, and None is one.
        executor: A Dask ``Client`` or a ``concurrent.futures.Executor``, to which ``"bnb"`` hands subtrees.
        checkpoint: A file in which ``"bnb"`` keeps its search. The same call again goes on from there.
    """
    options = Options(
        method=method,
        solver=solver,
        master=master,
        rel_gap=rel_gap,
        time_limit=time_limit,
        cuts=cuts,
        screening=screening,
        logic_rules=logic_rules,
        warm_start=warm_start,
        solver_options=solver_options,
        callback=callback,
        write_masters=write_masters,
        verbose=verbose,
        threads=threads,
        executor=executor,
        checkpoint=checkpoint,
    )
    return execute(start(problem, options)).results.current()


def solve_model(model: Any, *, abs_gap: float | None = None, **options: Any) -> Solution:
    """Solve a Pyomo model that holds blocks from `loss_block`, and load the answer into its variables.

    The model has one linear objective and linear constraints. The options are `solve`'s, but ``method`` is
    ``"auto"`` by default.

    Args:
        abs_gap: Stop once the bound is this close to the objective, or within ``rel_gap`` of it. By default
            it is 1e-9 of the objective's largest term.
    """
    if "master" in options:
        raise TypeError("solve_model has no option 'master': the model itself is the master")
    checked = Options.from_keywords({"method": "auto"} | options)
    if checked.method == "relaxation":
        raise ValueError("method='relaxation' cannot solve a model: choose 'auto', 'bnb', 'lazy' or 'oa'")
    abs_gap = None if abs_gap is None else checks.number(abs_gap, "abs_gap")
    return execute(start_model(model, checked, abs_gap)).results.current()


def outer_approximation(problem: Problem, **options: Any) -> Iterator[Step]:
    """Run `solve`'s outer loop one master solve at a time. The last step's ``result`` is the answer."""
    return _step_by_step(problem, Options.from_keywords(options), "outer_approximation")


def algorithm1(problem: Problem, **options: Any) -> Iterator[Step]:
    """The paper's Algorithm 1 as printed: a tangent cut at ``warm_start``, one a step, and nothing else."""
    plain = {"cuts": "tangent", "screening": False, "logic_rules": False}
    if fixed := plain.keys() & options.keys():
        raise TypeError(f"algorithm1 has no option {min(fixed)!r}: use outer_approximation to change it")
    return _step_by_step(problem, Options.from_keywords(options | plain), "algorithm1")


def best_supports(problem: Problem, k: int, **options: Any) -> list[Result]:
    """The k best supports, best first, or fewer if fewer exist. With ``mu=0`` they all have size q.

    Each result's bound covers the supports that are not listed before it. The options are `solve`'s.
    """
    checked = Options.from_keywords(options)
    if checked.method == "relaxation":
        raise ValueError("method='relaxation' gives one support only: choose 'oa', 'lazy' or 'bnb'")
    run = execute(start(problem, checked, keep=checks.count(k, "k", least=1)))
    return [run.results.current(rank) for rank in range(len(run.ledger.best))]


@dataclass(frozen=True, eq=False)
class Relaxation:
    """The optimum of ``c(s) + μ Σ s`` over ``0 ≤ s ≤ 1, Σ s ≤ q``."""

    s: Floats
    bound: float
    support: list[int]
    """The columns that rounding s chooses."""


def solve_relaxation(problem: Problem) -> Relaxation:
    """Solve the paper's convex relaxation."""
    s, bound, support = round_relaxation(start(problem, Options(method="relaxation")))
    return Relaxation(s, bound, problem.data.features.grouping.columns(support).tolist())


def execute(run: Run) -> Run:
    """Run a solve to its end. Methods are imported when used: Pyomo and numba are slow to load."""
    shapes = [problem.data.design.matrix.shape for problem in run.ledger.program.problems]
    with blas_threads_for(*max(shapes, key=math.prod)):
        if run.options.method == "oa":
            deque(outer_steps(run, "outer_approximation"), maxlen=0)
        elif run.options.method == "lazy":
            from sparclur_pyomo.master.solvers import make_tree_solver
            from sparclur_pyomo.outer_loop.single_tree import single_tree

            single_tree(run, make_tree_solver(run.options.solver, run.options.solver_options))
        elif run.options.method == "bnb":
            from sparclur_pyomo.tree import branch_and_bound

            branch_and_bound(run)
        else:
            with run.solving(), run.limits.enforced():
                round_relaxation(run)
                run.reporter.report(force=True)
    return run


def outer_steps(run: Run, loop: str) -> Iterator[Step]:
    """The steps of one of the loops in `methods.outer_approximation`."""
    from sparclur_pyomo.master.solvers import make_solver
    from sparclur_pyomo.outer_loop import iterative as outer_approximation
    from sparclur_pyomo.outer_loop import stepping

    solver = make_solver(run.options.solver, run.options.solver_options)
    return stepping.steps(run, solver, getattr(outer_approximation, loop))


def _step_by_step(problem: Problem, options: Options, loop: str) -> Iterator[Step]:
    if options.method not in ("oa", "auto"):
        raise ValueError(f"only method='oa' runs step by step, not {options.method!r}: give solve a callback")
    run = start(problem, replace(options, method="oa"))
    run.stepwise = True
    return outer_steps(run, loop)
