"""Sets a solve up: reads the problem or the model, chooses the method, and builds the parts of a `Run`."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from sparclur_pyomo.data.arrays import Support
from sparclur_pyomo.problem import Problem, require_problem
from sparclur_pyomo.program import Program
from sparclur_pyomo.search.answers import Results, Solutions, Statistics
from sparclur_pyomo.search.ledger import NO_GAP, Ledger
from sparclur_pyomo.search.limits import Limits
from sparclur_pyomo.search.options import Options
from sparclur_pyomo.search.presolve import Presolver
from sparclur_pyomo.search.progress import Reporter
from sparclur_pyomo.search.result import Result, Solution
from sparclur_pyomo.search.run import Run

if TYPE_CHECKING:
    from sparclur_pyomo.modelling.user_model import UserModel


def start(problem: Problem, options: Options, keep: int | None = None) -> Run:
    """A solve of one problem, for its ``keep`` best supports."""
    require_problem(problem)
    limits, user = Limits(options.time_limit), None
    if options.master is not None:
        from sparclur_pyomo.modelling.user_model import read_master  # Pyomo is slow to import.

        user = read_master(options.master, problem)
    program = Program.of(problem) if user is None else user.program
    [selection] = program.selections
    full = min(selection.q, int(np.count_nonzero(selection.ones | selection.free)))
    ledger = Ledger(
        program,
        rel_gap=options.rel_gap,
        keep=keep or 1,
        size=full if keep and not problem.prices.any() else None,
    )
    return _run(ledger, limits, options, user, as_solution=False)


def start_model(model: Any, options: Options, abs_gap: float | None) -> Run:
    """A solve of a model with loss blocks."""
    from sparclur_pyomo.modelling.user_model import read_model

    limits = Limits(options.time_limit)
    user = read_model(model)
    ledger = Ledger(user.program, rel_gap=options.rel_gap, abs_gap=abs_gap, least_gap=NO_GAP)
    return _run(ledger, limits, options, user, as_solution=True)


def _run(
    ledger: Ledger, limits: Limits, options: Options, user: "UserModel | None", *, as_solution: bool
) -> Run:
    no_ridge = any(math.isinf(problem.gamma) for problem in ledger.program.problems)
    if no_ridge and (options.cuts == "tangent" or options.method == "relaxation"):
        what = "cuts='tangent', as in algorithm1," if options.cuts == "tangent" else "the relaxation"
        raise ValueError(f"{what} needs a finite gamma: with gamma=inf there is no tangent cut")
    presolver = Presolver(ledger, screening=options.screening, strong=options.cuts != "tangent")
    method = _method(options, presolver, user)
    options = replace(options, method=method, threads=options.threads if method == "bnb" else None)
    statistics = Statistics(options.method, presolver.report)
    results = (
        Solutions(ledger, limits, statistics, user)
        if user and as_solution
        else Results(ledger, limits, statistics)
    )
    reporter = Reporter(results, options, user and user.model)
    warm_start = _read_warm_start(options.warm_start, ledger.program, user)
    return Run(options, ledger, presolver, limits, statistics, results, reporter, warm_start, user)


def _method(options: Options, presolver: Presolver, user: "UserModel | None") -> str:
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
    if not options.needs_pyomo and not obstacle and presolver.reductions[0].search.limit != math.inf:
        return "bnb"
    steps_wanted = options.write_masters is not None or options.cuts != "strong"
    for_default_solver = options.solver is None and options.solver_options is None
    on_scip = for_default_solver or (isinstance(options.solver, str) and options.solver.lower() == "scip")
    return "lazy" if on_scip and not steps_wanted else "oa"


def _obstacle_to_the_tree(user: "UserModel") -> str:
    program = user.program
    if len(user.blocks) > 1:
        return f"more than one loss, such as {user.blocks[0].loss.name} and {user.blocks[1].loss.name}"
    if program.constraints is not None:
        for extra in np.flatnonzero(~program.constraints.columns.binary[program.extras]):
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
        columns = given.support if isinstance(given, Result) else given
        part = program.problems[loss].data.features.resolve(columns, "warm_start", unique=True)
        support = selection.replace_part(support, part)
    return support
