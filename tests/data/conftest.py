import pytest

from sparclur_pyomo.data import design as kinds
from sparclur_pyomo.data.design import design, matrix


@pytest.fixture
def tiny_tiles(monkeypatch):
    """Send a small X down the routes of a large one."""
    for module in kinds, design, matrix:
        monkeypatch.setattr(module, "TILE", 512)
    monkeypatch.setattr(design, "SMALL", 0)
    monkeypatch.setattr(design, "_STEP_ENTRIES", 64)
