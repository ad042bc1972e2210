"""Models of the user's own against enumeration, on every method and solver."""

import numpy as np
import pyomo.environ as pyo
import pytest
from modelling.uses import USES, cheapest, worst_hospital
from reference import FLAWS, plain_case, random_case

import sparclur_pyomo as sp

SIZES = (1e-8, 1.0, 1e4, 1e10)


def test_each_use_on_each_solver(engine, use_heuristics):
    shift = sum(map(ord, str(engine)))
    for number, make in enumerate(USES, shift):
        use_heuristics(number % 3 == 0)
        use = make(np.random.default_rng(number), SIZES[number % 4])
        if use.binary or engine["method"] != "bnb":
            use.check(sp.solve_model(use.model, **engine))


def test_a_solver_object(need, unaided):
    use = worst_hospital(np.random.default_rng(0), 1.0)
    use.check(sp.solve_model(use.model, solver=pyo.SolverFactory(need("highs"))))


@pytest.mark.parametrize("flaw", FLAWS)
def test_the_fewest_features_within_a_limit_on_awkward_data(method, flaw, use_heuristics):
    seed = FLAWS.index(flaw)
    use_heuristics(seed % 2)
    case = random_case(seed, p=6, flaw=flaw).but(mu=0.0)
    limit = 1.1 * case.optimum + 1e-9 * case.null_value
    m = pyo.ConcreteModel()
    m.fit = sp.loss_block(case.problem())
    m.count, m.good = pyo.Objective(expr=sum(m.fit.s.values())), pyo.Constraint(expr=m.fit.loss <= limit)
    solution = sp.solve_model(m, method=method)
    assert solution.status == "optimal" and solution[m.fit].objective <= limit
    assert solution.objective == min(len(s) for s, value in case.objectives.items() if value <= limit)


def test_mutable_parameters_are_read_at_each_solve(method, unaided):
    case, m = plain_case(p=7), pyo.ConcreteModel()
    m.fit = sp.loss_block(case.problem())
    m.rate, m.limit = pyo.Param(mutable=True, initialize=0), pyo.Param(mutable=True, initialize=0)
    m.aim = pyo.Objective(expr=m.fit.loss + m.rate * sum(i * m.fit.s[i] for i in m.fit.s))
    m.good = pyo.Constraint(expr=m.fit.loss <= m.limit)
    for rate, limit in [(0, 2), (30, 1.3), (30, 0.9), (-5, 1.1), (30, 3)]:
        m.rate, m.limit = rate, limit * case.optimum
        values = [c + rate * sum(s) for s, c in case.objectives.items() if c <= limit * case.optimum]
        assert sp.solve_model(m, method=method).objective == pytest.approx(
            min(values, default=np.inf), rel=1e-4
        )
    assert {row.name for row in m.component_objects(pyo.Constraint, active=True)} == {
        "fit.cardinality",
        "fit.cuts",
        "fit.loss_definition.witness",
        "fit.loss_definition.w_witness",
        "good",
    }


def test_a_model_can_be_cloned_after_a_solve(unaided):
    use = cheapest(np.random.default_rng(1), 1.0)
    first = sp.solve_model(use.model, method="oa")
    copy = use.model.clone()
    assert len(copy.fit.cuts) > 0 and copy.fit.s["x1"] is copy.fit.s[1]
    assert sp.solve_model(copy, method="oa").objective == first.objective


@pytest.mark.parametrize("form", ["sequence", "mapping"])
def test_a_price_for_each_feature(method, form, use_heuristics):
    for seed in range(4):
        use_heuristics(seed % 2)
        case = random_case(seed, p=7).but(mu=0.0)
        prices = np.random.default_rng(seed).choice([0, 0.003, 0.03, 0.2], case.size) * case.null_value
        labels = case.problem().groups
        mu = (
            prices
            if form == "sequence"
            else {name: price for name, price in zip(labels, prices, strict=True) if price}
        )
        values = {s: c + prices[list(s)].sum() for s, c in case.objectives.items()}
        problem = case.but(mu=mu).problem()
        result = sp.solve(problem, method=method, master=sp.build_master(problem) if seed > 1 else None)
        case.check_optimal(result, among=values)
        assert problem.objective(result.support) == pytest.approx(result.objective)


@pytest.mark.parametrize(
    ("mu", "message"),
    [
        ([1, 2], "length 2"),
        ([0, -1, 0], "at least zero.*'x1'"),
        ({"age": 1}, "named 'age'"),
        ({"x0": np.nan}, "x0"),
    ],
)
def test_senseless_prices_are_refused(mu, message):
    with pytest.raises(ValueError, match=f"mu.*{message}"):
        plain_case(p=3, mu=mu).problem()
