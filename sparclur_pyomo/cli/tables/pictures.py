"""Saving a picture to the file that a flag names."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sparclur_pyomo.core.files import replacing

_FORMATS = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


def check_picture(flag: str, path: Path | None) -> None:
    if path and path.suffix.lower() not in _FORMATS:
        raise ValueError(f"{flag} {path}: the name must end in one of {', '.join(_FORMATS)}")


@contextmanager
def picture(path: Path) -> Iterator[Any]:
    """Axes to draw on, which are saved when the block ends."""
    from matplotlib.figure import Figure

    from sparclur_pyomo.plot.canvas import ADJUSTABLE

    # A figure outside pyplot needs no display.
    figure = Figure(layout="constrained", label=ADJUSTABLE)
    yield figure.subplots()
    with replacing(path) as draft:
        figure.savefig(draft, dpi=150)
