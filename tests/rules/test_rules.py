"""No fixing and no clique may exclude a support that enumeration finds good enough."""

from collections import Counter
from itertools import combinations, product

import numpy as np
import pytest
from reference import FLAWS, plain_case, random_case, root_node

import sparclur_pyomo as sp
from sparclur_pyomo.rules.screening import reduced_costs


def assert_keeps(rules, supports):
    for support in map(set, supports):
        assert support.issuperset(rules.fixed_in) and support.isdisjoint(rules.fixed_out)
        for clique in rules.cliques:
            assert sum((feature in support) == value for feature, value in clique) <= 1


@pytest.mark.parametrize("flaw", FLAWS)
def test_rules_keep_every_optimum(flaw, use_heuristics):
    fired = Counter()
    for seed in range(250):
        case = random_case(seed, p=4 + seed % 4, flaw=flaw)
        # Most problems get the hardest upper bound, the optimum itself, or the third best objective.
        ranked = sorted(case.objectives.values())
        upper = None if seed % 13 == 0 else ranked[min(2 * (seed % 3 == 0), len(ranked) - 1)]
        use_heuristics(upper is None)
        rules = sp.logic_rules(case.problem(), upper, screening=seed % 5 > 0)
        limit = (case.optimum if upper is None else upper) * (1 + 1e-12)
        assert_keeps(rules, [support for support, value in case.objectives.items() if value <= limit])
        assert rules.bound <= case.optimum + case.noise(case.optimum)
        fired["in"] += len(rules.fixed_in) > len(case.force_in)
        fired["out"] += len(rules.fixed_out) > len(case.force_out)
        for clique in rules.cliques:
            fired.update((first, second) for (_, first), (_, second) in combinations(sorted(clique), 2))
    assert all(fired[kind] >= 10 for kind in ["in", "out", *product((0, 1), repeat=2)]), fired


def test_rules_are_safe_with_a_poor_incumbent(use_heuristics):
    use_heuristics(False)
    for seed in range(100):
        case = random_case(seed)
        rules = sp.logic_rules(case.problem())
        assert_keeps(rules, [s for s, value in case.objectives.items() if value <= rules.upper_bound])


def test_reduced_costs_give_the_cuts_exact_minimum_and_fix_all_that_it_decides():
    rng = np.random.default_rng(0)
    points = np.array(list(product((False, True), repeat=7)))
    for _ in range(500):
        cut = sp.Cut(a=50.0, delta=rng.integers(0, 8, 7))
        ones, zeros = (0,)[: rng.integers(2)], (1,)[: rng.integers(2)]
        node = root_node(7, ones, zeros, int(rng.integers(2, 8)), float(rng.integers(0, 4)))
        inside = points[[node.contains(tuple(np.flatnonzero(s))) for s in points]]
        values = cut.a - inside @ cut.delta + inside @ node.prices
        costs = reduced_costs(cut, node)
        assert costs.bound == pytest.approx(values.min(), abs=1e-9) and costs.bound <= values.min()
        departs = inside[:, costs.features] == (costs.r >= 0)
        assert (values >= costs.bound + departs @ np.abs(costs.r)).all()
        upper = values.min() + rng.integers(0, 5) + 0.25
        good = inside[values <= upper]
        fixed_in, fixed_out = costs.screen(upper)
        assert fixed_in.tolist() == np.flatnonzero(node.free & good.all(axis=0)).tolist()
        assert fixed_out.tolist() == np.flatnonzero(node.free & ~good.any(axis=0)).tolist()


@pytest.mark.parametrize("method", ["oa", "lazy"])
@pytest.mark.parametrize(("screening", "rules"), list(product((False, True), repeat=2)))
def test_screening_and_rules_switch_independently_and_report_what_they_did(method, screening, rules):
    case = plain_case(2, n=12, p=30, q=3, gamma=0.1, n_clusters=1)
    result = sp.solve(case.problem(), method=method, screening=screening, logic_rules=rules)
    case.check_optimal(result)
    report = result.presolve
    assert bool(report.fixed_in + report.fixed_out) == screening
    assert (report.cliques > 0) == (report.largest_clique > 1) == rules
    assert 1e-4 < report.root_gap < 1 and report.root_bound <= case.optimum


def test_senseless_upper_bounds_are_refused():
    case = plain_case()
    for upper in (-1.0, np.nan, case.optimum / 100):
        with pytest.raises(ValueError, match="upper_bound"):
            sp.logic_rules(case.problem(), upper)
    rules = sp.logic_rules(case.problem(), np.inf)
    assert not rules.fixed_in and not rules.fixed_out and not rules.cliques
