"""The rows that both Pyomo methods add to a master: before it is solved, and to cut off an answer."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sparclur_pyomo.data.arrays import Floats, Ints, Support, indicator
from sparclur_pyomo.master import Master, rows
from sparclur_pyomo.master.solvers.base import Row
from sparclur_pyomo.oracle.base import Cut
from sparclur_pyomo.outer_loop.cuts import Cutter, grow_cover
from sparclur_pyomo.search import heuristics
from sparclur_pyomo.search.options import Options
from sparclur_pyomo.search.presolve import Presolver
from sparclur_pyomo.search.subproblem import Search, Subproblem

_MAX_COVER_FEATURES = 150
"""Beyond this a cover names so many features that it excludes almost nothing."""


@dataclass(frozen=True)
class Separation:
    """What one support teaches.

    Attributes:
        objective: Its true objective, or ∞ if it is infeasible.
        rows: The rows that cut it off, each with its kind.
        exhausted: Whether a cover shows that no support at all can beat the cutoff.
    """

    objective: float
    cuts: list[Cut]
    rows: list[tuple[str, Row]]
    exhausted: bool


class Separator:
    """``subs`` has each search's subproblem, over the features that the master holds."""

    def __init__(self, presolver: Presolver, master: Master, options: Options) -> None:
        self.presolver, self.ledger, self.master, self.layout = (
            presolver,
            presolver.ledger,
            master,
            master.layout,
        )
        self.options, self.strong = options, options.cuts == "strong"
        self.searches = [reduction.search for reduction in presolver.reductions]
        self.subs = [each.over(self.layout.held(each.search.selection)) for each in presolver.reductions]
        self.cutters = [self._cutter(loss) for loss in range(len(self.ledger.program.problems))]
        self.seen: set[Support] = set()
        self._screened_at = math.inf

    def prepare(self) -> None:
        """Add what presolve has learnt: limits, fixings, logic rules, and cuts at its best points."""
        ledger, layout, master = self.ledger, self.layout, self.master
        for loss, cutter in enumerate(self.cutters if self.strong else ()):
            master.add("limits", master.cut_row(loss, Cut(cutter.least_loss, np.zeros(len(cutter.features)))))
        if ledger.size is not None or (self.strong and ledger.monotone):
            for selection, sub in {search.selection: sub for search, sub in self._pairs()}.items():
                wanted = sub.node.n_ones + sub.node.slots if ledger.size is None else ledger.size
                row = rows.count_row(np.ones(len(sub.features), dtype=bool), at_least=wanted)
                master.add("limits", layout.place(row, selection))
        self._write_rules()
        points = [np.isin(layout.features, ledger.support).astype(float)]
        if not callable(self.options.cuts):
            points.append(self._relaxed_point())
        for point in points:
            for loss, cut in self._cuts_at(point):
                master.add("cuts", master.cut_row(loss, cut, self.cutters[loss].least_loss))

    def refresh(self) -> None:
        """Screen again if the cutoff has fallen."""
        if self.ledger.cutoff < self._screened_at and not self.ledger.done:
            self.presolver.tighten()
            pairs = zip(self.subs, self.presolver.reductions, strict=True)
            self.subs = [sub.with_node(reduction.node.restrict(sub.features)) for sub, reduction in pairs]
            self._write_rules()

    def separate(self, support: Support, *, only_strongest: bool = True) -> Separation:
        """Offer a support, polish it if it is the best so far, and make the rows that cut it off."""
        master, objective, repeated = self.master, self._evaluate(support), support in self.seen
        self.seen.add(support)
        cuts = self._cuts_at(
            indicator(self.layout.positions(support), self.layout.size), only_strongest=only_strongest
        )
        new = [
            ("cuts", master.cut_row(loss, cut, self.cutters[loss].least_loss))
            for loss, cut in cuts
            if not repeated
        ]
        covers = [] if repeated else self._covers_at(support)
        new += [("covers", cover) for cover in covers]
        # Cuts alone would let a support return if it is infeasible, or is itself among the best.
        if not covers and (repeated or not cuts or not self.ledger.cutoff <= objective < math.inf):
            new.append(("no_goods", master.exclude(support)))
        shown = [self.cutters[loss].widened(cut) for loss, cut in cuts]
        return Separation(objective, shown, new, any(not len(cover.index) for cover in covers))

    def add_rows_at(self, support: Support, *, only_strongest: bool = True) -> Separation:
        """`separate`, and put the rows in the master."""
        found = self.separate(support, only_strongest=only_strongest)
        for kind, row in found.rows:
            self.master.add(kind, row)
        if found.exhausted:
            self.ledger.prove(math.inf)
        return found

    def _evaluate(self, support: Support) -> float:
        """Offer a support. One that improves the incumbent is polished by swaps."""
        search, sub, before = self.searches[0], self.subs[0], self.ledger.incumbent
        if not search.decides_all:
            return self.ledger.offer(support)
        inner = self.layout.positions(support)
        objective = search.evaluate(sub, inner)
        if self.ledger.incumbent < before and not sub.oracle.large:
            heuristics.descend(search, sub, inner)
        return objective

    def _cuts_at(self, point: Floats, *, only_strongest: bool = False) -> list[tuple[int, Cut]]:
        program, found = self.ledger.program, []
        for loss, (cutter, incumbent) in enumerate(
            zip(self.cutters, program.parts(self.ledger.support), strict=True)
        ):
            s = point[self.layout.span(program.selection_of(loss))]
            found += [(loss, cut) for cut in cutter.cuts_at(s, incumbent, only_strongest=only_strongest)]
        return found

    def _covers_at(self, support: Support) -> list[Row]:
        covers = []
        for search, sub in self._pairs():
            too_many = np.count_nonzero(sub.node.free) > _MAX_COVER_FEATURES and sub.oracle.has_cuts
            if self.strong and not too_many and math.isfinite(search.cutoff):
                part = sub.inner(search.selection.part(support))
                cover = grow_cover(sub.oracle, sub.node, part, search.cutoff)
                covers += (
                    [] if cover is None else [self.layout.place(rows.cover_row(cover), search.selection)]
                )
        return covers

    def _write_rules(self) -> None:
        master, self._screened_at = self.master, self.ledger.cutoff
        ones, zeros = np.zeros((2, self.layout.size), dtype=bool)
        for search, sub in self._pairs():
            ones[self.layout.span(search.selection)] |= sub.node.ones
            zeros[self.layout.span(search.selection)] |= ~sub.node.allowed
        master.replace_rows("fixings", rows.fixing_row(ones, zeros))
        if math.isfinite(self.ledger.cutoff):
            master.replace_rows("cutoff", master.cutoff_row(self.ledger.cutoff))
        for number, reduction in enumerate(self.presolver.reductions if self.options.logic_rules else ()):
            if master.takes_rules(reduction.search.selection):
                master.set_cliques(reduction.search.selection, number, reduction.cliques())

    def _relaxed_point(self) -> Floats:
        point = np.zeros(self.layout.size)
        for reduction, sub in reversed(list(zip(self.presolver.reductions, self.subs, strict=True))):
            point[self.layout.span(reduction.search.selection)] = reduction.point_over(sub.features)
        return point

    def _pairs(self) -> Iterator[tuple[Search, Subproblem]]:
        return zip(self.searches, self.subs, strict=True)

    def _cutter(self, loss: int) -> Cutter:
        program = self.ledger.program
        problem, features = program.problems[loss], self.layout.held(program.selection_of(loss))
        alone = [sub for search, sub in self._pairs() if list(search.losses) == [loss]]
        oracle = alone[0].oracle if alone else problem.oracle.restrict(features)
        return Cutter(problem, features, oracle, self.options.cuts)


def surviving_features(presolver: Presolver) -> Ints:
    """The program's features that a master must hold: those that presolve has left, and the incumbent's."""
    program = presolver.ledger.program
    held = np.zeros(program.features.stop, dtype=bool)
    for reduction in presolver.reductions:
        held[reduction.search.selection.span] |= reduction.node.allowed
    held[list(presolver.ledger.support)] = True
    for selection in program.selections:
        held[selection.start] |= not held[selection.span].any()
    return np.flatnonzero(held)
