"""Plots of scores against labels. Their arguments are those of the metrics, with shape `(n,)`."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxclf import decisions, metrics
from jaxclf._core.backend import as_float, ratio
from jaxclf._core.base import Array, PerRow, Scalar
from jaxclf._core.inputs import as_array, check_choice, check_count, check_examples, paired
from jaxclf._core.order import curve_pieces
from jaxclf.plot._canvas import (
    COLOURS,
    Axes,
    as_label,
    as_typed,
    guide,
    labelled,
    legend,
    series,
    thinned,
)
from jaxclf.uncertainty import RocBand

_CLASSES = "negative", "positive"
_MOST_BINS = 10_000


@paired
def roc(
    scores: PerRow,
    labels: PerRow,
    *,
    band: RocBand | None = None,
    threshold: Scalar | None = None,
    label: str | None = None,
    ax: Axes | None = None,
    weights: PerRow | None = None,
    where: PerRow | None = None,
) -> Axes:
    """Draw the ROC curve, the true against the false positive rate, with its area in the legend.

    Args:
        scores: `(n,)`, one model's scores, higher for likelier positives.
        labels: `(n,)`: bool, {0, 1} or {-1, +1}.
        band: a `RocBand` from `uncertainty.roc_band`, to shade. None shades nothing.
        threshold: a score at which to mark the curve. None marks nothing.
        label: the curve's name in the legend. None gives it no name.
        ax: the Matplotlib axes to draw on. None makes a new figure.
        weights: `(n,)`. Weight 2 equals a repeated row. None gives each row weight 1.
        where: `(n,)`, True for the rows to keep. None keeps all.

    Returns:
        The Matplotlib axes.

    Raises:
        ValueError: if the scores are not one model's, the shapes do not match, a score is NaN, a
            label is not binary, or a weight is negative or not finite.

    >>> from matplotlib import pyplot
    >>> from jaxclf import plot
    >>> ax = plot.roc([0.1, 0.6, 0.4, 0.9], [0, 0, 1, 1], label="model")
    >>> ax.get_legend_handles_labels()[1]
    ['chance', 'model: AUC 0.750']
    >>> pyplot.close(ax.figure)
    """
    rows = _on_host(scores, labels, weights, where)
    tp, fp = _running_counts(rows)
    tpr, fpr = ratio(tp, tp[-1]), ratio(fp, fp[-1])
    ax = labelled(ax, "False positive rate", "True positive rate (recall)")
    guide(ax, [0, 1], [0, 1], "chance")
    line = series(ax, *thinned(fpr, tpr), _named(label, f"AUC {np.trapezoid(tpr, fpr):.3f}"))
    if band is not None:
        ends = band.tpr.low, band.tpr.high
        ax.fill_between(band.fpr, *ends, color=line.get_color(), alpha=0.2, linewidth=0)
    _mark(line, rows, threshold, lambda counts: (counts.fpr, counts.tpr))
    ax.set(xlim=(-0.01, 1), ylim=(0, 1.01))
    legend(ax, loc="lower right")
    return ax


@paired
def precision_recall(
    scores: PerRow,
    labels: PerRow,
    *,
    threshold: Scalar | None = None,
    label: str | None = None,
    ax: Axes | None = None,
    weights: PerRow | None = None,
    where: PerRow | None = None,
) -> Axes:
    """Draw precision against recall, in steps whose area is the average precision.

    Args:
        scores: `(n,)`, one model's scores, higher for likelier positives.
        labels: `(n,)`: bool, {0, 1} or {-1, +1}.
        threshold: a score at which to mark the curve. None marks nothing.
        label: the curve's name in the legend. None gives it no name.
        ax: the Matplotlib axes to draw on. None makes a new figure.
        weights: `(n,)`. Weight 2 equals a repeated row. None gives each row weight 1.
        where: `(n,)`, True for the rows to keep. None keeps all.

    Returns:
        The Matplotlib axes.

    Raises:
        ValueError: if the scores are not one model's, the shapes do not match, a score is NaN, a
            label is not binary, or a weight is negative or not finite.

    >>> from matplotlib import pyplot
    >>> from jaxclf import plot
    >>> ax = plot.precision_recall([0.1, 0.6, 0.4, 0.9], [0, 0, 1, 1])
    >>> ax.get_legend_handles_labels()[1]
    ['chance', 'average precision 0.833']
    >>> pyplot.close(ax.figure)
    """
    rows = _on_host(scores, labels, weights, where)
    tp, fp = _running_counts(rows)
    recall, precision = ratio(tp, tp[-1]), ratio(tp, tp + fp)
    precision[tp + fp == 0] = precision[np.argmax(tp + fp > 0)]
    ax = labelled(ax, "Recall", "Precision")
    guide(ax, [0, 1], [float(precision[-1])] * 2, "chance")
    name = _named(label, f"average precision {np.diff(recall) @ precision[1:]:.3f}")
    line = series(ax, *thinned(recall, precision), name, drawstyle="steps-pre")
    _mark(line, rows, threshold, lambda counts: (counts.tpr, counts.ppv))
    ax.set(xlim=(0, 1), ylim=(0, 1.01))
    return ax


@paired
def cost_curve(
    scores: PerRow,
    labels: PerRow,
    *,
    cost: Callable[[metrics.Confusion], Array],
    name: str = "Cost",
    threshold: Scalar | None = None,
    label: str | None = None,
    ax: Axes | None = None,
    weights: PerRow | None = None,
    where: PerRow | None = None,
) -> Axes:
    """Draw any function of the `Confusion`, such as a cost or a profit, against the threshold.

    Args:
        scores: `(n,)`, one model's scores, higher for likelier positives.
        labels: `(n,)`: bool, {0, 1} or {-1, +1}.
        cost: elementwise arithmetic on a `Confusion` of float counts, called once for all
            thresholds. Values that are not finite are not drawn.
        name: the title of the vertical axis.
        threshold: a score at which to mark the curve. None marks nothing.
        label: the curve's name in the legend. None gives it no name.
        ax: the Matplotlib axes to draw on. None makes a new figure.
        weights: `(n,)`. Weight 2 equals a repeated row. None gives each row weight 1.
        where: `(n,)`, True for the rows to keep. None keeps all.

    Returns:
        The Matplotlib axes.

    Raises:
        ValueError: if the scores are not one model's, the shapes do not match, a score is NaN, a
            label is not binary, or a weight is negative or not finite.

    >>> from matplotlib import pyplot
    >>> from jaxclf import plot
    >>> ax = plot.cost_curve([0.1, 0.6, 0.4, 0.9], [0, 0, 1, 1], cost=lambda c: c.fp + 5 * c.fn)
    >>> print(ax.lines[0].get_ydata())
    [10.  5.  6.  1.]
    >>> pyplot.close(ax.figure)
    """
    rows = _on_host(scores, labels, weights, where)
    curve = metrics.confusion_curve(**rows)
    with np.errstate(invalid="ignore", divide="ignore"):
        costs = cost(jax.tree.map(as_float, curve.confusion))
    ax = labelled(ax, "Threshold", name)
    line = series(ax, *thinned(curve.thresholds, costs), label, drawstyle="steps-pre")
    _mark(line, rows, threshold, lambda counts: (threshold, cost(jax.tree.map(as_float, counts))))
    return ax


@paired
def scores_by_class(
    scores: PerRow,
    labels: PerRow,
    *,
    bins: int = 40,
    threshold: Scalar | None = None,
    names: tuple[str, str] = _CLASSES,
    ax: Axes | None = None,
    weights: PerRow | None = None,
    where: PerRow | None = None,
) -> Axes:
    """Draw a histogram of each class's scores, as shares of that class.

    Args:
        scores: `(n,)`, one model's scores, higher for likelier positives.
        labels: `(n,)`: bool, {0, 1} or {-1, +1}.
        bins: how many bins of equal width, up to 10,000. Infinite scores go in the end bins.
        threshold: a score at which to draw a vertical line. None draws none.
        names: what to call the negative and the positive class.
        ax: the Matplotlib axes to draw on. None makes a new figure.
        weights: `(n,)`. Weight 2 equals a repeated row. None gives each row weight 1.
        where: `(n,)`, True for the rows to keep. None keeps all.

    Returns:
        The Matplotlib axes.

    Raises:
        ValueError: if `bins` or `names` is invalid, the scores are not one model's, the shapes do
            not match, a score is NaN, a label is not binary, or a weight is negative or not finite.

    >>> from matplotlib import pyplot
    >>> from jaxclf import plot
    >>> ax = plot.scores_by_class([0.1, 0.6, 0.4, 0.9], [0, 0, 1, 1], names=("well", "ill"))
    >>> ax.get_legend_handles_labels()[1]
    ['well', 'ill']
    >>> pyplot.close(ax.figure)
    """
    bins, names = check_count("bins", bins, most=_MOST_BINS), _class_names(names)
    rows = _on_host(scores, labels, weights, where)
    values, positive, mass = as_float(rows["scores"]), rows["labels"], rows["weights"]
    edges = np.histogram_bin_edges(values[np.isfinite(values)], bins)
    span = edges[0], edges[-1]
    ax = labelled(ax, "Score", "Share of the class")
    looks: list[dict[str, Any]] = [{"fill": True, "alpha": 0.4}, {"linewidth": 2}]
    for side, name, colour, look in zip((~positive, positive), names, COLOURS, looks, strict=False):
        own = None if mass is None else mass[side]
        totals, _ = np.histogram(values[side].clip(*span), len(edges) - 1, span, weights=own)
        ax.stairs(ratio(totals, totals.sum()), edges, color=colour, label=as_label(name), **look)
    if threshold is not None:
        ax.axvline(float(threshold), color="black", linestyle=":", label=_at(threshold))
    ax.margins(y=0.3 if threshold is None else 0.45)  # Room for the legend.
    legend(ax, loc="upper left")
    return ax


@paired
def reliability(
    probabilities: PerRow,
    labels: PerRow,
    *,
    bins: int = 10,
    strategy: str = "uniform",
    label: str | None = None,
    ax: Axes | None = None,
    weights: PerRow | None = None,
    where: PerRow | None = None,
) -> Axes:
    """Draw each bin's share of positives against its mean probability.

    A calibrated model follows the diagonal, which is drawn too. Empty bins are left out. With
    `strategy="isotonic"` no bins have to be chosen: the curve is the best rising one.

    Args:
        probabilities: `(n,)`, P(y = 1), in [0, 1].
        labels: `(n,)`: bool, {0, 1} or {-1, +1}.
        bins: how many bins, up to 10,000. Each includes its upper edge.
        strategy: `"uniform"` for bins of equal width, `"quantile"` for equal weight, or
            `"isotonic"`, which ignores `bins`. Tied probabilities always share a bin.
        label: the curve's name in the legend. None gives it no name.
        ax: the Matplotlib axes to draw on. None makes a new figure.
        weights: `(n,)`. Weight 2 equals a repeated row. None gives each row weight 1.
        where: `(n,)`, True for the rows to keep. None keeps all.

    Returns:
        The Matplotlib axes.

    Raises:
        ValueError: if `bins` or `strategy` is invalid, the shapes do not match, a probability is
            outside [0, 1], a label is not binary, or a weight is negative or not finite; or if
            `"isotonic"` is given one class only.

    References:
        Dimitriadis, Gneiting and Jordan (2021), "Stable reliability diagrams for probabilistic
        classifiers".

    >>> from matplotlib import pyplot
    >>> from jaxclf import plot
    >>> ax = plot.reliability([0.2, 0.4, 0.8, 0.8], [0, 1, 1, 1], bins=2)
    >>> print(ax.lines[-1].get_ydata())
    [0.5 1. ]
    >>> pyplot.close(ax.figure)
    """
    bins = check_count("bins", bins, most=_MOST_BINS)
    rows = _on_host(probabilities, labels, weights, where, probabilities=True)
    check_choice("strategy", strategy, ["uniform", "quantile", "isotonic"])
    if strategy == "isotonic":
        (x, y), title = _isotonic_corners(rows), "Predicted probability"
        marker = "" if np.ptp(x) else "o"  # A line of no length is not drawn.
    else:
        curve = metrics.reliability_curve(rows.pop("scores"), **rows, bins=bins, strategy=strategy)
        filled = curve.weight > 0
        x, y = curve.probability[filled], curve.frequency[filled]
        title, marker = "Mean predicted probability", "o"
    ax = labelled(ax, title, "Share of positives")
    top = np.concatenate([x, y]).max(initial=0)
    guide(ax, [0, top], [0, top], "calibrated")
    series(ax, x, y, label, marker=marker)
    return ax


def _isotonic_corners(rows: dict[str, Any]) -> tuple[Array, Array]:
    model = jax.device_get(decisions.fit_isotonic(**rows).model)
    steps = model.probabilities[1:] != model.probabilities[:-1]
    corners = np.append(True, steps) | np.append(steps, True)
    return model.scores[corners], model.probabilities[corners]


@paired
def decision_curve(
    probabilities: PerRow,
    labels: PerRow,
    *,
    max_risk: float = 0.99,
    label: str | None = None,
    ax: Axes | None = None,
    weights: PerRow | None = None,
    where: PerRow | None = None,
) -> Axes:
    """Draw the net benefit `(tp - fp * p / (1 - p)) / n` against the risk p at which one acts.

    The model acts on rows whose probability is above p. Acting on all rows and on none are drawn
    beside it.

    Args:
        probabilities: `(n,)`, P(y = 1), in [0, 1].
        labels: `(n,)`: bool, {0, 1} or {-1, +1}.
        max_risk: the largest p to draw, below 1.
        label: the curve's name in the legend. None gives it no name.
        ax: the Matplotlib axes to draw on. None makes a new figure.
        weights: `(n,)`. Weight 2 equals a repeated row. None gives each row weight 1.
        where: `(n,)`, True for the rows to keep. None keeps all.

    Returns:
        The Matplotlib axes.

    Raises:
        ValueError: if `max_risk` is outside [0, 1), the shapes do not match, a probability is
            outside [0, 1], a label is not binary, or a weight is negative or not finite.

    References:
        Vickers and Elkin (2006), "Decision curve analysis".

    >>> from matplotlib import pyplot
    >>> from jaxclf import plot
    >>> ax = plot.decision_curve([0.1, 0.6, 0.4, 0.9], [0, 0, 1, 1], label="model")
    >>> ax.get_legend_handles_labels()[1]
    ['act on all', 'act on none', 'model']
    >>> pyplot.close(ax.figure)
    """
    rows = _on_host(probabilities, labels, weights, where, probabilities=True)
    curve, risks = metrics.confusion_curve(**rows), np.linspace(0, max_risk, 400)
    points = np.searchsorted(-curve.thresholds, -risks)

    def benefit(at: Any) -> np.ndarray:
        return np.asarray(jax.tree.map(lambda count: count[at], curve.confusion).net_benefit(risks))

    ax, of_all = labelled(ax, "Risk at which to act", "Net benefit"), benefit(-1)
    guide(ax, risks, of_all, "act on all", "--")
    guide(ax, risks, 0 * risks, "act on none")
    series(ax, risks, benefit(points), label)
    ax.set(xlim=(0, max_risk), ylim=np.array([-0.15, 1.05]) * (of_all[0] or 1))
    return ax


def confusion_matrix(
    counts: metrics.Confusion, *, names: tuple[str, str] = _CLASSES, ax: Axes | None = None
) -> Axes:
    """Draw the four counts, with a row for each true class, shaded by their share of that class.

    Args:
        counts: one `Confusion`, whose counts are single numbers.
        names: what to call the negative and the positive class.
        ax: the Matplotlib axes to draw on. None makes a new figure.

    Returns:
        The Matplotlib axes.

    Raises:
        ValueError: if `counts` is anything else, or `names` is not a pair.

    >>> from matplotlib import pyplot
    >>> from jaxclf import metrics, plot
    >>> ax = plot.confusion_matrix(metrics.Confusion(tp=6, fp=2, fn=4, tn=88))
    >>> ax.texts[-1].get_text().split()
    ['6', '60.0%']
    >>> pyplot.close(ax.figure)
    """
    if not isinstance(counts, metrics.Confusion) or np.ndim(counts.tp):
        raise ValueError("`counts` must be one `Confusion`, as `metrics.confusion` gives.")
    ticks = list(map(as_typed, _class_names(names)))
    table = np.array([[counts.tn, counts.fp], [counts.fn, counts.tp]], float)
    shares = np.nan_to_num(ratio(table, table.sum(axis=1, keepdims=True)))
    ax = labelled(ax, "Decision", "Truth")
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), share in np.ndenumerate(shares):
        text = f"{table[row, column].round(2):,.12g}\n{share:.1%}"
        ax.text(column, row, text, ha="center", va="center", color="w" if share > 0.6 else "k")
    ax.set(xticks=[0, 1], yticks=[0, 1], xticklabels=ticks, yticklabels=ticks)
    return ax


def _class_names(names: Any) -> tuple[Any, Any]:
    if len(names := tuple(names)) != 2:
        raise ValueError(f"`names` must name the negative and the positive class, not {names}.")
    return names


def _on_host(
    scores: PerRow, labels: PerRow, weights: Any, where: Any, *, probabilities: bool = False
) -> dict[str, Any]:
    """The kept rows in NumPy, as a metric's arguments."""
    rows = jax.device_get(
        check_examples(scores, labels, weights, where, probabilities=probabilities)
    )
    if rows.scores.ndim != 1 or not rows.scores.size:
        raise ValueError(
            f"A plot takes one model's scores, not shape {rows.scores.shape}. For several models, "
            "call it once for each, with the same `ax`."
        )
    arrays = {"scores": rows.scores, "labels": rows.positive, "weights": rows.weights}
    return arrays if rows.where is None else jax.tree.map(lambda a: a[rows.where], arrays)


def _running_counts(rows: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """True and false positives at the corners of the curve."""
    parts = list(curve_pieces(check_examples(**rows, where=None)))
    tp, fp, *_ = (np.concatenate(column) for column in zip(*parts, strict=True))
    return tp, fp


def _mark(line: Any, rows: dict[str, Any], threshold: Any, place: Callable[..., tuple]) -> None:
    if threshold is not None:
        point = place(metrics.confusion(**rows, threshold=threshold))
        look = {"color": line.get_color(), "markeredgecolor": "black", "clip_on": False}
        line.axes.plot(*point, "o", label=_at(threshold), **look)
        legend(line.axes)


def _at(threshold: Scalar) -> str:
    return f"threshold {float(as_array('threshold', threshold)):.3g}"


def _named(label: str | None, summary: str) -> str:
    return summary if label is None else f"{label}: {summary}"
