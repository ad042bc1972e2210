"""The user's Pyomo model: reading it as a `Program`, and loading an answer into it."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.core.expr.relational_expr import RelationalExpression
from scipy import sparse

from sparclur_pyomo.data.arrays import Floats, Ints, indicator
from sparclur_pyomo.modelling import checks
from sparclur_pyomo.modelling.block import is_loss_block, master_over, temporary_blocks
from sparclur_pyomo.modelling.coefficients import (
    constrained_problems,
    implied_constraints,
    load_coefficients,
)
from sparclur_pyomo.modelling.matrix import MatrixReader, active_rows
from sparclur_pyomo.modelling.snapshot import ModelSnapshot
from sparclur_pyomo.modelling.variables import (
    all_have_values,
    allowed_values,
    is_coefficient,
    nearest_allowed,
    whole_fixings,
)
from sparclur_pyomo.problem import Problem
from sparclur_pyomo.program import Linear, Program, Selection
from sparclur_pyomo.program.constraints import Constraints, absorb_cardinality
from sparclur_pyomo.program.inequalities import Inequalities
from sparclur_pyomo.runtime.clock import Clock
from sparclur_pyomo.search.ledger import Point


@dataclass(frozen=True, eq=False)
class UserModel:
    """A Pyomo model beside its program.

    Attributes:
        blocks: The block of each of the program's losses.
        variables: The variable of each column. A loss's is its block's η.
        sense: −1 if the user maximises, so that the program's objective is minus theirs.
        has_ray: Whether the objective is unbounded if the model is feasible. The program then has none.
    """

    model: Any
    program: Program
    blocks: Sequence[Any]
    variables: Mapping[int, Any]
    sense: int = 1
    has_ray: bool = False

    def objective_value(self, value: float) -> float:
        """One of the program's objectives or bounds, as the user's."""
        return self.sense * (-math.inf if self.has_ray and value < math.inf else value) + 0.0

    def load(self, point: Point) -> None:
        """Put a solution in the variables. One that stands nowhere gets its nearest allowed value."""
        etas = point.losses / [block.scale for block in self.blocks]
        s = indicator(point.support, self.program.features.stop).astype(int)
        values = [*s.tolist(), *etas.tolist(), *point.extras.tolist()]
        for column in range(self.program.extras.start, len(values)):
            values[column] = round(values[column]) if self.variables[column].is_integer() else values[column]
        for column, variable in self.variables.items():
            if not variable.fixed:
                variable.set_value(values[column], skip_validation=True)
        loaded = set(map(id, self.variables.values()))
        for variable in self.model.component_data_objects(pyo.Var, active=True):
            if id(variable) not in loaded and not variable.fixed:
                variable.set_value(nearest_allowed(variable), skip_validation=True)
        with Clock().running():  # An answer is owed even after the time limit.
            for each in zip(
                self.blocks, self.program.problems, self.program.parts(point.support), strict=True
            ):
                load_coefficients(*each)

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """The model is read once, so a change in mid-solve would be ignored. This raises an error instead."""
        before = ModelSnapshot(self.model)
        yield
        for component in chain(*before.differences(self.model)):
            raise ValueError(
                f"{component.name} was changed during the solve, which reads the model only at its start. "
                "Return such constraints from lazy_constraints, or solve again"
            )


def model_to_show(program: Program, features: Ints) -> UserModel:
    """A master over some of a plain problem's features, for a user who gave none and is watching."""
    master = master_over(program.problems[0], features)
    return UserModel(master, program, [master], {**dict(master.s.items()), program.losses.start: master.eta})


def read_master(master: Any, problem: Problem, *, lazy: bool = False) -> UserModel:
    """A model from `build_master`, whose objective is the problem's."""
    checks.check_master(master, problem)
    with whole_fixings(master):
        return _read(master, [master], None, lazy)


def read_model(model: Any, *, lazy: bool = False) -> UserModel:
    """Any model with loss blocks and one linear objective."""
    objective = checks.the_objective(model)
    blocks = [block for block in model.block_data_objects(active=True) if is_loss_block(block)]
    if not blocks:
        raise ValueError(f"the model {model.name} has no active loss block: add one from loss_block")
    with whole_fixings(model):
        user = _read(model, blocks, objective, lazy)
    program = user.program
    has_ray = program.constraints and program.constraints.has_ray(
        program.objective.coefficients[program.extras]
    )
    return replace(user, program=program.without_objective(), has_ray=True) if has_ray else user


def _read(model: Any, blocks: list[Any], objective: Any, lazy: bool) -> UserModel:
    """With no objective given, the first block's problem has it, and a loss may stand on either side.

    ``lazy`` says that more constraints will come, which may hold any of the model's variables.
    """
    for block in blocks:
        block.loss_definition.check()
        for temporary in temporary_blocks(block):
            temporary.parent_block().del_component(temporary)
    selections, binaries = _selections(blocks)
    if not all_have_values(model, binaries):  # No support has a size of −1.
        selections = [replace(selection, q=-1) for selection in selections]
    reader = MatrixReader([*binaries, *(block.eta for block in blocks)])
    losses = slice(len(binaries), len(reader.variables))
    ours = {id(row) for block in blocks for row in block.loss_definition.own_constraints()}
    rows = [row for row in active_rows(model) if id(row) not in ours]
    problems, rows = constrained_problems(blocks, rows, objective)
    terms = None if objective is None else reader.terms(objective.expr, objective)
    for selection in selections:
        for loss in selection.losses:
            rows += implied_constraints(blocks[loss], problems[loss], selection)
    for variable in model.component_data_objects(pyo.Var, active=True) if lazy else ():
        if not is_coefficient(variable):
            reader.terms(variable, variable)
    constrained = rows or lazy or not reader.has_only_distinct_knowns
    inequalities = reader.inequalities(rows) if constrained else None
    checks.check_extras(reader.variables[losses.stop :])

    per_unit, costs = _per_unit(len(reader.variables), losses, blocks), np.zeros(len(reader.variables))
    sense, constant = 1, 0.0
    if terms is None:
        costs[: losses.stop] = Program.of(problems[0]).objective.coefficients
    else:
        used, slopes, constant = terms
        sense = int(objective.sense)
        costs[used] = sense * np.array(slopes, dtype=float) * per_unit[used]
        checks.check_objective(objective, costs, constant, losses, blocks)
    program = Program(problems, selections, Linear(costs, sense * float(constant)))
    if inequalities is not None:
        matrix, sides, sources = inequalities
        matrix.data *= per_unit[matrix.indices]
        if objective is not None:
            checks.check_losses_are_limited(matrix[:, losses], sources, rows, blocks)
        program = _constrained(program, reader, matrix, sides, [rows[k] for k in sources.tolist()], lazy)
    return UserModel(model, program, blocks, dict(enumerate(reader.variables)), sense)


def _per_unit(n_columns: int, losses: slice, blocks: Sequence[Any]) -> Floats:
    """Pyomo's expressions are over η, and the program's are over the loss itself."""
    return np.r_[
        np.ones(losses.start), [1 / block.scale for block in blocks], np.ones(n_columns - losses.stop)
    ]


def _constrained(
    program: Program, reader: MatrixReader, matrix: Any, sides: Floats, sources: list[Any], lazy: bool
) -> Program:
    """The program with these constraints. It has no constraints if q says all that they do."""
    features, losses = program.features, program.losses
    columns = reader.columns(*program.bounds, np.arange(losses.stop) < features.stop)
    links = _links(reader.variables[features], matrix.shape[1])
    system = Inequalities(matrix, sides, columns).joined(links, np.zeros(links.shape[0]))
    needed, selections = absorb_cardinality(system, program.selections)
    if not (lazy or needed.any()) and len(reader.variables) == losses.stop:
        return replace(program, selections=selections)
    kept = [sources[k] for k in np.flatnonzero(needed[: len(sources)]).tolist()]
    constraints = Constraints(
        system.take(needed), losses, lambda k: kept[k].name if k < len(kept) else "lazy" if lazy else "shared"
    )
    return replace(program, selections=selections, constraints=constraints)


def _selections(blocks: Sequence[Any]) -> tuple[list[Selection], list[Any]]:
    """One selection for each distinct s, and all their binaries in order."""
    sharing: dict[tuple[int, ...], list[int]] = {}
    for loss, block in enumerate(blocks):
        sharing.setdefault(tuple(map(id, block.s.values())), []).append(loss)
    selections: list[Selection] = []
    binaries: list[Any] = []
    for losses in sharing.values():
        s = list(blocks[losses[0]].s.values())
        may_be_zero, may_be_one = allowed_values(s)
        q = len(s)
        for definition in (blocks[loss].loss_definition for loss in losses):
            problem = definition.problem
            may_be_zero[list(problem.forced_in)] = may_be_one[list(problem.forced_out)] = False
            q = min(q, problem.q) if problem.q is not None and definition.keeps_cardinality() else q
        q = q if (may_be_zero | may_be_one).all() else -1
        selections.append(Selection(len(binaries), ~may_be_zero, may_be_zero & may_be_one, q, tuple(losses)))
        binaries += s
    return selections, binaries


def _links(binaries: Sequence[Any], n_columns: int) -> Any:
    """Rows that keep the columns of one binary equal, where blocks share only some of theirs."""
    first: dict[int, int] = {}
    pairs = [
        (k, first[id(binary)]) for k, binary in enumerate(binaries) if first.setdefault(id(binary), k) != k
    ]
    columns = np.array(pairs + [pair[::-1] for pair in pairs], dtype=np.intp).reshape(-1, 2)
    entries = np.tile([1.0, -1.0], len(columns)), columns.ravel(), 2 * np.arange(len(columns) + 1)
    return sparse.csr_array(entries, (len(columns), n_columns))


class LazyConstraints:
    def __init__(self, function: Callable[[Any], Any], user: UserModel) -> None:
        if user.has_ray:
            raise ValueError("the objective is unbounded without lazy_constraints: give its variables bounds")
        self._function, self._user = function, user
        self._reader = MatrixReader(list(user.variables.values()))

    def __call__(self, candidate: Point, best: list[Point]) -> bool:
        """Whether a candidate passes. Whatever the function returns joins the program's constraints."""
        user, constraints = self._user, self._user.program.constraints
        assert constraints is not None
        user.load(candidate)
        with user.unchanged():
            matrix, sides = self._read(self._function(user.model))
        if not len(sides):
            return True
        if any(constraints.breaks(matrix, sides, self._values(point)) for point in best):
            raise ValueError(
                "lazy_constraints returned a constraint that excludes a solution that it had passed. It must "
                "return a constraint for every candidate that breaks one"
            )
        constraints.add(matrix, sides)
        return not constraints.breaks(matrix, sides, self._values(candidate))

    def _read(self, returned: Any) -> tuple[Any, Floats]:
        user, scratch = self._user, pyo.ConcreteModel()
        scratch.lazy_constraints = pyo.ConstraintList()
        single = isinstance(returned, RelationalExpression)
        if not (single or returned is None or isinstance(returned, Iterable)):
            raise TypeError(f"lazy_constraints must return a list of inequalities, not {returned!r}")
        impossible = False
        for each in [returned] if single else returned or []:
            if isinstance(each, bool | np.bool_):  # What is left of a constraint with no variables.
                impossible |= not each
            elif isinstance(each, RelationalExpression):
                scratch.lazy_constraints.add(each)
            else:
                raise TypeError(f"lazy_constraints must return a list of inequalities, but one is {each!r}")
        rows = list(scratch.lazy_constraints.values())
        matrix, sides, sources = self._reader.inequalities(rows)
        for variable in self._reader.variables[len(user.variables) :]:
            why = ", which is not one of the model's variables"
            why = ": put constraints on w in the model" if is_coefficient(variable) else why
            raise ValueError(f"a lazy constraint holds {variable.name}{why}")
        losses = user.program.losses
        per_unit = _per_unit(len(user.variables), losses, user.blocks)
        matrix.data *= per_unit[matrix.indices]
        checks.check_losses_are_limited(matrix[:, losses], sources, rows, user.blocks)
        return (sparse.csr_array((1, len(per_unit))), -np.ones(1)) if impossible else (matrix, sides)

    def _values(self, point: Point) -> Floats:
        s = indicator(point.support, self._user.program.features.stop)
        return np.concatenate([s, point.losses, point.extras])
