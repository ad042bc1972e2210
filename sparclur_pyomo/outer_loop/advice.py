"""What one search knows about the nodes of a solver's tree."""

import math
from collections.abc import Callable

from sparclur_pyomo.data.arrays import Floats, Mask
from sparclur_pyomo.program import Node
from sparclur_pyomo.search.node_bounds import NodeBounder, Verdict
from sparclur_pyomo.search.options import Options
from sparclur_pyomo.search.subproblem import Search, Subproblem

_START_ENTRIES = 5_000_000
_LONG_SEARCH = 1000
"""After this many branchings, nodes are also bounded by a short compiled search."""
_LONG_SEARCH_UNDER_A_LIMIT = 100
"""Under a limit on the loss, nodes close only deep in the tree, where that search is most of use."""
_WIDE_GAP = 0.05


class Adviser:
    """Bounds each node, starting its relaxation from its parent's."""

    def __init__(self, search: Search, sub: Subproblem, start: Floats, options: Options) -> None:
        self.search, self.sub, self.options = search, sub, options
        self._bounder = NodeBounder(search, sub, screening=options.screening, strong=options.cuts == "strong")
        self._starts: dict[bytes, Floats] = {}
        self._last_start = start
        self._branchings = 0
        self._closes: Callable[[Node], bool] | None = None

    def examine(self, ones: Mask, allowed: Mask, *, lowest: bool) -> Verdict:
        """The node of lowest bound is relaxed closely if the search may be stopped before it ends."""
        thorough = lowest and (self._branchings >= _LONG_SEARCH or self.search.ledger.gap() > _WIDE_GAP)
        node = self.sub.node.within(ones, allowed)
        start = self._starts.get(node.ones.tobytes(), self._last_start)
        verdict = self._bounder.examine(node, start, thorough=thorough)
        if verdict.branch is None or self._closed_by_look_ahead(verdict.node):
            return Verdict(math.inf, node)
        if verdict.s is not None:
            # The solver may fix more features to zero in a child, so children are known by their ones.
            if len(self._starts) * len(ones) > _START_ENTRIES:
                self._starts.clear()
            self._last_start = self._starts[verdict.node.ones.tobytes()] = verdict.s
            self._starts[verdict.node.fix([verdict.branch], []).ones.tobytes()] = verdict.s
        return verdict

    def _closed_by_look_ahead(self, node: Node) -> bool:
        self._branchings += 1
        long = _LONG_SEARCH if self.search.limit is None else min(_LONG_SEARCH, _LONG_SEARCH_UNDER_A_LIMIT)
        if self._branchings == long and self.options.cuts == "strong":
            # numba is slow to import.
            from sparclur_pyomo.tree.look_ahead import LookAhead

            self._closes = LookAhead(self.search, self.sub, self.options).closes
        return self._closes is not None and self._closes(node)
