"""Losses of each row's margin `y * score`, with y = -1 or +1."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Float

from jaxclf._core.backend import on_mesh
from jaxclf._core.base import PerExample, Scalar
from jaxclf._core.inputs import check_examples, check_penalty
from jaxclf.losses._batch import Batch, check_smoothing, evaluate


@on_mesh
def logistic_loss(
    scores: PerExample,
    labels: PerExample,
    *,
    weights: PerExample | None = None,
    where: PerExample | None = None,
) -> Float[jax.Array, "*batch"]:
    """The mean of `log(1 + exp(-y * score))`, with y = -1 or +1: the log loss of log-odds.

    Args:
        scores: `(..., n)`.
        labels: `(..., n)`: bool, {0, 1} or {-1, +1}.
        weights: `(..., n)`. Weight 2 equals a repeated row.
        where: `(..., n)`, True for the rows to keep.

    Returns:
        Shape `(...)`; NaN if no row is left.

    >>> from jaxclf.losses import logistic_loss
    >>> print(f"{logistic_loss([0.0, 100.0], [1, 0]):.4f}")
    50.3466
    """
    return evaluate(_logistic, check_examples(scores, labels, weights, where))


@on_mesh
def hinge_loss(
    scores: PerExample,
    labels: PerExample,
    *,
    smoothing: Scalar | None = None,
    weights: PerExample | None = None,
    where: PerExample | None = None,
) -> Float[jax.Array, "*batch"]:
    """The mean of `max(0, 1 - y * score)`, with y = -1 or +1.

    Args:
        scores, labels, weights, where: as for `logistic_loss`.
        smoothing: rounds the kink off, by a softplus of this width. `fit_linear` sets it.

    >>> from jaxclf.losses import hinge_loss
    >>> print(f"{hinge_loss([0.6, 0.4, 0.4, 0.6], [0, 1, 0, 0]):.4f}")
    1.3000
    """
    examples = check_examples(scores, labels, weights, where)
    return evaluate(_hinge, examples, check_smoothing(smoothing))


@on_mesh
def focal_loss(
    scores: PerExample,
    labels: PerExample,
    *,
    gamma: Scalar = 2.0,
    weights: PerExample | None = None,
    where: PerExample | None = None,
) -> Float[jax.Array, "*batch"]:
    """The mean of `-(1 - p) ** gamma * log(p)`, where `p = sigmoid(y * score)`.

    Args:
        scores, labels, weights, where: as for `logistic_loss`. Weight the classes by `weights`.
        gamma: how fast easy rows fade. 0 gives `logistic_loss`.

    >>> from jaxclf.losses import focal_loss
    >>> print(f"{focal_loss([0.0], [1]):.4f}")
    0.1733
    """
    checked = check_penalty("gamma", gamma)
    return evaluate(_focal, check_examples(scores, labels, weights, where), checked)


def _margins(batch: Batch) -> jax.Array:
    return jnp.where(batch.positive, batch.scores, -batch.scores)


def _mean(batch: Batch, losses: jax.Array) -> jax.Array:
    total = batch.mass.sum()
    # The mean of no rows is NaN, but it must not spoil the gradient of a model's other batches.
    mean = jnp.sum(batch.mass / jnp.where(total > 0, total, 1) * losses)
    return jnp.where(total > 0, mean, jnp.nan)


def _log_losses(margins: jax.Array) -> jax.Array:
    # Unlike optax's cross-entropy this has no term that is 0 times infinity at infinite margins.
    return -jax.nn.log_sigmoid(margins)


def _logistic(batch: Batch) -> jax.Array:
    return _mean(batch, _log_losses(_margins(batch)))


def _hinge(batch: Batch, smoothing: jax.Array | None) -> jax.Array:
    margins = _margins(batch)
    if smoothing is None:
        return _mean(batch, optax.losses.hinge_loss(margins, jnp.ones_like(margins)))
    return smoothing * _mean(batch, _log_losses((margins - 1) / smoothing))


def _focal(batch: Batch, gamma: jax.Array) -> jax.Array:
    margins = _margins(batch)
    # Far on the wrong side nothing fades, and the product rule would multiply 0 by infinity.
    fading = jnp.exp(
        -gamma * _log_losses(-jnp.where(margins > -80, jnp.minimum(margins, 1e30), -80))
    )
    return _mean(batch, fading * _log_losses(margins))
