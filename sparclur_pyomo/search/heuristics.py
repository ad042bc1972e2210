"""Good supports, with no proof: forward selection, swaps and restarts."""

import math
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

import numpy as np

from sparclur_pyomo.data.arrays import Floats, Mask, Support, indicator, support_of
from sparclur_pyomo.rules.relaxation import largest
from sparclur_pyomo.runtime.clock import check_deadline
from sparclur_pyomo.search.propagation import constraints_of
from sparclur_pyomo.search.subproblem import Subproblem, objective_estimates

T = TypeVar("T")
_IMPROVEMENT = 1e-10
_CHOICES = 3
"""The ledger may refuse a move that seems feasible, so this many are tried for each feature dropped."""


class Violations:
    """A violation is the sum of the constraints' excesses, each in units of its largest coefficient.

    The loss and the user's variables count at their best, so the ledger may still refuse a support with none.
    """

    def __init__(self, sub: Subproblem) -> None:
        self._size = len(sub.features)
        constrained = sub.ledger.program.constraints is not None
        self._system = system = constraints_of(sub) if constrained else None
        if system is not None:
            self._room = system.room / system.scales
            self._room[0] = np.inf
            # A required size is no concern of a support that is still growing.
            self._room[-1] = self._room[-1] if sub.ledger.size is None else np.inf
            self._values = np.where(
                system.column < system.size, system.values / system.scales[system.row], 0.0
            )

    def around(self, support: Support) -> tuple[float, Floats]:
        """The violation of a support, and of it with each other feature."""
        system = self._system
        if system is None:
            return 0.0, np.zeros(self._size)
        s = indicator(support, system.size + len(system.extras))
        excess = system.row_sum(self._values * s[system.column]) - self._room
        broken, rivals = np.maximum(excess, 0.0), system.rivals(s[: system.size] > 0)
        own = float(broken.sum() + rivals[list(support)].sum() / 2)
        with_each = (
            own
            + rivals
            + system.by_feature(np.maximum(excess[system.row] + self._values, 0.0) - broken[system.row])
        )
        return own, np.where(with_each > 1e-13 * own, with_each, 0.0)

    def additions(self, support: Support) -> tuple[float, Mask]:
        """The violation of a support, and the features that would lower it, or keep it at zero."""
        violation, with_each = self.around(support)
        return violation, with_each < violation if violation else with_each == 0


def heuristic(function: Callable[..., T]) -> Callable[..., T | None]:
    """Mark a function whose first argument is a subproblem as one that ``heuristics=False`` switches off."""

    @wraps(function)
    def run(sub: Subproblem, *arguments: Any, **keywords: Any) -> T | None:
        return function(sub, *arguments, **keywords) if sub.settings.heuristics else None

    return run


@heuristic
def forward(sub: Subproblem, start: Support = (), banned: Support = ()) -> Support:
    """Add the most useful feature while one pays for itself, or until the value is within its limit.

    Under a limit, usefulness is for each unit of cost. It breaks no constraint, and while one is broken it
    adds only features that help.
    """
    node, violations, costs = sub.node, Violations(sub), _costs(sub)
    costs = np.maximum(costs, 1e-3 * costs.max()) if (costs > 0).any() else np.ones(len(costs))
    chosen = node.ones | (indicator(start, len(node.free)) > 0) & node.free
    open_ = node.free & ~chosen
    open_[list(banned)] = False
    enough = -math.inf if sub.limit is None else sub.limit
    while True:
        check_deadline()
        support = support_of(chosen)
        loss, gains = sub.oracle.gains(support)
        value, profits = loss + node.price(support), gains - node.prices
        sub.offer(support, value)
        violation, helping = violations.additions(support)
        choices = open_ & helping
        if len(support) >= node.q or not choices.any() or (value < enough and not violation):
            return support
        best = int(np.where(choices, profits / costs, -np.inf).argmax())
        perfect = any(point.noise for point in sub.ledger.best) and loss <= 1e-12 * sub.loss_size
        if (
            (perfect or profits[best] <= 1e-14 * min(loss, sub.loss_size))
            and sub.ledger.size is None
            and not violation
        ):
            return support
        chosen[best], open_[best] = True, False


@heuristic
def at_once(sub: Subproblem) -> None:
    """The features that are most useful alone: an answer to fall back on, for the cost of two fits."""
    node = sub.node
    profits, chosen = sub.oracle.gains(node.smallest)[1] - node.prices, node.ones.copy()
    count = min(node.slots, 1) if node.priced else node.slots
    if sub.ledger.program.constraints is None:
        chosen[largest(profits, node.free, count)] = True
    else:
        violations = Violations(sub)
        for _ in range(count):
            helping = violations.additions(support_of(chosen))[1]
            chosen[largest(profits, node.free & ~chosen & helping, 1)] = True
    sub.submit(support_of(chosen), sub.value(support_of(chosen)))


@heuristic
def descend(sub: Subproblem, start: Support) -> None:
    """Add, drop or swap one feature at a time, while that lowers the objective, or else the value."""

    def merit(support: Support) -> tuple[float, float]:
        value = sub.value(support)
        return sub.submit(support, value), value

    # A move in one of several selections is seldom feasible, and finding that out takes a solver.
    if not sub.decides_all:
        return
    support, (objective, value) = start, merit(start)
    violations = Violations(sub)
    while True:
        beat = sub.value_at(objective) if sub.limit is None else value
        beat = beat if sub.ledger.admits(sub.outer(support)) else math.inf
        cheaper = sub.limit is not None and math.isfinite(objective)
        moves = _better_moves(sub, violations, support, beat, cheaper=cheaper)[: len(support) + 3]
        for move in (move for move in moves if sub.ledger.admits(sub.outer(move))):
            check_deadline()
            if (found := merit(move)) < (objective, _below(value)):
                support, (objective, value) = move, found
                break
        else:
            return


@heuristic
def restart(sub: Subproblem, rounds: int, seed: int = 0) -> None:
    """Replace a random half of the incumbent greedily, and descend from there."""
    generator = np.random.default_rng(seed)
    for _ in range(rounds):
        movable = [feature for feature in sub.support if sub.node.free[feature]]
        if not movable or sub.ledger.done or not sub.decides_all:
            return
        shuffled = generator.permutation(movable).tolist()
        half = (len(movable) + 1) // 2
        kept = tuple(shuffled[half:][: max(sub.node.slots, 0)])
        descend(sub, forward(sub, kept, tuple(shuffled[:half])))


@heuristic
def on_working_set(sub: Subproblem, scores: Floats) -> None:
    """Search among the incumbent's features and those that score highest, without reading the others."""
    node = sub.node
    held = node.ones | (indicator(sub.support, len(scores)) > 0)
    fills_slots = not node.priced and sub.limit is None
    count = 2 * node.slots + 10 if node.slots <= 20 or fills_slots else max(50, 2 * int(held.sum()))
    held[largest(scores, node.free & ~held, count)] = True
    part = sub.restrict(np.flatnonzero(held))
    descend(part, forward(part))


def _better_moves(
    sub: Subproblem, violations: Violations, support: Support, beat: float, *, cheaper: bool
) -> list[Support]:
    """The neighbours within the constraints whose estimated value is below ``beat``, best first.

    With ``cheaper``, they stay within the subproblem's limit, and the value only breaks ties in the cost.
    """
    node, choices = sub.node, 1 if sub.ledger.program.constraints is None else _CHOICES
    costs, limit = (_costs(sub), sub.cutoff) if cheaper else (np.zeros(len(node.free)), math.inf)
    outside, moves = node.free.copy(), []
    outside[list(support)] = False

    def add_moves(rest: Support, loss: float, gains: Floats) -> None:
        value, (violation, with_each) = loss + node.price(rest), violations.around(rest)
        cost, values = costs[list(rest)].sum(), value + node.prices - gains
        if rest != support and not violation and value < limit:
            moves.append((cost, value, rest))
        usable = outside & (with_each == 0) & (values < limit)
        best = largest(-costs, usable, 4 * _CHOICES) if cheaper else largest(-values, usable, choices)
        moves.extend((cost + costs[k], values[k], tuple(sorted((*rest, k)))) for k in best.tolist())

    check_deadline()
    if len(support) < node.q:
        add_moves(support, *sub.oracle.gains(support))
    movable = tuple(feature for feature in support if node.free[feature] and len(support) <= node.q)
    for dropped, found in zip(movable, sub.oracle.gains_without(support, movable), strict=True):
        add_moves(tuple(feature for feature in support if feature != dropped), *found)
    present = costs[list(support)].sum(), _below(beat)
    return [move for cost, value, move in sorted(moves) if (cost, value) < present]


def _costs(sub: Subproblem) -> Floats:
    """What each feature adds to the objective, where the subproblem's value does not say so; else zeros."""
    if sub.limit is None:
        return np.zeros(len(sub.features))
    return next(objective_estimates(sub.ledger.program)).coefficients[sub.selection.span][sub.features]


def _below(value: float) -> float:
    """Lower by more than rounding."""
    return value * (1 - math.copysign(_IMPROVEMENT, value))
