"""Engines: each lays a subproblem's data out for one kernel."""

from typing import Any, cast

from sparclur_pyomo.search.subproblem import Subproblem
from sparclur_pyomo.tree.constraints import table_for, with_bounded_multipliers
from sparclur_pyomo.tree.engines.base import Engine
from sparclur_pyomo.tree.engines.tall import gram_engine, newton_engine
from sparclur_pyomo.tree.engines.wide import LikelihoodEngine, WideEngine, likelihood_engine, wide_engine

_ENGINES: dict[str, Any] = {
    "gram": gram_engine,
    "wide": wide_engine,
    "likelihood": likelihood_engine,
    "newton": newton_engine,
}


def choose_engine(sub: Subproblem, *, with_diagonal: bool) -> Engine | None:
    """The engine for the kernel that the oracle names. None if memory or rounding rules that kernel out."""
    name, losses_of_interest = sub.oracle.tree_kernel, sub.incumbent - min(sub.node.least_price, 0.0)
    table, monotone = table_for(sub), sub.ledger.monotone
    oracle = sub.oracle.for_kernel
    engine = None if name is None else _ENGINES[name](sub, oracle, losses_of_interest, with_diagonal)
    if table is not None and isinstance(engine, WideEngine | LikelihoodEngine):
        table = with_bounded_multipliers(table, sub)
    if engine is not None:
        engine.table, engine.monotone = table, monotone and not sub.node.priced
    return cast(Engine | None, engine)
