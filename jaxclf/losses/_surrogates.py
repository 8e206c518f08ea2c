"""The mean of each AUC surrogate over all (positive, negative) pairs."""

import jax
import jax.numpy as jnp
from jax import lax

from jaxclf._core.inputs import StaticFunction
from jaxclf.losses._batch import Batch
from jaxclf.losses._pair_matrix import is_short, matrix_mean
from jaxclf.losses._pair_sums import Kernel, sort_points, summarise, two_sum
from jaxclf.losses._pair_tiles import tiled_mean

SOFTPLUS, SIGMOID = Kernel(1, smooth=True), Kernel(0, smooth=True)
DEFAULT_MARGINS = {
    "hinge": 1.0,
    "squared_hinge": 1.0,
    "square": 1.0,
    "exponential": 0.0,
    "logistic": 0.0,
    "sigmoid": 0.0,
}
_MULTIPLES_OF_KERNELS = {
    "hinge": (1, Kernel(1, smooth=False)),
    "squared_hinge": (2, Kernel(2, smooth=False)),
    "logistic": (1, SOFTPLUS),
    "sigmoid": (1, SIGMOID),
}


def pair_mean(
    batch: Batch, margin: jax.Array, smoothing: jax.Array | None, *, surrogate: str | StaticFunction
) -> jax.Array:
    if isinstance(surrogate, StaticFunction):
        return tiled_mean(surrogate.function, batch, margin)
    if surrogate in ("square", "exponential"):
        formula = _square if surrogate == "square" else _exponential
        if batch.groups is None:
            return formula(batch, margin)
        batch = batch.by_group()
        assert batch.segments is not None
        shares = jnp.where(batch.segments.first, batch.shares_of_pairs(), 0)
        return _weighted_sum([formula(batch, margin)], shares)
    unit: jax.Array | int = 1
    multiple: jax.Array | int
    multiple, kernel = _MULTIPLES_OF_KERNELS[surrogate]
    if surrogate == "hinge" and smoothing is not None:
        multiple, kernel, unit = smoothing, SOFTPLUS, smoothing
    elif kernel.smooth and batch.groups is None and is_short(batch):
        return matrix_mean(kernel, batch, margin)
    points = sort_points(batch.scores, batch.positive, margin, unit, batch.groups)
    mass = points.sorted(batch.mass)
    in_order = batch._replace(positive=points.positive, mass=mass, segments=points.segments)
    positives, negatives = in_order.by_class(in_order.class_shares())
    if points.segments is not None:
        positives *= in_order.shares_of_pairs()
    return multiple * summarise(_weighted_sum, kernel, points, [negatives], positives)


def _weighted_sum(sums: list[jax.Array], weights: jax.Array) -> jax.Array:
    # A row without weight may have an infinite sum.
    return jnp.sum(weights * jnp.where((weights > 0) | (sums[0] < jnp.inf), sums[0], 0))


def margin_objective(batch: Batch, margin: jax.Array) -> jax.Array:
    shortfall, variances = _moments(batch, margin)
    return jnp.where(batch.has_pairs(), variances + jax.nn.relu(shortfall) ** 2, 0)


def _square(batch: Batch, margin: jax.Array) -> jax.Array:
    shortfall, variances = _moments(batch, margin)
    return jnp.where(batch.has_pairs(), variances + shortfall**2, 0)


def _moments(batch: Batch, margin: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The margin less the gap between the class means, and the sum of the class variances."""
    shares = batch.class_shares()

    def means(values: jax.Array) -> list[jax.Array]:
        return [batch.total(shares * values, side) for side in (True, False)]

    def less(values: jax.Array, places: list[jax.Array]) -> jax.Array:
        return values - jnp.where(batch.positive, places[0], places[1])

    # Two passes find the floats nearest the means, and the third what those round away.
    rough = means(batch.scores)
    high, low = lax.stop_gradient(list(map(jnp.add, rough, means(less(batch.scores, rough)))))
    rest = less(batch.scores, [high, low])
    higher, lower = means(rest)
    deviations = less(rest, [higher, lower])
    gap, lost = two_sum(high, -low)
    return margin - gap - (lost + higher - lower), batch.sum(shares * deviations * deviations)


def _exponential(batch: Batch, margin: jax.Array) -> jax.Array:
    """The mean factorises. Each class is measured from its worst row, so that no term overflows."""
    badness = jnp.nan_to_num(jnp.where(batch.positive, -batch.scores, batch.scores))
    worst = [batch.greatest(lax.stop_gradient(badness), side) for side in (True, False)]
    terms = batch.class_shares() * jnp.exp(
        jnp.minimum(badness - jnp.where(batch.positive, worst[0], worst[1]), 80)
    )
    product = batch.total(terms, True) * batch.total(terms, False)
    exponent = worst[0] + worst[1] + margin + jnp.log(jnp.where(product > 0, product, 1))
    return jnp.exp(jnp.where(batch.has_pairs(), exponent, -jnp.inf))
