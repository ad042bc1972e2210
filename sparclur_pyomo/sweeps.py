"""Many solves of one data set: along a path of q, μ or γ, or across solvers."""

import math
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import pandas as pd

from sparclur_pyomo.api import execute
from sparclur_pyomo.core.result import Result, Status, Step
from sparclur_pyomo.methods.options import Options
from sparclur_pyomo.methods.start import start
from sparclur_pyomo.problem import Problem


def solve_path(
    problem: Problem,
    *,
    q: Iterable[int] | None = None,
    mu: Iterable[Any] | None = None,
    gamma: Iterable[float] | None = None,
    **options: Any,
) -> list[Result]:
    """Solve for each value of one of q, mu and gamma, in the order given.

    The solves share the compressed data, and each starts from the last one's support. A ``master`` is
    copied, with the cuts that still hold. The options are `solve`'s, and ``time_limit`` is for each solve.
    Ctrl-C ends the path with the results so far.
    """
    given = {name: values for name, values in (("q", q), ("mu", mu), ("gamma", gamma)) if values is not None}
    if len(given) != 1:
        raise ValueError("solve_path needs exactly one of q, mu and gamma")
    [(name, values)] = given.items()
    if not isinstance(values, Iterable):
        raise TypeError(f"{name} must be a sequence of values, not {values!r}")
    checked = Options.from_keywords(options)
    start(problem, checked)
    results = []
    for point in [problem.replace(**{name: value}) for value in values]:
        if checked.master is not None:
            from sparclur_pyomo.master.model import retarget

            checked = replace(checked, master=retarget(checked.master, point))
        results.append(execute(start(point, checked)).results.current())
        if results[-1].status == Status.INTERRUPTED:
            break
        if checked.method != "relaxation":
            checked = replace(checked, warm_start=results[-1])
    return results


def compare(
    problem: Problem, solvers: Iterable[Any] | None = None, *, replay: bool = False, **options: Any
) -> pd.DataFrame:
    """Solve with each solver, on a fresh master (a copy, if you give one). One row a solver.

    With ``replay=True`` the first solver's loop makes one sequence of masters, and every solver is timed
    on a fresh load of each: ``master_time`` is the figure to compare, and ``master_bounds`` lists what
    each solver proved for each master. The other columns then describe the shared loop.
    """
    from sparclur_pyomo.master.solvers import available_solvers, make_solver

    if "solver" in options:
        raise TypeError("compare takes solvers, not solver")
    names = (
        available_solvers() if solvers is None else [solvers] if isinstance(solvers, str) else list(solvers)
    )
    if not names:
        raise ValueError("solvers is empty")
    checked = Options.from_keywords(options)
    if checked.method not in (("oa",) if replay else ("oa", "lazy", "auto")):
        raise ValueError(f"compare{' with replay' * replay} cannot use method={checked.method!r}")
    for name in names:
        make_solver(name, checked.solver_options)
    rows = _replay(problem, names, checked) if replay else [_alone(problem, name, checked) for name in names]
    return pd.DataFrame(rows)


def _for_solver(options: Options, solver: Any) -> Options:
    return replace(options, solver=solver, master=None if options.master is None else options.master.clone())


def _alone(problem: Problem, solver: Any, options: Options) -> dict[str, Any]:
    seconds: list[float] = []

    def watch(step: Step) -> Any:
        seconds.append(step.master_time)
        return options.callback and options.callback(step)

    result = execute(start(problem, replace(_for_solver(options, solver), callback=watch))).results.current()
    return _row(result) | ({"master_time": sum(seconds)} if result.method == "oa" else {})


def _replay(problem: Problem, solvers: list[Any], options: Options) -> list[dict[str, Any]]:
    from sparclur_pyomo.master.solvers import make_solver
    from sparclur_pyomo.master.solvers.recorder import Recorder
    from sparclur_pyomo.methods import outer_approximation, stepping

    recorder = Recorder(make_solver(solvers[0], options.solver_options))
    run = start(
        problem, replace(_for_solver(options, solvers[0]), callback=options.callback or (lambda step: None))
    )
    deque(stepping.steps(run, recorder, outer_approximation.outer_approximation), maxlen=0)
    shared, rows = _row(run.results.current()), []
    for solver in solvers:
        seconds, nodes, bounds = 0.0, 0, []
        for model in recorder.models:
            adapter, watched = make_solver(solver, options.solver_options), [*model.s.values(), model.eta]
            started = time.perf_counter()
            answer = adapter.solve(
                model, watched, time_limit=options.time_limit, rel_gap=options.rel_gap / 10
            )
            seconds += time.perf_counter() - started
            nodes += answer.nodes
            bounds.append(
                math.inf if answer.outcome.name == "INFEASIBLE" else answer.bound * model.scale + model.offset
            )
        name = make_solver(solver, options.solver_options).name
        measured = {"solver": name, "nodes": nodes, "time": seconds, "master_time": seconds}
        rows.append(shared | measured | {"master_bounds": bounds})
    return rows


def _row(result: Result) -> dict[str, Any]:
    names = ("solver", "objective", "bound", "gap", "iterations", "nodes", "time", "support")
    row = {name: getattr(result, name) for name in names}
    return {"solver": result.solver, "status": result.status.value} | row
