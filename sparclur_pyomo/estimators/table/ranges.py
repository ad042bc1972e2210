"""Where the training rows lay. A cluster's equation is only known to hold there."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from sparclur_pyomo.data.arrays import Floats, Ints, Mask

FEWEST_ROWS = 5
"""A cluster with fewer rows has no ranges or baseline hazard of its own, which would give its rows away."""
_FEW_ROWS = 10
"""The range of fewer rows than this says little about how widely a cluster's rows spread."""


@dataclass(frozen=True, eq=False)
class Ranges:
    """The least and greatest values of k features, (J + 1) × k.

    The last row is for all clusters together, so the owner −1 of an unseen cluster finds it.
    """

    low: Floats
    high: Floats

    @classmethod
    def of(cls, values: Floats, owner: Ints, counts: Floats | Mask, n_clusters: int) -> "Ranges":
        """The ranges over the rows that count. A cluster with few takes those of all clusters."""
        rows = np.flatnonzero(counts)
        rows = rows[np.argsort(owner[rows], kind="stable")]
        clusters, starts = np.unique(owner[rows], return_index=True)
        sizes = np.bincount(owner[rows], counts[rows])[clusters]
        low, high = (extreme.reduceat(values[rows], starts, axis=0) for extreme in (np.minimum, np.maximum))
        few, widths = sizes < FEWEST_ROWS, high.max(axis=0) - low.min(axis=0)
        # Such a cluster's values reach the range of all only as round numbers.
        step = 10 ** np.floor(np.log10(np.where(widths > 0, widths, 1.0)) - 1)
        low[few] = np.minimum(np.floor(low[few] / step) * step, low[few])
        high[few] = np.maximum(np.ceil(high[few] / step) * step, high[few])
        ranges = cls(*(np.tile(end, (n_clusters + 1, 1)) for end in (low.min(axis=0), high.max(axis=0))))
        ranges.low[clusters[~few]], ranges.high[clusters[~few]] = low[~few], high[~few]
        return ranges

    def clip(self, values: Floats, owner: Ints) -> Floats:
        return values.clip(self.low[owner], self.high[owner])

    def far_outside(self, values: Floats, owner: Ints, sizes: Floats) -> Mask:
        """The n × k values that lie further outside their cluster's range than that range is wide."""
        widths = self.high - self.low
        widths = np.where((widths > 0) & (np.append(sizes, 0) >= _FEW_ROWS)[:, None], widths, widths[-1])
        return (values < (self.low - widths)[owner]) | (values > (self.high + widths)[owner])

    def describe(
        self, far: Mask, values: Floats, owner: Ints, names: Sequence[str], clusters: Sequence[Hashable]
    ) -> str:
        """A warning about the values that `far_outside` found."""
        count, (row, k) = int(far.any(axis=1).sum()), np.argwhere(far)[0]
        j = owner[row]
        where = f"cluster {clusters[j]!r}" if j >= 0 and len(clusters) > 1 else "training"
        return (
            f"{count:,} of {len(values):,} rows {'lies' if count == 1 else 'lie'} far outside the training "
            f"range: one has {names[k]} = {values[row, k]:.6g}, where {where} had {self.low[j, k]:.6g} to "
            f"{self.high[j, k]:.6g}. Set clip=True (on the command line, --clip) to hold each feature "
            "within its cluster's range"
        )
