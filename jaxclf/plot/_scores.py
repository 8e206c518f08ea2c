"""Plots of scores against labels. Their arguments are those of the metrics, with shape `(n,)`."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxclf import metrics
from jaxclf._core.backend import as_float, ratio
from jaxclf._core.base import Array, PerRow, Scalar
from jaxclf._core.inputs import as_array, check_count, check_examples
from jaxclf._core.order import curve_pieces
from jaxclf.plot._canvas import COLOURS, Axes, guide, labelled, series, thinned
from jaxclf.uncertainty import RocBand

_CLASSES = "negative", "positive"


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
    """The ROC curve and its area, with a `band` from `roc_band` and a mark at `threshold`."""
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
    ax.legend(loc="lower right", frameon=False)
    return ax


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
    """Precision against recall, in steps whose area is the average precision."""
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
    """Any function of the `Confusion`, such as a cost or a profit, against the threshold."""
    rows = _on_host(scores, labels, weights, where)
    curve = metrics.confusion_curve(**rows)
    with np.errstate(invalid="ignore", divide="ignore"):
        costs = cost(jax.tree.map(as_float, curve.confusion))
    ax = labelled(ax, "Threshold", name)
    line = series(ax, *thinned(curve.thresholds, costs), label, drawstyle="steps-pre")
    _mark(line, rows, threshold, lambda counts: (threshold, cost(jax.tree.map(as_float, counts))))
    return ax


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
    """A histogram for each class, as shares of it. Infinite scores go in the end bins."""
    rows = _on_host(scores, labels, weights, where)
    values, positive, mass = as_float(rows["scores"]), rows["labels"], rows["weights"]
    edges = np.histogram_bin_edges(values[np.isfinite(values)], check_count("bins", bins))
    span = edges[0], edges[-1]
    ax = labelled(ax, "Score", "Share of the class")
    looks: list[dict[str, Any]] = [{"fill": True, "alpha": 0.4}, {"linewidth": 2}]
    for side, name, colour, look in zip((~positive, positive), names, COLOURS, looks, strict=False):
        own = None if mass is None else mass[side]
        totals, _ = np.histogram(values[side].clip(*span), len(edges) - 1, span, weights=own)
        ax.stairs(ratio(totals, totals.sum()), edges, color=colour, label=name, **look)
    if threshold is not None:
        ax.axvline(float(threshold), color="black", linestyle=":", label=_at(threshold))
    ax.margins(y=0.3)
    ax.legend(frameon=False, loc="upper left")
    return ax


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
    """`metrics.reliability_curve`, beside the diagonal of perfect calibration."""
    rows = _on_host(probabilities, labels, weights, where, probabilities=True)
    curve = metrics.reliability_curve(rows.pop("scores"), **rows, bins=bins, strategy=strategy)
    ax = labelled(ax, "Mean predicted probability", "Share of positives")
    filled = curve.weight > 0
    top = np.concatenate([curve.probability[filled], curve.frequency[filled]]).max(initial=0)
    guide(ax, [0, top], [0, top], "calibrated")
    series(ax, curve.probability[filled], curve.frequency[filled], label, marker="o")
    return ax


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
    """Net benefit against the risk at which one would act, beside acting on all and on none."""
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
    """The four counts, shaded by their share of the true class."""
    if not isinstance(counts, metrics.Confusion) or np.ndim(counts.tp):
        raise ValueError("`counts` must be one `Confusion`, as `metrics.confusion` gives.")
    table = np.array([[counts.tn, counts.fp], [counts.fn, counts.tp]], float)
    shares = np.nan_to_num(ratio(table, table.sum(axis=1, keepdims=True)))
    ax = labelled(ax, "Decision", "Truth")
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), share in np.ndenumerate(shares):
        text = f"{table[row, column].round(2):,.12g}\n{share:.1%}"
        ax.text(column, row, text, ha="center", va="center", color="w" if share > 0.6 else "k")
    ax.set(xticks=[0, 1], yticks=[0, 1], xticklabels=names, yticklabels=names)
    return ax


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
        line.axes.legend(frameon=False)


def _at(threshold: Scalar) -> str:
    return f"threshold {float(as_array('threshold', threshold)):.3g}"


def _named(label: str | None, summary: str) -> str:
    return summary if label is None else f"{label}: {summary}"
