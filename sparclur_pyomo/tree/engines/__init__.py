"""Engines: each lays a subproblem's data out for one kernel."""

from collections.abc import Callable

from sparclur_pyomo.search.subproblem import Subproblem
from sparclur_pyomo.tree.constraints import table_for, with_bounded_multipliers
from sparclur_pyomo.tree.engines.base import Engine
from sparclur_pyomo.tree.engines.tall import gram_engine, newton_engine
from sparclur_pyomo.tree.engines.wide import LikelihoodEngine, WideEngine, likelihood_engine, wide_engine

_ENGINES: dict[str, Callable[..., Engine | None]] = {
    "gram": gram_engine,
    "wide": wide_engine,
    "likelihood": likelihood_engine,
    "newton": newton_engine,
}


def choose_engine(sub: Subproblem, *, with_diagonal: bool) -> Engine | None:
    """The engine for the kernel that the oracle names. None if memory or rounding rules that kernel out."""
    name, table, monotone = sub.oracle.tree_kernel, table_for(sub), sub.ledger.monotone
    engine = None if name is None else _ENGINES[name](sub, sub.oracle.for_kernel, with_diagonal)
    if engine is None or not engine.precise:
        return None
    if table is not None and isinstance(engine, WideEngine | LikelihoodEngine):
        table = with_bounded_multipliers(table, sub)
    engine.table, engine.monotone = table, monotone and not sub.node.priced
    return engine
