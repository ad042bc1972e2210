"""The user's Pyomo model: reading it as a `Program`, and loading an answer into it."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, compress
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.core.expr.relational_expr import RelationalExpression
from scipy import sparse

from sparclur_pyomo.data.arrays import Floats, Ints, indicator
from sparclur_pyomo.modelling import checks
from sparclur_pyomo.modelling.block import is_loss_block, loss_blocks, master_over, temporary_blocks
from sparclur_pyomo.modelling.coefficients import (
    constrained_problems,
    implied_constraints,
    load_coefficients,
)
from sparclur_pyomo.modelling.matrix import (
    MatrixReader,
    describe,
    impossible_variables,
    users_constraints,
    whole_fixings,
)
from sparclur_pyomo.modelling.variables import is_coefficient
from sparclur_pyomo.problem import Problem
from sparclur_pyomo.program import Linear, Program, Selection
from sparclur_pyomo.program.constraints import Constraints, absorb_cardinality
from sparclur_pyomo.program.inequalities import Columns, Inequalities
from sparclur_pyomo.runtime.clock import Clock
from sparclur_pyomo.runtime.expressions import read_variables, set_values
from sparclur_pyomo.search.ledger import Point

_ONLY_LIMITED = "A loss may stand only where less is better"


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
        set_values(self.variables.values(), [values[column] for column in self.variables])
        loaded = set(map(id, self.variables.values()))
        idle = [
            each for each in self.model.component_data_objects(pyo.Var, active=True) if id(each) not in loaded
        ]
        (lower, upper, integer), held = read_variables(idle), np.array([each.value or 0.0 for each in idle])
        set_values(idle, np.where(integer, np.rint(held), held).clip(lower, upper).tolist())
        with Clock().running():  # An answer is owed even after the time limit.
            for each in zip(
                self.blocks, self.program.problems, self.program.parts(point.support), strict=True
            ):
                load_coefficients(*each)

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """The model is read once, so a change in mid-solve would be ignored. This raises an error instead."""
        before = checks.ModelSnapshot(self.model)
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
    blocks = loss_blocks(model)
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
    selections, binaries = _selections(model, blocks)
    problems, rows = constrained_problems(blocks, users_constraints(model), objective)
    for selection in selections:
        for loss in selection.losses:
            rows += implied_constraints(blocks[loss], problems[loss], selection)

    reader = MatrixReader([*binaries, *(block.eta for block in blocks)])
    losses = slice(len(binaries), len(reader.variables))
    used, slopes, constant = ([], [], 0.0) if objective is None else reader.terms(objective.expr, objective)
    for variable in model.component_data_objects(pyo.Var, active=True) if lazy else ():
        if not is_coefficient(variable):
            reader.terms(variable, variable)
    matrix, sides, sources = _inequalities(reader, rows, losses, blocks, either_side=objective is None)
    _check_extras(reader.variables[losses.stop :])

    costs, sense = np.zeros(len(reader.variables)), 1 if objective is None else int(objective.sense)
    costs[used] = sense * np.array(slopes, dtype=float)
    costs[losses] /= [block.scale for block in blocks]
    if objective is None:
        costs[: losses.stop] = Program.of(problems[0]).objective.coefficients
    elif not np.isfinite(np.append(costs, constant)).all():
        raise ValueError(f"{describe(objective)} holds a number that is not finite")
    for loss in np.flatnonzero(costs[losses] < 0).tolist():
        raise ValueError(f"{describe(objective)} pushes {blocks[loss].loss.name} up. {_ONLY_LIMITED}")
    program = Program(problems, selections, Linear(costs, sense * float(constant)))

    links = _links(binaries, len(costs))
    if sources or lazy or links.shape[0] or len(costs) > losses.stop:
        system = Inequalities(matrix, sides, reader.columns(program.inequalities.columns))
        program = _constrained(program, system.joined(links, np.zeros(links.shape[0])), sources, lazy)
    return UserModel(model, program, blocks, dict(enumerate(reader.variables)), sense)


def _selections(model: Any, blocks: Sequence[Any]) -> tuple[list[Selection], list[Any]]:
    """One selection for each distinct s, and all their binaries in order."""
    sharing: dict[tuple[int, ...], tuple[list[Any], list[int]]] = {}
    for loss, block in enumerate(blocks):
        s = list(block.s.values())
        sharing.setdefault(tuple(map(id, s)), (s, []))[1].append(loss)
    binaries = [binary for s, _ in sharing.values() for binary in s]
    possible = not impossible_variables(model, binaries)
    selections: list[Selection] = []
    for s, losses in sharing.values():
        columns, q = Columns(*read_variables(s)), len(s)
        for k in np.flatnonzero(~columns.binary).tolist():
            raise ValueError(f"the variable {s[k].name} must stay binary")
        for definition in (blocks[loss].loss_definition for loss in losses):
            problem = definition.problem
            np.maximum.at(columns.lower, list(problem.forced_in), 1.0)
            np.minimum.at(columns.upper, list(problem.forced_out), 0.0)
            q = min(q, problem.q) if problem.q is not None and definition.keeps_cardinality() else q
        q = q if possible and (columns.lower <= columns.upper).all() else -1  # No support has this size.
        start = selections[-1].span.stop if selections else 0
        selections.append(Selection(start, columns.lower > 0, columns.varying, q, tuple(losses)))
    return selections, binaries


def _inequalities(
    reader: MatrixReader, rows: list[Any], losses: slice, blocks: Sequence[Any], *, either_side: bool = False
) -> tuple[Any, Floats, list[Any]]:
    """Pyomo's constraints are over η, and the program's are over the loss itself."""
    matrix, sides, sources = reader.inequalities(rows)
    per_unit = np.ones(matrix.shape[1])
    per_unit[losses] = [1 / block.scale for block in blocks]
    matrix.data *= per_unit[matrix.indices]
    for k, loss in zip(*(matrix[:, losses] < 0).nonzero(), strict=True) if rows and not either_side else ():
        raise ValueError(
            f"{describe(sources[k])} pushes {blocks[loss].loss.name} up. {_ONLY_LIMITED}: on the "
            "small side of an inequality"
        )
    return matrix, sides, sources


def _check_extras(variables: Sequence[Any]) -> None:
    """The loss of a block that takes no part would be a free variable, with nothing to hold it up."""
    for variable in variables:
        block = variable.parent_block()
        if is_coefficient(variable):
            raise ValueError(f"{variable.name} is used, but its block is deactivated or not in the model")
        if is_loss_block(block) and variable is block.eta:
            raise ValueError(f"{block.name}.loss is used, but that block is deactivated or not in the model")


def _constrained(program: Program, system: Inequalities, sources: list[Any], lazy: bool) -> Program:
    """The program with these constraints. It has no constraints if q says all that they do."""
    needed, selections = absorb_cardinality(system, program.selections)
    if not (lazy or needed.any()) and program.extras.start == program.extras.stop:
        return replace(program, selections=selections)
    kept, unnamed = list(compress(sources, needed)), "lazy" if lazy else "shared"
    constraints = Constraints(
        system.take(needed), program.losses, lambda k: kept[k].name if k < len(kept) else unnamed
    )
    return replace(program, selections=selections, constraints=constraints)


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
        matrix, sides, _ = _inequalities(self._reader, rows, user.program.losses, user.blocks)
        for variable in self._reader.variables[len(user.variables) :]:
            why = ", which is not one of the model's variables"
            why = ": put constraints on w in the model" if is_coefficient(variable) else why
            raise ValueError(f"a lazy constraint holds {variable.name}{why}")
        return (sparse.csr_array((1, matrix.shape[1])), -np.ones(1)) if impossible else (matrix, sides)

    def _values(self, point: Point) -> Floats:
        s = indicator(point.support, self._user.program.features.stop)
        return np.concatenate([s, point.losses, point.extras])
