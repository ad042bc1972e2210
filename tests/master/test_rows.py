"""Every kind of row, as a solver gets it, against all binary points."""

from itertools import product

import numpy as np
import pyomo.environ as pyo
import pytest
from pyomo.repn import generate_standard_repn
from reference import FLAWS, plain_case, random_case

import sparclur_pyomo as sp
from sparclur_pyomo.master import layout as rows
from sparclur_pyomo.rules import block as rules_block
from sparclur_pyomo.rules.cliques import maximal_cliques

CORNERS = np.array(list(product((0, 1), repeat=5)))


def holds(row, points):
    return points[:, row.index] @ row.coefficients >= row.lower - 1e-9 * max(abs(row.lower), 1)


def satisfied(constraints, master, case):
    """For every binary s, whether some Pyomo rows allow it with η at its true value."""
    points, values = case.everywhere
    column = {id(variable): points[:, i] for i, variable in master.s.items()}
    column[id(master.eta)] = (values + case.noise(values)) / master.scale
    allowed = np.ones(len(points), dtype=bool)
    for row in constraints:
        terms = generate_standard_repn(row.body)
        pairs = zip(terms.linear_coefs, terms.linear_vars, strict=True)
        body = terms.constant + sum(coefficient * column[id(variable)] for coefficient, variable in pairs)
        allowed &= (row.lb is None or body >= row.lb - 1e-8) & (row.ub is None or body <= row.ub + 1e-8)
    return allowed


@pytest.mark.parametrize("flaw", FLAWS)
def test_capped_and_scaled_cuts_hold_everywhere_and_suit_a_solver(flaw):
    for seed in range(12):
        case = random_case(seed, flaw=flaw, ridge=True)
        problem, (points, values) = case.problem(), case.everywhere
        scale = sp.build_master(problem).scale
        lifted = np.column_stack([points, (values + case.noise(values)) / scale])
        rng = np.random.default_rng(seed)
        for s in (np.zeros(case.size), rng.random(case.size), rng.integers(0, 2, case.size)):
            for make, floor in product((sp.tangent_cut, sp.diagonal_cut), (None, 0.0, values.min())):
                row = rows.cut_row(make(problem, s), scale, floor)
                assert holds(row, lifted).all()
                assert row.coefficients.min() >= 1e-7 and row.coefficients.max() <= 1e6


@pytest.mark.parametrize("floor", [None, 0.0, 3.0])
def test_a_row_never_asks_more_than_its_cut_or_the_floor(floor):
    rng = np.random.default_rng(0)
    for _ in range(300):
        cut = sp.Cut(a=10 ** rng.uniform(-1, 9), delta=10 ** rng.uniform(-9, 12, 5))
        eta = np.maximum(cut.a - CORNERS @ cut.delta, floor or 0.0)
        assert holds(rows.cut_row(cut, 1.0, floor), np.column_stack([CORNERS, eta])).all()


def test_covers_no_goods_and_fixings_exclude_exactly_what_they_say():
    for chosen in CORNERS.astype(bool):
        same, inside = (chosen == CORNERS).all(axis=1), (chosen >= CORNERS).all(axis=1)
        assert (holds(rows.no_good_row(tuple(np.flatnonzero(chosen)), 5), CORNERS) == ~same).all()
        assert (holds(rows.cover_row(chosen), CORNERS) == ~inside).all()
        assert (holds(rows.fixing_row(chosen, ~chosen), CORNERS) == same).all()


@pytest.mark.parametrize("flaw", FLAWS)
def test_at_every_step_the_master_admits_each_support_that_beats_the_cutoff(flaw, use_heuristics):
    use_heuristics(False)
    checked = 0
    for seed in range(8):
        case = random_case(seed, p=7, flaw=flaw)
        problem, (points, _) = case.problem(), case.everywhere
        objectives = np.array([case.objectives.get(tuple(np.flatnonzero(s)), np.inf) for s in points])
        # With no price on features, a support with room for another is rightly left out.
        wanted = (points.sum(axis=1) == max(map(len, case.objectives))) | (case.mu > 0)
        for step in sp.outer_approximation(problem, master=sp.build_master(problem), screening=seed % 2 > 0):
            assert satisfied(step.master.cuts.values(), step.master, case).all()
            better = wanted & (objectives < step.incumbent * (1 - 1e-4) - 1e-12 * case.null_value)
            active = step.master.component_data_objects(pyo.Constraint, active=True)
            assert satisfied(active, step.master, case)[better].all()
            checked += better.sum()
        case.check_optimal(step.result)
    assert checked > 0


@pytest.mark.parametrize("method", ["oa", "lazy"])
def test_kept_cuts_hold_beyond_q_and_the_forced_features(method, use_heuristics):
    use_heuristics(False)
    case = plain_case(gamma=20.0, force_in=[0], force_out=[1, 2])
    problem = case.problem()
    master = sp.build_master(problem)
    master.s[3].fix(0)
    sp.solve(problem, master=master, method=method)
    assert len(master.cuts) >= 2
    master.s.unfix()
    assert satisfied(master.cuts.values(), master, case).all()


@pytest.mark.parametrize("running_sums", [False, True])
def test_clique_rows_allow_exactly_the_points_with_no_conflict(running_sums):
    rng = np.random.default_rng(0)
    for _ in range(25):
        r, gap = rng.normal(size=5), rng.uniform(0, 2)
        model = pyo.ConcreteModel()
        model.s = pyo.Var(range(5), domain=pyo.Binary)
        cliques = maximal_cliques(np.arange(5), r, gap)
        rules_block.add_cliques(model, cliques, model.s, most_entries=0 if running_sums else 100)
        assert hasattr(model, "running_sums") == (running_sums and len(cliques) > 0)
        for s in CORNERS:
            model.s.set_values(dict(enumerate(s.tolist())))
            for m, row in getattr(model, "running_sums", {}).items():
                model.departures[m].set_value(0)
                model.departures[m].set_value(row.ub - pyo.value(row.body), skip_validation=True)
            within = all(0 <= total.value <= 1 for total in getattr(model, "departures", {}).values())
            allowed = within and all(row.uslack() >= 0 for row in model.cliques.values())
            departed = np.sort(np.abs(r[s == (r >= 0)]))
            assert allowed == (len(departed) < 2 or departed[-2:].sum() <= gap)
