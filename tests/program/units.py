"""Random side constraints in random units, each with a test of a support that uses only small integers."""

from itertools import product

import pyomo.environ as pyo


def _unit(rng):
    return 10.0 ** int(rng.integers(-10, 13))


def _weights(s, rng):
    a = rng.integers(-3, 10, len(s)).tolist()
    return (lambda unit: sum(a[i] * unit * s[i] for i in s)), lambda support: sum(a[i] for i in support)


def a_range(block, s, rng):
    (total, at), t, low = _weights(s, rng), _unit(rng), int(rng.integers(0, 14))
    block.row = pyo.Constraint(expr=pyo.inequality(low * t, total(t), (low + 2.5) * t))
    return lambda support: low <= at(support) <= low + 2.5


def an_equality(block, s, rng):
    (total, at), t, wanted = _weights(s, rng), _unit(rng), int(rng.integers(0, 14))
    block.row = pyo.Constraint(expr=total(t) == wanted * t)
    return lambda support: at(support) == wanted


def either_or(block, s, rng):
    first, second, t, u = (
        set(rng.permutation(len(s))[:3]),
        set(rng.permutation(len(s))[:3]),
        _unit(rng),
        _unit(rng),
    )
    block.z = pyo.Var(domain=pyo.Binary)
    block.on = pyo.Constraint(sorted(first), rule=lambda b, i: t * s[i] <= t * b.z)
    block.off = pyo.Constraint(sorted(second), rule=lambda b, i: u * s[i] <= u * (1 - b.z))
    return lambda support: first.isdisjoint(support) or second.isdisjoint(support)


def a_big_m(block, s, rng):
    (total, at), (other, other_at), t, big = (
        _weights(s, rng),
        _weights(s, rng),
        _unit(rng),
        10 ** int(rng.integers(2, 10)),
    )
    block.z = pyo.Var(domain=pyo.Binary)
    block.on = pyo.Constraint(expr=total(t) <= 5 * t + big * t * block.z)
    block.off = pyo.Constraint(expr=other(t) <= 5 * t + big * t * (1 - block.z))
    return lambda support: min(at(support), other_at(support)) <= 5


def whole_lots(block, s, rng):
    (total, at), t, u = _weights(s, rng), _unit(rng), _unit(rng)
    block.lots = pyo.Var([3, 7], domain=pyo.NonNegativeIntegers)
    block.row = pyo.Constraint(expr=total(t) == 3 * t * block.lots[3] + 7 * t * block.lots[7])
    block.few = pyo.Constraint(expr=u * block.lots[3] + u * block.lots[7] <= 3 * u)
    return lambda support: any(
        at(support) == 3 * j + 7 * k for j, k in product(range(4), repeat=2) if j + k <= 3
    )


def a_total(block, s, rng):
    (total, at), t, u, v, most = (
        _weights(s, rng),
        _unit(rng),
        _unit(rng),
        _unit(rng),
        int(rng.integers(2, 14)),
    )
    block.v = pyo.Var()
    block.row = pyo.Constraint(expr=total(t * v) == t * block.v)
    if rng.random() < 0.5:
        block.v.setub(most * v)
    else:
        block.most = pyo.Constraint(expr=u * block.v <= most * u * v)
    return lambda support: at(support) <= most


def a_chain(block, s, rng):
    """Two continuous variables in different units, with a limit on their sum."""
    (total, at), (other, other_at), t, u, v, w = (
        _weights(s, rng),
        _weights(s, rng),
        *(_unit(rng) for _ in range(4)),
    )
    block.v, block.w = pyo.Var(domain=pyo.NonNegativeReals), pyo.Var(bounds=(0, 1e6 * w))
    block.first = pyo.Constraint(expr=total(t * v) <= t * block.v)
    block.second = pyo.Constraint(expr=other(w) <= block.w)
    block.both = pyo.Constraint(expr=u / v * block.v + u / w * block.w <= 15 * u)
    return lambda support: max(at(support), 0) + max(other_at(support), 0) <= 15


def a_flow(block, s, rng):
    """A continuous variable that one feature needs, and that a big M allows only with another."""
    (i, k), t, v, big = (
        rng.permutation(len(s))[:2].tolist(),
        _unit(rng),
        _unit(rng),
        10 ** int(rng.integers(2, 10)),
    )
    block.v, block.z = pyo.Var(domain=pyo.NonNegativeReals), pyo.Var(domain=pyo.Binary)
    block.needed = pyo.Constraint(expr=t * block.v >= 0.5 * t * v * s[i])
    block.allowed = pyo.Constraint(expr=block.v <= big * v * block.z)
    block.apart = pyo.Constraint(expr=block.z + s[k] <= 1)
    return lambda support: not {i, k} <= set(support)


def mixed_sizes(block, s, rng):
    """One row whose coefficients differ by up to 1e9, and in which the small ones matter."""
    a, t = [int(rng.choice([1, 2, 10 ** int(rng.integers(3, 10))])) for _ in s], _unit(rng)
    most = sum(a[i] for i in rng.permutation(len(s))[:2])
    block.row = pyo.Constraint(expr=sum(a[i] * t * s[i] for i in s) <= most * t)
    return lambda support: sum(a[i] for i in support) <= most


BINARY = (a_range, an_equality, either_or, a_big_m, mixed_sizes)
EVERY = (*BINARY, whole_lots, a_total, a_chain, a_flow)
