"""Certified sparse regression over clusters."""

__version__ = "0.1.0"
