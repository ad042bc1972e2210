"""Solving one problem: picks a method, and runs it."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

from sparclur_pyomo.core import checks
from sparclur_pyomo.core.arrays import Floats
from sparclur_pyomo.core.result import Result, Step
from sparclur_pyomo.core.threads import blas_threads_for
from sparclur_pyomo.methods.options import Options
from sparclur_pyomo.methods.relaxation import round_relaxation
from sparclur_pyomo.methods.run import Run
from sparclur_pyomo.problem import Problem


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
        callback: Gets each step. Returning True stops the solve.
        write_masters: A path such as ``"m{iteration}.mps"``, to save each master.
        verbose: Print the incumbent, the bound and the gap as they move.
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
    )
    return execute(problem, options).result()


def outer_approximation(problem: Problem, **options: Any) -> Iterator[Step]:
    """Run `solve`'s outer loop one master solve at a time. The last step's ``result`` is the answer."""
    return _steps(problem, Options.from_keywords(options), bare=False)


def algorithm1(problem: Problem, **options: Any) -> Iterator[Step]:
    """The paper's Algorithm 1 as printed: a tangent cut at ``warm_start``, one a step, and nothing else."""
    plain = {"cuts": "tangent", "screening": False, "logic_rules": False}
    for name in plain.keys() & options.keys():
        raise TypeError(f"algorithm1 has no option {name!r}: use outer_approximation to change it")
    return _steps(problem, Options.from_keywords(options | plain), bare=True)


def best_supports(problem: Problem, k: int, **options: Any) -> list[Result]:
    """The k best supports, best first, or fewer if fewer exist. With ``mu=0`` they all have size q.

    Each result's bound covers the supports that are not listed before it. The options are `solve`'s.
    """
    checked = Options.from_keywords(options)
    if checked.method == "relaxation":
        raise ValueError("method='relaxation' gives one support only: choose 'oa', 'lazy' or 'bnb'")
    run = execute(problem, checked, keep=checks.count(k, "k", least=1))
    return [run.result(rank) for rank in range(len(run.search.best))]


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


def start(problem: Problem, options: Options, keep: int | None = None) -> Run:
    if not isinstance(problem, Problem):
        raise TypeError(f"problem must be a Problem, not {type(problem).__name__}")
    if math.isinf(problem.gamma) and (options.cuts == "tangent" or options.method == "relaxation"):
        what = "cuts='tangent'" if options.cuts == "tangent" else "the relaxation"
        raise ValueError(f"{what} needs a finite gamma: with gamma=inf there is no tangent cut")
    return Run(problem, replace(options, method=_method(options)), keep=keep)


def execute(problem: Problem, options: Options, keep: int | None = None) -> Run:
    """Run a solve to its end. Methods are imported when used: Pyomo and numba are slow to load."""
    run = start(problem, options, keep)
    with blas_threads_for(*problem.data.design.matrix.shape):
        if run.options.method == "oa":
            watched = (
                options.callback is not None or options.write_masters is not None or callable(options.cuts)
            )
            for _ in outer_steps(run, always=watched):
                pass
        elif run.options.method == "lazy":
            from sparclur_pyomo.master.solvers import make_tree_solver
            from sparclur_pyomo.methods.lazy import single_tree

            single_tree(run, make_tree_solver(options.solver, options.solver_options))
        elif run.options.method == "bnb":
            from sparclur_pyomo.methods.branch_and_bound import branch_and_bound

            branch_and_bound(run)
        else:
            with run.guarded():
                run.start()
                round_relaxation(run)
                run.report(force=True)
            run.finish()
    return run


def outer_steps(run: Run, **loop_options: Any) -> Iterator[Step]:
    from sparclur_pyomo.master.solvers import make_solver
    from sparclur_pyomo.methods.outer_approximation import outer_loop

    return outer_loop(run, make_solver(run.options.solver, run.options.solver_options), **loop_options)


def _steps(problem: Problem, options: Options, *, bare: bool) -> Iterator[Step]:
    if options.method not in ("oa", "auto"):
        raise ValueError(f"only method='oa' runs step by step, not {options.method!r}: give solve a callback")
    return outer_steps(start(problem, replace(options, method="oa")), bare=bare, always=True)


def _method(options: Options) -> str:
    if options.method != "auto":
        return options.method
    if not options.needs_pyomo:
        return "bnb"
    steps_wanted = options.write_masters is not None or options.cuts != "strong"
    for_default_solver = options.solver is None and options.solver_options is None
    on_scip = for_default_solver or (isinstance(options.solver, str) and options.solver.lower() == "scip")
    return "lazy" if on_scip and not steps_wanted else "oa"
