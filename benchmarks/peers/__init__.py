"""Other solvers, each run in its own virtual environment. ``python -m benchmarks.peers`` creates those."""

from benchmarks.peers.cells import describe
from benchmarks.peers.harness import mu_form, run_ours, run_peer

__all__ = ["describe", "mu_form", "run_ours", "run_peer"]
