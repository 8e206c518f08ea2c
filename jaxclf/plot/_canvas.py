"""The look that all plots share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxclf._core.base import Array
from jaxclf._core.inputs import missing_extra

try:
    from matplotlib import rcParams
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D
except ImportError as error:
    raise missing_extra("plot", error) from error

__all__ = [
    "COLOURS",
    "Axes",
    "as_label",
    "as_typed",
    "guide",
    "labelled",
    "legend",
    "series",
    "thinned",
]

# Okabe and Ito's palette, which stays distinct under colour blindness.
COLOURS = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000"
_DASHES = "-", "--", "-."
_CELLS = 2000


def as_typed(name: Any) -> str:
    """Matplotlib would read what lies between two dollar signs as mathematics."""
    return str(name).replace("$", r"\$") if rcParams["text.parse_math"] else str(name)


def as_label(name: Any) -> str | None:
    """It would also leave out of a legend whatever starts with an underscore."""
    return None if name is None else " " * str(name).startswith("_") + as_typed(name)


def legend(ax: Axes, **look: Any) -> None:
    if ax.get_legend_handles_labels()[0]:
        for text in ax.legend(frameon=False, **look).get_texts():
            if text.get_text().startswith(" _"):
                text.set_text(text.get_text()[1:])


def labelled(ax: Axes | None, xlabel: str, ylabel: str) -> Axes:
    if ax is None:
        from matplotlib import pyplot  # Choosing a backend is left until one is needed.

        _, ax = pyplot.subplots(layout="constrained")
    ax.set(xlabel=as_typed(xlabel), ylabel=as_typed(ylabel))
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
    (line,) = ax.plot(x, y, label=as_label(label), **look | style)
    legend(ax)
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
