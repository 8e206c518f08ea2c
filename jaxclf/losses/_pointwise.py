"""Losses of each row's margin `y * score`, with y = -1 or +1."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Float

from jaxclf._core.backend import on_mesh
from jaxclf._core.base import PerExample, Scalar, keeps_conventions
from jaxclf._core.inputs import LAST, Examples, as_array, check_examples, check_penalty, paired
from jaxclf.losses._batch import Batch, check_smoothing, evaluate


@keeps_conventions
@paired
@on_mesh
def logistic_loss(
    scores: PerExample,
    labels: PerExample,
    *,
    soft: bool = False,
    reduce: bool = True,
    axis: int | None = LAST,
    weights: PerExample | None = None,
    where: PerExample | None = None,
) -> Float[jax.Array, "*batch"]:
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
        Shape `(...)`, or that of `scores` without `reduce`. If no row is left it is NaN, but 0 when
        `axis` is given, so that a label without examples does no harm to a sum over labels.

    Raises:
        ValueError: if the shapes do not match, a score is NaN, a label is not binary, or a weight
            is negative or not finite. With `soft`, labels must lie in [0, 1]. Under `jit`, invalid
            values give NaN instead.

    >>> from jaxclf.losses import logistic_loss
    >>> print(f"{logistic_loss([0.0, 100.0], [1, 0]):.4f}")
    50.3466
    """
    examples = check_examples(scores, labels, weights, where, axis=axis, soft=soft)
    return _evaluate(_log_losses, examples, axis=axis, reduce=reduce, like=scores)


@keeps_conventions
@paired
@on_mesh
def hinge_loss(
    scores: PerExample,
    labels: PerExample,
    *,
    smoothing: Scalar | None = None,
    reduce: bool = True,
    axis: int | None = LAST,
    weights: PerExample | None = None,
    where: PerExample | None = None,
) -> Float[jax.Array, "*batch"]:
    """The mean of `max(0, 1 - y * score)`, with y = -1 or +1: a support vector machine's loss.

    Args:
        scores: `(..., n)`, any real numbers, higher for likelier positives.
        labels: `(..., n)`: bool, {0, 1} or {-1, +1}.
        smoothing: a width above 0 rounds the kink off by a softplus, and None keeps it.
            `fit_linear` sets this.
        reduce: if False, return each example's loss times its weight, and 0 if it is masked.
        axis: the examples' axis. With `(n, labels)` arrays, 0 gives a value for each label. None
            pools all axes.
        weights: `(..., n)`. Weight 2 equals a repeated row. None gives each row weight 1.
        where: `(..., n)`, True for the rows to keep. None keeps all.

    Returns:
        Shape `(...)`, or that of `scores` without `reduce`. If no row is left it is NaN, but 0 when
        `axis` is given.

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
    examples = check_examples(scores, labels, weights, where, axis=axis)
    return _evaluate(
        _hinge, examples, check_smoothing(smoothing), axis=axis, reduce=reduce, like=scores
    )


@keeps_conventions
@paired
@on_mesh
def focal_loss(
    scores: PerExample,
    labels: PerExample,
    *,
    gamma: Scalar = 2.0,
    soft: bool = False,
    reduce: bool = True,
    axis: int | None = LAST,
    weights: PerExample | None = None,
    where: PerExample | None = None,
) -> Float[jax.Array, "*batch"]:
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
        Shape `(...)`, or that of `scores` without `reduce`. If no row is left it is NaN, but 0 when
        `axis` is given.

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
    checked = check_penalty("gamma", gamma)
    examples = check_examples(scores, labels, weights, where, axis=axis, soft=soft)
    return _evaluate(_focal, examples, checked, axis=axis, reduce=reduce, like=scores)


def _evaluate(
    of_margin: Callable[..., jax.Array],
    examples: Examples,
    *options: tuple,
    axis: int | None,
    reduce: bool,
    like: PerExample,
) -> jax.Array:
    static: dict[str, Any] = {"of_margin": of_margin, "reduce": bool(reduce), "nan": axis is LAST}
    losses = evaluate(_apply, examples, *options, **static)
    if reduce:
        return losses
    if axis is not None:
        return jnp.moveaxis(losses, -1, axis)
    shape = np.shape(as_array("scores", like))
    return losses.reshape(shape) if math.prod(shape) == losses.size else losses


def _apply(
    batch: Batch, *options: Any, of_margin: Callable[..., jax.Array], reduce: bool, nan: bool
) -> jax.Array:
    def side(share: jax.Array, margins: jax.Array) -> jax.Array:
        return share * of_margin(
            jnp.where((share > 0) | jnp.isfinite(margins), margins, 0), *options
        )

    if batch.targets is None:
        losses = of_margin(jnp.where(batch.positive, batch.scores, -batch.scores), *options)
    else:
        losses = side(batch.targets, batch.scores) + side(1 - batch.targets, -batch.scores)
    if not reduce:
        return batch.mass * losses
    total = batch.mass.sum()
    # The mean of no rows must not spoil the gradient of a model's other batches.
    mean = jnp.sum(batch.mass / jnp.where(total > 0, total, 1) * losses)
    return jnp.where(total > 0, mean, jnp.nan) if nan else mean


def _log_losses(margins: jax.Array) -> jax.Array:
    # Unlike optax's cross-entropy this has no term that is 0 times infinity at infinite margins.
    return -jax.nn.log_sigmoid(margins)


def _hinge(margins: jax.Array, smoothing: jax.Array | None) -> jax.Array:
    if smoothing is None:
        return optax.losses.hinge_loss(margins, jnp.ones_like(margins))
    return smoothing * _log_losses((margins - 1) / smoothing)


def _focal(margins: jax.Array, gamma: jax.Array) -> jax.Array:
    # Far on the wrong side nothing fades, and the product rule would multiply 0 by infinity.
    fading = jnp.exp(
        -gamma * _log_losses(-jnp.where(margins > -80, jnp.minimum(margins, 1e30), -80))
    )
    return fading * _log_losses(margins)
