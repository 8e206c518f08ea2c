"""The look that all plots share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxclf._core.base import Array
from jaxclf._core.inputs import missing_extra

try:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D
except ImportError as error:
    raise missing_extra("plot", error) from error

__all__ = ["COLOURS", "Axes", "guide", "labelled", "series", "thinned"]

# Okabe and Ito's palette, which stays distinct under colour blindness.
COLOURS = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000"
_DASHES = "-", "--", "-."
_CELLS = 2000


def labelled(ax: Axes | None, xlabel: str, ylabel: str) -> Axes:
    if ax is None:
        from matplotlib import pyplot  # Choosing a backend is left until one is needed.

        _, ax = pyplot.subplots(layout="constrained")
    ax.set(xlabel=xlabel, ylabel=ylabel)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def series(
    ax: Axes,
    x: Array | Sequence[float],
    y: Array | Sequence[float],
    label: str | None,
    **style: Any,
) -> Line2D:
    """Draw a line in the next colour."""
    dash, colour = divmod(sum(line.get_gid() == "series" for line in ax.lines), len(COLOURS))
    look: dict[str, Any] = {
        "color": COLOURS[colour],
        "linestyle": _DASHES[dash % len(_DASHES)],
        "gid": "series",
    }
    (line,) = ax.plot(x, y, label=label, **look | style)
    if ax.get_legend_handles_labels()[0]:
        ax.legend(frameon=False)
    return line


def guide(
    ax: Axes, x: Array | Sequence[float], y: Array | Sequence[float], label: str, dash: str = ":"
) -> None:
    """Draw a grey line to compare with, under one entry of the legend."""
    hidden = "_" if any(line.get_label() == label for line in ax.lines) else ""
    ax.plot(x, y, color="#666666", linestyle=dash, linewidth=1, label=hidden + label)


def thinned(
    x: Array | Sequence[float], y: Array | Sequence[float]
) -> tuple[np.ndarray, np.ndarray]:
    """The finite points of a path, less those that stay within one cell of a fine grid."""
    x, y = np.asarray(x), np.asarray(y)
    if not (finite := np.isfinite(x) & np.isfinite(y)).all():
        x, y = x[finite], y[finite]
    if len(x) <= _CELLS:
        return x, y
    moves = np.zeros(len(x) - 1, bool)
    for values in x, y:
        cells = ((values - values.min()) * (_CELLS / (np.ptp(values) or 1))).astype(np.int16)
        moves |= cells[1:] != cells[:-1]
    kept = np.append(True, moves) | np.append(moves, True)
    return x[kept], y[kept]
