"""What every picture shares."""

from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

BLUE, ORANGE, GREY = "#0072b2", "#d55e00", "#8a8a8a"


def axes(ax: Axes | None, width: float, height: float) -> Axes:
    """The caller's axes, or new ones of a size in inches."""
    return plt.subplots(figsize=(width, height), layout="constrained")[1] if ax is None else ax


def chart(ax: Axes | None, width: float = 6.4, height: float = 4.0) -> Axes:
    """`axes` with a faint grid and an open frame."""
    ax = axes(ax, width, height)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(alpha=0.25)
    ax.set_axisbelow(True)
    return ax


def in_words(ax: Axes, text: str) -> Axes:
    """Say that there is nothing to draw."""
    ax.text(0.5, 0.5, text, ha="center", transform=ax.transAxes)
    ax.set_axis_off()
    return ax


def plain(label: Any, longest: int = 40) -> str:
    """A user's name or label, on one line, and safe from being typeset as mathematics."""
    text = " ".join((", ".join(map(str, label)) if isinstance(label, tuple) else str(label)).split())
    if len(text) > longest:
        # Long names often differ only at their ends.
        text = f"{text[: longest // 2]}…{text[1 - longest // 2 :]}"
    return text.replace("$", r"\$")


def short(value: float) -> str:
    """Three significant figures, with an exponent only where it saves room."""
    rounded = float(f"{value:.3g}")
    return (f"{rounded:,.0f}" if 1e3 <= abs(rounded) < 1e7 else f"{rounded:.3g}").replace("-", "−")
