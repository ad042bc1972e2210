"""Random side constraints, each as Pyomo rows and as a plain test of a support."""

import pyomo.environ as pyo


def budget(block, s, rng):
    cost = rng.integers(1, 10, len(s)).tolist()
    most = int(rng.integers(4, 20))
    block.row = pyo.Constraint(expr=sum(cost[i] * s[i] for i in s) <= most)
    return lambda support: sum(cost[i] for i in support) <= most


def at_most_one(block, s, rng):
    rivals = set(rng.permutation(len(s))[: len(s) // 2 + 1].tolist())
    block.row = pyo.Constraint(expr=sum(s[i] for i in rivals) <= 1)
    return lambda support: len(rivals.intersection(support)) <= 1


def exactly_one(block, s, rng):
    rivals = set(rng.permutation(len(s))[:3].tolist())
    block.row = pyo.Constraint(expr=sum(s[i] for i in rivals) == 1)
    return lambda support: len(rivals.intersection(support)) == 1


def hierarchy(block, s, rng):
    interaction, *mains = rng.permutation(len(s))[:3].tolist()
    block.rows = pyo.Constraint(mains, rule=lambda _, main: s[interaction] <= s[main])
    return lambda support: interaction not in support or set(mains) <= set(support)


def one_panel(block, s, rng):
    """Each feature comes from one of three laboratory panels, of which one may be ordered."""
    panel = rng.integers(0, 3, len(s)).tolist()
    block.ordered = pyo.Var(range(3), domain=pyo.Binary)
    block.needs = pyo.Constraint(list(s), rule=lambda _, i: s[i] <= block.ordered[panel[i]])
    block.row = pyo.Constraint(expr=sum(block.ordered.values()) <= 1)
    return lambda support: len({panel[i] for i in support}) <= 1


def in_pairs(block, s, rng):
    block.pairs = pyo.Var(domain=pyo.NonNegativeIntegers, bounds=(0, len(s)))
    block.row = pyo.Constraint(expr=sum(s.values()) == 2 * block.pairs)
    return lambda support: len(support) % 2 == 0


def balance(block, s, rng):
    lean = rng.integers(-3, 4, len(s)).tolist()
    block.tilt = pyo.Var(bounds=(-1.5, 0.5))
    block.row = pyo.Constraint(expr=sum(lean[i] * s[i] for i in s) == block.tilt)
    return lambda support: -1.5 <= sum(lean[i] for i in support) <= 0.5


KINDS = (budget, at_most_one, exactly_one, hierarchy, one_panel, in_pairs, balance)


def add_random(master, name, rng):
    """Add a block of rows under this name, and return its test."""
    master.add_component(name, pyo.Block())
    return KINDS[rng.integers(len(KINDS))](master.component(name), master.s, rng)
