"""Models with loss blocks, each with its objective at every feasible choice of supports, by enumeration."""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np
import pyomo.environ as pyo
from oracle.reference_models import draw
from pyomo.gdp import Disjunction
from pyomo.repn import generate_standard_repn
from reference import plain_case

import sparclur_pyomo as sp


@dataclass
class Use:
    """``values`` maps the blocks' supports to the objective. ``losses`` has each block's c, by support."""

    model: object
    blocks: list
    losses: list
    values: dict
    binary: bool = True
    """Whether it has one loss, and only binary variables besides."""

    def check(self, solution, *, rel_gap=1e-4):
        [objective] = self.model.component_data_objects(pyo.Objective, active=True)
        sense = int(objective.sense)
        best = min((sense * value for value in self.values.values()), default=math.inf)
        noise = 1e-7 * abs(best) + 1e-10 * max(map(abs, self.values.values()), default=0)
        assert solution.status == ("optimal" if self.values else "infeasible"), solution
        assert all(sense * entry.bound <= best + noise for entry in [solution, *solution.history])
        if not self.values:
            assert sense * solution.objective == solution.gap == math.inf
            return
        chosen = tuple(tuple(solution[block].support) for block in self.blocks)
        assert chosen in self.values, f"{chosen} is not feasible"
        for claimed in (solution.objective, pyo.value(objective)):
            assert abs(claimed - self.values[chosen]) <= noise
        terms = generate_standard_repn(objective.expr)
        sizes = np.abs(
            [terms.constant, *np.multiply(terms.linear_coefs, [v.value for v in terms.linear_vars])]
        )
        distance = sense * (solution.objective - solution.bound)
        assert 0 <= distance <= max(rel_gap * abs(solution.objective), 1.001e-9 * sizes.max())
        assert solution.gap <= rel_gap
        for block, support, losses in zip(self.blocks, chosen, self.losses, strict=True):
            assert tuple(i for i in block.s if block.s[i].value == 1) == support
            np.testing.assert_allclose(
                [pyo.value(block.loss), solution[block].objective], losses[support], 1e-6
            )


def _case(rng, size, p=7, q=3):
    """A problem whose losses are of about this size, and its c at each allowed support."""
    case = plain_case(int(rng.integers(10**6)), p=p, q=q, n=int(rng.choice([12, 30])), fit_intercept=True)
    case = case.but(y=case.y * math.sqrt(size / case.null_value))
    return case.problem(), case.objectives


def _one_block(rng, size, **shape):
    problem, c = _case(rng, size, **shape)
    m = pyo.ConcreteModel()
    m.fit = sp.loss_block(problem)
    price = rng.integers(1, 10, len(m.fit.s)).tolist()
    return m, c, sum(price[i] * m.fit.s[i] for i in m.fit.s), lambda support: sum(price[i] for i in support)


def _aim(m, expression, values, rng):
    """Minimise an expression or maximise its negative, perhaps shifted to an optimum of zero or below."""
    sense, shift = int(rng.choice([1, -1])), rng.choice([0, 1, 3]) * min(values.values(), default=0)
    m.aim = pyo.Objective(expr=sense * (expression - float(shift)), sense=sense)
    return {key: sense * (value - shift) for key, value in values.items()}


def cheapest(rng, size):
    m, c, spend, cost = _one_block(rng, size, q=rng.choice([4, None]))
    # The limit may be one support's own loss, or out of reach.
    ranked = sorted(c.values())
    limit = float(rng.choice([1.02 * ranked[0], 1.5 * ranked[0], ranked[5], 0.99 * ranked[0]]))
    m.good = pyo.Constraint(expr=m.fit.loss <= limit)
    values = {(s,): cost(s) for s in c if c[s] <= limit * (1 + 1e-9)}
    return Use(m, [m.fit], [c], _aim(m, spend, values, rng))


def prices_and_fees(rng, size):
    m, c, _, _ = _one_block(rng, size, q=None)
    price, fee, panel = (
        rng.uniform(-0.02, 0.1, 7) * size,
        rng.uniform(0, 0.1, 3) * size,
        rng.integers(0, 3, 7),
    )
    m.ordered = pyo.Var(range(3), domain=pyo.Binary)
    m.needs = pyo.Constraint(range(7), rule=lambda m, i: m.fit.s[i] <= m.ordered[panel[i]])
    total = (
        2 * m.fit.loss
        + sum(price[i] * m.fit.s[i] for i in range(7))
        + sum(fee[k] * m.ordered[k] for k in range(3))
    )
    values = {(s,): 2 * c[s] + price[list(s)].sum() + fee[list(set(panel[list(s)]))].sum() for s in c}
    return Use(m, [m.fit], [c], _aim(m, total, values, rng))


def loss_and_spend_in_one_row(rng, size):
    m, c, spend, cost = _one_block(rng, size)
    rate = size / 50
    limit = float(np.quantile([c[s] + rate * cost(s) for s in c], 0.2))
    m.good = pyo.Constraint(expr=m.fit.loss + rate * spend <= limit)
    values = {(s,): c[s] - rate * len(s) for s in c if c[s] + rate * cost(s) <= limit * (1 + 1e-9)}
    return Use(m, [m.fit], [c], _aim(m, m.fit.loss - rate * sum(m.fit.s.values()), values, rng))


def any_good_support(rng, size):
    m, c, spend, cost = _one_block(rng, size)
    limit = 1.3 * min(c.values())
    m.good, m.budget = pyo.Constraint(expr=m.fit.loss <= limit), pyo.Constraint(expr=spend <= 14)
    m.nothing = pyo.Objective(expr=0)
    return Use(m, [m.fit], [c], {(s,): 0.0 for s in c if c[s] <= limit and cost(s) <= 14})


def cheap_or_good(rng, size):
    m, c, spend, cost = _one_block(rng, size)
    limit = 1.2 * min(c.values())
    m.either = Disjunction(expr=[[spend <= 4], [m.fit.loss <= limit]])
    values = {(s,): c[s] / size + cost(s) / 10 for s in c if cost(s) <= 4 or c[s] <= limit}
    values = _aim(m, m.fit.loss / size + spend / 10, values, rng)
    pyo.TransformationFactory("gdp.bigm").apply_to(m, bigM=1e4 * max(size, 1))
    return Use(m, [m.fit], [c], values)


def spend_as_a_variable(rng, size):
    m, c, spend, cost = _one_block(rng, size, q=None)
    m.spend, m.excess = pyo.Var(), pyo.Var(domain=pyo.NonNegativeReals)
    m.total, limit = pyo.Constraint(expr=m.spend == spend), 1.5 * min(c.values())
    m.over = pyo.Constraint(expr=m.excess >= m.fit.loss - limit)
    values = {(s,): cost(s) * size / 90 + max(c[s] - limit, 0) for s in c}
    return Use(m, [m.fit], [c], _aim(m, m.spend * size / 90 + m.excess, values, rng), binary=False)


def _shared(problems):
    m = pyo.ConcreteModel()
    m.s = pyo.Var(range(problems[0].n_features), domain=pyo.Binary)
    m.fit = pyo.Block(range(len(problems)), rule=lambda _, j: sp.loss_block(problems[j], s=m.s))
    return m, list(m.fit.values())


def two_data_sets(rng, size):
    (first, c), (second, d) = _case(rng, size), _case(rng, 1.0, q=4)
    m, blocks = _shared([first, second])
    values = {(s, s): c[s] + 0.7 * size * d[s] for s in c}
    return Use(
        m, blocks, [c, d], _aim(m, blocks[0].loss + 0.7 * size * blocks[1].loss, values, rng), binary=False
    )


def regression_and_classification(rng, size):
    (first, c), other = (
        _case(rng, size, p=5, q=2),
        draw(rng.choice(["logistic", "huber", "multinomial"]), 3, p=5, n=40),
    )
    m, d = pyo.ConcreteModel(), other.table(2)
    m.fit = sp.loss_block(first)
    m.other = sp.loss_block(other.problem(), s=m.fit.s)
    limit = float(np.median(list(d.values()))) * (1 + 1e-5)
    m.good = pyo.Constraint(expr=m.other.loss <= limit)
    values = {(s, s): c[s] for s in c if d[s] <= limit}
    return Use(m, [m.fit, m.other], [c, d], _aim(m, m.fit.loss, values, rng), binary=False)


def worst_hospital(rng, size):
    problems, losses = zip(*(_case(rng, size) for _ in range(3)), strict=True)
    m, blocks = _shared(problems)
    m.worst = pyo.Var()
    m.above = pyo.Constraint(range(3), rule=lambda m, j: m.worst >= m.fit[j].loss)
    values = {(s,) * 3: max(c[s] for c in losses) for s in losses[0]}
    return Use(m, blocks, losses, _aim(m, m.worst, values, rng), binary=False)


def shared_and_own(rng, size):
    problems, (c, d) = zip(*(_case(rng, size, p=5) for _ in range(2)), strict=True)
    m = pyo.ConcreteModel()
    m.fit = pyo.Block(range(2), rule=lambda _, j: sp.loss_block(problems[j]))
    m.shared, m.own = pyo.Var(range(5), domain=pyo.Binary), pyo.Var(range(2), range(5), domain=pyo.Binary)
    m.source = pyo.Constraint(
        range(2), range(5), rule=lambda m, j, i: m.fit[j].s[i] == m.shared[i] + m.own[j, i]
    )
    m.few = pyo.Constraint(range(2), rule=lambda m, j: sum(m.own[j, :]) <= 1)
    values = {
        (s, t): c[s] + d[t] for s, t in product(c, d) if max(len(set(s) - set(t)), len(set(t) - set(s))) <= 1
    }
    return Use(
        m, list(m.fit.values()), [c, d], _aim(m, m.fit[0].loss + m.fit[1].loss, values, rng), binary=False
    )


def some_binaries_in_common(rng, size):
    (first, c), (second, d) = _case(rng, size, p=5, q=2), _case(rng, size, p=4, q=2)
    m = pyo.ConcreteModel()
    m.x = pyo.Var(range(2), domain=pyo.Binary)
    m.fit = sp.loss_block(first)
    m.other = sp.loss_block(second, s=[m.fit.s[3], m.fit.s[0], m.x[0], m.x[1]])
    values = {(s, t): c[s] + d[t] for s, t in product(c, d) if (3 in s, 0 in s) == (0 in t, 1 in t)}
    return Use(m, [m.fit, m.other], [c, d], _aim(m, m.fit.loss + m.other.loss, values, rng), binary=False)


def master_in_a_parent(rng, size):
    problem, c = _case(rng, size)
    m = pyo.ConcreteModel()
    m.inner = pyo.Block()
    m.inner.master = master = sp.build_master(problem)
    banned = min(c, key=c.get)[0]
    m.ban = pyo.Constraint(expr=master.s[banned] <= 0)
    return Use(m, [master], [c], {(s,): c[s] / master.scale for s in c if banned not in s})


USES = (
    cheapest,
    prices_and_fees,
    loss_and_spend_in_one_row,
    any_good_support,
    cheap_or_good,
    master_in_a_parent,
    spend_as_a_variable,
    two_data_sets,
    regression_and_classification,
    worst_hospital,
    shared_and_own,
    some_binaries_in_common,
)
