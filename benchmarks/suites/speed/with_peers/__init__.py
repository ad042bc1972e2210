"""The suites that run other solvers too."""
