"""Moves the user's constraints on a block's coefficients into its loss."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pyomo.environ as pyo
from pyomo.core.expr import identify_variables
from scipy import sparse

from sparclur_pyomo.modelling.matrix import MatrixReader, describe
from sparclur_pyomo.modelling.variables import entries_of
from sparclur_pyomo.problem import Problem
from sparclur_pyomo.program import Selection
from sparclur_pyomo.runtime.expressions import INFINITE, linear, linear_terms, read_variables

if TYPE_CHECKING:
    from sparclur_pyomo.oracle.constrained import ConstrainedOracle

USE_MIQP = "A loss block's w may stand only in linear constraints, alone: for anything else use build_miqp"


def constrained_problems(
    blocks: Sequence[Any], constraints: Sequence[Any], objective: Any
) -> tuple[list[Problem], list[Any]]:
    """Each block's problem under the constraints on its ``w``, and the constraints that are on none."""
    entries = [entries_of(block) for block in blocks]
    owner = {id(entry): loss for loss, own in enumerate(entries) for entry in own.values()}
    on_w: list[list[Any]] = [[] for _ in blocks]
    others = [] if owner else list(constraints)
    if owner and objective is not None and any(id(each) in owner for each in _unfixed([objective.expr])):
        raise ValueError(f"{describe(objective)} holds w. {USE_MIQP}")
    for constraint in constraints if owner else ():
        parts = constraint.to_bounded_expression()
        variables = _unfixed(parts)
        loss = next((owner[id(each)] for each in variables if id(each) in owner), None)
        if loss is None:
            others.append(constraint)
            continue
        for stranger in (each for each in variables if owner.get(id(each)) != loss):
            raise ValueError(
                f"{describe(constraint)} mixes {blocks[loss].w.name} with {stranger.name}. {USE_MIQP}"
            )
        if linear_terms(parts[1]) is None:
            raise ValueError(f"{describe(constraint)} is not linear in {blocks[loss].w.name}. {USE_MIQP}")
        on_w[loss].append(constraint)
    return [_constrained(*each) for each in zip(blocks, entries, on_w, strict=True)], others


def _unfixed(expressions: Sequence[Any]) -> list[Any]:
    return [variable for part in expressions for variable in identify_variables(part, include_fixed=False)]


def _constrained(block: Any, entries: dict[tuple[int, int], Any], constraints: list[Any]) -> Problem:
    definition, variables = block.loss_definition, list(entries.values())
    problem = definition.problem
    ends = np.column_stack(read_variables(variables)[:2]) * [-1, 1]
    for variable, (below, above) in zip(variables, ends.tolist(), strict=True):
        if not variable.is_continuous():
            raise ValueError(f"the variable {variable.name} must stay continuous. {USE_MIQP}")
        if not (below > -INFINITE and above > -INFINITE):
            raise ValueError(f"the variable {variable.name} is fixed or bounded at no finite value")
    entry, side = np.nonzero(ends < INFINITE)
    if not constraints and not len(entry):
        definition.keep_cuts_for(None)
        return problem
    matrix = sparse.csr_array(
        (2.0 * side - 1, entry, np.arange(len(entry) + 1)), (len(entry), len(variables))
    )
    sides = ends[entry, side]
    if constraints:
        written, limits, _ = MatrixReader(variables).inequalities(constraints)
        matrix, sides = sparse.vstack([written, matrix], format="csr"), np.append(limits, sides)
    n_clusters = len(problem.data.clusters)
    position = np.array([column * n_clusters + j for j, column in entries])
    arrays = matrix.data, position[matrix.indices], matrix.indptr
    try:
        problem = problem.constrained(
            sparse.csr_array(arrays, (len(sides), n_clusters * problem.n_features)), sides
        )
    except ValueError as error:
        culprit = describe(constraints[0]) if constraints else f"a bound on {variables[entry[0]].name}"
        raise ValueError(f"{culprit} cannot be imposed: {error}") from None
    definition.keep_cuts_for(tuple(array.tobytes() for array in (*arrays, sides)))
    return problem


def load_coefficients(block: Any, problem: Problem, support: Sequence[int]) -> None:
    """Put the fit on a support into the entries that exist."""
    if entries := entries_of(block):
        coef = problem.oracle.fit(tuple(support)).coef
        at = {column: k for k, column in enumerate(problem.data.features.grouping.columns(support).tolist())}
        for (j, column), entry in entries.items():
            if not entry.fixed and coef.ndim == 2:
                entry.set_value(float(coef[j, at[column]]) if column in at else 0.0, skip_validation=True)


def implied_constraints(block: Any, problem: Problem, selection: Selection) -> list[Any]:
    """Constraints on s, outside the model, where those on w call for features that q others might lack."""
    if problem.constraints is None or math.isfinite(problem.null_value):
        return []
    allowed, s = selection.ones | selection.free, list(block.s.values())
    implied = pyo.ConstraintList(name=f"{block.w.name}'s needs")
    implied.construct()
    for shares in cast("ConstrainedOracle", problem.oracle).requirements(allowed):
        if np.sort(shares[allowed])[: max(selection.q, 0)].sum() < 1:
            used = np.flatnonzero(shares).tolist() or [0]
            implied.add(linear(shares[used], [s[k] for k in used]) >= 1 - 1e-9)
    return list(implied.values())
