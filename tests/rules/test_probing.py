"""Probing fixes more than screening, and loses no support that enumeration finds good enough."""

import numpy as np
import pytest
from modelling.uses import USES
from reference import FLAWS, plain_case, random_case

import sparclur_pyomo as sp

CUTS = ["tangent", "diagonal", "cover"]
"""Subtree cuts would take the place of probing."""


def test_probing_keeps_every_support_within_the_upper_bound(unaided):
    more_in = more_out = 0
    for seed in range(160):
        case = random_case(seed, p=6 + seed % 3, flaw=FLAWS[seed % len(FLAWS)])
        ranked, problem = sorted(case.objectives.values()), case.problem()
        upper = ranked[min(seed % 5, len(ranked) - 1)]
        screened, probed = sp.logic_rules(problem, upper), sp.logic_rules(problem, upper, probing=True)
        for support in (set(s) for s, value in case.objectives.items() if value <= upper * (1 + 1e-12)):
            assert support.issuperset(probed.fixed_in) and support.isdisjoint(probed.fixed_out)
            assert all(sum((i in support) == value for i, value in clique) <= 1 for clique in probed.cliques)
        more_in += len(probed.fixed_in) > len(screened.fixed_in)
        more_out += len(probed.fixed_out) > len(screened.fixed_out)
    assert min(more_in, more_out) >= 10


def test_outer_approximation_probes_and_the_single_tree_does_not():
    case = plain_case(2, n=12, p=40, q=3, gamma=0.2, n_clusters=1)
    probed, screened = (sp.solve(case.problem(), method=method, cuts=CUTS) for method in ("oa", "lazy"))
    case.check_optimal(probed)
    assert set(probed.presolve.fixed_out) > set(screened.presolve.fixed_out)


def test_probing_in_models_of_the_users_own(tune):
    tune(fewest_to_probe=0)
    for number, make in enumerate(USES):
        use = make(np.random.default_rng(number), 1.0)
        use.check(sp.solve_model(use.model, method="oa", cuts=CUTS))


def test_probing_needs_screening():
    with pytest.raises(ValueError, match="needs screening"):
        sp.logic_rules(plain_case().problem(), screening=False, probing=True)
