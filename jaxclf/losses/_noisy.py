"""Losses of the true labels, estimated from labels that are not the truth.

Each builder returns a `functools.partial` of a plain function. It can be pickled, an equal one
shares its compiled programs, and the names of its options tell a fit what the labels mean.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import is_traced, on_mesh, softplus
from jaxclf._core.base import Loss, PerExample, Scalar, keeps_conventions
from jaxclf._core.faces import LabelNoise
from jaxclf._core.inputs import (
    LAST,
    StaticLoss,
    as_array,
    check_examples,
    check_share,
    nan_unless,
    paired,
)
from jaxclf.losses._batch import check_smoothing

_ROUNDING = 0.01
"""The width of the rounded clamp, for each unit of `smoothing`. A mean needs less than a row."""


def noise_corrected(
    loss: Callable[..., jax.Array], *, flip_positive: Scalar, flip_negative: Scalar
) -> Loss:
    """A loss of flipped labels whose expectation is `loss` of the true ones.

    The flips must not depend on the features. A model that is fitted under it gives probabilities
    of the true label. It is unbounded below, so a flexible model needs a penalty or early stopping.
    A fit whose loss falls below 0 says that it ran away.

    A fit refuses labels whose share of 1s is not between `flip_negative` and `1 - flip_positive`.
    The rates may be traced, so one `vmap` can try many.

    Args:
        loss: a pointwise loss that is never negative: `logistic_loss`, `hinge_loss`, `focal_loss`
            or one from `pointwise`, with any options bound by `functools.partial`.
        flip_positive: the chance that a true positive is labelled 0.
        flip_negative: the chance that a true negative is labelled 1.

    Returns:
        A `Loss` that takes the options of `loss`.

    Raises:
        ValueError: if `loss` is not pointwise, a rate is negative, or the rates add up to 1 or
            more. Invalid traced rates give a NaN loss instead.

    References:
        Natarajan, Dhillon, Ravikumar and Tewari (2013), "Learning with noisy labels".

    One of four positives has been labelled 0:

    >>> from jaxclf.losses import hinge_loss, noise_corrected
    >>> corrected = noise_corrected(hinge_loss, flip_positive=0.25, flip_negative=0)
    >>> print(f"{corrected([0.5] * 4, [1, 1, 1, 0]):.2f} {hinge_loss([0.5] * 4, [1] * 4):.2f}")
    0.50 0.50
    """
    rates = {"flip_positive": flip_positive, "flip_negative": flip_negative}
    LabelNoise.checked(**rates)
    return _bound(_noise_corrected, loss, rates)


def positive_unlabelled(loss: Callable[..., jax.Array], *, prior: Scalar) -> Loss:
    """Estimate `loss` from a sample of positives, labelled 1, and a sample of all, labelled 0.

    The negatives' loss is that of the unlabelled rows less the positives' part of it, and is kept
    from falling below 0. The sizes of the two samples do not matter, and the loss is 0 if either is
    empty. A model that is fitted under it gives the probability of being a positive.

    Where the classes barely overlap, the optimum lies on the kink at 0, and under the hinge
    `fit_linear` may report `Reason.ROUNDING`.

    Args:
        loss: a pointwise loss that is never negative: `logistic_loss`, `hinge_loss`, `focal_loss`
            or one from `pointwise`, with any options bound by `functools.partial`.
        prior: the share of positives in the population, and so among the rows labelled 0.

    Returns:
        A `Loss` that takes `weights=`, `where=`, `axis=` and the options of the formula. Its
        `smoothing=`, which `fit_linear` sets, rounds the kink at 0 as well as any of `loss`.

    Raises:
        ValueError: if `loss` is not pointwise, or `prior` is not between 0 and 1. An invalid traced
            one gives a NaN loss instead.

    References:
        Kiryo, Niu, du Plessis and Sugiyama (2017), "Positive-unlabeled learning with non-negative
        risk estimator".

    One known positive, and then a sample of a positive and a negative:

    >>> from jaxclf.losses import hinge_loss, positive_unlabelled
    >>> loss = positive_unlabelled(hinge_loss, prior=0.5)
    >>> print(loss([0.5, 0.5, 0.0], [1, 0, 0]), hinge_loss([0.5, 0.0], [1, 0]))
    0.75 0.75
    """
    check_share("prior", prior)
    return _bound(_positive_unlabelled, loss, {"unlabelled_prior": prior})


def _bound(estimator: Callable[..., jax.Array], loss: Any, noise: dict[str, Any]) -> Loss:
    """Options that `loss` has bound move out to the estimator, where a fit can see them."""
    given = StaticLoss("loss", loss)
    base = StaticLoss("loss", loss.func if isinstance(loss, functools.partial) else loss)
    if LabelNoise.declared_by(given) is not None:
        raise ValueError("`loss` already corrects its labels. Pass the loss of the true ones.")
    if not base.is_pointwise:
        raise ValueError(
            "`loss` must judge each row alone, as `logistic_loss` does. Make your own with "
            "`losses.pointwise`. A ranking loss such as `auc_loss` needs no correction."
        )
    numbers = {k: v if is_traced(v) else float(as_array(k, v)) for k, v in noise.items()}
    return functools.partial(estimator, loss=base.function, **given.bound, **numbers)


@keeps_conventions
def _noise_corrected(
    scores: PerExample,
    labels: PerExample,
    *,
    loss: Callable[..., jax.Array],
    flip_positive: Scalar,
    flip_negative: Scalar,
    soft: bool = False,
    reduce: bool = True,
    axis: int | None = LAST,
    weights: PerExample | None = None,
    where: PerExample | None = None,
    **options: Any,
) -> jax.Array:
    noise = LabelNoise.checked(flip_positive=flip_positive, flip_negative=flip_negative)
    options |= {"reduce": reduce, "axis": axis, "weights": weights, "where": where}
    as_given = loss(scores, labels, soft=soft, **options)
    ones = np.ones(as_array("labels", labels).shape, np.bool_)
    return _unbiased(as_given, loss(scores, ones, **options), loss(scores, ~ones, **options), noise)


@jax.jit
def _unbiased(
    as_given: jax.Array, as_positive: jax.Array, as_negative: jax.Array, noise: LabelNoise
) -> jax.Array:
    def part(rate: jax.Array, value: jax.Array) -> jax.Array:
        return rate * jnp.where((rate == 0) & jnp.isinf(value), 0, value)

    flip_positive, flip_negative = (rate.astype(as_given.dtype) for rate in noise[:2])
    flipped = part(flip_negative, as_positive) + part(flip_positive, as_negative)
    return (as_given - flipped) / (1 - flip_positive - flip_negative)


@keeps_conventions
@paired
@on_mesh
def _positive_unlabelled(
    scores: PerExample,
    labels: PerExample,
    *,
    loss: Callable[..., jax.Array],
    unlabelled_prior: Scalar,
    smoothing: Scalar | None = None,
    axis: int | None = LAST,
    weights: PerExample | None = None,
    where: PerExample | None = None,
    **options: Any,
) -> jax.Array:
    if not options.pop("reduce", True):
        raise ValueError("`positive_unlabelled` clamps a mean, so it cannot take `reduce=False`.")
    prior = LabelNoise.checked(unlabelled_prior=unlabelled_prior).unlabelled_prior
    rows = check_examples(scores, labels, weights, where, axis=axis)
    width, valid = check_smoothing(smoothing)
    if width is not None and "smoothing" in StaticLoss("loss", loss).defaults:
        options["smoothing"] = width
    known, unlabelled = (rows.fill_masked(side, False) for side in (rows.positive, ~rows.positive))

    def mean(label: bool, sample: Any) -> jax.Array:
        labels = np.full(sample.shape[-1], label)
        given = {"axis": -1, "weights": rows.weights, "where": sample}
        return loss(rows.scores, labels, **given, **options)

    live = True if rows.weights is None else rows.weights > 0
    both = (known & live).any(axis=-1) & (unlabelled & live).any(axis=-1)
    means = mean(True, known), mean(False, known), mean(False, unlabelled)
    return _non_negative(*means, prior, width, both, rows.valid & valid)


@jax.jit
def _non_negative(
    known_as_positive: jax.Array,
    known_as_negative: jax.Array,
    all_as_negative: jax.Array,
    prior: jax.Array,
    smoothing: jax.Array | None,
    both: jax.Array,
    valid: jax.Array,
) -> jax.Array:
    prior = prior.astype(all_as_negative.dtype)
    negatives = all_as_negative - prior * known_as_negative
    if smoothing is None:
        negatives = jnp.maximum(negatives, 0)
    else:
        width = _ROUNDING * smoothing.astype(prior.dtype)
        negatives = width * softplus(negatives / width)
    risk = jnp.where(both, prior * known_as_positive + negatives, 0 * prior)
    return nan_unless(risk, valid)
