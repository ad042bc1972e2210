"""Many solves of one data set, along a path of q, μ or γ."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from sparclur_pyomo.api import execute
from sparclur_pyomo.problem import Problem
from sparclur_pyomo.search.options import Options
from sparclur_pyomo.search.result import Result, Status
from sparclur_pyomo.start import start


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
    if checked.checkpoint is not None:
        raise ValueError("a checkpoint holds one search, and solve_path makes many: give each solve its own")
    start(problem, checked)
    results = []
    for point in [problem.replace(**{name: value}) for value in values]:
        if checked.master is not None:
            from sparclur_pyomo.modelling.block import retarget

            checked = replace(checked, master=retarget(checked.master, point))
        results.append(execute(start(point, checked)).results.current())
        if results[-1].status == Status.INTERRUPTED:
            break
        if checked.method != "relaxation":
            checked = replace(checked, warm_start=results[-1])
    return results
