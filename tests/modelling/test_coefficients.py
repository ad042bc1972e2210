"""Constraints on a loss block's w, against enumeration with SciPy."""

import math
import pickle
from dataclasses import replace
from functools import cache
from itertools import combinations

import numpy as np
import pyomo.environ as pyo
import pytest
from oracle.reference_models import draw
from oracle.tied_models import Tied

import sparclur_pyomo as sp
from sparclur_pyomo.modelling import read_model


def on(shape, *entries):
    """Weights that are zero but for some (index, weight) pairs."""
    weights = np.zeros(shape)
    for index, weight in entries:
        weights[index] = weight
    return weights


def portfolio(kind):
    """No fewer than three assets can be fully invested."""
    limits = [(on((1, 6), ((0, i), sign)), "<=", max(0.4 * sign, 0)) for i in range(6) for sign in (1, -1)]
    return Tied(
        draw(kind, 0, n_clusters=1, intercept=False), 3, constraints=[(np.ones((1, 6)), "==", 1), *limits]
    )


def zero_sum(kind, n=70):
    """The last two equalities follow from the first two."""
    sums = [on((2, 6), (0, 1)), on((2, 6), (1, 1)), on((2, 6), (0, 0.1)), np.full((2, 6), 3.0)]
    return Tied(draw(kind, 1, n=n), 3, constraints=[(weights, "==", 0) for weights in sums])


def wide(kind):
    return zero_sum(kind, n=8)


def rising(kind):
    steps = [(on((3, 6), ((j, i), 1), ((j + 1, i), -1)), "<=", 0) for j in range(2) for i in range(6)]
    return Tied(draw(kind, 2, n=90, n_clusters=3, gamma=100.0), 2, constraints=steps)


def fair(kind):
    weights = np.random.default_rng(3).choice([0.0, 0.3, 1.0, 2.5], 90)
    drawn = draw(kind, 3, n=90, p=7, weights=weights, groups=np.array([0, 1, 0, 2, 3, 4, 3]))
    gap = np.array([drawn.X[drawn.clusters == j].mean(axis=0) * sign for j, sign in enumerate([1, -1])])
    floor = on((2, 7), ((0, 1), -1), ((1, 5), -2))
    return Tied(drawn, 2, constraints=[(gap, "<=", 0.01), (-gap, "<=", 0.01), (floor, "<=", -0.5)])


def common(kind):
    """Common coefficients meet the second constraint whatever they are."""
    cancelling = on((3, 6), (0, 0.1), (1, 0.2), (2, -0.3))
    constraints = [
        (on((3, 6), (1, 1)), "==", 0.5),
        (cancelling, "==", 0),
        (on((3, 6), ((2, 0), -1)), "<=", 0),
    ]
    return Tied(draw(kind, 4, n_clusters=3), 2, common=True, constraints=constraints)


def coupled(kind):
    constraints = [(on((2, 6), (0, 1)), "==", 1), (on((2, 6), ((1, 2), 1)), "<=", 0)]
    return Tied(draw(kind, 5), 2, coupling={(0, 1): 5.0}, constraints=constraints)


def bounded(kind):
    drawn = draw(kind, 6, bounds=(np.full(6, -0.2), np.full(6, np.inf)))
    return Tied(drawn, 2, constraints=[(on((2, 6), ((0, i), 1)), "<=", 0.1) for i in range(6)])


def no_ridge(kind):
    model = portfolio(kind)
    return replace(model, case=replace(model.case, gamma=math.inf))


USES = [portfolio, zero_sum, wide, rising, fair, common, coupled, bounded]
CASES = [(use, kind) for use in USES for kind in ("squared", "logistic", "poisson")] + [(no_ridge, "squared")]
made = cache(lambda use, kind: use(kind))


def small_model(**options):
    rng = np.random.default_rng(0)
    X, m = rng.normal(size=(40, 4)), pyo.ConcreteModel()
    options = {"gamma": 1, "q": 2, "feature_names": list("abcd"), "clusters": ["old", "young"] * 20} | options
    m.fit = sp.loss_block(sp.Problem(X, options.pop("y", X @ [3, -2, 1, 0]), **options))
    m.objective = pyo.Objective(expr=m.fit.loss)
    return m


@pytest.mark.parametrize(("use", "kind"), CASES)
def test_every_cut_and_method_against_enumeration(use, kind, unaided):
    tied = made(use, kind)
    tied.check_cuts(read_model(tied.model()).program.problems[0].oracle)
    for method in ("oa", "lazy", "bnb"):
        m = tied.model()
        solution = sp.solve_model(m, method=method, rel_gap=1e-6)
        tied.check(solution, solution[m.fit])
        assert all(entry.value == solution[m.fit].coef[index] for index, entry in m.fit.w.items())


@pytest.mark.parametrize("use", USES)
def test_in_any_units_with_the_heuristics_on(use, method):
    tied = made(use, "squared")
    x, y, row = [(1e6, 1e-4, 1e9), (1e-5, 1e7, 1e-12), (1e-7, 1e-7, 1.0)][(USES.index(use) + len(method)) % 3]
    drawn, bounds = tied.case, tied.case.bounds and tuple(side * y / x for side in tied.case.bounds)
    m = replace(
        tied,
        case=replace(drawn, X=drawn.X * x, y=drawn.y * y, gamma=drawn.gamma / x**2, bounds=bounds),
        coupling=tied.coupling and {pair: weight * x**2 for pair, weight in tied.coupling.items()},
        constraints=[(weights * row, sense, side * row * y / x) for weights, sense, side in tied.constraints],
    ).model()
    solution = sp.solve_model(m, method=method, rel_gap=1e-6)
    assert solution.status == "optimal"
    assert solution.objective / y**2 == pytest.approx(min(tied.table.values()), rel=2e-6)


def test_beside_side_constraints_prices_and_another_block(method, unaided):
    first, second = made(portfolio, "squared"), made(zero_sum, "poisson")
    m = first.model()
    m.apart = pyo.Constraint(expr=sum(m.fit.s[i] for i in min(first.table, key=first.table.get)) <= 2)
    m.objective.set_value(m.fit.loss + sum(i * m.fit.s[i] for i in m.fit.s))
    table = {
        S: value + sum(S) for S, value in first.table.items() if min(first.table, key=first.table.get) != S
    }
    if method != "bnb":
        m.other = sp.loss_block(second.problem(), s=m.fit.s)
        m.sums = pyo.Constraint([0, 1], rule=lambda m, j: sum(m.other.w[j, :]) == 0)
        m.objective.set_value(m.objective.expr + 2 * m.other.loss)
        table = {S: value + 2 * second.table[S] for S, value in table.items()}
    solution = sp.solve_model(m, method=method, rel_gap=1e-6)
    assert solution.status == "optimal" and solution.objective == pytest.approx(min(table.values()))


def test_the_fewest_features_within_a_limit_on_the_loss(method):
    tied = made(fair, "squared")
    m, limit = tied.model(), 1.001 * min(value for S, value in tied.table.items() if len(S) == 1)
    m.objective.set_value(sum(m.fit.s.values()))
    m.good = pyo.Constraint(expr=m.fit.loss <= limit)
    assert sp.solve_model(m, method=method).objective == 1


def test_the_portfolio_of_least_variance_has_no_response(method):
    tied = portfolio("squared")
    tied.case.y[:] = 0
    m = tied.model()
    solution = sp.solve_model(m, method=method, rel_gap=1e-6)
    tied.check(solution, solution[m.fit])


@pytest.mark.parametrize("reason", ["contradiction", "too few", "forced out", "two needs", "hidden needs"])
def test_an_impossible_model(reason, method):
    rng, m = np.random.default_rng(0), pyo.ConcreteModel()
    p = 7 if reason == "hidden needs" else 60
    forced = range(1, p) if reason == "forced out" else ()
    m.fit = sp.loss_block(
        sp.Problem(rng.normal(size=(30, p)), rng.normal(size=30), gamma=1, q=5, force_out=forced)
    )
    m.objective, m.on_w, w = pyo.Objective(expr=m.fit.loss), pyo.ConstraintList(), list(m.fit.w[0, :])
    m.on_w.add(sum(w) == 1)
    if reason == "contradiction":
        m.on_w.add(sum(w[:30]) >= 0.6), m.on_w.add(sum(w[30:]) >= 0.6)
    elif reason == "hidden needs":
        [m.on_w.add(w[i] == w[i + 1]) for i in range(6)]
    elif reason == "two needs":
        m.fit.w.setub(0.2), m.on_w.add(sum(w[:3]) >= 0.5), m.on_w.add(sum(w[3:]) >= 0.5)
    else:
        m.fit.w.setub(0.19)
    assert sp.solve_model(m, method=method).status == "infeasible"


def test_an_infeasible_support_gives_a_cut_that_excludes_others():
    m = small_model()
    m.some = pyo.Constraint(expr=m.fit.w["old", "c"] + m.fit.w["young", "d"] >= 1)
    cut = sp.tangent_cut(read_model(m).program.problems[0], [1, 0, 0, 0])
    assert cut.value == math.inf and cut.a > 0 and cut.delta == pytest.approx([0, 0, cut.a, cut.a])


def test_cuts_do_not_outlive_the_constraints_that_they_rest_on():
    m, free = small_model(), sp.solve_model(small_model())
    m.least = pyo.Param(initialize=5.0, mutable=True)
    m.some = pyo.Constraint(expr=m.fit.w["old", "d"] + m.fit.w["old", "c"] >= m.least)
    options = {"method": "oa", "cuts": "tangent", "screening": False, "callback": lambda step: False}
    assert sp.solve_model(m, **options).objective > 2 * free.objective and len(m.fit.cuts)
    for other in (m.clone(), pickle.loads(pickle.dumps(m))):
        other.least = -1.0
        assert sp.solve_model(other, **options).objective == pytest.approx(free.objective)
    m.some.deactivate()
    assert sp.solve_model(m, **options).objective == pytest.approx(free.objective)


def test_bounds_domains_and_fixings_of_w_are_constraints():
    m = small_model()
    assert len(m.fit.w) == 0
    m.fit.w.domain = pyo.NonNegativeReals
    expected = sp.solve_model(plain := small_model(coef_bounds=(0, None)))[plain.fit]
    assert sp.solve_model(m)[m.fit].coef == pytest.approx(expected.coef) and len(m.fit.w) == 8
    m.fit.w["young", "d"].fix(0.25)
    result = sp.solve_model(m)[m.fit]
    assert result.feature_names == ["a", "d"] and result.coef[1, 3] == pytest.approx(0.25)


def test_a_master_and_a_block_from_a_rule_take_constraints_on_w():
    tied, m = made(zero_sum, "squared"), pyo.ConcreteModel()
    problem = tied.problem()
    master, m.fit = sp.build_master(problem), pyo.Block(rule=lambda _: sp.loss_block(problem))
    for block in (master, m.fit):
        block.sums = pyo.Constraint([0, 1], rule=lambda block, j: sum(block.w[j, i] for i in block.s) == 0)
    m.objective = pyo.Objective(expr=m.fit.loss)
    tied.check(sp.solve(problem, master=master, rel_gap=1e-6))
    tied.check(solution := sp.solve_model(m, rel_gap=1e-6), solution[m.fit])
    with pytest.raises(ValueError, match="uses w"):
        sp.logic_rules(problem).add_to(master)


def test_clusters_with_integer_labels():
    years = small_model(clusters=[2021, 2020] * 20)
    assert years.fit.w[2021, "b"] is years.fit.w[1, 1]


@pytest.mark.parametrize("labels", [[1, 2], [2.0, 1.0], ["old", 0]], ids=str)
def test_a_number_that_is_a_clusters_label_means_that_cluster(labels):
    m, number = small_model(clusters=labels * 20).clone(), int(labels[0] == 1 or labels[1])
    m.pinned = pyo.Constraint(expr=m.fit.w[number, "b"] == 7)
    fitted = sp.solve_model(m, method="oa", cuts="tangent")[m.fit].to_frame()["b"]
    assert fitted.loc[number] == pytest.approx(7) and fitted.min() < 6
    with pytest.raises(KeyError, match="no cluster named"):
        m.fit.w[1 - number, "b"]
    perspective = sp.build_miqp(m.fit.loss_definition.problem)
    perspective.pinned = pyo.Constraint(expr=perspective.w[number, "b"] == 7)
    pyo.SolverFactory("scip_direct").solve(perspective)
    for label, value in fitted.items():
        assert perspective.w[label, "b"].value == pytest.approx(value, abs=0.02)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda m, w: w["middle", "a"], "no cluster named 'middle'"),
        (lambda m, w: w["old", "z"], "no column named 'z'"),
        (lambda m, w: m.c.add(w[0, 0] * w[0, 1] <= 1), r"c\[1\] is not linear in fit.w.*build_miqp"),
        (lambda m, w: m.c.add(w[0, 0] <= m.fit.s[1]), r"c\[1\] mixes fit.w with fit.s\[1\].*build_miqp"),
        (lambda m, w: m.c.add(w[0, 0] <= m.other.w[0, 0]), r"c\[1\] mixes fit.w with other.w"),
        (
            lambda m, w: m.c.add(math.nan * w[0, 0] + w[0, 1] <= 1),
            r"c\[1\] holds a number that is not finite",
        ),
        (lambda m, w: m.objective.set_value(m.fit.loss + w[0, 0]), "objective holds w.*build_miqp"),
        (lambda m, w: setattr(w[0, 0], "domain", pyo.Integers), "must stay continuous"),
        (lambda m, w: w[0, 0].fix(math.inf), "at no finite value"),
        (lambda m, w: m.c.add(m.other.w[0, 0] <= 1), r"c\[1\] cannot be imposed.*not 'multinomial'"),
        (lambda m, w: (m.c.add(m.other.w[0, 0] <= 1), m.other.deactivate()), "its block is deactivated"),
        (
            lambda m, w: (
                m.c.add(w[0, 0] == w[0, 1]),
                pyo.TransformationFactory("contrib.aggregate_vars").apply_to(m),
            ),
            "fit was rewritten",
        ),
    ],
)
def test_bad_uses_of_w(spoil, message):
    m, other = small_model(), small_model(y=np.arange(40) % 3, loss="multinomial")
    m.c, m.other = pyo.ConstraintList(), sp.loss_block(other.fit.loss_definition.problem)
    with pytest.raises((KeyError, ValueError), match=message):
        spoil(m, m.fit.w)
        sp.solve_model(m)


class NeedsOneOfTwo(sp.Oracle):
    """A plain problem's loss, but infinite without feature 4 or 5."""

    def __init__(self, problem):
        self.problem, self.size, self.gamma, self.refused = problem, 12, problem.gamma, set()

    def fit(self, support):
        if {4, 5}.isdisjoint(support):
            self.refused.add(support)
            return sp.Fit(math.inf, np.zeros((1, len(support))), np.zeros(1))
        return sp.Fit(self.problem.objective(support), np.zeros((1, len(support))), np.zeros(1))

    def tangent_cut(self, s):
        if s[4] + s[5] == 0:
            return sp.Cut(1e4, 1e4 * np.isin(np.arange(12), [4, 5]), value=math.inf)
        return sp.tangent_cut(self.problem, s)


def test_an_oracle_of_the_users_can_refuse_supports(method, unaided):
    X = np.random.default_rng(0).normal(size=(30, 12))
    plain = sp.Problem(X, X[:, :3].sum(axis=1), gamma=0.1, q=3)
    oracle = NeedsOneOfTwo(plain)
    result = sp.solve(sp.Problem(X, X[:, 0], gamma=0.1, q=3, loss=oracle), method=method, rel_gap=1e-6)
    best = min(plain.objective(S) for S in combinations(range(12), 3) if {4, 5} & set(S))
    assert result.status == "optimal" and result.objective == pytest.approx(best)
    assert len(oracle.refused) < math.comb(10, 3) / 2


def test_lazy_constraints_see_w_but_cannot_hold_it():
    tied = made(portfolio, "squared")
    m, best = tied.model(), min(tied.table, key=tied.table.get)

    def not_the_best(m):
        assert sum(entry.value for entry in m.fit.w[0, :]) == pytest.approx(1)
        return [sum(m.fit.s[i] for i in best) <= 2]

    assert sp.solve_model(m, lazy_constraints=not_the_best).objective == pytest.approx(
        sorted(tied.table.values())[1]
    )
    with pytest.raises(ValueError, match=r"lazy constraint holds fit.w\[0,0\]"):
        sp.solve_model(m, lazy_constraints=lambda m: [m.fit.w[0, 0] <= 0])


def test_columns_of_very_different_sizes():
    """In the loss's own metric these constraints are nearly opposite."""
    X = np.random.default_rng(0).normal(size=(12, 2)) * [1e3, 1e-4]
    master = sp.build_master(problem := sp.Problem(X, np.ones(12), gamma=1e6))
    a, b = master.w[0, :]
    master.total, master.tilt = pyo.Constraint(expr=a + b >= 0), pyo.Constraint(expr=a + 2 * b == -0.5)
    master.low = pyo.Constraint(expr=b <= -0.25)
    assert sp.solve(problem, master=master).coef[0] == pytest.approx([0.5, -0.5])


def test_find_conflict_names_constraints_on_w():
    m = small_model()
    m.total = pyo.Constraint(expr=sum(m.fit.w["old", :]) == 1)
    m.harmless = pyo.Constraint(expr=m.fit.w["young", "a"] <= m.fit.w["old", "a"])
    m.small = pyo.Constraint(list("abcd"), rule=lambda m, name: m.fit.w["old", name] <= 0.4)
    m.without = pyo.Constraint(expr=m.fit.s["d"] == 0)
    names = {constraint.name for constraint in sp.find_conflict(m)}
    assert (
        names - {"without", "small[d]"} == {"total", "small[a]", "small[b]", "small[c]"} and len(names) == 5
    )
    m.small["a"].deactivate()
    assert sp.find_conflict(m) == []


def test_the_relaxation_of_a_model_heeds_w():
    tied = made(portfolio, "squared")
    free = sp.solve_relaxation(tied.problem()).bound
    assert free < sp.solve_relaxation(tied.model()).bound <= min(tied.table.values())
