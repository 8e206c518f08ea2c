"""Losses of the whole ranking. None enumerates pairs, and none keeps state."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxclf._core.backend import on_mesh
from jaxclf._core.base import Array, Ids, PerExample, Scalar
from jaxclf._core.inputs import LAST, check_choice, check_examples, check_option
from jaxclf._core.order import group_codes
from jaxclf.losses._batch import Batch, centred, check_positive, check_smoothing, evaluate
from jaxclf.losses._hardest import keep_hardest
from jaxclf.losses._pair_sums import sort_points, summarise
from jaxclf.losses._surrogates import DEFAULT_MARGINS, SIGMOID, margin_objective, pair_mean


@on_mesh
def auc_loss(
    scores: PerExample,
    labels: PerExample,
    *,
    surrogate: str = "squared_hinge",
    margin: Scalar | None = None,
    smoothing: Scalar | None = None,
    groups: Ids | None = None,
    axis: int | None = LAST,
    weights: PerExample | None = None,
    where: PerExample | None = None,
) -> Float[jax.Array, "*batch"]:
    """The weighted mean of a surrogate of `z = margin - d` over all (positive, negative) pairs.

    Here d is the positive's score less the negative's. It takes O(n log n) time and O(n) memory.

    - `"hinge"`: `max(0, z)`
    - `"squared_hinge"`: `max(0, z) ** 2`
    - `"square"`: `z ** 2`
    - `"exponential"`: `exp(z)`
    - `"logistic"`: `log(1 + exp(z))`
    - `"sigmoid"`: `1 / (1 + exp(-z))`

    `margin` defaults to 1 for the first three, and to 0 for the others.

    Args:
        scores: `(..., n)`.
        labels: `(..., n)`: bool, {0, 1} or {-1, +1}.
        smoothing: rounds the kink of `"hinge"` off, by a softplus of this width. `fit_linear`
            sets it.
        groups: `(n,)` ids, such as queries or users. Only pairs that share one count.
        axis: the examples' axis. With `(n, labels)` arrays, 0 gives a value for each label. None
            pools all axes.
        weights: `(..., n)`. A pair weighs the product of its rows' weights.
        where: `(..., n)`, True for the rows to keep.

    Returns:
        Shape `(...)`; 0, with zero gradient, without both classes.

    >>> from jaxclf.losses import auc_loss
    >>> print(auc_loss([0.0, 100.0], [1, 0], surrogate="logistic"))
    100.0
    """
    options = _check_margin(margin, surrogate), check_smoothing(smoothing)
    codes = None if groups is None else group_codes(groups, where)
    examples = centred(check_examples(scores, labels, weights, where, axis=axis, groups=codes))
    return evaluate(pair_mean, examples, *options, of_pairs=True, surrogate=surrogate)


@on_mesh
def partial_auc_loss(
    scores: PerExample,
    labels: PerExample,
    *,
    max_fpr: Scalar,
    surrogate: str = "squared_hinge",
    margin: Scalar | None = None,
    smoothing: Scalar | None = None,
    axis: int | None = LAST,
    weights: PerExample | None = None,
    where: PerExample | None = None,
) -> Float[jax.Array, "*batch"]:
    """`auc_loss` against the `max_fpr` share of the negatives' weight that scores highest.

    Args:
        scores, labels, surrogate, margin, axis, weights, where: as for `auc_loss`.
        max_fpr: a number in (0, 1]. The negatives at the cut-off count in part.
        smoothing: as for `auc_loss`; negatives also fade out over this width at the cut-off.

    >>> from jaxclf.losses import partial_auc_loss
    >>> print(partial_auc_loss([1.0, 3.0, -5.0], [1, 0, 0], max_fpr=0.5, surrogate="hinge"))
    3.0
    """
    share = check_option("max_fpr", max_fpr, lambda f: (f > 0) & (f <= 1), "in (0, 1]")
    options = share, _check_margin(margin, surrogate), check_smoothing(smoothing)
    examples = centred(check_examples(scores, labels, weights, where, axis=axis))
    return evaluate(_partial_pair_mean, examples, *options, of_pairs=True, surrogate=surrogate)


@on_mesh
def average_precision_loss(
    scores: PerExample,
    labels: PerExample,
    *,
    temperature: Scalar = 1.0,
    axis: int | None = LAST,
    weights: PerExample | None = None,
    where: PerExample | None = None,
) -> Float[jax.Array, "*batch"]:
    """1 less the average precision, with soft ranks: Smooth-AP (Brown et al. 2020).

    A positive i counts itself once, and each other row j as ranked above it to the degree
    `sigmoid((score[j] - score[i]) / temperature)`.

    Args:
        scores, labels, axis, weights, where: as for `auc_loss`.
        temperature: as it falls, the loss of distinct scores tends to `1 - average_precision`.

    >>> from jaxclf.losses import average_precision_loss
    >>> print(average_precision_loss([0.9, 0.8, 0.7, 0.6], [1, 0, 0, 1], temperature=1e-3))
    0.25
    """
    examples = centred(check_examples(scores, labels, weights, where, axis=axis))
    return evaluate(_soft_imprecision, examples, check_positive("temperature", temperature))


@on_mesh
def auc_margin_loss(
    scores: PerExample,
    labels: PerExample,
    *,
    margin: Scalar = 1.0,
    axis: int | None = LAST,
    weights: PerExample | None = None,
    where: PerExample | None = None,
) -> Float[jax.Array, "*batch"]:
    """The AUC-M objective (Yuan et al. 2021), with its inner variables at their optimum.

    That is `var(positives) + var(negatives) + max(0, margin - gap) ** 2`, where the gap is the
    positives' mean score less the negatives'. The arguments are those of `auc_loss`.

    >>> from jaxclf.losses import auc_margin_loss
    >>> print(auc_margin_loss([0.5, 0.5, -1.0, 1.0], [1, 1, 0, 0]))
    1.25
    """
    examples = centred(check_examples(scores, labels, weights, where, axis=axis))
    return evaluate(margin_objective, examples, _check_margin(margin, "square"), of_pairs=True)


def _check_margin(margin: Scalar | None, surrogate: str) -> tuple[Array, Any]:
    check_choice("surrogate", surrogate, DEFAULT_MARGINS)
    margin = DEFAULT_MARGINS[surrogate] if margin is None else margin
    return check_option("margin", margin, lambda m: (m > -np.inf) & (m < np.inf), "finite")


def _partial_pair_mean(
    batch: Batch, share: jax.Array, margin: jax.Array, smoothing: jax.Array | None, surrogate: str
) -> jax.Array:
    return pair_mean(keep_hardest(batch, share, smoothing), margin, smoothing, surrogate=surrogate)


def _soft_imprecision(batch: Batch, temperature: jax.Array) -> jax.Array:
    points = sort_points(batch.scores, batch.positive, unit=temperature)
    rows = batch._replace(positive=points.positive, mass=points.sorted(batch.mass))
    shares, _ = rows.by_class(rows.class_shares())
    return summarise(_imprecision, SIGMOID, points, rows.by_class(rows.mass), (shares, rows.mass))


def _imprecision(above: list[jax.Array], rows: tuple[jax.Array, jax.Array]) -> jax.Array:
    (hits, misses), (shares, mass) = above, rows
    # A row of weight 3 is itself and two tied copies, which count one half each.
    called = hits + misses + (mass + jnp.minimum(mass, 1)) / 2
    return jnp.sum(shares * misses / jnp.where(mass > 0, called, 1))
