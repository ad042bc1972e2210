"""Certified sparse regression over clusters."""

import lazy_loader

from sparclur_pyomo.runtime import register_with_pyomo

__version__ = "0.2.0"

# The names in __init__.pyi load on first use: Pyomo, scikit-learn, numba and matplotlib take seconds.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

register_with_pyomo()
