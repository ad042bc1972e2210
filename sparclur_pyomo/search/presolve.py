"""Presolve: an incumbent, the root relaxation, and screening, repeated while it helps.

Each step takes a subproblem, and returns one that holds every support still able to beat the cutoff. What it
finds and proves goes to the ledger, and it does nothing once the incumbent is proved.
"""

import math
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from sparclur_pyomo.data.arrays import Ints, Support, indicator
from sparclur_pyomo.oracle.base import Cut
from sparclur_pyomo.program import Node
from sparclur_pyomo.rules.cliques import NO_CLIQUES, Cliques, maximal_cliques
from sparclur_pyomo.rules.probing import probe
from sparclur_pyomo.rules.relaxation import relax, rounded
from sparclur_pyomo.rules.screening import reduced_costs
from sparclur_pyomo.search import heuristics
from sparclur_pyomo.search.propagation import Propagator
from sparclur_pyomo.search.subproblem import Subproblem

_WORKING_SET_ROUNDS = 4
_RESTARTS = 3
_SHRINK = 0.7
"""The oracle is rebuilt once this share of its features is left. That strengthens its diagonal cut."""


def presolve(
    subs: list[Subproblem], warm_start: Support | None = None, *, restart: bool = True
) -> list[Subproblem]:
    """The whole presolve, for all of a program's subproblems."""
    subs = each(subs, lambda sub: reduced(prepared(sub, warm_start), restart=restart))
    return each(subs, screened) if len(subs) > 1 else subs


def each(subs: list[Subproblem], step: Callable[[Subproblem], Subproblem]) -> list[Subproblem]:
    """Take a step in each subproblem. Those on the same binaries share their fixings."""
    subs = list(subs)
    for k in range(len(subs)):
        subs[k] = source = step(subs[k])
        for j, other in enumerate(subs):
            if j != k and other.selection is source.selection and not source.ledger.done:
                subs[j] = _within(other, other.widened().node, source.widened().node)
                if subs[j] is not other:
                    _settle(subs[j])
    return subs


def prepared(
    sub: Subproblem, warm_start: Support | None, *, instead: Callable[[Subproblem], bool] = lambda _: False
) -> Subproblem:
    """The cheap half: screen large data, and find the fastest oracle and an incumbent.

    That comes from forward selection, unless ``instead`` says that it has found one in its own way.
    """
    sub = _propagated(sub)
    if sub.ledger.done or _settle(sub):
        return sub
    if sub.oracle.large:
        sub = _screened_by_working_sets(sub)
        if sub.ledger.done:
            return sub
    sub = _narrowed(sub)
    if sub.oracle.large:
        return sub
    if not instead(sub):
        # On a path the warm start comes from a neighbouring problem, so it may need trimming or growing.
        start = [feature for feature in sub.inner(warm_start or ()) if sub.node.free[feature]]
        heuristics.forward(sub, tuple(start[: sub.node.slots]))
    if sub.ledger.beyond_proof:  # No search will follow, so swaps are the last chance of a better answer.
        heuristics.descend(sub, sub.support)
    elif sub.limit is not None and sub.ledger.best:
        # The incumbent's cost is a budget, which may be all that limits the number of features.
        heuristics.descend(sub, sub.support)
        sub = _propagated(sub)
        _settle(sub)
    return sub


def reduced(sub: Subproblem, *, restart: bool = True) -> Subproblem:
    """The costly half: swaps, the relaxation, restarts and screening."""
    ledger = sub.ledger
    ledger.presolve.root_gap = math.nan
    if not ledger.done and not sub.oracle.large:
        heuristics.descend(sub, sub.support if sub.node.contains(sub.support) else sub.node.smallest)
        sub = _cut_at_incumbent(sub)[0]
    # Before the restarts, so that even a short time limit leaves a bound.
    sub = _relaxed(sub)
    if not ledger.done:
        if sub.oracle.large:
            heuristics.on_working_set(sub, sub.s)
        else:
            heuristics.restart(sub, _RESTARTS if restart else 0)
            heuristics.descend(sub, rounded(sub.s, sub.node))
        ledger.note_root()
        sub = screened(sub)
    ledger.note_root()
    return sub


def screened(sub: Subproblem) -> Subproblem:
    """Screen at the present cutoff, and relax what is left, until nothing changes."""
    started = time.perf_counter()
    while (smaller := _screened_once(_propagated(sub))) is not sub:
        sub = smaller
        if sub.ledger.done or _settle(sub):
            break
        sub = _relaxed(_narrowed(sub) if sub.node.allowed.sum() < _SHRINK * len(sub.features) else sub)
    sub.ledger.presolve.screening_time += time.perf_counter() - started
    return sub


def probed(sub: Subproblem) -> Subproblem:
    """Probe the free features, and screen what is left, for as long as that fixes any."""
    while sub.cut is not None and not sub.ledger.done and math.isfinite(sub.cutoff):
        smaller = _fixed(sub, *probe(sub.oracle, sub.node, sub.s, sub.cut, sub.cutoff))
        if smaller is sub or _settle(smaller):
            return smaller
        sub = screened(_relaxed(_narrowed(smaller)))
    return sub


def cliques_of(sub: Subproblem) -> Cliques:
    """The logic rules at the present cutoff, in the selection's numbering."""
    if sub.cut is None or math.isinf(sub.cutoff) or sub.ledger.done or sub.node.slots <= 0:
        return NO_CLIQUES
    started, report, costs = time.perf_counter(), sub.ledger.presolve, reduced_costs(sub.cut, sub.node)
    cliques = maximal_cliques(sub.features[costs.features], costs.r, sub.cutoff - costs.bound)
    report.cliques, report.largest_clique = len(cliques), cliques.largest
    report.rules_time += time.perf_counter() - started
    return cliques


def note_fixings(sub: Subproblem, to_one: Ints, to_zero: Ints) -> None:
    report, columns = sub.ledger.presolve, sub.selection.start + sub.features
    report.fixed_in = sorted({*report.fixed_in, *columns[to_one].tolist()})
    report.fixed_out = sorted({*report.fixed_out, *columns[to_zero].tolist()})


def _relaxed(sub: Subproblem) -> Subproblem:
    diagonal = sub.settings.diagonal
    if not sub.ledger.done and sub.oracle.has_cuts:
        relaxed = relax(sub.oracle, sub.node, sub.s, strong=diagonal, enough=sub.cutoff, max_steps=40)
        sub = _with_cut(sub.but(s=relaxed.s), relaxed.cut)
    if not sub.ledger.done and diagonal and sub.oracle.tall:
        _prove(sub, sub.oracle.full_fit(sub.node.allowed).value + sub.node.least_price)
    return sub


def _screened_by_working_sets(sub: Subproblem) -> Subproblem:
    """Alternate between a few columns in memory and one pass over all of them."""
    scores = sub.oracle.gains(sub.node.smallest)[1]
    for _ in range(_WORKING_SET_ROUNDS):
        before = sub.ledger.incumbent
        heuristics.on_working_set(sub, scores)
        if sub.ledger.incumbent >= before and sub.cut is not None:
            break
        sub, cut = _cut_at_incumbent(sub)
        if cut is None or sub.ledger.done:
            break
        scores = cut.delta
    if (smaller := _screened_once(sub)) is not sub:
        _settle(smaller)
    return smaller


def _cut_at_incumbent(sub: Subproblem) -> tuple[Subproblem, Cut | None]:
    if not sub.ledger.best or not sub.oracle.has_cuts:
        return sub, None
    s = indicator(sub.support, len(sub.s))
    cut = sub.oracle.expand(s, strong=sub.settings.diagonal).cut
    return _with_cut(sub.but(s=s), cut), cut


def _with_cut(sub: Subproblem, cut: Cut) -> Subproblem:
    """Prove a cut's bound, and keep the cut if it is the best so far."""
    bound = reduced_costs(cut, sub.node).bound
    _prove(sub, bound)
    if sub.limit is not None and sub.ledger.program.constraints is not None:
        sub.ledger.prove(Propagator(sub).least_objective(cut, sub.node))
    return sub.but(cut=cut) if sub.cut is None or bound >= reduced_costs(sub.cut, sub.node).bound else sub


def _prove(sub: Subproblem, bound: float) -> None:
    if sub.screened or sub.limit is not None:
        sub.prove(bound)
    else:
        sub.ledger.prove_for_all(sub.objective_at(bound))


def _settle(sub: Subproblem) -> bool:
    """Finish a subproblem that has at most one support worth having."""
    settled = sub.settle(sub.node)
    if settled:
        _prove(sub, math.inf)
    return settled


def _screened_once(sub: Subproblem) -> Subproblem:
    possible = sub.settings.screening and math.isfinite(sub.cutoff) and sub.node.slots >= 0
    if not possible or sub.cut is None or sub.ledger.done:
        return sub
    sub.ledger.note_root()
    return _fixed(sub, *reduced_costs(sub.cut, sub.node).screen(sub.cutoff))


def _propagated(sub: Subproblem) -> Subproblem:
    if sub.ledger.program.constraints is None:
        return sub
    before = sub.widened().node
    return _within(sub, before, Propagator(sub.whole).tighten(before))


def _within(sub: Subproblem, before: Node, node: Node) -> Subproblem:
    """Keep only a node's supports. It and ``before``, the subproblem's own, are over the whole selection."""
    after = before.within(node.ones, node.allowed)
    after = replace(after, q=min(after.q, node.q))
    if after.slots == before.slots and np.array_equal(after.free, before.free):
        return sub
    return sub.but(node=after.restrict(sub.features), screened=True)


def _fixed(sub: Subproblem, to_one: Ints, to_zero: Ints) -> Subproblem:
    if not len(to_one) and not len(to_zero):
        return sub
    note_fixings(sub, to_one, to_zero)
    return sub.but(node=sub.node.fix(to_one, to_zero), screened=True)


def _narrowed(sub: Subproblem) -> Subproblem:
    return sub.restrict(sub.node.allowed.nonzero()[0])
