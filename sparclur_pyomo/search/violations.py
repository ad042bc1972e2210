"""How far a support, and each of its neighbours, is from meeting the user's rows. Heuristics steer by it."""

import numpy as np

from sparclur_pyomo.data.arrays import Floats, Mask, Support, indicator
from sparclur_pyomo.search.inequalities import inequalities_of
from sparclur_pyomo.search.subproblem import Search, Subproblem


class Violations:
    """A violation is the sum of the rows' excesses, each in units of its largest coefficient.

    The loss and the user's variables count at their best, so the ledger may still refuse a support with none.
    """

    def __init__(self, search: Search, sub: Subproblem) -> None:
        self._size = len(sub.features)
        constrained = search.ledger.program.constraints is not None
        self._rows = rows = inequalities_of(search, sub) if constrained else None
        if rows is not None:
            none = np.zeros(rows.size, dtype=bool)
            self._room = rows.slack(none, none, rows.lower, rows.upper) / rows.scales
            self._room[0] = np.inf
            # A required size is no concern of a support that is still growing.
            self._room[-1] = self._room[-1] if search.ledger.size is None else np.inf
            self._values = np.where(rows.column < rows.size, rows.values / rows.scales[rows.row], 0.0)

    def around(self, support: Support) -> tuple[float, Floats]:
        """The violation of a support, and of it with each other feature."""
        rows = self._rows
        if rows is None:
            return 0.0, np.zeros(self._size)
        s = indicator(support, rows.size + len(rows.extras))
        excess = rows.by_row(self._values * s[rows.column]) - self._room
        broken, rivals = np.maximum(excess, 0.0), rows.rivals(s[: rows.size] > 0)
        own = float(broken.sum() + rivals[list(support)].sum() / 2)
        with_each = (
            own
            + rivals
            + rows.by_feature(np.maximum(excess[rows.row] + self._values, 0.0) - broken[rows.row])
        )
        return own, np.where(with_each > 1e-13 * own, with_each, 0.0)

    def additions(self, support: Support) -> tuple[float, Mask]:
        """The violation of a support, and the features that would lower it, or keep it at zero."""
        violation, with_each = self.around(support)
        return violation, with_each < violation if violation else with_each == 0
