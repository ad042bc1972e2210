"""What users call to solve a problem or a model."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any, Unpack, overload

from sparclur_pyomo.data import checks
from sparclur_pyomo.problem import Problem, require_problem
from sparclur_pyomo.search.options import Cuts, Method, Options, SolveOptions
from sparclur_pyomo.search.result import Relaxation, Result, Solution, Status, Step
from sparclur_pyomo.start import is_model, run, start

if TYPE_CHECKING:
    from sparclur_pyomo.outer_loop.iterative import Loop


def solve(
    problem: Problem,
    *,
    method: Method = "oa",
    solver: Any = None,
    master: Any = None,
    rel_gap: float = 1e-4,
    time_limit: float | None = None,
    iteration_limit: int | None = None,
    cuts: Cuts = "strong",
    lazy_constraints: Callable[[Any], Any] | None = None,
    heuristics: bool = True,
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

    ``"bnb"`` and ``"relaxation"`` refuse the options of a MIP solver's loop: ``solver``, ``solver_options``,
    ``cuts``, ``lazy_constraints``, ``iteration_limit`` and ``write_masters``. ``threads``, ``executor`` and
    ``checkpoint`` need ``"bnb"`` or ``"auto"``.

    Parameters
    ----------
    method
        ``"oa"`` re-solves the Pyomo master with new cuts; ``"lazy"`` searches it in one tree; ``"bnb"`` is
        our own branch and bound; ``"relaxation"`` rounds the convex relaxation; ``"auto"`` takes the fastest
        that the other options allow.
    solver, solver_options
        A name, a Pyomo solver object or a `Solver`: by default HiGHS, and SCIP for ``"lazy"``. The options go
        by the solver's own names, and override ours.
    master
        A model from `build_master`, with side constraints if you like. ``"relaxation"`` refuses it.
    rel_gap
        Stop once the bound is within this fraction of the objective.
    time_limit
        Seconds, including set-up but not loading or compiling a kernel. At the limit, as on Ctrl-C, the
        result has the incumbent and a valid bound.
    iteration_limit
        The most masters that ``"oa"`` solves, or integer points that ``"lazy"`` cuts off. The status is then
        ``"feasible"``.
    cuts
        A list of the families ``"tangent"``, ``"diagonal"``, ``"cover"`` and ``"subtree"``, and of functions
        ``(problem, s)`` that return valid cuts; or one of these. ``"strong"`` is all four families.
    lazy_constraints
        Gets the model with a candidate in its variables, and returns the linear constraints that it breaks.
    heuristics
        Look for good supports by forward selection, swaps and rounding.
    screening, logic_rules
        Fix the features that reduced costs decide, and use the conflicts between pairs of features.
    warm_start
        A `Result`, or a support: features, not a 0/1 vector. If feasible, it is the first incumbent.
    callback
        Gets each `.Step`. Returning True stops the solve. So that there is a step to see, ``"oa"`` then
        solves one master even if presolve has finished the proof.
    write_masters
        A path such as ``"m{iteration}.mps"``, to save each master.
    verbose
        Print the incumbent, the bound and the gap as they move.
    threads
        None is the cores available, or one inside a parallel cross-validation. With an executor it is for
        each worker, and None is one.
    executor
        A Dask ``Client`` or a ``concurrent.futures.Executor``, to which ``"bnb"`` hands subtrees.
    checkpoint
        A file in which ``"bnb"`` keeps its search. The same call again goes on from there.
    """
    options = {name: value for name, value in locals().items() if name != "problem"}
    require_problem(problem)
    return run(start(problem, Options(**options))).answer()


def solve_model(model: Any, *, abs_gap: float | None = None, **options: Unpack[SolveOptions]) -> Solution:
    """Solve a Pyomo model that holds blocks from `loss_block`, and load the answer into its variables.

    The model has one linear objective and linear constraints. The options are `solve`'s, but ``method`` is
    ``"auto"`` by default. It stops once the bound is within ``rel_gap`` of the objective, or within
    ``abs_gap``, which by default is 1e-9 of the objective's largest term.
    """
    if not is_model(model):
        raise TypeError(f"model must be a concrete Pyomo model, not {type(model).__name__}")
    abs_gap = None if abs_gap is None else checks.number(abs_gap, "abs_gap")
    return run(start(model, Options.from_keywords({"method": "auto", **options}), abs_gap=abs_gap)).answer()


def outer_approximation(problem: Problem | Any, **options: Unpack[SolveOptions]) -> Iterator[Step]:
    """Yield a `.Step` for each master of a problem or a model. The last has the answer.

    The options are `solve`'s.
    """
    from sparclur_pyomo.outer_loop import iterative

    return _step_by_step(iterative.outer_approximation, problem, Options.from_keywords(options))


def algorithm1(problem: Problem, **options: Unpack[SolveOptions]) -> Iterator[Step]:
    """The paper's Algorithm 1 as printed: a tangent cut at ``warm_start``, one a step, and nothing else.

    It yields steps as `outer_approximation` does, but takes no ``cuts``, ``lazy_constraints``,
    ``heuristics``, ``screening`` or ``logic_rules``.
    """
    from sparclur_pyomo.outer_loop import iterative

    require_problem(problem)
    plain = {"cuts": "tangent", "screening": False, "logic_rules": False, "heuristics": False}
    if fixed := options.keys() & {*plain, "lazy_constraints"}:
        raise TypeError(f"algorithm1 has no option {min(fixed)!r}: use outer_approximation to change it")
    return _step_by_step(iterative.algorithm1, problem, Options.from_keywords({**options, **plain}))


def _step_by_step(loop: "Loop", target: Any, options: Options) -> Iterator[Step]:
    from sparclur_pyomo.master.solvers import make_solver
    from sparclur_pyomo.outer_loop.iterative import steps

    if options.method not in ("oa", "auto"):
        raise ValueError(f"only method='oa' runs step by step, not {options.method!r}: give solve a callback")
    progress = start(target, replace(options, method="oa"))
    return steps(loop, progress, make_solver(options.solver, options.solver_options), stepwise=True)


@overload
def best_supports(problem: Problem, k: int, **options: Unpack[SolveOptions]) -> list[Result]: ...
@overload
def best_supports(problem: Any, k: int, **options: Unpack[SolveOptions]) -> list[Solution]: ...
def best_supports(problem: Any, k: int, **options: Unpack[SolveOptions]) -> list[Any]:
    """A `Result` for each of the k best supports, best first, or fewer if fewer exist.

    For a problem with ``mu=0`` they all have size q. Each one's bound covers the supports that are not listed
    before it. The options are `solve`'s. A model takes `solve_model`'s, and gives a `Solution` for each.
    """
    checked = Options.from_keywords({"method": "auto" if is_model(problem) else "oa", **options})
    if checked.method == "relaxation":
        raise ValueError("method='relaxation' gives one support only: choose 'oa', 'lazy' or 'bnb'")
    progress = run(start(problem, checked, keep=checks.count(k, "k", least=1)))
    return [progress.answer(rank) for rank in range(len(progress.ledger.best))]


def solve_path(
    problem: Problem,
    *,
    q: Iterable[int] | None = None,
    mu: Iterable[Any] | None = None,
    gamma: Iterable[float] | None = None,
    **options: Unpack[SolveOptions],
) -> list[Result]:
    """A `Result` for each value of one of q, mu and gamma, in the order given.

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
    require_problem(problem)
    start(problem, checked)
    results = []
    for point in [problem.replace(**{name: value}) for value in values]:
        if checked.master is not None:
            from sparclur_pyomo.modelling.block import retarget

            checked = replace(checked, master=retarget(checked.master, point))
        results.append(run(start(point, checked)).answer())
        if results[-1].status == Status.INTERRUPTED:
            break
        if checked.method != "relaxation":
            checked = replace(checked, warm_start=results[-1])
    return results


def solve_relaxation(
    problem: Problem | Any, *, master: Any = None, time_limit: float | None = None
) -> Relaxation:
    """The convex `.Relaxation` of a problem or a model, in which no variable need be an integer.

    The bound holds at the time limit and on Ctrl-C too. No value is loaded into a model or a master.
    """
    from sparclur_pyomo.search.relaxed import relax_model, round_relaxation

    if master is None and not is_model(problem):
        return round_relaxation(start(problem, Options(method="relaxation", time_limit=time_limit)))
    return relax_model(start(problem, Options(master=master, time_limit=time_limit)))
