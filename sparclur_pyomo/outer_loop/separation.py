"""What both loops add to a master: before it is solved, and to cut off each of its answers."""

import math
from collections.abc import Collection
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sparclur_pyomo.data.arrays import Floats, Ints, Support, indicator
from sparclur_pyomo.master import Master
from sparclur_pyomo.master.layout import count_row, cover_row, fixing_row, subtree_row
from sparclur_pyomo.master.recorder import write_model
from sparclur_pyomo.master.solvers import PROGRAMS
from sparclur_pyomo.master.solvers.base import Row, Solver
from sparclur_pyomo.modelling import model_to_show
from sparclur_pyomo.oracle.base import Cut
from sparclur_pyomo.outer_loop.cuts import Cutter, grow_cover
from sparclur_pyomo.search import heuristics, presolve
from sparclur_pyomo.search.progress import Progress
from sparclur_pyomo.search.subproblem import Subproblem

if TYPE_CHECKING:
    from sparclur_pyomo.outer_loop.subtrees import Subtrees

_MAX_COVER_FEATURES = 150
"""Beyond this a cover names so many features that it excludes almost nothing."""
_LP_ROUNDS = 20
_MASTERS_ALONE, _MASTERS_ALONE_ON_A_PROGRAM = 20, 3
"""How many answers an easy problem's masters get to give before the oracle's search helps. A program is
started afresh for each, and gives one solution, so it needs more of them and pays more for each."""
_SOLVE_WORK, _WORK_A_VARIABLE, _WORK_A_NODE = 5_000_000, 300_000, 500_000
"""Roughly what a solver takes for an answer, for each variable of the master, and for each node."""
_MAX_SHARE = 32
"""The oracle's search gets twice the solver's work, and then twice as much each time, up to this."""
_MAX_SUBTREE_CUTS = 200


def presolved(progress: Progress) -> list[Subproblem]:
    """Subtree cuts restart the heuristics and solve probing's relaxations, and only where that is needed."""
    options, alone = progress.options, "subtree" not in progress.options.families
    with progress.presolving():
        subs = presolve.presolve(progress.subproblems, options.warm_start, restart=alone)
        if alone and options.method == "oa" and options.screening and "diagonal" in options.families:
            subs = presolve.each(subs, _probed)
    return subs


def _probed(sub: Subproblem) -> Subproblem:
    """On large data a relaxation for each feature costs too much."""
    worth = sub.node.slots > 0 and sub.node.free.sum() >= sub.settings.fewest_to_probe
    return presolve.probed(sub) if worth and not sub.oracle.large else sub


def open_master(progress: Progress, features: Ints, solver: Solver, shown: bool) -> Master:
    """A master over some features. If it is ``shown`` to a user who gave no model, they get one."""
    if progress.user is None and shown:
        progress.user = model_to_show(progress.ledger.program, features)
    return Master(progress.ledger, features, solver, progress.user)


def write_master(master: Master, progress: Progress, number: int) -> None:
    if progress.options.write_masters is not None:
        write_model(master.model, progress.options.master_path(number))


def surviving_features(subs: list[Subproblem]) -> Ints:
    """The program's features that a master must hold: those that presolve has left, and the incumbent's."""
    ledger = subs[0].ledger
    held = np.zeros(ledger.program.features.stop, dtype=bool)
    for sub in subs:
        held[sub.selection.start + sub.features[sub.node.allowed]] = True
    held[list(ledger.support)] = True
    for selection in ledger.program.selections:
        held[selection.start] |= not held[selection.span].any()
    return np.flatnonzero(held)


class Separation(NamedTuple):
    """What one support teaches."""

    objective: float
    """Its true objective, or ∞ if it is infeasible."""
    cuts: list[Cut]
    rows: list[tuple[str, Row]]
    """The constraints that cut it off, each with its kind."""


class Separator:
    """It starts by giving the master what presolve has learnt, and cuts at its best points.

    Attributes:
        subs: The program's subproblems, over the features that the master holds.
    """

    def __init__(self, subs: list[Subproblem], master: Master, progress: Progress) -> None:
        self.master, self.layout = master, master.layout
        self.progress, self.ledger = progress, progress.ledger
        self.families, self._presolved = progress.options.families, subs
        self.subs = [sub.over(self.layout.held(sub.selection)) for sub in subs]
        self.cutters = [self._cutter(loss) for loss in range(len(self.ledger.program.problems))]
        self._seen: set[Support] = set()
        self._subtrees: Subtrees | None = None
        self._closed: set[tuple[Support, Support]] = set()
        self._share, self._nodes, self._lazy_count = 1, 0, 0
        self._add_limits()
        self._write_rules()
        self._add_first_cuts()

    def cut_off(self, supports: list[Support]) -> tuple[float, list[Cut]]:
        """Add the cuts for one master solve. Returns its answer's objective, and the cuts on the losses."""
        master, found = self.master, [self.separate(supports[0], only_strongest=False)]
        # A master solve costs as much as hundreds of cuts, so the solver's other solutions are cut off too.
        for support in supports[1:] if len(self.families) > 1 else ():
            if support not in self._seen and not self.progress.over:
                found.append(self.separate(support, only_strongest=True))
        for kind, row in (pair for separation in found for pair in separation.rows):
            master.add(kind, row)
        if subtrees := self.subtree_cuts(supports[0], only_new=False):
            master.replace_rows("subtrees", subtrees)
        if self.ledger.cutoff < self._screened_at and not self.ledger.done:
            self._presolved = presolve.each(self._presolved, presolve.screened)
            pairs = zip(self.subs, self._presolved, strict=True)
            self.subs = [sub.but(node=left.widened().node.restrict(sub.features)) for sub, left in pairs]
            self._write_rules()
        return found[0].objective, [cut for separation in found for cut in separation.cuts]

    def separate(self, support: Support, *, only_strongest: bool) -> Separation:
        """Offer a support, polish it if it is the best so far, and make the constraints that cut it off."""
        objective, repeated = self._evaluate(support), support in self._seen
        self._seen.add(support)
        families = {"diagonal"} if only_strongest and "diagonal" in self.families else self.families
        cuts = self._cuts_at(indicator(self.layout.positions(support), self.layout.size), families)
        new = [] if repeated else [("cuts", self._cut_row(*cut)) for cut in cuts]
        covers = [] if repeated else self._covers_at(support)
        new += [("covers", cover) for cover in covers] + [("lazy", row) for row in self._new_lazy_rows()]
        if any(not len(cover.index) for cover in covers):
            self.ledger.prove(math.inf)
        # Cuts alone would let a support return if it is infeasible, or is itself among the best.
        if not covers and (repeated or not cuts or not self.ledger.cutoff <= objective < math.inf):
            new.append(("no_goods", self.master.exclude(support)))
        return Separation(objective, [self.cutters[loss].widened(cut) for loss, cut in cuts], new)

    def subtree_cuts(self, answer: Support, *, only_new: bool) -> list[Row]:
        """Let the oracle search around an answer, for work in proportion to the solver's since the last."""
        progress = self.progress
        nodes, self._nodes = progress.nodes - self._nodes, progress.nodes
        if progress.over or (subtrees := self._subtrees or self._start_subtrees()) is None:
            return []
        self._subtrees, self._share = subtrees, min(2 * self._share, _MAX_SHARE)
        work = _SOLVE_WORK + self.layout.size * _WORK_A_VARIABLE + nodes * _WORK_A_NODE
        subtrees.search(self.layout.positions(answer), self._share * work)
        closed = sorted(subtrees.closed(), key=lambda pair: len(pair[0]) + len(pair[1]))
        wanted = [
            pair for pair in islice(closed, _MAX_SUBTREE_CUTS) if not only_new or pair not in self._closed
        ]
        self._closed.update(wanted if only_new else ())
        return [subtree_row(*pair) for pair in wanted]

    def users_cuts_violated_at(self, point: Floats) -> list[Row]:
        """The cuts of the user's functions that a fractional point of the master breaks."""
        found = [self._cut_row(*cut) for cut in self._cuts_at(point.clip(0.0, 1.0), ())]
        return [row for row in found if row.coefficients @ point[row.index] < row.lower - 1e-2]

    def _start_subtrees(self) -> "Subtrees | None":
        """With several selections, one subproblem's bounds know too little of the others to close a node."""
        subs = [sub for sub in self.subs if sub.decides_all and sub.limit != math.inf]
        if "subtree" not in self.families or not subs:
            return None
        node = subs[0].node
        easy = math.comb(int(node.free.sum()), max(node.slots, 0)) <= subs[0].settings.few_supports
        alone = _MASTERS_ALONE_ON_A_PROGRAM if self.master.solver.name in PROGRAMS else _MASTERS_ALONE
        if easy and len(self.families) > 1 and self.progress.iterations <= alone:
            return None
        from sparclur_pyomo.outer_loop.subtrees import Subtrees  # An easy solve never loads the tree.

        return Subtrees(subs, self.progress)

    def _add_limits(self) -> None:
        """c only falls as features are added. So it is at least c with all, and spare room goes unused."""
        ledger, master, monotone = self.ledger, self.master, "cover" in self.families
        for loss, cutter in enumerate(self.cutters if monotone else ()):
            master.add("limits", master.cut_row(loss, Cut(cutter.least_loss, np.zeros(len(cutter.features)))))
        if ledger.size is not None or (monotone and ledger.monotone):
            for selection, sub in {sub.selection: sub for sub in self.subs}.items():
                wanted = sub.node.n_ones + sub.node.slots if ledger.size is None else ledger.size
                row = count_row(np.ones(len(sub.features), dtype=bool), at_least=wanted)
                master.add("limits", self.layout.place(row, selection))

    def _write_rules(self) -> None:
        master, self._screened_at = self.master, self.ledger.cutoff
        ones, zeros = np.zeros((2, self.layout.size), dtype=bool)
        for sub in self.subs:
            ones[self.layout.span(sub.selection)] |= sub.node.ones
            zeros[self.layout.span(sub.selection)] |= ~sub.node.allowed
        master.replace_rows("fixings", [fixing_row(ones, zeros)])
        if math.isfinite(self.ledger.cutoff):
            master.replace_rows("cutoff", [master.cutoff_row(self.ledger.cutoff)])
        for number, sub in enumerate(self._presolved):
            if sub.settings.logic_rules and master.takes_rules(sub.selection):
                master.set_cliques(sub.selection, number, presolve.cliques_of(sub))

    def _add_first_cuts(self) -> None:
        """At the incumbent, at the relaxation's optimum, and for the user's functions, on the master's LP."""
        master, relaxed = self.master, np.zeros(self.layout.size)
        for sub in reversed(self.subs):
            relaxed[self.layout.span(sub.selection)] = sub.s
        for point in (np.isin(self.layout.features, self.ledger.support).astype(float), relaxed):
            for cut in self._cuts_at(point, self.families):
                master.add("cuts", self._cut_row(*cut))
        for row in self._new_lazy_rows():
            master.add("lazy", row)
        for _ in range(_LP_ROUNDS if self.progress.options.cut_functions else 0):
            fractional = master.solve_relaxed()
            if fractional is None or not (violated := self.users_cuts_violated_at(fractional)):
                break
            for row in violated:
                master.add("cuts", row)

    def _evaluate(self, support: Support) -> float:
        """Offer a support. One that improves the incumbent is polished by swaps."""
        sub, before = self.subs[0], self.ledger.incumbent
        if not sub.decides_all:
            return self.ledger.offer(support)
        inner = self.layout.positions(support)
        objective = sub.submit(inner, sub.value(inner))
        if self.ledger.incumbent < before and not sub.oracle.large:
            heuristics.descend(sub, inner)
        return objective

    def _cuts_at(self, point: Floats, families: Collection[str]) -> list[tuple[int, Cut]]:
        program, found = self.ledger.program, []
        for loss, incumbent in enumerate(program.parts(self.ledger.support)):
            s = point[self.layout.span(program.selection_of(loss))]
            found += [(loss, cut) for cut in self.cutters[loss].cuts_at(s, incumbent, families)]
        return found

    def _cut_row(self, loss: int, cut: Cut) -> Row:
        return self.master.cut_row(loss, cut, self.cutters[loss].least_loss)

    def _covers_at(self, support: Support) -> list[Row]:
        covers = []
        for sub in self.subs if "cover" in self.families else ():
            too_many = np.count_nonzero(sub.node.free) > _MAX_COVER_FEATURES and sub.oracle.has_cuts
            if not too_many:
                cover = grow_cover(sub.oracle, sub.node, sub.inner(support), sub.cutoff)
                covers += [] if cover is None else [self.layout.place(cover_row(cover), sub.selection)]
        return covers

    def _new_lazy_rows(self) -> list[Row]:
        constraints = self.ledger.program.constraints
        added = [] if constraints is None else constraints.added[self._lazy_count :]
        self._lazy_count += len(added)
        return [row for system in added for row in self.layout.rows_of(system)]

    def _cutter(self, loss: int) -> Cutter:
        program = self.ledger.program
        problem, features = program.problems[loss], self.layout.held(program.selection_of(loss))
        alone = [sub for sub in self.subs if list(sub.losses) == [loss]]
        oracle = alone[0].oracle if alone else problem.oracle.restrict(features)
        return Cutter(problem, features, oracle, self.progress.options)
