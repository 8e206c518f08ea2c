"""The losses that judge each row alone. `pointwise` gives each formula its other arguments."""

import jax
import jax.numpy as jnp

from jaxclf._core.backend import softplus
from jaxclf._core.base import Scalar
from jaxclf._core.inputs import check_penalty
from jaxclf.losses._batch import check_positive
from jaxclf.losses._builder import checking, pointwise


@pointwise
def logistic_loss(scores: jax.Array, labels: jax.Array) -> jax.Array:
    """The mean of `log(1 + exp(-y * score))`, with y = -1 or +1: the log loss of log-odds.

    Args:
        scores: `(..., n)` log-odds.
        labels: `(..., n)`: bool, {0, 1} or {-1, +1}.
        soft: take labels t anywhere in [0, 1], as from label smoothing, mixup or a teacher. A row
            then counts t as a positive and 1 - t as a negative.
        reduce: if False, return each example's loss times its weight, and 0 if it is masked.
        axis: the examples' axis. With `(n, labels)` arrays, 0 gives a value for each label. None
            pools all axes.
        weights: `(..., n)`. Weight 2 equals a repeated row. None gives each row weight 1.
        where: `(..., n)`, True for the rows to keep. None keeps all.

    Returns:
        Shape `(...)`, or that of `scores` without `reduce`. It is 0 if no row is left.

    Raises:
        ValueError: if the shapes do not match, a score is NaN, a label is not binary, or a weight
            is negative or not finite. With `soft`, labels must lie in [0, 1]. Under `jit`, invalid
            values give NaN instead.

    >>> from jaxclf.losses import logistic_loss
    >>> print(f"{logistic_loss([0.0, 100.0], [1, 0]):.4f}")
    50.3466
    """
    return jnp.asarray(softplus(-(2 * labels - 1) * scores))


@checking("smoothing", check_positive)
@pointwise
def hinge_loss(scores: jax.Array, labels: jax.Array, smoothing: Scalar | None = None) -> jax.Array:
    """The mean of `max(0, 1 - y * score)`, with y = -1 or +1: a support vector machine's loss.

    Args:
        scores: `(..., n)`, any real numbers, higher for likelier positives.
        labels: `(..., n)`: bool, {0, 1} or {-1, +1}.
        smoothing: a width above 0 rounds the kink off by a softplus, and None keeps it.
            `fit_linear` sets this.
        soft: take labels t anywhere in [0, 1]. A row then counts t as a positive and 1 - t as a
            negative.
        reduce: if False, return each example's loss times its weight, and 0 if it is masked.
        axis: the examples' axis. With `(n, labels)` arrays, 0 gives a value for each label. None
            pools all axes.
        weights: `(..., n)`. Weight 2 equals a repeated row. None gives each row weight 1.
        where: `(..., n)`, True for the rows to keep. None keeps all.

    Returns:
        Shape `(...)`, or that of `scores` without `reduce`. It is 0 if no row is left.

    Raises:
        ValueError: if `smoothing` is not positive, the shapes do not match, a score is NaN, a label
            is not binary, or a weight is negative or not finite. Under `jit`, invalid values give
            NaN instead.

    References:
        Cortes and Vapnik (1995), "Support-vector networks".

    >>> from jaxclf.losses import hinge_loss
    >>> print(f"{hinge_loss([0.6, 0.4, 0.4, 0.6], [0, 1, 0, 0]):.4f}")
    1.3000
    """
    shortfall = 1 - (2 * labels - 1) * scores
    if smoothing is None:
        return jnp.maximum(0, shortfall)
    return jnp.asarray(smoothing * softplus(shortfall / smoothing))


@checking("gamma", check_penalty)
@pointwise
def focal_loss(scores: jax.Array, labels: jax.Array, gamma: Scalar = 2.0) -> jax.Array:
    """The mean of `-(1 - p) ** gamma * log(p)`, where `p = sigmoid(y * score)` and y = -1 or +1.

    Args:
        scores: `(..., n)` log-odds.
        labels: `(..., n)`: bool, {0, 1} or {-1, +1}.
        gamma: how fast easy rows fade. 0 gives `logistic_loss`. Weight the classes by `weights`.
        soft: take labels t anywhere in [0, 1]. A row then counts t as a positive and 1 - t as a
            negative.
        reduce: if False, return each example's loss times its weight, and 0 if it is masked.
        axis: the examples' axis. With `(n, labels)` arrays, 0 gives a value for each label. None
            pools all axes.
        weights: `(..., n)`. Weight 2 equals a repeated row. None gives each row weight 1.
        where: `(..., n)`, True for the rows to keep. None keeps all.

    Returns:
        Shape `(...)`, or that of `scores` without `reduce`. It is 0 if no row is left.

    Raises:
        ValueError: if `gamma` is negative, the shapes do not match, a score is NaN, a label is not
            binary, or a weight is negative or not finite. With `soft`, labels must lie in [0, 1].
            Under `jit`, invalid values give NaN instead.

    References:
        Lin, Goyal, Girshick, He and Dollár (2017), "Focal loss for dense object detection".

    >>> from jaxclf.losses import focal_loss
    >>> print(f"{focal_loss([0.0], [1]):.4f}")
    0.1733
    """
    margins = (2 * labels - 1) * scores
    # Far on the wrong side nothing fades, and the product rule would multiply 0 by infinity.
    fading = jnp.exp(-gamma * softplus(jnp.where(margins > -80, margins.clip(max=1e30), -80)))
    return fading * softplus(-margins)
