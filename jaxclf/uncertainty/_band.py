"""A confidence band for the ROC curve."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import chex
import jax
import numpy as np
from jaxtyping import Float

from jaxclf._core.backend import fetch, namespace, on_mesh, ratio
from jaxclf._core.base import Array, Ids, Interval, PerExample, PerRow, Scalar, keeps_conventions
from jaxclf._core.inputs import Examples, check_count, check_examples, nan_unless, paired
from jaxclf._core.order import curve_pieces
from jaxclf.uncertainty._bootstrap import bootstrap, like_scores


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class RocBand:
    """A confidence band around a ROC curve, as `roc_band` returns it and `plot.roc` draws it.

    Attributes:
        fpr: `(points,)` evenly spaced false positive rates, from 0 to 1.
        tpr: an `Interval` of the true positive rate at each, with fields of shape `(..., points)`.

    >>> import jax
    >>> from jaxclf.uncertainty import roc_band
    >>> band = roc_band(jax.random.key(0), [1, 2, 3, 4], [0, 1, 0, 1], points=3)
    >>> print(band.fpr, band.tpr.high)
    [0.  0.5 1. ] [1. 1. 1.]
    """

    fpr: Float[Array, " points"]
    tpr: Interval


@paired
@on_mesh
def roc_band(
    key: chex.PRNGKey,
    scores: PerExample,
    labels: PerRow,
    *,
    points: int = 101,
    resamples: int = 2000,
    level: Scalar = 0.95,
    groups: Ids | None = None,
    weights: PerRow | None = None,
    where: PerRow | None = None,
) -> RocBand:
    """A confidence band for the ROC curve, from a `bootstrap` within each class.

    The band is pointwise: `level` holds at each rate, not for the whole curve at once.

    Args:
        key: a JAX random key.
        scores: `(..., n)`, any real numbers, higher for likelier positives.
        labels: `(n,)`: bool, {0, 1} or {-1, +1}.
        points: how many evenly spaced false positive rates, from 2 to 10,000.
        resamples: how many to draw, up to ten million.
        level: the confidence level, above 0 and below 1.
        groups: `(n,)` ids. Rows with one id are drawn together. None draws single rows.
        weights: `(n,)`. Whole numbers count rows. Other weights, and any with `groups`, are
            sampling weights. None counts each row once.
        where: `(n,)`, True for the rows to keep. None keeps all.

    Returns:
        A `RocBand`, with the rates `fpr` of shape `(points,)` and an `Interval` of the `tpr` at
        each, of shape `(..., points)`.

    Raises:
        ValueError: if an option is out of range, the shapes do not match, a score is NaN, a label
            is not binary, or a weight is negative or not finite. Under `jit`, invalid values give
            NaN instead.

    >>> import jax
    >>> from jaxclf.uncertainty import roc_band
    >>> band = roc_band(jax.random.key(0), [1, 2, 3, 4], [0, 1, 0, 1], points=3)
    >>> print(band.fpr, band.tpr.estimate, band.tpr.low)
    [0.  0.5 1. ] [0.5 1.  1. ] [0. 0. 1.]
    """
    points = check_count("points", points, least=2, most=10_000)
    options: dict[str, Any] = {"resamples": resamples, "level": level, "groups": groups}
    options |= {"stratified": True, "weights": weights, "where": where}
    tpr = bootstrap(key, _heights(points), scores, labels, **options)
    tpr = dataclasses.replace(tpr, low=_from_zero(fetch(tpr.low)))
    return like_scores(RocBand(fpr=np.linspace(0, 1, points), tpr=tpr), scores)


def _from_zero(low: Array) -> Array:
    """No sample shows that any positive outscores every negative that there could be."""
    return namespace(low).concatenate([0 * low[..., :1], low[..., 1:]], axis=-1)


@functools.cache
def _heights(points: int) -> Callable[..., Any]:
    def interpolate(examples: Examples) -> Array:
        xp, curve = namespace(examples), list(curve_pieces(examples))
        tpr = xp.concatenate([ratio(part.tp, part.positives) for part in curve], axis=-1)
        fpr = xp.concatenate([ratio(part.fp, part.negatives) for part in curve], axis=-1)
        # The nudge takes the top of a vertical step, whichever way its rate was rounded.
        rates = np.linspace(0, 1, points) * (1 + 4 * np.finfo(fpr.dtype).eps.item())
        heights = xp.vectorize(functools.partial(xp.interp, rates), signature="(n),(n)->(k)")
        return nan_unless(heights(fpr, tpr) + 0 * fpr[..., -1:], examples.valid)

    @keeps_conventions
    def metric(scores: Array, labels: Array, weights: Array) -> Array:
        return check_examples(scores, labels, weights, None).evaluate_mean(
            interpolate, by_class=True
        )

    return metric
