"""Benchmarks and the papers' experiments. Run ``python -m benchmarks --list``."""
