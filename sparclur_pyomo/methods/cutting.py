"""The master of one solve, and the rows that both Pyomo methods add to it."""

import math
from collections.abc import Iterable

import numpy as np

from sparclur_pyomo.core.arrays import Floats, Support, indicator
from sparclur_pyomo.core.cut import Cut
from sparclur_pyomo.master import rows
from sparclur_pyomo.master.model import master_over
from sparclur_pyomo.master.solvers.base import Row
from sparclur_pyomo.master.workspace import Workspace, load_support
from sparclur_pyomo.methods.covers import grow_cover
from sparclur_pyomo.methods.run import Run
from sparclur_pyomo.presolve import heuristics
from sparclur_pyomo.presolve.reduction import Reduction
from sparclur_pyomo.presolve.search import Subproblem

_MAX_COVER_FEATURES = 150
"""Beyond this a cover names so many features that it excludes almost nothing."""


class Cutter:
    """Supports and points here are over ``sub.features``, the features that the master has.

    With no reduction it is bare: the master has every feature and gets nothing but tangent cuts.
    """

    def __init__(self, run: Run, reduction: Reduction | None) -> None:
        self.run, self.search, self.reduction = run, run.search, reduction
        self.strong = run.options.cuts == "strong"
        self.sub = self._subproblem()
        given = run.options.master
        run.master = master_over(run.problem, self.sub.features) if given is None else given
        self.size = len(self.sub.features)
        self.workspace = Workspace(run.master, run.problem.mu)
        self.floor: float | None = None
        self._screened_at = math.inf

    def prepare(self, start: Support | None = None) -> list[Cut]:
        """Add the rows that stand before the first solve, and return the cuts among them."""
        workspace, node, search = self.workspace, self.sub.node, self.search
        points = [indicator(self.sub.inner(search.support if start is None else start), self.size)]
        if self.reduction is not None:
            self.floor = 0.0
            if self.strong:
                self.floor = max(self.sub.oracle.floor(np.ones(self.size, dtype=bool)).value, 0.0)
                lowest = Cut(self.floor, np.zeros(self.size))
                workspace.add("limits", rows.cut_row(lowest, workspace.scale, None))
            if search.size is not None or (self.strong and search.monotone):
                wanted = node.n_ones + node.places if search.size is None else search.size
                workspace.add("limits", rows.count_row(np.ones(self.size, dtype=bool), at_least=wanted))
            if not callable(self.run.options.cuts):
                points.append(self.relaxed_point())
        self._write_rules()
        cuts = [cut for point in points for cut in self.cuts_at(point)]
        for cut in cuts:
            workspace.add_cut(self.row(cut))
        return cuts

    def relaxed_point(self) -> Floats:
        assert self.reduction is not None
        return self._widen(self.reduction.s, self.reduction.sub.features)[self.sub.features]

    def refresh(self) -> None:
        """Screen again if the cutoff has fallen."""
        if self.reduction is not None and self.search.cutoff < self._screened_at:
            self.reduction.tighten()
            self.sub = self.sub.with_node(self.reduction.node.restrict(self.sub.features))
            self._write_rules()

    def evaluate(self, support: Support) -> float:
        """Offer a support. One that improves the incumbent is polished too."""
        before = self.search.incumbent
        objective = self.search.evaluate(self.sub, support)
        if self.search.incumbent < before and self.reduction is not None and not self.sub.oracle.large:
            heuristics.descend(self.search, self.sub, support)
        return objective

    def cuts_at(self, s: Floats, *, strongest: bool = False) -> list[Cut]:
        kind, oracle = self.run.options.cuts, self.sub.oracle
        if callable(kind):
            return self._users_cuts(s)
        if not self.strong:
            return [oracle.tangent_cut(s)]
        return [oracle.expand(s, strong=True).cut] if strongest and oracle.has_cuts else oracle.cuts(s)

    def row(self, cut: Cut) -> Row:
        return rows.cut_row(cut, self.workspace.scale, self.floor)

    def cover_at(self, support: Support) -> Row | None:
        """A cover cut that excludes a support. An empty one proves the cutoff."""
        node, oracle = self.sub.node, self.sub.oracle
        too_many = np.count_nonzero(node.free) > _MAX_COVER_FEATURES and oracle.has_cuts
        if not self.strong or too_many or math.isinf(self.search.cutoff):
            return None
        cover = grow_cover(oracle, node, support, self.search.cutoff)
        if cover is not None and cover.all():
            self.search.prove(math.inf)
        return None if cover is None else rows.cover_row(cover)

    def published(self, cut: Cut) -> Cut:
        """A cut over all of the problem's features. Screened ones get a δ that makes it say nothing."""
        if self.size == self.search.whole.oracle.size:
            return cut
        delta = np.full(self.search.whole.oracle.size, max(cut.a, 0.0))
        delta[self.sub.features] = cut.delta
        return Cut(cut.a, delta, value=cut.value)

    def close(self) -> None:
        self.workspace.close()

    def _subproblem(self) -> Subproblem:
        whole, reduction = self.search.whole, self.reduction
        if reduction is None:
            return whole.restrict(whole.features)
        node = reduction.node
        if self.run.options.master is not None:
            return whole.with_node(node).restrict(whole.features)
        held = node.allowed
        held[list(self.search.support) or [0]] = True
        features = np.flatnonzero(held)
        if np.array_equal(features, reduction.sub.features):
            return reduction.sub
        return whole.with_node(node).restrict(features)

    def _write_rules(self) -> None:
        self._screened_at = self.search.cutoff
        self.workspace.set_fixings(self.sub.node)
        if self.reduction is not None:
            self.workspace.set_cutoff(self.search.cutoff)
            if self.run.options.logic_rules and self.workspace.takes_rules:
                self.workspace.set_cliques(self.reduction.cliques())

    def _widen(self, s: Floats, features: np.ndarray) -> Floats:
        point = np.zeros(self.search.whole.oracle.size)
        point[features] = s
        return point

    def _users_cuts(self, s: Floats) -> list[Cut]:
        search, point = self.search, self._widen(s, self.sub.features)
        made = self.run.options.cuts(self.run.problem, point.copy())
        cuts = list(made) if isinstance(made, Iterable) else [made]
        here = tuple(np.flatnonzero(point).tolist())
        known = {support: search.whole.oracle.value(support) for support in (here, search.support)}
        for cut in cuts:
            if not isinstance(cut, Cut):
                raise TypeError(f"the cuts function must return Cut objects, not {type(cut).__name__}")
            if len(cut.delta) != len(point):
                raise ValueError(
                    f"the cuts function gave a delta of length {len(cut.delta)}, not {len(point)}"
                )
            for support, value in known.items():
                claimed = cut.a - cut.delta[list(support)].sum()
                if claimed > value + 1e-9 * (abs(cut.a) + search.null_value):
                    raise ValueError(
                        f"the cuts function gave an invalid cut: it says c ≥ {claimed:.8g} at the support "
                        f"{list(support)}, where c is {value:.8g}"
                    )
        return [Cut(cut.a, cut.delta[self.sub.features], value=cut.value) for cut in cuts]


def leave_answer(run: Run) -> None:
    """Put the incumbent in the master's variables, the user's own among them."""
    master, search = run.options.master if run.master is None else run.master, run.search
    if master is not None and search.best:
        load_support(master, search.support, search.incumbent - run.problem.mu * len(search.support))
        if run.side is not None:
            run.side.load(search.support)
