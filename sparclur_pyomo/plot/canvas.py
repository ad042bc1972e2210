"""What every picture shares."""

from typing import Any

from matplotlib.axes import Axes

BLUE, ORANGE, GREY = "#0072b2", "#d55e00", "#8a8a8a"
RING: dict[str, Any] = {"markersize": 12, "fillstyle": "none", "markeredgewidth": 2, "color": ORANGE}
"""The style of the marker around a chosen point."""


def axes(ax: Axes | None, width: float = 6.4, height: float = 4.0) -> Axes:
    """The caller's axes, or new ones of a size in inches."""
    if ax is None:
        import matplotlib.pyplot as plt

        return plt.subplots(figsize=(width, height), layout="constrained")[1]
    return ax


def room(ax: Axes) -> tuple[float, float]:
    """The width and height of some axes, in inches."""
    return ax.bbox.width / ax.figure.dpi, ax.bbox.height / ax.figure.dpi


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


def open_frame(ax: Axes) -> None:
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(alpha=0.25)
    ax.set_axisbelow(True)


def require_fitted(model: Any, attribute: str, kind: str) -> None:
    if not hasattr(model, attribute):
        raise TypeError(f"model must be a fitted {kind}, not this {type(model).__name__}")
