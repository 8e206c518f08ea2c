"""Plots of what each column contributes to a model's scores."""

from typing import Any, NamedTuple

import numpy as np

from jaxclf._core.base import Features, Fit
from jaxclf._core.frames import (
    as_frame,
    encode_for_model,
    level_counts,
    term_names,
    terms_by_column,
    tidy,
)
from jaxclf._core.inputs import as_array, check_count, is_sparse, paired
from jaxclf.plot._canvas import COLOURS, Axes, as_typed, labelled

_MOST_ROWS, _MOST_LEVELS = 1000, 15
_GREY = "#888888"
_SCORE = "Contribution to the score"
_DOTS: dict[str, Any] = {"s": 10, "alpha": 0.6, "linewidths": 0, "color": COLOURS[0]}


class _Explained(NamedTuple):
    names: list[str]
    contributions: np.ndarray
    """`(rows, columns + 1)`."""
    cells: list[np.ndarray]
    """Each column's floats, or its levels as text."""


@paired
def contributions(model: Any, x: Features, *, columns: int = 15, ax: Axes | None = None) -> Axes:
    """Draw what the most important columns contribute: bars for one row, and else a dot for each.

    Columns are ranked by the mean size of their contributions. A dot's colour is the rank of the
    row's value in its column. Levels and gaps are grey.

    Args:
        model: one `Linear`, `Tree` or `Ensemble`.
        x: `(n, d)` features, or a frame if the model was fitted on one. Of over 1,000 rows, that
            many are drawn, evenly spaced.
        columns: the most columns to draw. The others are added up in a last line.
        ax: the Matplotlib axes to draw on. None makes a new figure.

    Returns:
        The Matplotlib axes.

    Raises:
        ValueError: if `model` is not one model with `contributions`, it refuses `x`, or `x` has no
            rows.

    >>> from matplotlib import pyplot
    >>> from jaxclf import plot, scorers
    >>> x = [[1, 0], [2, 1], [3, 0], [4, 1]]
    >>> ax = plot.contributions(scorers.fit_logistic(x, [0, 0, 1, 1]).model, x)
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['x[0]', 'x[1]']
    >>> pyplot.close(ax.figure)
    """
    most, (names, values, cells) = check_count("columns", columns), _explain(model, x)
    order = np.argsort(-abs(values[:, :-1]).mean(axis=0), kind="stable")
    lines = [(_text(names[c]), values[:, c], cells[c]) for c in order[:most]]
    if len(rest := order[most:]):
        lines.append((f"{len(rest)} more", values[:, rest].sum(axis=1), np.full(len(values), "")))
    ax, titles = labelled(ax, _SCORE, ""), [name for name, *_ in lines]
    if len(values) == 1:
        sizes = [own[0] for _, own, _ in lines]
        ax.barh(range(len(lines)), sizes, color=[COLOURS[3 * (size > 0)] for size in sizes])
        titles = [
            f"{name} = {_text(cell[0])}" if cell[0] != "" else name for name, _, cell in lines
        ]
        ax.set_xlabel(f"{_SCORE}, from {values[0, -1]:.2f} to {values[0].sum():.2f}")
    else:
        dots = [_swarm(ax, place, own, cell) for place, (_, own, cell) in enumerate(lines)]
        if any(cell.dtype.kind == "f" for *_, cell in lines):
            figure: Any = ax.figure
            bar = figure.colorbar(
                dots[0], ax=ax, ticks=[0, 1], label="The column's value", aspect=40
            )
            bar.set_ticklabels(["low", "high"])
    ax.axvline(0, color=_GREY, linewidth=0.8, zorder=0)
    ax.set_yticks(range(len(lines)), map(as_typed, titles))
    ax.set_ylim(len(lines) - 0.4, -0.6)
    return ax


@paired
def dependence(model: Any, x: Features, column: str | int, *, ax: Axes | None = None) -> Axes:
    """Draw one column's contribution against its value, with a dot for each row.

    Dots spread upwards where the column interacts with others. Gaps and infinities are drawn in the
    margin. A category's 15 commonest levels are drawn in the order of their means, and the others
    share a last line.

    Args:
        model: one `Linear`, `Tree` or `Ensemble`.
        x: `(n, d)` features, or a frame if the model was fitted on one. Of over 1,000 rows, that
            many are drawn, evenly spaced.
        column: its name or its number.
        ax: the Matplotlib axes to draw on. None makes a new figure.

    Returns:
        The Matplotlib axes.

    Raises:
        ValueError: if `model` is not one model with `contributions`, it refuses `x`, `x` has no
            rows, or there is no such column.

    >>> from matplotlib import pyplot
    >>> from jaxclf import plot, scorers
    >>> x = [[1, 0], [2, 1], [3, 0], [4, 1]]
    >>> ax = plot.dependence(scorers.fit_logistic(x, [0, 0, 1, 1]).model, x, 0)
    >>> print(ax.collections[0].get_offsets()[:, 0])
    [1.0 2.0 3.0 4.0]
    >>> pyplot.close(ax.figure)
    """
    names, values, cells = _explain(model, x)
    if str(column) in names:
        place = names.index(str(column))
    elif isinstance(column, str):
        raise ValueError(
            f"`column` must be one of the model's, such as {names[:8]}, not {column!r}."
        )
    else:
        place = check_count("column", column, least=0, most=len(names) - 1)
    draw = _against_numbers if cells[place].dtype.kind == "f" else _against_levels
    return draw(ax, names[place], values[:, place], cells[place])


def _against_numbers(ax: Axes | None, name: str, own: np.ndarray, cell: np.ndarray) -> Axes:
    ax, finite = labelled(ax, name, _SCORE), np.isfinite(cell)
    ax.scatter(cell[finite], own[finite], **_DOTS)
    ax.locator_params(axis="x", nbins=5)  # Long numbers would overlap.
    if not finite.any():
        ax.set_xticks([])
    margin = _DOTS.copy()
    margin.update(transform=ax.get_yaxis_transform(), clip_on=False, color=_GREY)
    others = {"-inf": cell == -np.inf, "inf": cell == np.inf, "missing": np.isnan(cell)}
    for count, title in enumerate(title for title, rows in others.items() if rows.any()):
        place, heights = 1.04 + 0.07 * count, own[others[title]]
        ax.scatter(np.full(len(heights), place), heights, **margin)
        ax.text(place, 1.01, title, transform=ax.transAxes, ha="center", color=_GREY, rotation=90)
        ax.update_datalim([(0, heights.min()), (0, heights.max())], updatex=False)
    ax.autoscale_view()
    ax.axhline(0, color=_GREY, linewidth=0.8, zorder=0)
    return ax


def _against_levels(ax: Axes | None, name: str, own: np.ndarray, cell: np.ndarray) -> Axes:
    levels, counts = np.unique(cell, return_counts=True)
    shown = sorted(
        levels[np.argsort(-counts, kind="stable")[:_MOST_LEVELS]],
        key=lambda level: own[cell == level].mean(),
    )
    ax = labelled(ax, _SCORE, name)
    lines = [(_text(level), own[cell == level]) for level in shown]
    if rest := len(levels) - len(shown):
        lines.insert(0, (f"{rest} more", own[~np.isin(cell, shown)]))
    for line, (_, values) in enumerate(lines):
        ax.scatter(values, line + _spread(values), **_DOTS)
    ax.set_yticks(range(len(lines)), [as_typed(title) for title, _ in lines])
    ax.axvline(0, color=_GREY, linewidth=0.8, zorder=0)
    return ax


def _explain(model: Any, x: Features) -> _Explained:
    if not hasattr(model, "contributions"):
        fix = " Pass its `model`." if isinstance(model, Fit) else ""
        raise ValueError(
            f"`model` must be a `Linear`, `Tree` or `Ensemble`, not a {type(model).__name__}.{fix}"
        )
    encoder, frame = model.encoder, as_frame(x)
    matrix: Any = encode_for_model(x, encoder, takes_sparse=True)
    if not is_sparse(matrix):
        matrix = np.asarray(as_array("x", matrix))
        if matrix.ndim == 1:  # The model knows whether that is a row or a column.
            matrix = matrix.reshape(np.size(model(matrix)), -1)
    if matrix.ndim != 2 or not (count := matrix.shape[0]):
        raise ValueError(f"`x` must be a table with rows to explain, not shape {matrix.shape}.")
    rows = np.linspace(0, count - 1, min(count, _MOST_ROWS)).astype(int)
    matrix = matrix.tocsr()[rows].toarray() if is_sparse(matrix) else matrix[rows]
    values = np.asarray(model.contributions(matrix))
    if values.ndim != 2:
        raise ValueError("`model` is a stack. Take one from it with `jax.tree.map`.")
    if not np.isfinite(values).all():
        raise ValueError(
            "`model` gives contributions that are not finite. See whether its fit `converged`."
        )
    names = (
        term_names(None, matrix.shape[1])
        if encoder is None
        else [name for name, *_ in terms_by_column(encoder)]
    )
    if encoder is None:
        return _Explained(names, values, list(matrix.T.astype(float)))
    if frame is None:
        raise ValueError(
            "`x` must be a frame, as in the model's fit. For one row, use `iloc[[row]]`."
        )
    cells = []
    for column, levels in zip(frame.select(names), level_counts(encoder), strict=True):
        distinct, codes = column.distinct
        if levels is None:
            cells.append(np.array([*distinct, np.nan], float)[codes[rows]])
        else:
            cells.append(
                np.array([str(tidy(v)) or "(missing)" for v in [*distinct, ""]])[codes[rows]]
            )
    return _Explained(names, values, cells)


def _text(cell: Any) -> str:
    if isinstance(cell, str):
        return cell if len(cell) <= 30 else f"{cell[:19]}…{cell[-10:]}"
    return "missing" if np.isnan(cell) else f"{cell:.6g}"


def _spread(values: np.ndarray) -> np.ndarray:
    """Offsets that are widest where the values crowd."""
    counts, edges = np.histogram(values.astype(float), 30)
    crowd = counts[np.searchsorted(edges[1:-1], values, "right")] / counts.max()
    return 0.38 * np.sqrt(crowd) * np.random.default_rng(0).uniform(-1, 1, len(values))


def _swarm(ax: Axes, line: int, values: np.ndarray, cell: np.ndarray) -> Any:
    from matplotlib import colormaps

    ranks = np.full(len(values), np.nan)
    if cell.dtype.kind == "f" and (known := ~np.isnan(cell)).any():
        ordered = np.sort(cell[known])
        middle = sum(np.searchsorted(ordered, cell[known], side) for side in ("left", "right"))
        ranks[known] = middle / (2 * len(ordered))
    colours = colormaps["viridis"].with_extremes(bad=_GREY)
    look: dict[str, Any] = {"s": 7, "linewidths": 0, "vmin": 0, "vmax": 1, "plotnonfinite": True}
    return ax.scatter(values, line + _spread(values), c=ranks, cmap=colours, **look)
