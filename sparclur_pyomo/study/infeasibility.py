"""Why a model is infeasible: an irreducible infeasible subset of its constraints."""

from collections.abc import Callable
from functools import cache
from typing import Any

from sparclur_pyomo.modelling.copies import ModelCopy
from sparclur_pyomo.modelling.matrix import impossible_variables
from sparclur_pyomo.runtime.clock import Clock
from sparclur_pyomo.search.options import Options
from sparclur_pyomo.search.progress import Progress
from sparclur_pyomo.search.result import Status
from sparclur_pyomo.start import run, start

Subset = tuple[int, ...]


def find_conflict(model: Any, *, solver: Any = None, time_limit: float | None = None) -> list[Any]:
    """Constraints of a model or a master that are infeasible together, and feasible without any one.

    The list is empty if the model is feasible. q, bounds and fixings count as given, and it is a `ValueError`
    if they alone are infeasible. The model is left as it was. ``time_limit`` is for all the solves together,
    and raises `TimeoutError`.
    """
    clock, copy = Clock(Options(time_limit=time_limit).time_limit), ModelCopy(model)
    constraints, problem = copy.users_constraints(), copy.problem_of_master()
    # A master stays one, since only a master may hold a loss on the large side of an inequality.
    if problem is None:
        copy.drop_objective()
    target, master = (copy.model, None) if problem is None else (problem, copy.model)

    def solve(subset: Subset) -> Progress:
        kept = set(subset)
        for k, constraint in enumerate(constraints.values()):
            (constraint.activate if k in kept else constraint.deactivate)()
        options = Options(method="auto", master=master, solver=solver, time_limit=clock.remaining)
        return run(start(target, options, any_solution=True))

    everything = tuple(range(len(constraints)))
    if not _is_infeasible(solve(everything)):
        return []
    if _is_infeasible(bare := solve(())):
        raise ValueError(f"the model is infeasible with none of your constraints: {_cause(bare, copy)}")
    conflict = set(_irreducible(everything, cache(lambda subset: _is_infeasible(solve(subset)))))
    return [constraint for k, constraint in enumerate(constraints) if k in conflict]


def _irreducible(subset: Subset, infeasible: Callable[[Subset], bool]) -> Subset:
    """A deletion filter that drops halves, then quarters, and so on: about 2k log₂(n / k) tests for k of n.

    It ends with a pass of single constraints that drops none. So the answer holds even where a constraint
    can make a model feasible, as one on w can by raising a loss.
    """
    size = len(subset)
    while True:
        size, before, first = (min(size, len(subset)) + 1) // 2, subset, 0
        while first < len(subset):
            rest = subset[:first] + subset[first + size :]
            subset, first = (rest, first) if rest and infeasible(rest) else (subset, first + size)
        if size == 1 and subset == before:
            return subset


def _is_infeasible(progress: Progress) -> bool:
    """Only a solution or a proof is a verdict."""
    if progress.stopped == Status.INTERRUPTED:
        raise KeyboardInterrupt
    if progress.ledger.best:
        return False
    if progress.answer().status == Status.INFEASIBLE:
        return True
    if progress.stopped == Status.TIME_LIMIT:
        raise TimeoutError("find_conflict reached its time_limit before it could decide")
    raise RuntimeError(f"find_conflict could not decide, as a solve ended with no proof. {progress.reason}")


def _cause(progress: Progress, copy: ModelCopy) -> str:
    for variable in impossible_variables(copy.model):
        return f"the bounds, domain and fixing of {variable.name} allow it no value"
    blocks = list(copy.blocks)
    for selection in progress.ledger.program.selections:
        if selection.q < selection.ones.sum():
            name = blocks[selection.losses[0]].s.name
            return f"the features that are fixed in {name} exceed q, or contradict force_in or force_out"
    return "q, the bounds and the fixings allow no solution"
