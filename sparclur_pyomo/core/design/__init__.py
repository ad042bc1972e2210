"""The only code that touches X."""

from sparclur_pyomo.core.design.design import Design, as_matrix, gather, stack_blocks
from sparclur_pyomo.core.design.panel import Panel

__all__ = ["Design", "Panel", "as_matrix", "gather", "stack_blocks"]
