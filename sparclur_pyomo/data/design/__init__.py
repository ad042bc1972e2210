"""The only code that touches X.

A `Matrix` reads one kind of X where it lies. A `Design` applies the clusters, centring, weights and scaling
to what it reads. A `Panel` holds a few of the design's columns in memory.
"""

from sparclur_pyomo.data.design.design import Design
from sparclur_pyomo.data.design.matrix import Matrix
from sparclur_pyomo.data.design.panel import Panel
from sparclur_pyomo.data.design.reading import as_matrix, gather, stack_blocks

__all__ = ["Design", "Matrix", "Panel", "as_matrix", "gather", "stack_blocks"]
