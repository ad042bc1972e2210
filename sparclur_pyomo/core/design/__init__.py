"""The only code that touches X."""

from sparclur_pyomo.core.design.design import Design
from sparclur_pyomo.core.design.matrix import Matrix
from sparclur_pyomo.core.design.panel import Panel
from sparclur_pyomo.core.design.reading import as_matrix, gather, stack_blocks

__all__ = ["Design", "Matrix", "Panel", "as_matrix", "gather", "stack_blocks"]
