"""Whether probabilities come true as often as they say."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from jaxclf._core.backend import as_float, bincount, namespace, on_mesh, ratio
from jaxclf._core.base import Array, PerExample, keeps_conventions
from jaxclf._core.inputs import (
    LAST,
    Examples,
    check_choice,
    check_count,
    check_examples,
    nan_unless,
    paired,
)
from jaxclf._core.order import cuts, running_total, score_keys, sort_by_key, take, unsort

_MAX_BINS = 2**20


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Reliability:
    """The points of a reliability curve, as `reliability_curve` returns them.

    The arrays have shape `(..., bins)`. An empty bin has weight 0, and NaN for the others.

    Attributes:
        probability: the mean probability in each bin.
        frequency: its share of positives.
        weight: its rows, or their total weight.

    >>> from jaxclf.metrics import reliability_curve
    >>> print(reliability_curve([0.1, 0.2], [0, 1], bins=2).frequency)
    [0.5 nan]
    """

    probability: Float[Array, "*batch bins"]
    frequency: Float[Array, "*batch bins"]
    weight: Float[Array, "*batch bins"]


@keeps_conventions
@paired
@on_mesh
def reliability_curve(
    probabilities: PerExample,
    labels: PerExample,
    *,
    bins: int = 10,
    strategy: str = "uniform",
    axis: int | None = LAST,
    weights: PerExample | None = None,
    where: PerExample | None = None,
) -> Reliability:
    """The share of positives against the mean probability, bin by bin.

    For a calibrated model the two agree in every bin.

    Args:
        probabilities: `(..., n)`, P(y = 1), in [0, 1].
        labels: `(..., n)`: bool, {0, 1} or {-1, +1}.
        bins: how many bins. Each includes its upper edge.
        strategy: `"uniform"` for bins of equal width, or `"quantile"` for equal weight. Tied
            probabilities always share a bin.
        axis: the examples' axis. With `(n, labels)` arrays, 0 gives a value for each label. None
            pools all axes.
        weights: `(..., n)`. Weight 2 equals a repeated row. None gives each row weight 1.
        where: `(..., n)`, True for the rows to keep. None keeps all.

    Returns:
        A `Reliability`, whose `probability`, `frequency` and `weight` have shape `(..., bins)`. An
        empty bin has weight 0, and NaN for the other two.

    Raises:
        ValueError: if `bins` or `strategy` is invalid, the shapes do not match, a probability is
            outside [0, 1], a label is not binary, or a weight is negative or not finite. Under
            `jit`, invalid values give NaN instead.

    >>> from jaxclf.metrics import reliability_curve
    >>> curve = reliability_curve([0.2, 0.4, 0.8, 0.8], [0, 1, 1, 1], bins=2)
    >>> print(curve.probability, curve.frequency, curve.weight)
    [0.3 0.8] [0.5 1. ] [2. 2.]
    """
    examples = check_examples(probabilities, labels, weights, where, axis=axis, probabilities=True)
    return _by_bin(_reliability, examples, bins, strategy)


@keeps_conventions
@paired
@on_mesh
def calibration_error(
    probabilities: PerExample,
    labels: PerExample,
    *,
    bins: int = 10,
    strategy: str = "uniform",
    axis: int | None = LAST,
    weights: PerExample | None = None,
    where: PerExample | None = None,
) -> Float[Array, "*batch"]:
    """The expected calibration error, `sum(weight * |frequency - probability|) / sum(weight)`.

    The sums run over bins of probability. Each bin has a total weight, a frequency of positives and
    a mean probability. Chance alone keeps the error above 0, by about `sqrt(bins / n) / 3` for
    evenly spread probabilities.

    Args:
        probabilities: `(..., n)`, P(y = 1), in [0, 1].
        labels: `(..., n)`: bool, {0, 1} or {-1, +1}.
        bins: how many bins. Each includes its upper edge.
        strategy: `"uniform"` for bins of equal width, or `"quantile"` for equal weight. Tied
            probabilities always share a bin.
        axis: the examples' axis. With `(n, labels)` arrays, 0 gives a value for each label. None
            pools all axes.
        weights: `(..., n)`. Weight 2 equals a repeated row. None gives each row weight 1.
        where: `(..., n)`, True for the rows to keep. None keeps all.

    Returns:
        Shape `(...)`, from 0 to 1; NaN if no row is left.

    Raises:
        ValueError: if `bins` or `strategy` is invalid, the shapes do not match, a probability is
            outside [0, 1], a label is not binary, or a weight is negative or not finite. Under
            `jit`, invalid values give NaN instead.

    References:
        Naeini, Cooper and Hauskrecht (2015), "Obtaining well calibrated probabilities using
        Bayesian binning".

    >>> from jaxclf.metrics import calibration_error
    >>> print(f"{calibration_error([0.2, 0.4, 0.8, 0.8], [0, 1, 1, 1], bins=2):.2f}")
    0.20
    """
    examples = check_examples(probabilities, labels, weights, where, axis=axis, probabilities=True)
    return _by_bin(_calibration_error, examples.rescaled(), bins, strategy)


def _by_bin(summary: Callable, examples: Examples, bins: int, strategy: str) -> Any:
    check_choice("strategy", strategy, ["uniform", "quantile"])
    bins = check_count("bins", bins, most=_MAX_BINS)
    # In float32 a probability such as 0.3 lies on its edge, whatever dtype it came in.
    rounded = examples.fill_masked(examples.scores, 0).astype(np.float32)
    edges = (np.arange(1, bins) / bins).astype(np.float32)
    return examples.evaluate(_binned(summary, strategy == "uniform"), rounded, edges)


@functools.cache
def _binned(summary: Callable, uniform: bool) -> Callable:
    def evaluate(examples: Examples, rounded: Array, edges: Array) -> Any:
        xp, mass, bins = namespace(examples), examples.mass(), len(edges) + 1
        mass = xp.ones_like(examples.scores) if mass is None else mass.astype(examples.scores.dtype)
        index = xp.searchsorted(edges, rounded) if uniform else _quantile(examples, mass, bins)
        index = xp.minimum(index, bins - 1)
        parts = examples.fill_masked(examples.scores, 0), examples.positive.astype(mass.dtype), 1
        sums = (nan_unless(bincount(index, mass * part, bins), examples.valid) for part in parts)
        return summary(*sums)

    return evaluate


def _quantile(examples: Examples, mass: Array, bins: int) -> Array:
    """Each row's bin, from the weight that lies strictly below it."""
    keys, order = sort_by_key(score_keys(examples))
    totals = as_float(running_total(take(mass, order)))
    below = take(totals, cuts(keys)[..., :-1])
    # The nudge keeps a row that lies exactly on an edge from being rounded under it.
    place = ratio(below * bins, totals[..., -1:]) * (1 + 2 * np.finfo(totals.dtype).eps.item())
    return unsort(namespace(place).nan_to_num(place).astype(np.int32), order)


def _reliability(expected: Array, observed: Array, weight: Array) -> Reliability:
    return Reliability(
        probability=ratio(expected, weight), frequency=ratio(observed, weight), weight=weight
    )


def _calibration_error(expected: Array, observed: Array, weight: Array) -> Array:
    return ratio(namespace(weight).abs(observed - expected).sum(axis=-1), weight.sum(axis=-1))
