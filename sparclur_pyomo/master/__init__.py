"""The Pyomo layer: the master model, its blocks, and the solvers behind it."""
