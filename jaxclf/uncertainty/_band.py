"""A confidence band for the ROC curve."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import chex
import jax
import numpy as np
from jaxtyping import Float

from jaxclf._core.backend import namespace, on_mesh, ratio, to_device
from jaxclf._core.base import Array, Ids, Interval, PerExample, PerRow, Scalar
from jaxclf._core.inputs import Examples, check_count, check_examples, nan_unless
from jaxclf._core.order import curve_pieces
from jaxclf.uncertainty._bootstrap import bootstrap


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class RocBand:
    """Evenly spaced false positive rates `fpr`, and an `Interval` of the `tpr` at each."""

    fpr: Float[Array, " points"]
    tpr: Interval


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
    """A stratified `bootstrap` of the ROC curve's height at `points` false positive rates.

    The band is pointwise: `level` holds at each rate, not for the whole curve at once.

    >>> import jax
    >>> from jaxclf.uncertainty import roc_band
    >>> band = roc_band(jax.random.key(0), [1, 2, 3, 4], [0, 1, 0, 1], points=3)
    >>> print(band.fpr, band.tpr.estimate, band.tpr.low)
    [0.  0.5 1. ] [0.5 1.  1. ] [0. 0. 1.]
    """
    points = check_count("points", points, least=2, most=10_000)
    options: dict[str, Any] = {"resamples": resamples, "level": level, "groups": groups}
    tpr = bootstrap(key, _heights(points), scores, labels, weights=weights, where=where, **options)
    return RocBand(fpr=to_device(np.linspace(0, 1, points)), tpr=tpr)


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

    def metric(scores: Array, labels: Array, weights: Array) -> Array:
        return check_examples(scores, labels, weights, None).evaluate_mean(
            interpolate, by_class=True
        )

    return metric
