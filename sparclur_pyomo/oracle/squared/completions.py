"""Every way to add one or two columns to a support, from one Schur complement."""

import math

import numpy as np

from sparclur_pyomo.data.arrays import EPS, Floats, Ints
from sparclur_pyomo.oracle.base import Completions

_MAX_ROUNDING = 1e-6
"""The share of c(∅), for each column, beyond which rounding leaves too little to prune with."""


class Completer:
    """Cholesky's method on Gram matrices Q of unit diagonal, with moments h and each cluster's ``‖y‖²``."""

    def __init__(self, Q: Floats, h: Floats, totals: Floats) -> None:
        self._Q, self._h = Q, h
        # A computed value is exact for a Q moved by about p·ε an entry, which changes it by that times ‖w‖₁².
        # On k columns, ‖w‖₁² ≤ k·trace(Q⁻¹)·‖y‖².
        spectrum = np.linalg.eigvalsh(self._Q)
        p, self._margin = Q.shape[1], math.inf
        if spectrum.min() > 64 * p * EPS:
            self._margin = 4 * (p + 2) * EPS * float((1 + (1 / spectrum).sum(axis=1)) @ totals)
        self._null_value = float(totals.sum()) / 2
        self.usable = self._margin <= _MAX_ROUNDING * self._null_value

    def __call__(self, chosen: Ints, free: Ints, *, pairs: bool) -> Completions:
        S, g = self._Q[:, free[:, None], free], self._h[:, free]
        value = self._null_value - (len(chosen) + 2) * self._margin
        if len(chosen):
            rows = self._Q[:, chosen]
            sides = np.concatenate([rows[:, :, free], self._h[:, chosen, None]], axis=2)
            solved = np.linalg.solve(np.linalg.cholesky(rows[:, :, chosen]), sides)
            taken = solved.transpose(0, 2, 1) @ solved
            S, g, value = S - taken[:, :-1, :-1], g - taken[:, -1, :-1], value - taken[:, -1, -1].sum() / 2
        pivots = S.diagonal(axis1=1, axis2=2)
        with_one = value - (g * g / pivots).sum(axis=0) / 2
        if not pairs:
            return Completions(value, with_one, with_one)
        ratios = S / pivots[:, :, None]
        left, spread = g[:, None, :] - ratios * g[:, :, None], pivots[:, None, :] - ratios * S
        own = np.arange(len(free))
        spread[:, own, own] = np.inf
        return Completions(value, with_one, with_one - (left * left / spread).sum(axis=0).max(axis=1) / 2)
