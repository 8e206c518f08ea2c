"""Plots of a path of penalties."""

import jax
import numpy as np

from jaxclf._core.frames import term_names
from jaxclf._core.inputs import check_choice
from jaxclf.plot._canvas import Axes, guide, labelled, legend, series
from jaxclf.scorers import LogisticPath

_MOST_NAMED = 14


def path(result: LogisticPath, *, show: str = "coefficients", ax: Axes | None = None) -> Axes:
    """Draw a `logistic_path` against its penalty, with any best and simplest penalty marked.

    Args:
        result: one `LogisticPath`.
        show: "coefficients", of which the first 14 to enter are named; or "log_loss", the held-out
            loss with a band of one standard error, which needs a path with `folds`.
        ax: the Matplotlib axes to draw on. None makes a new figure.

    Returns:
        The Matplotlib axes.

    Raises:
        ValueError: if `result` is not one `LogisticPath`, `show` is unknown, or it asks for the log
            loss of a path without folds.

    >>> from matplotlib import pyplot
    >>> from jaxclf import plot, scorers
    >>> ax = plot.path(scorers.logistic_path([1.0, 2.0, 3.0, 4.0], [0, 1, 0, 1], count=5))
    >>> ax.get_xlabel(), ax.get_ylabel()
    ('Penalty', 'Coefficient')
    >>> pyplot.close(ax.figure)
    """
    if not isinstance(result, LogisticPath) or np.ndim(result.penalties) != 1:
        raise ValueError("`result` must be one `LogisticPath`, as `logistic_path` gives.")
    check_choice("show", show, ("coefficients", "log_loss"))
    result = jax.device_get(result)
    penalties, coef = result.penalties, np.asarray(result.models.coef)
    if show == "log_loss":
        if result.log_loss is None or result.standard_error is None:
            raise ValueError("A path has a held-out loss only if it was fitted with `folds=`.")
        ax = labelled(ax, "Penalty", "Held-out log loss")
        colour = series(ax, penalties, result.log_loss, None).get_color()
        band = result.log_loss - result.standard_error, result.log_loss + result.standard_error
        ax.fill_between(penalties, *band, color=colour, alpha=0.2, linewidth=0)
    else:
        ax, names = (
            labelled(ax, "Penalty", "Coefficient"),
            term_names(result.models.encoder, coef.shape[1]),
        )
        order = np.lexsort((-np.abs(coef[-1]), (coef == 0).sum(axis=0)))
        if len(rest := order[_MOST_NAMED:][coef[:, order[_MOST_NAMED:]].any(axis=0)]):
            ax.plot(penalties, coef[:, rest], color="#bbbbbb", linewidth=0.5)
        for column in order[:_MOST_NAMED]:
            series(ax, penalties, coef[:, column], names[column])
    limits = ax.get_ylim()
    for label, index, dash in ("best", result.best, "--"), ("simplest", result.simplest, ":"):
        if index is not None:
            guide(ax, penalties[np.array([index, index])], limits, label, dash)
    ax.set(xscale="log", ylim=limits)
    ax.xaxis.set_inverted(True)
    legend(ax, fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5))
    return ax
