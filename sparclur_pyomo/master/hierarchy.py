"""Side constraints under which a feature may be chosen only with another."""

from collections.abc import Iterable
from typing import Any

import pyomo.environ as pyo


def require_one_of(master: Any, needs: Iterable[tuple[int, list[int]]]) -> None:
    """Add the row ``s_i ≤ Σ_{k in K} s_k`` for each pair (i, K)."""
    # The name leaves ``master.hierarchy`` free for the user's own rows.
    master.interaction_rows = pyo.ConstraintList()
    for feature, others in needs:
        master.interaction_rows.add(master.s[feature] <= sum(master.s[other] for other in others))
