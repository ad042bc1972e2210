"""Presolve: an incumbent, the root relaxation, and screening, repeated while it helps."""

import math
import time
from dataclasses import replace

import numpy as np

from sparclur_pyomo.data.arrays import Floats, Ints, Support, indicator
from sparclur_pyomo.oracle.base import Cut
from sparclur_pyomo.program import Node
from sparclur_pyomo.rules.cliques import NO_CLIQUES, Cliques, maximal_cliques
from sparclur_pyomo.rules.probing import probe
from sparclur_pyomo.rules.relaxation import relax, rounded
from sparclur_pyomo.rules.screening import reduced_costs
from sparclur_pyomo.search import heuristics
from sparclur_pyomo.search.ledger import Ledger
from sparclur_pyomo.search.propagation import Propagator
from sparclur_pyomo.search.result import Presolve
from sparclur_pyomo.search.subproblem import Search, Subproblem, searches_of

_WORKING_SET_ROUNDS = 4
_RESTARTS = 3
_SHRINK = 0.7
"""The oracle is rebuilt once this share of its features is left. That strengthens its diagonal cut."""


class Reduction:
    """A subproblem ``sub`` that holds every support still able to beat the search's cutoff.

    Attributes:
        s, cut: The best point and cut of the relaxation, over ``sub.features``.
    """

    def __init__(self, search: Search, report: Presolve, *, screening: bool, strong: bool = True) -> None:
        self.search, self.report, self.screening, self.strong = search, report, screening, strong
        self.sub = search.whole
        self.s: Floats = self.sub.node.ones.astype(float)
        self.cut: Cut | None = None
        self._discarded = False
        constrained = search.ledger.program.constraints is not None
        self._propagator = Propagator(search, search.whole) if constrained else None

    @property
    def node(self) -> Node:
        """What is left, over all of the selection's features."""
        root, sub = self.search.whole.node, self.sub
        ones, free = np.zeros_like(root.ones), np.zeros_like(root.free)
        ones[sub.features], free[sub.features] = sub.node.ones, sub.node.free
        return Node(ones, free, sub.node.q, root.prices, sub.node.fees)

    def over(self, features: Ints) -> Subproblem:
        """What is left, as a subproblem over some of the selection's features."""
        if np.array_equal(features, self.sub.features):
            return self.sub
        return self.search.whole.with_node(self.node).restrict(features)

    def point_over(self, features: Ints) -> Floats:
        """The relaxation's s at some of the selection's features."""
        point = np.zeros(self.search.whole.oracle.size)
        point[self.sub.features] = self.s
        return point[features]

    def run(self, warm_start: Support | None = None) -> None:
        """The whole presolve. It stops as soon as the incumbent is proved."""
        self.begin()
        self.select(warm_start)
        self.deepen()

    def deepen(self, *, restart: bool = True) -> None:
        """The costly part: swaps, the relaxation, restarts and screening."""
        self.report.root_gap = math.nan
        if not self.search.done:
            self._improve()
            # Before the restarts, so that even a short time limit leaves a bound.
            self.relax()
        if not self.search.done:
            if self.sub.oracle.large:
                heuristics.on_working_set(self.search, self.sub, self.s)
            else:
                heuristics.restart(self.search, self.sub, _RESTARTS if restart else 0)
                heuristics.descend(self.search, self.sub, rounded(self.s, self.sub.node))
            self.note_root()
            self.tighten()
        self.note_root()

    def begin(self) -> None:
        """The cheap part: screen large data at a first incumbent, and find the fastest oracle."""
        search = self.search
        self._propagate()
        if search.done or self.settle():
            return
        if self.sub.oracle.large:
            self._begin_large()
            if search.done:
                return
        self._narrow()

    def select(self, warm_start: Support | None) -> None:
        """Forward selection, which `begin` has already done for large data."""
        search, sub = self.search, self.sub
        if not sub.oracle.large and not search.done:
            # On a path the warm start comes from a neighbouring problem, so it may need trimming or growing.
            start = [feature for feature in sub.inner(warm_start or ()) if sub.node.free[feature]]
            heuristics.forward(search, sub, tuple(start[: sub.node.slots]))
            if search.limit is not None and search.ledger.best:
                # The incumbent's cost is a budget, which may be all that limits the number of features.
                heuristics.descend(search, sub, sub.inner(search.support))
                self._propagate()
                self.settle()

    def relax(self) -> None:
        search, sub = self.search, self.sub
        if search.done:
            return
        if sub.oracle.has_cuts:
            relaxed = relax(
                sub.oracle, sub.node, self.s, strong=self.strong, enough=search.cutoff, max_steps=40
            )
            self.s = relaxed.s
            self._adopt(relaxed.cut)
        if self.strong and sub.oracle.tall:
            self._prove(sub.oracle.full_fit(sub.node.allowed).value + sub.node.least_price)

    def tighten(self) -> bool:
        """Screen with the present cutoff, and relax what is left, until nothing changes."""
        started, changed = time.perf_counter(), False
        while self._propagate() | self._screen():
            changed = True
            if self.search.done or self.settle():
                break
            if np.count_nonzero(self.sub.node.allowed) < _SHRINK * len(self.sub.features):
                self._narrow()
            self.relax()
        self.report.screening_time += time.perf_counter() - started
        return changed

    def probe(self) -> None:
        """Probe the free features, and screen what is left, for as long as that fixes any."""
        while self.cut is not None and not self.search.done and math.isfinite(self.search.cutoff):
            if not self._fix(*probe(self.sub.oracle, self.sub.node, self.s, self.cut, self.search.cutoff)):
                break
            if not self.settle():
                self._narrow()
                self.relax()
                self.tighten()

    def cliques(self) -> Cliques:
        """The logic rules at the present cutoff, in the selection's numbering."""
        node, cutoff = self.sub.node, self.search.cutoff
        if self.cut is None or math.isinf(cutoff) or self.search.done or node.slots <= 0:
            return NO_CLIQUES
        started = time.perf_counter()
        costs = reduced_costs(self.cut, node)
        cliques = maximal_cliques(self.sub.features[costs.features], costs.r, cutoff - costs.bound)
        self.report.cliques, self.report.largest_clique = len(cliques), cliques.largest
        self.report.rules_time += time.perf_counter() - started
        return cliques

    def note_root(self) -> None:
        """Record the gap that stands before any search."""
        if math.isnan(self.report.root_gap):
            self.report.root_bound = self.search.ledger.bound
            self.report.root_gap = self.search.ledger.gap()

    def note_fixings(self, to_one: Ints, to_zero: Ints) -> None:
        start = self.search.selection.start
        self.report.fixed_in = sorted({*self.report.fixed_in, *(start + to_one).tolist()})
        self.report.fixed_out = sorted({*self.report.fixed_out, *(start + to_zero).tolist()})

    def settle(self) -> bool:
        """Finish a subproblem that has at most one support worth having."""
        settled = self.search.settle(self.sub, self.sub.node)
        if settled:
            self._prove(math.inf)
        return settled

    def narrow_to(self, node: Node) -> bool:
        """Keep only the supports of a node over all of the selection's features. Returns whether any go."""
        before = self.node
        after = before.within(node.ones, node.allowed)
        after = replace(after, q=min(after.q, node.q))
        if after.slots == before.slots and np.array_equal(after.free, before.free):
            return False
        self.sub, self._discarded = self.sub.with_node(after.restrict(self.sub.features)), True
        return True

    def _propagate(self) -> bool:
        return self._propagator is not None and self.narrow_to(self._propagator.tighten(self.node))

    def _improve(self) -> None:
        search, sub = self.search, self.sub
        if not sub.oracle.large:
            start = sub.inner(search.support)
            heuristics.descend(search, sub, start if sub.node.contains(start) else sub.node.smallest)
            if sub.oracle.has_cuts:
                self._cut_at_incumbent()

    def _begin_large(self) -> None:
        """Alternate between a few columns in memory and one pass over all of them."""
        search, sub = self.search, self.sub
        scores = sub.oracle.gains(sub.node.smallest)[1]
        for _ in range(_WORKING_SET_ROUNDS):
            before = search.ledger.incumbent
            heuristics.on_working_set(search, sub, scores)
            if search.ledger.incumbent >= before and self.cut is not None:
                break
            cut = self._cut_at_incumbent() if sub.oracle.has_cuts else None
            if cut is None or search.done:
                break
            scores = cut.delta
        if self._screen():
            self.settle()

    def _cut_at_incumbent(self) -> Cut | None:
        if not self.search.ledger.best:
            return None
        s = indicator(self.sub.inner(self.search.support), len(self.s))
        cut = self.sub.oracle.expand(s, strong=self.strong).cut
        self.s = s
        self._adopt(cut)
        return cut

    def _adopt(self, cut: Cut) -> None:
        bound = reduced_costs(cut, self.sub.node).bound
        if self.cut is None or bound >= reduced_costs(self.cut, self.sub.node).bound:
            self.cut = cut
        self._prove(bound)
        if self._propagator is not None and self.search.limit is not None:
            self.search.ledger.prove(Propagator(self.search, self.sub).least_objective(cut, self.sub.node))

    def _prove(self, bound: float) -> None:
        (self.search.prove if self._discarded else self.search.prove_for_all)(bound)

    def _screen(self) -> bool:
        search, node = self.search, self.sub.node
        if not self.screening or self.cut is None or search.done or math.isinf(search.cutoff):
            return False
        if node.slots < 0:
            return False
        self.note_root()
        costs = reduced_costs(self.cut, node)
        if self._propagator is not None:
            costs = Propagator(search, self.sub).price(self.cut, node, costs)[1]
            search.prove(costs.bound)
            if search.done:
                return False
        return self._fix(*costs.screen(search.cutoff))

    def _fix(self, to_one: Ints, to_zero: Ints) -> bool:
        if not len(to_one) and not len(to_zero):
            return False
        self.sub, self._discarded = self.sub.with_node(self.sub.node.fix(to_one, to_zero)), True
        self.note_fixings(self.sub.features[to_one], self.sub.features[to_zero])
        return True

    def _narrow(self) -> None:
        keep = np.flatnonzero(self.sub.node.allowed)
        cut = None if self.cut is None else Cut(self.cut.a, self.cut.delta[keep])
        self.sub, self.s, self.cut = self.sub.restrict(keep), self.s[keep], cut


_FEWEST_TO_PROBE = 30
"""A master with fewer free features is solved about as fast as they are probed."""


class Presolver:
    """A plain `Problem` has one reduction. A model has one for each limit on each selection's losses."""

    def __init__(self, ledger: Ledger, *, screening: bool, strong: bool = True) -> None:
        self.ledger, self.report = ledger, Presolve()
        self.reductions = [
            Reduction(search, self.report, screening=screening, strong=strong)
            for search in searches_of(ledger)
        ]

    def run(self, warm_start: Support | None = None) -> None:
        """Find an incumbent, relax and screen. It stops as soon as the incumbent is proved."""
        for reduction in self.reductions:
            reduction.run(warm_start and reduction.search.selection.part(warm_start))
            self._share(reduction)
        if len(self.reductions) > 1:
            self.tighten()

    def tighten(self) -> None:
        """Screen again, at the present cutoff."""
        for reduction in self.reductions:
            reduction.tighten()
            self._share(reduction)

    def probe(self) -> None:
        """Fix more features, for a relaxation each. On large data a relaxation costs too much."""
        for reduction in self.reductions:
            node = reduction.sub.node
            if node.slots > 0 and node.free.sum() >= _FEWEST_TO_PROBE and not reduction.sub.oracle.large:
                reduction.probe()
                self._share(reduction)

    def _share(self, source: Reduction) -> None:
        for other in self.reductions:
            same_features = other is not source and other.search.selection is source.search.selection
            if same_features and not self.ledger.done and other.narrow_to(source.node):
                other.settle()
