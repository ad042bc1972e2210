"""Sets a solve up, by reading the problem or the model and choosing the method, and runs it."""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from sparclur_pyomo.data.arrays import Support
from sparclur_pyomo.problem import require_problem
from sparclur_pyomo.program import Program
from sparclur_pyomo.runtime.clock import Clock
from sparclur_pyomo.runtime.threads import blas_threads_for
from sparclur_pyomo.search.ledger import NO_GAP, Ledger
from sparclur_pyomo.search.options import Options
from sparclur_pyomo.search.progress import Answers, Progress
from sparclur_pyomo.search.result import Result, Solution

if TYPE_CHECKING:
    from sparclur_pyomo.master.solvers.base import Solver
    from sparclur_pyomo.modelling import UserModel


def is_model(target: Any) -> bool:
    """Whether the user has given a Pyomo component, and not a `Problem`."""
    return hasattr(target, "component_data_objects")


def start(
    target: Any,
    options: Options,
    *,
    keep: int | None = None,
    abs_gap: float | None = None,
    any_solution: bool = False,
) -> Progress:
    """A solve of a `Problem` or of a model with loss blocks, for its ``keep`` best supports or any."""
    clock, user = Clock(options.time_limit), _read(target, options)
    program, model = Program.of(target) if user is None else user.program, user if is_model(target) else None
    program = program.without_objective() if any_solution else program
    tolerances: dict[str, Any] = {} if model is None else {"abs_gap": abs_gap, "least_gap": NO_GAP}
    size, accepts = None, None
    if keep and model is None and not target.prices.any():
        [selection] = program.selections
        size = min(selection.q, int(np.count_nonzero(selection.ones | selection.free)))
    if options.lazy_constraints is not None and user is not None:
        from sparclur_pyomo.modelling import LazyConstraints

        accepts = LazyConstraints(options.lazy_constraints, user)
    ledger = Ledger(
        program, rel_gap=options.rel_gap, keep=keep or 1, size=size, accepts=accepts, **tolerances
    )
    no_ridge = any(math.isinf(problem.gamma) for problem in program.problems)
    if no_ridge and (options.method == "relaxation" or not options.settings.diagonal):
        what = "the relaxation" if options.method == "relaxation" else "cuts='tangent', as in algorithm1,"
        raise ValueError(f"{what} needs a finite gamma: with gamma=inf there is no tangent cut")
    progress = Progress(Answers(ledger, model), options, clock, user)
    method, warm_start = _method(progress), _read_warm_start(options.warm_start, program, user)
    if method != options.method or warm_start is not None:
        threads = options.threads if method == "bnb" else None
        progress.options = replace(options, method=method, threads=threads, warm_start=warm_start)
    return progress


def run(progress: Progress, solver: "Solver | None" = None) -> Progress:
    """Run a solve to its end. Methods are imported when used: Pyomo and numba are slow to load."""
    ledger, options = progress.ledger, progress.options
    shapes = [problem.data.design.matrix.shape for problem in ledger.program.problems]
    with blas_threads_for(*max(shapes, key=math.prod)):
        if options.method == "oa":
            from sparclur_pyomo.master.solvers import make_solver
            from sparclur_pyomo.outer_loop.iterative import outer_approximation, steps

            solver = solver or make_solver(options.solver, options.solver_options)
            deque(steps(outer_approximation, progress, solver), maxlen=0)
        elif options.method == "lazy":
            from sparclur_pyomo.master.solvers import make_tree_solver
            from sparclur_pyomo.outer_loop.single_tree import single_tree

            single_tree(progress, make_tree_solver(options.solver, options.solver_options))
        elif options.method == "bnb":
            from sparclur_pyomo.tree import branch_and_bound

            branch_and_bound(progress.subproblems[0], progress)
        else:
            from sparclur_pyomo.search.relaxed import round_relaxation

            with progress.solving(), progress.limited():
                round_relaxation(progress)
                progress.report(force=True)
    return progress


def _read(target: Any, options: Options) -> "UserModel | None":
    lazy = options.lazy_constraints is not None
    if not is_model(target):
        require_problem(target)
        if options.master is None and not lazy:
            return None
    elif options.master is not None:
        raise TypeError("a model takes no option 'master': the model itself is the master")
    elif options.method == "relaxation":
        raise ValueError("method='relaxation' cannot solve a model: choose 'auto', 'bnb', 'lazy' or 'oa'")
    from sparclur_pyomo.modelling import read_master, read_model
    from sparclur_pyomo.modelling.block import build_master  # Pyomo is slow to import.

    if is_model(target):
        return read_model(target, lazy=lazy)
    return read_master(build_master(target) if options.master is None else options.master, target, lazy=lazy)


def _method(progress: Progress) -> str:
    options, ledger, user = progress.options, progress.ledger, progress.user
    obstacle = "" if user is None else _obstacle_to_the_tree(user)
    if options.method == "bnb" and obstacle:
        raise ValueError(f"method='bnb' cannot use {obstacle}: choose method='lazy' or 'oa'")
    if options.needs_tree:
        if obstacle:
            raise ValueError(f"{options.needs_tree[0]} needs method='bnb', which cannot use {obstacle}")
        return "bnb"
    if options.method != "auto":
        return options.method
    # Where nothing limits the loss, the tree has no bound to prune with.
    if not (options.needs_pyomo or obstacle or progress.subproblems[0].limit == math.inf):
        return "bnb"
    on_scip = isinstance(options.solver, str) and options.solver.lower() == "scip"
    # With several selections there are no subtree cuts, and one tree is faster than many masters.
    several = len(ledger.program.selections) > 1 and options.solver is None and options.solver_options is None
    steps_wanted = {"write_masters", "cuts", "iteration_limit"}.intersection(options.needs_pyomo)
    return "lazy" if (on_scip or several) and not steps_wanted else "oa"


def _obstacle_to_the_tree(user: "UserModel") -> str:
    program = user.program
    if len(user.blocks) > 1:
        return f"more than one loss, such as {user.blocks[0].loss.name} and {user.blocks[1].loss.name}"
    for extra in np.flatnonzero(~program.inequalities.columns.binary[program.extras]):
        return f"the variable {user.variables[program.extras.start + extra].name}, which is not binary"
    return ""


def _read_warm_start(warm_start: Any, program: Program, user: "UserModel | None") -> Support | None:
    """A support or a `Result` starts every selection, and a `Solution` or a dict has one for each block."""
    if warm_start is None:
        return None
    support: Support = ()
    for selection in program.selections:
        loss, given = selection.losses[0], warm_start
        if isinstance(given, Solution | Mapping) and user is not None:
            given = given[user.blocks[loss]]
        features = program.problems[loss].data.features
        if isinstance(given, Result):
            given = [features.name(k) if k < features.n_columns else k for k in given.support]
        part = features.support(given, "warm_start")
        support = selection.replace_part(support, part)
    return support
