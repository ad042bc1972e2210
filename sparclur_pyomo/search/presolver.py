"""Presolve for a whole program: one reduction for each of its searches, which share their fixings."""

from sparclur_pyomo.data.arrays import Support
from sparclur_pyomo.search.ledger import Ledger
from sparclur_pyomo.search.presolve import Reduction
from sparclur_pyomo.search.result import Presolve
from sparclur_pyomo.search.searches import searches_of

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
