"""Losses of the whole ranking. None keeps state, and all take memory linear in the rows."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxclf._core.backend import on_mesh
from jaxclf._core.base import Array, Ids, PerExample, Scalar, keeps_conventions
from jaxclf._core.inputs import (
    LAST,
    StaticFunction,
    check_choice,
    check_examples,
    check_option,
    paired,
)
from jaxclf._core.order import group_codes
from jaxclf.losses._batch import Batch, centred, check_positive, check_smoothing, evaluate
from jaxclf.losses._hardest import keep_hardest
from jaxclf.losses._pair_sums import sort_points, summarise
from jaxclf.losses._pair_tiles import Surrogate
from jaxclf.losses._surrogates import DEFAULT_MARGINS, SIGMOID, margin_objective, pair_mean


@keeps_conventions
@paired
@on_mesh
def auc_loss(
    scores: PerExample,
    labels: PerExample,
    *,
    surrogate: str | Surrogate = "squared_hinge",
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

    Adding a constant to all scores changes nothing, so a score of 0 marks no boundary.

    In float32 the value is within 1e-4 and the gradient within 1e-3, relative, of a float64 sum
    over pairs, even for tied, distant or outlying scores. The smooth surrogates have exact first
    and second derivatives at ties, and the hinge has slope 0 at its kink. An infinite score counts
    as the largest float, but makes `"square"` NaN.

    On one device, `"logistic"` and `"sigmoid"` take up to 320 rows pair by pair, in n / 2 x n / 2
    cells. Under `vmap` a CPU holds one such matrix at a time, but second derivatives and
    accelerators hold them all.

    Args:
        scores: `(..., n)`, any real numbers, higher for likelier positives.
        labels: `(..., n)`: bool, {0, 1} or {-1, +1}.
        surrogate: one of the six names above, or your own elementwise function, such as
            `lambda d: jax.nn.relu(1 - d) ** 3`. That is given `d - margin` for every pair, which
            takes O(n) memory too, but time for each pair. One function object is compiled once.
            Derivatives may be taken in what it closes over. Tiles of rows that hold no pair are
            skipped, unless the labels or weights differ along a leading axis or under `vmap`.
        margin: the lead that a positive should have. None means 1 for the first three surrogates,
            and 0 for the others.
        smoothing: a width above 0 rounds the kink of `"hinge"` off by a softplus, and None keeps
            it. `fit_linear` sets this.
        groups: `(n,)` ids, such as queries or users. Only pairs that share one count. None counts
            all pairs.
        axis: the examples' axis. With `(n, labels)` arrays, 0 gives a value for each label. None
            pools all axes.
        weights: `(..., n)`. A pair weighs the product of its rows' weights. None gives each row
            weight 1.
        where: `(..., n)`, True for the rows to keep. None keeps all.

    Returns:
        Shape `(...)`; 0, with zero gradient, without both classes.

    Raises:
        ValueError: if an option is invalid, the shapes do not match, a score is NaN, a label is not
            binary, or a weight is negative or not finite. Under `jit`, invalid values give NaN
            instead.

    >>> from jaxclf.losses import auc_loss
    >>> print(auc_loss([0.0, 100.0], [1, 0], surrogate="logistic"))
    100.0
    """
    chosen, usual = _read_surrogate(surrogate)
    options = _check_margin(usual if margin is None else margin), check_smoothing(smoothing)
    codes = None if groups is None else group_codes(groups, where)
    examples = centred(check_examples(scores, labels, weights, where, axis=axis, groups=codes))
    return evaluate(pair_mean, examples, *options, of_pairs=True, surrogate=chosen)


@keeps_conventions
@paired
@on_mesh
def partial_auc_loss(
    scores: PerExample,
    labels: PerExample,
    *,
    max_fpr: Scalar,
    surrogate: str | Surrogate = "squared_hinge",
    margin: Scalar | None = None,
    smoothing: Scalar | None = None,
    axis: int | None = LAST,
    weights: PerExample | None = None,
    where: PerExample | None = None,
) -> Float[jax.Array, "*batch"]:
    """An AUC loss against only the highest-scoring negatives, for low false positive rates.

    It is the weighted mean of a surrogate of `z = margin - (positive's score - negative's)`, over
    the pairs whose negative lies in the top `max_fpr` share of the negatives' weight.

    Adding a constant to all scores changes nothing, so a score of 0 marks no boundary.

    Args:
        scores: `(..., n)`, any real numbers, higher for likelier positives.
        labels: `(..., n)`: bool, {0, 1} or {-1, +1}.
        max_fpr: a number in (0, 1]. The negatives at the cut-off count in part.
        surrogate: `"hinge"` is `max(0, z)`, `"squared_hinge"` its square, `"square"` is `z ** 2`,
            `"exponential"` is `exp(z)`, `"logistic"` is `log(1 + exp(z))`, and `"sigmoid"` is
            `1 / (1 + exp(-z))`. Or pass your own elementwise function of `-z`, such as
            `lambda d: jax.nn.relu(1 - d) ** 3`, which takes time for each pair.
        margin: the lead that a positive should have. None means 1 for the first three surrogates,
            and 0 for the others.
        smoothing: a width above 0 rounds the kink of `"hinge"` off, and fades negatives out at the
            cut-off. None does neither. `fit_linear` sets this.
        axis: the examples' axis. With `(n, labels)` arrays, 0 gives a value for each label. None
            pools all axes.
        weights: `(..., n)`. A pair weighs the product of its rows' weights. None gives each row
            weight 1.
        where: `(..., n)`, True for the rows to keep. None keeps all.

    Returns:
        Shape `(...)`; 0, with zero gradient, without both classes.

    Raises:
        ValueError: if an option is invalid, the shapes do not match, a score is NaN, a label is not
            binary, or a weight is negative or not finite. Under `jit`, invalid values give NaN
            instead.

    >>> from jaxclf.losses import partial_auc_loss
    >>> print(partial_auc_loss([1.0, 3.0, -5.0], [1, 0, 0], max_fpr=0.5, surrogate="hinge"))
    3.0
    """
    share = check_option("max_fpr", max_fpr, lambda f: (f > 0) & (f <= 1), "in (0, 1]")
    chosen, usual = _read_surrogate(surrogate)
    options = share, _check_margin(usual if margin is None else margin), check_smoothing(smoothing)
    examples = centred(check_examples(scores, labels, weights, where, axis=axis))
    return evaluate(_partial_pair_mean, examples, *options, of_pairs=True, surrogate=chosen)


@keeps_conventions
@paired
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
    """1 less the average precision, with soft ranks that have a gradient (Smooth-AP).

    A positive i counts itself once, and each other row j as ranked above it to the degree
    `sigmoid((score[j] - score[i]) / temperature)`.

    Adding a constant to all scores changes nothing, so a score of 0 marks no boundary.

    Args:
        scores: `(..., n)`, any real numbers, higher for likelier positives.
        labels: `(..., n)`: bool, {0, 1} or {-1, +1}.
        temperature: above 0. As it falls, the loss of distinct scores tends to
            `1 - average_precision`.
        axis: the examples' axis. With `(n, labels)` arrays, 0 gives a value for each label. None
            pools all axes.
        weights: `(..., n)`. Weight 2 equals a repeated row, whose copies tie, so the scale of the
            weights moves the value a little. None gives each row weight 1.
        where: `(..., n)`, True for the rows to keep. None keeps all.

    Returns:
        Shape `(...)`, from 0 to 1; 0 without both classes.

    Raises:
        ValueError: if `temperature` is not positive, the shapes do not match, a score is NaN, a
            label is not binary, or a weight is negative or not finite. Under `jit`, invalid values
            give NaN instead.

    References:
        Brown, Xie, Kalogeiton and Zisserman (2020), "Smooth-AP".

    >>> from jaxclf.losses import average_precision_loss
    >>> print(average_precision_loss([0.9, 0.8, 0.7, 0.6], [1, 0, 0, 1], temperature=1e-3))
    0.25
    """
    examples = centred(check_examples(scores, labels, weights, where, axis=axis))
    return evaluate(_soft_imprecision, examples, check_positive("temperature", temperature))


@keeps_conventions
@paired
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
    """The AUC margin (AUC-M) objective, with its inner variables at their optimum.

    That is `var(positives) + var(negatives) + max(0, margin - gap) ** 2`, where the gap is the
    positives' mean score less the negatives'. An infinite score makes it NaN.

    Adding a constant to all scores changes nothing, so a score of 0 marks no boundary.

    Args:
        scores: `(..., n)`, any real numbers, higher for likelier positives.
        labels: `(..., n)`: bool, {0, 1} or {-1, +1}.
        margin: the gap that the two classes' mean scores should have.
        axis: the examples' axis. With `(n, labels)` arrays, 0 gives a value for each label. None
            pools all axes.
        weights: `(..., n)`. Weight 2 equals a repeated row. None gives each row weight 1.
        where: `(..., n)`, True for the rows to keep. None keeps all.

    Returns:
        Shape `(...)`; 0, with zero gradient, without both classes.

    Raises:
        ValueError: if `margin` is not finite, the shapes do not match, a score is NaN, a label is
            not binary, or a weight is negative or not finite. Under `jit`, invalid values give NaN
            instead.

    References:
        Yuan, Yan, Sonka and Yang (2021), "Large-scale robust deep AUC maximization".

    >>> from jaxclf.losses import auc_margin_loss
    >>> print(auc_margin_loss([0.5, 0.5, -1.0, 1.0], [1, 1, 0, 0]))
    1.25
    """
    examples = centred(check_examples(scores, labels, weights, where, axis=axis))
    return evaluate(margin_objective, examples, _check_margin(margin), of_pairs=True)


def _read_surrogate(surrogate: str | Surrogate) -> tuple[str | StaticFunction, float]:
    """As a static argument, and with its default margin."""
    if callable(surrogate):
        own = StaticFunction(surrogate)
        own.require_arguments("surrogate", "surrogate(differences)", 1)
        return own, 0.0
    check_choice("surrogate", surrogate, DEFAULT_MARGINS)
    return surrogate, DEFAULT_MARGINS[surrogate]


def _check_margin(margin: Scalar) -> tuple[Array, Any]:
    return check_option("margin", margin, lambda m: (m > -np.inf) & (m < np.inf), "finite")


def _partial_pair_mean(
    batch: Batch, share: jax.Array, margin: jax.Array, smoothing: jax.Array | None, surrogate: Any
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
