"""Random models in the user's own variables, each with its least cost worked out by hand.

Each function adds its variables and constraints to a block, and returns its cost as an expression and as a
function of the support and the loss. That is ∞ where the support is infeasible.
"""

import math
from itertools import product

import pyomo.environ as pyo


def _power(rng, low, high):
    return 10.0 ** int(rng.integers(low, high + 1))


def _real(block, name, rng, index=(None,)):
    """A non-negative variable in a random unit, as an expression in ordinary units."""
    block.add_component(name, variable := pyo.Var(range(len(index)), domain=pyo.NonNegativeReals))
    terms = [variable[k] * _power(rng, -6, 6) for k in variable]
    return terms[0] if index == (None,) else terms


def _require(block, rng, *inequalities):
    """Add constraints, each in a random unit."""
    block.rows = pyo.ConstraintList()
    for inequality in inequalities:
        (left, right), unit = inequality.args, _power(rng, -6, 6)
        equal = isinstance(inequality, pyo.expr.EqualityExpression)
        block.rows.add(unit * left == unit * right if equal else unit * left <= unit * right)


def fixed_charges(block, s, loss, rng):
    """Two depots, each with a charge for opening and a cost a unit, meet the features' demand."""
    demand, charge, rate = rng.integers(0, 4, len(s)).tolist(), rng.uniform(0, 6, 2), rng.uniform(0, 1, 2)
    rate *= rng.integers(0, 2, 2)
    x, block.z = _real(block, "x", rng, range(2)), pyo.Var(range(2), domain=pyo.Binary)
    opened = [x[k] <= _power(rng, 2, 9) * block.z[k] for k in range(2)]
    _require(block, rng, *opened, x[0] + x[1] >= sum(demand[i] * s[i] for i in s))
    return (
        sum(float(charge[k]) * block.z[k] + float(rate[k]) * x[k] for k in range(2)),
        lambda support, _: (total := sum(demand[i] for i in support)) and min(charge + rate * total),
    )


def either_or_limits(block, s, loss, rng):
    """One of two totals stays low, and the second choice has a price."""
    a, price, big = rng.integers(0, 5, (2, len(s))).tolist(), float(rng.uniform(0, 3)), _power(rng, 2, 9)
    x, block.z = _real(block, "x", rng, range(2)), pyo.Var(domain=pyo.Binary)
    totals = [x[k] >= sum(a[k][i] * s[i] for i in s) for k in range(2)]
    _require(block, rng, *totals, x[0] <= 3.5 + big * block.z, x[1] <= 3.99 + big * (1 - block.z))

    def cost(support, _):
        first, second = (sum(a[k][i] for i in support) for k in range(2))
        return 0.0 if first <= 3.5 else price if second <= 3.99 else math.inf

    return price * block.z, cost


def a_conversion(block, s, loss, rng):
    """A reward for x, which a smaller variable limits at a large rate, and which a feature needs."""
    (i, j), rate = rng.permutation(len(s))[:2].tolist(), _power(rng, 0, 9)
    x, k = _real(block, "x", rng), _real(block, "k", rng)
    _require(block, rng, x <= rate * k, k <= 5 - 2 * s[i], x >= s[j])
    return -x / rate, lambda support, _: -5 + 2 * (i in support)


def a_loose_big_m(block, s, loss, rng):
    """The big M of one constraint says nothing of the size of x in the other."""
    i, x, y = int(rng.integers(len(s))), _real(block, "x", rng), _real(block, "y", rng)
    _require(block, rng, x <= _power(rng, 2, 9) * s[i], x + y <= 5, y <= 3)
    return -y - 1.5 * x, lambda support, _: -7.5 if i in support else -3.0


def a_penalty(block, s, loss, rng):
    """Costs over twelve orders of magnitude, of which the small ones decide."""
    costs, i, limit = rng.uniform(1, 5, 3).tolist(), int(rng.integers(len(s))), int(rng.integers(0, 4))
    x, y, block.z = _real(block, "x", rng), _real(block, "y", rng), pyo.Var(range(4), domain=pyo.Binary)
    z, huge, tiny = block.z, _power(rng, 3, 6), _power(rng, -6, -3)
    pairs = [z[k] + z[(k + 1) % 3] >= s[i] for k in range(3)]
    needs = x >= sum(s[k] for k in s) - limit, x <= _power(rng, 2, 9) * z[3], y <= (2 - s[i]) / tiny
    _require(block, rng, *pairs, *needs)
    return (
        huge * x - tiny * y + sum(costs[k] * z[k] for k in range(3)),
        lambda support, _: (
            huge * max(len(support) - limit, 0) - 2 + (i in support) * (1 + sum(sorted(costs)[:2]))
        ),
    )


def a_way_out(block, s, loss, rng):
    """The loss is paid again, unless a fee switches that off."""
    share, fee, t = float(rng.uniform(0.01, 1)), float(rng.uniform(0, 20)), _real(block, "t", rng)
    block.z = pyo.Var(domain=pyo.Binary)
    _require(block, rng, t >= share * loss - _power(rng, 4, 9) * block.z)
    return t + fee * block.z, lambda _, value: min(share * value, fee)


def a_network(block, s, loss, rng):
    """The demand flows along two arcs in turn, or along one, and each arc has a charge."""
    demand, charge = rng.uniform(0, 3, len(s)).round(2).tolist(), rng.uniform(0, 3, 3).tolist()
    x, block.z = _real(block, "x", rng, range(3)), pyo.Var(range(3), domain=pyo.Binary)
    opened = [x[k] <= _power(rng, 2, 9) * block.z[k] for k in range(3)]
    _require(block, rng, *opened, x[0] == x[1], x[1] + x[2] == sum(demand[i] * s[i] for i in s))
    cheapest = min(charge[0] + charge[1], charge[2])
    return (
        sum(charge[k] * block.z[k] for k in range(3)),
        lambda support, _: cheapest * any(demand[i] for i in support),
    )


def whole_trucks(block, s, loss, rng):
    """An integer total of large amounts, carried in trucks of two sizes."""
    unit, prices = int(_power(rng, 0, 7)), rng.uniform(0.2, 1, 2).tolist()
    amounts = (rng.integers(1, 9, len(s)) * unit + rng.integers(0, unit, len(s))).tolist()
    block.total, block.n = pyo.Var(domain=pyo.Integers), pyo.Var(range(2), domain=pyo.NonNegativeIntegers)
    carried = block.total <= 3 * unit * block.n[0] + 7 * unit * block.n[1]
    _require(block, rng, block.total == sum(amounts[i] * s[i] for i in s), carried)
    return prices[0] * block.n[0] + prices[1] * block.n[1], lambda support, _: min(
        prices[0] * j + prices[1] * k
        for j, k in product(range(12), range(6))
        if (3 * j + 7 * k) * unit >= sum(amounts[i] for i in support)
    )


KINDS = (
    fixed_charges,
    either_or_limits,
    a_conversion,
    a_loose_big_m,
    a_penalty,
    a_way_out,
    a_network,
    whole_trucks,
)
